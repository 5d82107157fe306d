//! A key that cannot change the data or the security is a warning. One that can is an error.

use offtake_testkit::process::{Exit, NOWHERE};

use crate::sandbox;

const MONITORING: &str = "io.confluent.monitoring.clients.interceptor.Monitoring";
const PLAIN: &str =
    "org.apache.kafka.common.security.plain.PlainLoginModule required username=u password=hunter2;";
const VAULT: &str = "config.providers=vault\nconfig.providers.vault.class=com.example.Vault\n\
    config.providers.vault.param.token=hunter2";
const POLICY: &str = "connector.client.config.override.policy";

async fn validate(worker: &str, connector: &str) -> Exit {
    let sandbox = sandbox();
    sandbox.write("w", format!("bootstrap.servers={NOWHERE}\n{worker}"));
    let source = "connector.class=CloudPubSubSourceConnector\ncps.project=p\ncps.subscription=s";
    sandbox.write("c", format!("{source}\nkafka.topic=t\n{connector}"));
    let exit = sandbox.run(&["validate", "w", "c"]).await;
    assert!(!exit.stderr.contains("hunter2"), "{}", exit.stderr);
    exit
}

/// Asserts that each line of `file` has drawn a warning of its own, and as a key that is known.
fn assert_each_is_warned_of(exit: &Exit, name: &str, file: &str) {
    for (key, _) in file.lines().filter_map(|line| line.split_once('=')) {
        let start = format!("warning: {name}: {key}: ");
        let warning = exit.stderr.lines().find(|line| line.starts_with(&start));
        assert!(
            warning.is_some_and(|line| !line.contains("not a known")),
            "{key}\n{}",
            exit.stderr
        );
    }
}

#[tokio::test]
async fn keys_that_change_nothing_here_are_warnings() {
    let for_confluent = format!(
        "confluent.license=hunter2\n\
         confluent.topic.bootstrap.servers=broker:9092\n\
         confluent.topic.security.protocol=SASL_SSL\n\
         confluent.topic.sasl.jaas.config={PLAIN}\n\
         confluent.topic.ssl.keystore.password=hunter2\n\
         basic.auth.credentials.source=USER_INFO\n\
         schema.registry.basic.auth.user.info=u:hunter2\n"
    );
    let for_clients = [
        &format!("interceptor.classes={MONITORING}ProducerInterceptor"),
        &format!("confluent.monitoring.interceptor.sasl.jaas.config={PLAIN}"),
        "confluent.monitoring.interceptor.ssl.truststore.location=/absent.jks",
        "partitioner.class=org.apache.kafka.clients.producer.internals.DefaultPartitioner",
        "ssl.cipher.suites=TLS_AES_256_GCM_SHA384",
        "ssl.client.auth=required",
        "sasl.password=hunter2",
        "security.inter.broker.protocol=SSL",
        "basic.auth.user.info=u:hunter2",
        "key.deserializer=org.apache.kafka.common.serialization.StringDeserializer",
        "transactional.id=mine",
    ];
    let under = |prefix: &str| for_clients.map(|line| format!("{prefix}{line}\n")).concat();
    let worker = format!(
        "{for_confluent}{}{}\
         confluent.monitoring.interceptor.security.protocol=SSL\n\
         admin.interceptor.classes=com.example.Tracing\n\
         consumer.override.sasl.mechanism=PLAIN\n\
         sasl.enabled.mechanisms=PLAIN\n\
         receive.buffer.bytes=-1",
        under("producer."),
        under("consumer."),
    );
    let connector = format!(
        "{for_confluent}{}cloud.provider=aws\nkafka.region=eu-west-1\nauto.restart.on.user.error=true",
        under("producer.override."),
    );
    let exit = validate(&worker, &connector).await.success();
    assert_each_is_warned_of(&exit, "w", &worker);
    assert_each_is_warned_of(&exit, "c", &connector);
}

#[tokio::test]
async fn what_nothing_uses_is_not_refused() {
    let sinks_sign_in_themselves = ["consumer", "admin"]
        .map(|role| format!("{role}.security.protocol=SASL_SSL\n{role}.sasl.mechanism=PLAIN\n"))
        .concat();
    let creating =
        "topic.creation.default.partitions=1\ntopic.creation.default.replication.factor=1";
    let kerberos = "security.protocol=SASL_SSL\nsasl.kerberos.service.name=kafka\nsasl.mechanism";
    let cases = [
        (VAULT, "", 0, "warning: w: config.providers.vault.class: is none of"),
        (
            VAULT,
            "kafka.topic=${vault:a:b}",
            2,
            "${vault:a:b}: its provider's class is not built in",
        ),
        (&format!("{VAULT}\ngroup.id=${{vault:a:b}}"), "", 2, "error: w: group.id: cannot resolve"),
        (&sinks_sign_in_themselves, "", 0, ""),
        (&sinks_sign_in_themselves, creating, 2, "error: c: admin.sasl.jaas.config: is required"),
        (
            &sinks_sign_in_themselves,
            "offsets.storage.topic=o",
            2,
            "error: c: consumer.sasl.jaas.config: is required",
        ),
        (
            &format!("{kerberos}=PLAIN\nsasl.jaas.config={PLAIN}"),
            "",
            0,
            "warning: w: sasl.kerberos.service.name: has no effect",
        ),
        (&format!("{kerberos}=GSSAPI"), "", 2, "error: w: sasl.kerberos.service.name"),
    ];
    for (worker, connector, code, report) in cases {
        validate(worker, connector).await.failure(code, &[report]);
    }
}

#[tokio::test]
async fn keys_that_could_change_the_data_or_the_security_are_errors() {
    for worker in [
        &format!("producer.interceptor.classes={MONITORING}ProducerInterceptor,com.example.Redact"),
        "producer.partitioner.class=com.example.ByTenant",
        "producer.acks=0",
        "producer.ssl.cipher.suites=strong ones",
        "producer.ssl.provider=BCJSSE",
        "producer.linger.ms=-1",
        "request.timeout.ms=soon",
        "client.dns.lookup=first",
        "rest.servlet.initializor.classes=io.confluent.common.security.jetty.initializer.InstallBearerOrBasicSecurityHandler",
        &format!("{POLICY}=com.example.Policy"),
    ] {
        let (key, _) = worker.split_once('=').unwrap();
        validate(worker, "").await.failure(2, &[&format!("error: w: {key}: "), "1 error"]);
    }
}

#[tokio::test]
async fn an_override_policy_may_be_named_by_its_class() {
    let class = |name| {
        format!(
            "{POLICY}=org.apache.kafka.connect.connector.policy.{name}ConnectorClientConfigOverridePolicy"
        )
    };
    let connector = "producer.override.linger.ms=1";
    validate(&class("All"), connector).await.success();
    validate(&class("None"), connector).await.failure(2, &["may not be overridden", "1 error"]);
}
