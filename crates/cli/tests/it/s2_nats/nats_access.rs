//! Each way to sign in, and TLS, against servers that demand them.

use async_nats::ConnectOptions;
use offtake_testkit::merged;
use offtake_testkit::process::Sandbox;
use serde_json::{Value, json};

use super::support::{ConfiguredServer, JetStream, Nkey, S2Stream};
use crate::{ALONE, sandbox, with_connector};

struct Guarded {
    _server: ConfiguredServer,
    source: S2Stream,
    target: JetStream,
}

impl Guarded {
    async fn start(config: &str, options: ConnectOptions) -> Self {
        let server = ConfiguredServer::start(config).await;
        let target = JetStream::create(&server.url, options, Default::default()).await;
        Self { _server: server, source: S2Stream::holding(&["{}"]).await, target }
    }

    /// A connector in Feldera's form, with `connection` laid over its `connection_config`.
    fn connector(&self, connection: Value) -> Sandbox {
        let connection = merged(json!({"server_url": self.target.url}), connection);
        let more = json!({"connection_config": connection, "message_id": "none", "publish_timeout_secs": 1});
        with_connector(&json!({
            "input": {"transport": self.source.transport(json!({}))},
            "output": {"transport": self.target.transport(more)},
        }))
    }

    async fn admits(&self, connection: Value) {
        let before = self.target.count().await;
        self.connector(connection).catch_up(ALONE).await.success();
        assert_eq!(self.target.count().await, before + 1);
    }

    async fn refuses(&self, auth: Value, secret: &str) {
        let exit = self.connector(json!({"auth": auth})).catch_up(ALONE).await;
        assert!(!exit.failure(1, &["check the auth settings"]).stderr.contains(secret));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn token() {
    let options = ConnectOptions::with_token("hunter2".into());
    let guarded = Guarded::start("authorization { token: hunter2 }", options).await;
    guarded.admits(json!({"auth": {"token": "hunter2"}})).await;
    guarded.refuses(json!({"token": "hunter3"}), "hunter").await;
    guarded.refuses(Value::Null, "hunter").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn user_and_password() {
    let config = r#"authorization { users: [
        { user: ann, password: hunter2 },
        { user: bob, password: hunter2, permissions: { publish: "$JS.API.>" } },
    ] }"#;
    let options = ConnectOptions::with_user_and_password("ann".into(), "hunter2".into());
    let guarded = Guarded::start(config, options).await;
    let auth = |user, password| json!({"user_and_password": {"user": user, "password": password}});
    guarded.admits(json!({"auth": auth("ann", "hunter2")})).await;
    guarded.refuses(auth("ann", "hunter3"), "hunter").await;
    let forbidden = guarded.connector(json!({"auth": auth("bob", "hunter2")}));
    forbidden.start(ALONE).until_logged("Permissions Violation").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn nkey() {
    let [user, stranger] = ['U'; 2].map(Nkey::new);
    let config = format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public);
    let guarded = Guarded::start(&config, ConnectOptions::with_nkey(user.seed.clone())).await;
    guarded.admits(json!({"auth": {"nkey": user.seed}})).await;
    guarded.refuses(json!({"nkey": stranger.seed}), &stranger.seed).await;
    guarded.refuses(json!({"nkey": "hunter2"}), "hunter").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn jwt_with_nkey_and_credentials() {
    let [operator, system, account, user, stranger] = ['O', 'A', 'A', 'U', 'U'].map(Nkey::new);
    let unlimited = |names: &[&str]| Value::from_iter(names.iter().map(|name| (*name, -1)));
    let limits = unlimited(&[
        "subs",
        "data",
        "payload",
        "conn",
        "disk_storage",
        "mem_storage",
        "streams",
        "consumer",
    ]);
    let config = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {}: {:?}, {}: {:?} }}",
        operator.issue(&operator, json!({"type": "operator"})),
        system.public,
        system.public,
        operator.issue(
            &system,
            json!({"type": "account", "limits": unlimited(&["subs", "data", "payload", "conn"])})
        ),
        account.public,
        operator.issue(&account, json!({"type": "account", "limits": limits})),
    );
    let jwt = account
        .issue(&user, merged(unlimited(&["subs", "data", "payload"]), json!({"type": "user"})));
    let credentials = format!(
        "-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        user.seed
    );
    let guarded =
        Guarded::start(&config, ConnectOptions::with_credentials(&credentials).unwrap()).await;
    let scratch = sandbox();
    let as_notepad_saves_it = format!("\u{feff}{}", credentials.trim_end().replace('\n', "\r\n"));
    let file = scratch.write("user.creds", as_notepad_saves_it);

    guarded.admits(json!({"auth": {"jwt": jwt, "nkey": user.seed}})).await;
    guarded.admits(json!({"auth": {"credentials": {"FromString": credentials}}})).await;
    guarded.admits(json!({"auth": {"credentials": {"FromFile": file}}})).await;
    guarded.refuses(json!({"jwt": jwt, "nkey": stranger.seed}), &stranger.seed).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn tls_is_used_and_verified() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let scratch = sandbox();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let certificate = scratch.write("own.pem", own.cert.pem());
    let key = scratch.write("own.key", own.signing_key.serialize_pem());
    let config = format!("tls {{ cert_file: {certificate:?}, key_file: {key:?}, timeout: 60 }}");
    let guarded =
        Guarded::start(&config, ConnectOptions::new().add_root_certificates(certificate.clone()))
            .await;
    let trusting = |file| json!({"tls": {"require_tls": true, "root_certificates_file": file}});
    guarded.admits(trusting(certificate.clone())).await;

    let distrustful = guarded.connector(trusting(scratch.write("other.pem", other.cert.pem())));
    distrustful.catch_up(ALONE).await.failure(1, &["certificate", "check the tls settings"]);
    let plain = Guarded::start("", ConnectOptions::new()).await;
    plain
        .connector(trusting(certificate))
        .catch_up(ALONE)
        .await
        .failure(1, &["check the tls settings"]);
}
