//! Java's security settings, against a real broker. MSK is a fake plugged into that broker.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::Sandbox;
use offtake_testkit::{orders, serve, services};
use serde_json::json;

use crate::{TO_KAFKA, with_kafka};

const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";
const IAM: &str = "sasl.mechanism=AWS_MSK_IAM\n\
    sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler\n\
    sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required";

/// One record, to be delivered again and again through one listener.
struct Trial {
    sandbox: Sandbox,
    plain: Topic,
    secure: Topic,
}

impl Trial {
    async fn new(listener: &str) -> Self {
        let (stream, plain) = (Stream::local(1).await, Topic::shared(1).await);
        stream.put("k", &orders::payload(7)).await;
        let sandbox = with_kafka(stream.connector(json!({})), &plain, "");
        for name in ["ca.pem", "client.pem", "client.key"] {
            let file = std::fs::read(format!("{}/{name}", services::address("certs")));
            sandbox.write(name, file.unwrap());
        }
        let secure = Topic { servers: services::address(listener), ..plain.clone() };
        Self { sandbox, plain, secure }
    }

    async fn shell(&self, script: &str) {
        let mut command = tokio::process::Command::new("sh");
        let output = command.args(["-ec", script]).current_dir(self.sandbox.path("")).output();
        let output = output.await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn configure(&self, worker: &str) -> &Sandbox {
        let _ = std::fs::remove_dir_all(self.sandbox.path("offtake-state"));
        self.sandbox.write("w.properties", self.secure.worker(worker));
        &self.sandbox
    }

    async fn delivers(&self, worker: &str) {
        let before = self.plain.count().await;
        self.configure(worker).catch_up(TO_KAFKA).await.success();
        assert_eq!(self.plain.count().await, before + 1, "{worker}");
    }

    /// The broker turns us away, the task fails and says why without the secret, and nothing arrives.
    async fn is_denied(&self, worker: &str, cause: &str) {
        let before = self.plain.count().await;
        let exit = self.configure(worker).catch_up(TO_KAFKA).await;
        assert!(!exit.failure(1, &["failed: no access: ", cause]).stderr.contains("hunter2"));
        assert_eq!(self.plain.count().await, before);
    }

    async fn is_refused(&self, worker: &str, cause: &str) {
        let exit = self.configure(worker).run(&["validate", "w.properties", "c.json"]).await;
        let report = exit.stdout() + &exit.stderr;
        assert!(exit.code == Some(2) && report.contains(cause), "{worker}\n{report}");
        assert!(!report.contains("hunter2"), "{report}");
    }
}

fn over_sasl(login: &str) -> String {
    format!("security.protocol=SASL_SSL\nssl.truststore.location=ca.pem\n{login}")
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn client_certificates_come_from_stores_that_keytool_made() {
    let trial = Trial::new("kafka_ssl").await;
    trial.shell(
        "keytool='keytool -J-XX:TieredStopAtLevel=1 -noprompt'
        openssl pkcs12 -export -in client.pem -inkey client.key -certfile ca.pem -name c -passout pass:store-pass -out key.p12
        openssl pkcs8 -topk8 -in client.key -passout pass:key-pass | cat client.pem - >encrypted.pem
        from='-importkeystore -srckeystore key.p12 -srcstorepass store-pass -srcalias c -deststorepass store-pass'
        $keytool $from -deststoretype JKS -destkeystore key.jks -destkeypass key-pass
        $keytool -J-Dkeystore.pkcs12.legacy $from -deststoretype PKCS12 -destkeystore old.p12
        $keytool -importcert -file ca.pem -storepass trust-pass -storetype JKS -keystore trust.jks
        $keytool -importcert -file ca.pem -storepass trust-pass -storetype PKCS12 -keystore trust.p12
        head -c 100 trust.jks >cut.jks",
    ).await;
    let stores = |trust: &str, key: &str, more: &str| {
        format!(
            "producer.security.protocol=SSL\nproducer.ssl.truststore.location={trust}\nproducer.ssl.keystore.location={key}\n\
             producer.ssl.keystore.type=JKS\nproducer.ssl.keystore.password=store-pass\nproducer.{more}"
        )
    };
    trial.delivers(&stores("trust.jks", "key.jks", "ssl.key.password=key-pass")).await;
    trial.delivers(&stores("trust.p12", "key.p12", "ssl.truststore.password=trust-pass")).await;
    trial.delivers(&stores("trust.jks", "old.p12", "ssl.truststore.password=trust-pass")).await;
    trial.delivers(&stores("ca.pem", "encrypted.pem", "ssl.key.password=key-pass")).await;
    let inline = |name| trial.sandbox.read(name).trim().replace('\n', " \\\n  ");
    trial.delivers(&format!(
        "security.protocol=SSL\nssl.truststore.certificates={}\nssl.keystore.key={}\nssl.keystore.certificate.chain={}",
        inline("ca.pem"), inline("client.key"), inline("client.pem")
    )).await;
    trial.is_denied("security.protocol=SSL\nssl.truststore.location=ca.pem", "alert").await;
    trial.is_denied("security.protocol=SSL", "certificate verify failed").await;

    for (trust, key, more, cause) in [
        ("trust.jks", "key.p12", "ssl.truststore.password=hunter2", "\"trust.jks\" does not open"),
        ("trust.p12", "key.p12", "ssl.truststore.password=hunter2", "\"trust.p12\" does not open"),
        ("ca.pem", "key.jks", "ssl.key.password=hunter2", "ssl.key.password does not decrypt"),
        ("ca.pem", "encrypted.pem", "acks=all", "ssl.key.password does not decrypt"),
        ("cut.jks", "key.p12", "acks=all", "damaged JKS"),
        ("c.json", "key.p12", "acks=all", "is not PEM, PKCS12 or JKS"),
        ("ca.pem", "client.pem", "acks=all", "holds 0 private keys"),
        ("ca.pem", "key.p12", "ssl.enabled.protocols=TLSv1.3", "cannot turn off"),
        ("ca.pem", "key.p12", "ssl.provider=BCJSSE", "is not supported"),
    ] {
        trial.is_refused(&stores(trust, key, more), cause).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn sasl_logs_in_with_scram_and_plain() {
    let trial = Trial::new("kafka_sasl").await;
    let scram = |bits: u32, password: &str| {
        over_sasl(&format!(
            "sasl.mechanism=SCRAM-SHA-{bits}\nsasl.jaas.config={SCRAM} \\\n  username=\"alice\" \\\n  password=\"{password}\";"
        ))
    };
    trial.delivers(&scram(256, "secret-256")).await;
    trial.delivers(&scram(512, "secret-512")).await;
    let plain = "sasl.mechanism=PLAIN\nsasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required";
    trial
        .delivers(&over_sasl(&format!("{plain} username=alice password='plain \"secret\"; x';")))
        .await;
    trial.is_denied(&scram(512, "hunter2"), "Authentication failed").await;

    for (worker, cause) in [
        (scram(512, "hunter2\" tokenauth=\"true"), "only the options username and password"),
        (scram(512, "hunter2").replace(';', ""), "with the semicolon"),
        (scram(512, "hunter2").replace("SCRAM-SHA-512", "PLAIN"), "must name PlainLoginModule"),
        (scram(512, "hunter2").replace("SCRAM-SHA-512", "GSSAPI"), "sasl.mechanism: found"),
        (
            scram(512, "hunter2").replace("SCRAM-SHA-512", "OAUTHBEARER"),
            "is required for OAUTHBEARER",
        ),
        (scram(512, "hunter2").replace("security.protocol=SASL_SSL", ""), "would be ignored"),
        (over_sasl("sasl.kerberos.service.name=kafka"), "is not supported"),
    ] {
        trial.is_refused(&worker, cause).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn msk_iam_tokens_pass_a_fake_that_checks_their_signature() {
    let assume = async |request: String| {
        assert!(request.contains("role%2Fwriter") && request.contains("ExternalId=x1"));
        "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId>\
         <SecretAccessKey>secret-of-ROLE</SecretAccessKey><SessionToken>a+b/c=</SessionToken>\
         <Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
    };
    let sts = serve(axum::Router::new().fallback(assume)).await;
    let mut trial = Trial::new("kafka_sasl").await;
    trial.sandbox = trial.sandbox.env("AWS_REGION", "eu-west-3").env("AWS_ENDPOINT_URL_STS", sts);
    let profile = |name: &str, secret: &str| {
        format!("[{name}]\naws_access_key_id={name}\naws_secret_access_key={secret}\n")
    };
    let profiles = profile("default", "hunter2") + &profile("good", "secret-of-good");
    trial.sandbox.write(".aws/credentials", profiles);

    trial.delivers(&over_sasl(&format!("{IAM} awsProfileName=\"good\";"))).await;
    let role = "awsRoleArn=\"arn:aws:iam::1:role/writer\" awsRoleExternalId=x1";
    trial.delivers(&over_sasl(&format!("{IAM} {role};"))).await;
    trial.is_denied(&over_sasl(&format!("{IAM};")), "access_denied").await;
    trial.is_denied(&over_sasl(&format!("{IAM} awsProfileName=absent;")), "MSK IAM: ").await;

    let (stream, letters) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put("k", b"not JSON").await;
    let keeping = json!({
        "kafka.topic": trial.plain.name, "output.value.field": "data",
        "errors.tolerance": "all", "errors.deadletterqueue.topic.name": letters.name,
    });
    trial.sandbox.write_json("c.json", &stream.connector(keeping));
    let sandbox = trial.configure(&over_sasl(&format!("{IAM} awsProfileName=good;")));
    sandbox.catch_up(TO_KAFKA).await.success();
    let listed = sandbox.run(&["dead-letters", "list", "--json", "w.properties", "c.json"]).await;
    assert_eq!(listed.success().documents().len(), 1);
}
