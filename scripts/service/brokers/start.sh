# Three Apache Kafka brokers, each also a KRaft controller, that enforce ACLs. Whoever connects in
# plain text may do anything. The SASL users `worker`, `other` and `reader` have only their ACLs,
# as do the SCRAM users that tests add.
# shellcheck shell=bash disable=SC2154
need java default-jdk-headless

pom=$here/../kafka/pom.xml
install() {
  need mvn maven
  mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$1"
}
cached kafka install "$pom"

nodes=(1 2 3)
plain='' sasl='' voters=''
for node in "${nodes[@]}"; do
  plain+=,127.0.0.1:$(port "plain-$node")
  sasl+=,127.0.0.1:$(port "sasl-$node")
  voters+=,$node@127.0.0.1:$(port "controller-$node")
done

for node in "${nodes[@]}"; do
  listeners=PLAINTEXT://127.0.0.1:$(port "plain-$node"),SASL_PLAINTEXT://127.0.0.1:$(port "sasl-$node")
  cat >"$dir/$node.properties" <<EOF
process.roles=broker,controller
node.id=$node
controller.quorum.voters=${voters#,}
controller.listener.names=CONTROLLER
listeners=$listeners,CONTROLLER://127.0.0.1:$(port "controller-$node")
advertised.listeners=$listeners
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
# Without this, an open connection would never notice that its password has changed.
listener.name.sasl_plaintext.scram-sha-256.connections.max.reauth.ms=2000
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_worker="secret" user_other="secret" user_reader="secret";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
log.dirs=$dir/data-$node
log.retention.ms=-1
log.index.size.max.bytes=1048576
log.cleaner.dedupe.buffer.size=4194304
num.network.threads=1
num.io.threads=2
default.replication.factor=3
min.insync.replicas=2
# With one partition, one broker coordinates every group, and a test can tell which.
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=500
group.initial.rebalance.delay.ms=0
# Three JVMs that start at once on a busy machine can take long to find one another.
initial.broker.registration.timeout.ms=180000
EOF
done

java=(java -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp "$tool/*"
  -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info)
: >"$dir/log"
# One folder is formatted and the others are copies, which spares two starts of a JVM.
if [ ! -e "$dir/data-1" ]; then
  "${java[@]}" kafka.tools.StorageTool format -t b2ZmdGFrZS10ZXN0LWlkMw -c "$dir/1.properties" >>"$dir/log" 2>&1
  for node in "${nodes[@]:1}"; do
    cp -r "$dir/data-1" "$dir/data-$node"
    sed -i "s/^node.id=.*/node.id=$node/; /^directory.id=/d" "$dir/data-$node/meta.properties"
  done
fi

echo TERM >"$dir/signal"
launch bash "$here/run.sh" "$dir" "${java[@]}" kafka.Kafka
all_started() { [ "$(grep -c 'Kafka Server started' "$dir/log")" = ${#nodes[@]} ]; }
await all_started
announce BROKERS "${plain#,}"
announce BROKERS_SASL "${sasl#,}"
