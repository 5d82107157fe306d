package com.singlestore.kafka.connect.kinesis;

import static org.apache.kafka.common.config.ConfigDef.Importance.HIGH;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigDef.Type;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;

/** A test stand-in for the connector of this name, which is not published. It reads emulators only. */
public class KinesisSourceConnector extends SourceConnector {
  static final String VERSION = "1.0.0";
  static final String TASK_INDEX = "task.index";
  static final String TASK_COUNT = "task.count";

  private Map<String, String> settings;

  @Override
  public String version() {
    return VERSION;
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef()
        .define("kafka.topic", Type.STRING, HIGH, "The topic to write.")
        .define("kinesis.stream", Type.STRING, HIGH, "The stream to read.")
        .define("kinesis.base.url", Type.STRING, null, HIGH, "The emulator.")
        .define("kinesis.region", Type.STRING, "us-east-1", HIGH, "The stream's region.")
        .define("kinesis.record.limit", Type.INT, 10000, ConfigDef.Range.between(1, 10000), HIGH, "Records a call.")
        .define("aws.access.key.id", Type.PASSWORD, null, HIGH, "Unused: emulators check no signature.")
        .define("aws.secret.access.key", Type.PASSWORD, null, HIGH, "Unused.")
        .define("aws.session.token", Type.PASSWORD, null, HIGH, "Unused.");
  }

  @Override
  public void start(Map<String, String> settings) {
    this.settings = settings;
  }

  @Override
  public Class<? extends Task> taskClass() {
    return KinesisSourceTask.class;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int count) {
    List<Map<String, String>> tasks = new ArrayList<>();
    for (int index = 0; index < count; index++) {
      Map<String, String> task = new HashMap<>(settings);
      task.put(TASK_INDEX, String.valueOf(index));
      task.put(TASK_COUNT, String.valueOf(count));
      tasks.add(task);
    }
    return tasks;
  }

  @Override
  public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> settings) {
    return ExactlyOnceSupport.SUPPORTED;
  }

  @Override
  public boolean alterOffsets(Map<String, String> settings, Map<Map<String, ?>, Map<String, ?>> offsets) {
    return true;
  }

  @Override
  public void stop() {}
}
