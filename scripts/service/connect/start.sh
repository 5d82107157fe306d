# Apache Kafka's Connect runtime, standalone, with test connectors that stand in for the JVM sources.
# shellcheck shell=bash disable=SC2154
need java default-jdk-headless
broker=$(up kafka)
printf '%s\n' "$broker" >>"$dir/env.new"

install() {
  need mvn maven
  need javac default-jdk-headless
  mvn -q -B -f "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$1/runtime"
  mvn -q -B -f "$here/pom.xml" dependency:copy -DoutputDirectory="$1/pubsub" \
    -Dartifact=com.google.cloud:pubsub-group-kafka-connector:1.3.2
  compile "$1/kinesis" "$1/runtime/*" com.singlestore.kafka.connect.kinesis.KinesisSourceConnector "$here"/Kinesis*.java
  compile "$1/replay" "$1/runtime/*:$1/pubsub/*" offtake.test.PubSubReplayConnector "$here"/PubSub*.java
}

# compile FOLDER CLASSPATH CONNECTOR SOURCE...
compile() {
  mkdir -p "$1/META-INF/services"
  echo "$3" >"$1/META-INF/services/org.apache.kafka.connect.source.SourceConnector"
  javac -proc:none -d "$1" -cp "$2" "${@:4}"
  cp "$here/log4j2.properties" "$1"
}
cached connect install "$here"/*

classpath="$tool/kinesis:$tool/runtime/*"
cat >"$dir/worker.properties" <<EOF
bootstrap.servers=$(sed -n 's/^OFFTAKE_TEST_KAFKA=//p' <<<"$broker")
listeners=http://127.0.0.1:$(port rest)
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
offset.storage.file.filename=$dir/offsets
offset.flush.interval.ms=500
plugin.discovery=service_load
EOF

launch java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Duser.timezone=UTC -cp "$classpath" \
  org.apache.kafka.connect.cli.ConnectStandalone "$dir/worker.properties"
is_healthy() {
  listens "$(port rest)" && (
    exec 3<>"/dev/tcp/127.0.0.1/$(port rest)"
    printf 'GET /health HTTP/1.0\r\n\r\n' >&3
    grep -q '"healthy"' <&3
  )
}
await is_healthy
announce CONNECT "http://127.0.0.1:$(port rest)"
announce CONNECT_CLASSPATH "$classpath"
# Google's jar bundles an older Kafka, so it goes last.
announce CONNECT_PUBSUB_CLASSPATH "$classpath:$tool/replay:$tool/pubsub/*"
