package offtake.test;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.api.core.ApiFuture;
import com.google.api.core.ApiFutures;
import com.google.protobuf.ByteString;
import com.google.protobuf.Empty;
import com.google.pubsub.kafka.source.CloudPubSubSourceConnector;
import com.google.pubsub.kafka.source.CloudPubSubSourceTask;
import com.google.pubsub.kafka.source.CloudPubSubSubscriber;
import com.google.pubsub.v1.PubsubMessage;
import com.google.pubsub.v1.ReceivedMessage;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.connect.connector.Task;

/**
 * Google's own source task, fed from the config, since it cannot reach an emulator. `replay` is a JSON array of
 * {"data": base64, "attributes": {...}, "orderingKey": text}. It opens no connection and asks for no credentials.
 */
public class PubSubReplayConnector extends CloudPubSubSourceConnector {
  private Map<String, String> settings;

  @Override
  public void start(Map<String, String> settings) {
    this.settings = settings;
  }

  @Override
  public Class<? extends Task> taskClass() {
    return ReplayTask.class;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int count) {
    return List.of(settings);
  }

  public static class ReplayTask extends CloudPubSubSourceTask {
    private final Replay replay;

    public ReplayTask() {
      this(new Replay());
    }

    private ReplayTask(Replay replay) {
      super(replay);
      this.replay = replay;
    }

    @Override
    public void start(Map<String, String> settings) {
      try {
        new ObjectMapper().readTree(settings.get("replay")).forEach(replay::add);
      } catch (IOException cause) {
        throw new UncheckedIOException(cause);
      }
      super.start(settings);
    }
  }

  private static class Replay implements CloudPubSubSubscriber {
    private List<ReceivedMessage> waiting = new ArrayList<>();

    void add(JsonNode json) {
      PubsubMessage.Builder message =
          PubsubMessage.newBuilder()
              .setData(ByteString.copyFrom(java.util.Base64.getDecoder().decode(json.get("data").asText())))
              .setOrderingKey(json.path("orderingKey").asText());
      json.path("attributes").properties().forEach(pair -> message.putAttributes(pair.getKey(), pair.getValue().asText()));
      waiting.add(ReceivedMessage.newBuilder().setAckId(String.valueOf(waiting.size())).setMessage(message).build());
    }

    @Override
    public ApiFuture<List<ReceivedMessage>> pull() {
      if (waiting.isEmpty()) {
        LockSupport.parkNanos(250_000_000);
      }
      List<ReceivedMessage> pulled = waiting;
      waiting = List.of();
      return ApiFutures.immediateFuture(pulled);
    }

    @Override
    public ApiFuture<Empty> ackMessages(Collection<String> ids) {
      return ApiFutures.immediateFuture(Empty.getDefaultInstance());
    }

    @Override
    public void close() {}
  }
}
