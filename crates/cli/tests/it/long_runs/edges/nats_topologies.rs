//! Streams that the server which a task connects to does not list under the task's subject.

use async_nats::ConnectOptions;
use async_nats::jetstream::stream::Config;
use offtake_testkit::merged;
use offtake_testkit::orders::Audit;
use offtake_testkit::tcp::Relay;
use serde_json::{Value, json};

use super::nats::until_stored;
use crate::ALONE;
use crate::s2_nats::support::{ConfiguredServer, JetStream, S2Stream, bare, rows, s2_to_nats};

/// A leaf node of `config`, a hub of the domain `hub` with a stream, and the relay between them.
async fn leaf_and_hub(config: &str, limits: Config) -> ([ConfiguredServer; 2], JetStream, Relay) {
    let hub = "jetstream { store_dir: data, domain: hub }\nleafnodes { listen: \"127.0.0.1:-1\", no_advertise: true }";
    let hub = ConfiguredServer::start(hub).await;
    let target = JetStream::create(&hub.url, ConnectOptions::new(), limits).await;
    let log = hub.log();
    let address = log.split_once("leafnode connections on ").unwrap().1.lines().next().unwrap();
    let relay = Relay::start(address).await;
    let remote = format!("leafnodes {{ remotes: [{{ url: \"nats://{}\" }}] }}", relay.address);
    let leaf = ConfiguredServer::start(&format!("{config}\n{remote}")).await;
    let client = async_nats::connect(&leaf.url).await.unwrap();
    let through = async_nats::jetstream::with_domain(client, "hub");
    offtake_testkit::until("the leaf's link", async || {
        through.get_stream(&target.subject).await.is_ok()
    })
    .await;
    ([leaf, hub], target, relay)
}

const OWN_DOMAIN: &str = "jetstream { store_dir: data, domain: leaf }";

/// While the hub is away, no stream answers. That must not be taken for the stream's deletion.
async fn a_leaf_delivers_through_an_outage(config: &str, settings: Value) {
    let ([leaf, _hub], target, relay) = leaf_and_hub(config, Config::default()).await;
    let source = S2Stream::shared().await;
    let usual = json!({
        "destination.nats.url": leaf.url,
        "destination.nats.publish.timeout.secs": 1,
        "errors.tolerance": "all",
    });
    let sandbox = s2_to_nats(&source, &target, bare(merged(usual, settings)));
    let mut worker = sandbox.start(ALONE);
    source.put_orders(0..10).await;
    until_stored(&mut worker, &target, 10).await;
    relay.set_up(false);
    source.put_orders(10..20).await;
    worker.until_logged("retrying").await;
    // Longer than a stream must be absent to count as deleted.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    relay.set_up(true);
    until_stored(&mut worker, &target, 20).await;
    let audit = Audit::of(0..20, target.order_ids().await);
    assert_eq!((audit.lost, audit.repeated), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_leaf_reaches_the_hubs_stream() {
    tokio::join!(
        a_leaf_delivers_through_an_outage("jetstream: false", json!({})),
        a_leaf_delivers_through_an_outage(OWN_DOMAIN, json!({})),
        a_leaf_delivers_through_an_outage(OWN_DOMAIN, json!({"destination.nats.domain": "hub"})),
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn with_its_domain_named_the_streams_size_limit_is_known() {
    let limits = Config { max_message_size: 600, ..Config::default() };
    let ([leaf, _hub], target, _relay) = leaf_and_hub("jetstream: false", limits).await;
    let source = S2Stream::shared().await;
    source.put_orders(0..100).await;
    let settings = json!({
        "destination.nats.url": leaf.url,
        "destination.nats.domain": "hub",
        "output.format.update_format": "raw",
    });
    s2_to_nats(&source, &target, rows(settings)).catch_up(ALONE).await.success();
    Audit::of(0..100, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_mapped_or_imported_subject_leads_to_its_stream() {
    let config = |subject: &str| {
        format!(
            "accounts {{
                STORE {{
                    jetstream: enabled, users: [{{ user: store, password: s }}]
                    mappings {{ mapped: {subject} }}, exports: [{{ service: {subject} }}]
                }}
                SHOP {{
                    users: [{{ user: shop, password: s }}]
                    imports: [{{ service: {{ account: STORE, subject: {subject} }}, to: imported }}]
                }}
            }}"
        )
    };
    let server = ConfiguredServer::start(&config("none_yet")).await;
    let owner = ConnectOptions::with_user_and_password("store".into(), "s".into());
    let target = JetStream::create(&server.url, owner, Config::default()).await;
    server.reload(&config(&target.subject)).await;
    let source = S2Stream::shared().await;
    source.put_orders(0..10).await;
    let run = async |user, subject| {
        let settings = json!({
            "destination.nats.subject": subject,
            "destination.nats.auth.user": user,
            "destination.nats.auth.password": "s",
        });
        s2_to_nats(&source, &target, bare(settings)).catch_up(ALONE).await
    };
    run("store", "mapped").await.success();
    run("shop", "imported").await.success();
    assert_eq!(target.order_ids().await, Vec::from_iter((0..10).chain(0..10)));
    run("store", "imported").await.failure(1, &["no JetStream stream is bound"]);
}
