# Apache Kafka, one KRaft node. Further listeners take TLS with client certificates, SASL over TLS,
# OIDC tokens and Google's tokens.
# shellcheck shell=bash disable=SC2154
need java default-jdk-headless

install() {
  need mvn maven
  mvn -q -B -f "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$1"
}
cached kafka install "$here/pom.xml"
jars="$tool/*"
compile() {
  need javac default-jdk-headless
  javac -proc:none -d "$1" -cp "$jars" "$here"/*Fake.java
}
cached kafka-fakes compile "$here/pom.xml" "$here"/*Fake.java

certificates
cat "$certs/server.key" "$certs/server.pem" >"$dir/keystore.pem"
# Tests sign OIDC tokens with this key, and the broker finds its public half in a JWKS.
[ -s "$dir/issuer.key" ] || openssl genpkey -algorithm RSA -out "$dir/issuer.key" 2>/dev/null
modulus=$(openssl rsa -in "$dir/issuer.key" -noout -modulus | cut -d= -f2 | basenc --base16 -d | basenc --base64url -w0 | tr -d =)
printf '{"keys": [{"kty": "RSA", "kid": "test", "e": "AQAB", "n": "%s"}]}' "$modulus" >"$dir/jwks.json"
listeners=PLAINTEXT://127.0.0.1:$(port plain),SSL://127.0.0.1:$(port ssl),SASL_SSL://127.0.0.1:$(port sasl)
listeners+=,OIDC://127.0.0.1:$(port oidc),GOOGLE://127.0.0.1:$(port google)
advertised=$listeners
protocols=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,OIDC:SASL_PLAINTEXT,GOOGLE:SASL_PLAINTEXT
# Each name in $OFFTAKE_KAFKA_RELAYED gets a listener that tells clients to come through a relay, which
# the caller runs. It is announced as the relay's address and then the listener's.
for name in ${OFFTAKE_KAFKA_RELAYED:-}; do
  listeners+=,$name://127.0.0.1:$(port "$name")
  advertised+=,$name://127.0.0.1:$(port "$name-relay")
  protocols+=,$name:PLAINTEXT
  announce "KAFKA_$name" "127.0.0.1:$(port "$name-relay") 127.0.0.1:$(port "$name")"
done
security=org.apache.kafka.common.security
cat >"$dir/server.properties" <<EOF
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$(port controller)
controller.listener.names=CONTROLLER
listeners=$listeners,CONTROLLER://127.0.0.1:$(port controller)
advertised.listeners=$advertised
listener.security.protocol.map=$protocols
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required;
listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class=MskIamFake
listener.name.sasl_ssl.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_alice="plain \\\\"secret\\\\"; x";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.oidc.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.oidc.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required;
listener.name.oidc.oauthbearer.sasl.server.callback.handler.class=$security.oauthbearer.OAuthBearerValidatorCallbackHandler
# With any limit, a session also ends when its token does.
listener.name.oidc.oauthbearer.connections.max.reauth.ms=3600000
sasl.oauthbearer.jwks.endpoint.url=file:$dir/jwks.json
sasl.oauthbearer.expected.issuer=test
sasl.oauthbearer.expected.audience=kafka
sasl.oauthbearer.clock.skew.seconds=0
listener.name.google.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.google.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required;
listener.name.google.oauthbearer.sasl.server.callback.handler.class=GoogleFake
ssl.keystore.type=PEM
ssl.keystore.location=$dir/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=$certs/ca.pem
ssl.client.auth=required
log.dirs=$dir/data
# Tests write records with old timestamps, which the default retention would delete under them.
log.retention.ms=-1
log.index.size.max.bytes=1048576
log.cleaner.dedupe.buffer.size=16777216
offsets.topic.replication.factor=1
offsets.topic.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=2
group.initial.rebalance.delay.ms=0
${OFFTAKE_KAFKA_SETTINGS:-}
EOF

# shellcheck disable=SC2206
java=(java ${OFFTAKE_KAFKA_JVM:--Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1} -cp "$tool:$jars")
"${java[@]}" kafka.tools.StorageTool format --ignore-formatted -t b2ZmdGFrZS10ZXN0LWlkMQ -c "$dir/server.properties" \
  --add-scram 'SCRAM-SHA-256=[name=alice,password=secret-256]' \
  --add-scram 'SCRAM-SHA-512=[name=alice,password=secret-512]' >>"$dir/log" 2>&1
launch "${java[@]}" "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:$dir/jwks.json" kafka.Kafka "$dir/server.properties"
await listens "$(port plain)"
announce KAFKA "127.0.0.1:$(port plain)"
announce KAFKA_SSL "127.0.0.1:$(port ssl)"
announce KAFKA_SASL "127.0.0.1:$(port sasl)"
announce KAFKA_OIDC "127.0.0.1:$(port oidc)"
announce KAFKA_OIDC_KEY "$dir/issuer.key"
announce KAFKA_GOOGLE "127.0.0.1:$(port google)"
