package com.singlestore.kafka.connect.kinesis;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Date;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.AbstractConfig;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.data.Timestamp;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** Polls its share of the shards that the stream had when the task started. */
public class KinesisSourceTask extends SourceTask {
  private static final String PACKAGE = "com.singlestore.kafka.connect.kinesis.";
  private static final Schema KEY =
      SchemaBuilder.struct().name(PACKAGE + "KinesisKey").field("partitionKey", Schema.OPTIONAL_STRING_SCHEMA).build();
  private static final Schema VALUE =
      SchemaBuilder.struct()
          .name(PACKAGE + "KinesisValue")
          .field("sequenceNumber", Schema.OPTIONAL_STRING_SCHEMA)
          .field("approximateArrivalTimestamp", Timestamp.builder().optional().build())
          .field("data", Schema.OPTIONAL_BYTES_SCHEMA)
          .field("partitionKey", Schema.OPTIONAL_STRING_SCHEMA)
          .field("shardId", Schema.OPTIONAL_STRING_SCHEMA)
          .field("streamName", Schema.OPTIONAL_STRING_SCHEMA)
          .build();
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final long IDLE_MS = 250;

  private AbstractConfig config;
  private String stream;
  private final Map<String, String> iterators = new LinkedHashMap<>();

  @Override
  public String version() {
    return KinesisSourceConnector.VERSION;
  }

  @Override
  public void start(Map<String, String> settings) {
    config = new AbstractConfig(new KinesisSourceConnector().config(), settings, false);
    stream = config.getString("kinesis.stream");
    if (config.getString("kinesis.base.url") == null) {
      throw new ConnectException("kinesis.base.url must name an emulator");
    }
    int index = Integer.parseInt(settings.get(KinesisSourceConnector.TASK_INDEX));
    int count = Integer.parseInt(settings.get(KinesisSourceConnector.TASK_COUNT));
    JsonNode shards = call("ListShards", Map.of("StreamName", stream)).get("Shards");
    for (int number = index; number < shards.size(); number += count) {
      String shard = shards.get(number).get("ShardId").asText();
      iterators.put(shard, open(shard));
    }
  }

  private String open(String shard) {
    Map<String, Object> request =
        new HashMap<>(Map.of("StreamName", stream, "ShardId", shard, "ShardIteratorType", "TRIM_HORIZON"));
    Map<String, Object> offset = context.offsetStorageReader().offset(Map.of("shardId", shard));
    if (offset != null) {
      request.put("ShardIteratorType", "AFTER_SEQUENCE_NUMBER");
      request.put("StartingSequenceNumber", offset.get("sequenceNumber"));
    }
    return call("GetShardIterator", request).path("ShardIterator").textValue();
  }

  @Override
  public List<SourceRecord> poll() throws InterruptedException {
    List<SourceRecord> records = new ArrayList<>();
    iterators.values().removeIf(iterator -> iterator == null);
    for (Map.Entry<String, String> shard : iterators.entrySet()) {
      int limit = config.getInt("kinesis.record.limit");
      JsonNode page = call("GetRecords", Map.of("ShardIterator", shard.getValue(), "Limit", limit));
      page.get("Records").forEach(record -> records.add(convert(shard.getKey(), record)));
      shard.setValue(page.path("NextShardIterator").textValue());
    }
    if (records.isEmpty()) {
      Thread.sleep(IDLE_MS);
    }
    return records;
  }

  private SourceRecord convert(String shard, JsonNode record) {
    String key = record.get("PartitionKey").asText();
    String sequence = record.get("SequenceNumber").asText();
    long arrival = Math.round(record.get("ApproximateArrivalTimestamp").asDouble() * 1000);
    Struct value =
        new Struct(VALUE)
            .put("sequenceNumber", sequence)
            .put("approximateArrivalTimestamp", new Date(arrival))
            .put("data", java.util.Base64.getDecoder().decode(record.path("Data").asText()))
            .put("partitionKey", key)
            .put("shardId", shard)
            .put("streamName", stream);
    return new SourceRecord(
        Map.of("shardId", shard),
        Map.of("sequenceNumber", sequence),
        config.getString("kafka.topic"),
        null,
        KEY,
        new Struct(KEY).put("partitionKey", key),
        VALUE,
        value,
        arrival);
  }

  private JsonNode call(String action, Map<String, Object> body) {
    try {
      HttpRequest request =
          HttpRequest.newBuilder(URI.create(config.getString("kinesis.base.url")))
              .timeout(Duration.ofSeconds(60))
              .header("Content-Type", "application/x-amz-json-1.1")
              .header("X-Amz-Target", "Kinesis_20131202." + action)
              .header("X-Amz-Date", "20260101T000000Z")
              .header(
                  "Authorization",
                  "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/kinesis/aws4_request, SignedHeaders=host, Signature=0")
              .POST(HttpRequest.BodyPublishers.ofByteArray(JSON.writeValueAsBytes(body)))
              .build();
      HttpResponse<String> reply = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
      if (reply.statusCode() != 200) {
        throw new ConnectException(action + " failed: " + reply.body());
      }
      return JSON.readTree(reply.body());
    } catch (IOException | InterruptedException cause) {
      throw new ConnectException(action + " failed", cause);
    }
  }

  @Override
  public void stop() {}
}
