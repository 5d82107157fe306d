package offtake.bench;

import com.google.api.core.ApiFuture;
import com.google.api.core.ApiFutures;
import com.google.api.gax.batching.FlowControlSettings;
import com.google.api.gax.batching.FlowController;
import com.google.api.gax.core.FixedExecutorProvider;
import com.google.api.gax.core.NoCredentialsProvider;
import com.google.api.gax.grpc.GrpcTransportChannel;
import com.google.api.gax.rpc.FixedTransportChannelProvider;
import com.google.cloud.pubsub.v1.MessageReceiver;
import com.google.cloud.pubsub.v1.Subscriber;
import com.google.protobuf.Empty;
import com.google.pubsub.kafka.common.ConnectorUtils;
import com.google.pubsub.kafka.source.CloudPubSubSourceConnector;
import com.google.pubsub.kafka.source.CloudPubSubSourceTask;
import com.google.pubsub.kafka.source.CloudPubSubSubscriber;
import com.google.pubsub.kafka.source.StreamingPullSubscriber;
import com.google.pubsub.v1.ReceivedMessage;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.connect.connector.Task;

/**
 * Google's own task and streaming subscriber, on a plain channel to `cps.endpoint`. As published, the connector
 * always uses TLS and asks Google's endpoint about the subscription at start.
 */
public class PubSubPeer extends CloudPubSubSourceConnector {
  private Map<String, String> given;

  @Override
  public void start(Map<String, String> given) {
    this.given = given;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int count) {
    return Collections.nCopies(count, given);
  }

  @Override
  public Class<? extends Task> taskClass() {
    return Reader.class;
  }

  public static class Reader extends CloudPubSubSourceTask {
    private final Local local;

    public Reader() {
      this(new Local());
    }

    private Reader(Local local) {
      super(local);
      this.local = local;
    }

    @Override
    public void start(Map<String, String> settings) {
      local.open(settings);
      super.start(settings);
    }
  }

  private static class Local implements CloudPubSubSubscriber {
    private ManagedChannel channel;
    private StreamingPullSubscriber google;
    private ApiFuture<List<ReceivedMessage>> pending;

    void open(Map<String, String> settings) {
      channel = ManagedChannelBuilder.forTarget(settings.get("cps.endpoint")).usePlaintext().build();
      google = new StreamingPullSubscriber(receiver -> subscriber(settings, receiver));
    }

    private Subscriber subscriber(Map<String, String> settings, MessageReceiver receiver) {
      return Subscriber.newBuilder("projects/bench/subscriptions/" + settings.get("cps.subscription"), receiver)
          .setChannelProvider(FixedTransportChannelProvider.create(GrpcTransportChannel.create(channel)))
          .setCredentialsProvider(NoCredentialsProvider.create())
          .setExecutorProvider(FixedExecutorProvider.create(ConnectorUtils.getSystemExecutor()))
          .setFlowControlSettings(
              FlowControlSettings.newBuilder()
                  .setLimitExceededBehavior(FlowController.LimitExceededBehavior.Block)
                  .setMaxOutstandingElementCount(Long.valueOf(settings.get("cps.streamingPull.flowControlMessages")))
                  .setMaxOutstandingRequestBytes(Long.valueOf(settings.get("cps.streamingPull.flowControlBytes")))
                  .build())
          .build();
    }

    /** Gives up now and then, or an idle task could not be stopped between runs. */
    @Override
    public ApiFuture<List<ReceivedMessage>> pull() {
      if (pending == null) {
        pending = google.pull();
      }
      try {
        List<ReceivedMessage> messages = pending.get(100, TimeUnit.MILLISECONDS);
        pending = null;
        return ApiFutures.immediateFuture(messages);
      } catch (TimeoutException idle) {
        return ApiFutures.immediateFuture(List.of());
      } catch (InterruptedException | ExecutionException cause) {
        return ApiFutures.immediateFailedFuture(cause);
      }
    }

    @Override
    public ApiFuture<Empty> ackMessages(Collection<String> ids) {
      return google.ackMessages(ids);
    }

    @Override
    public void close() {
      google.close();
      channel.shutdownNow();
    }
  }
}
