//! Reaching a database server, and a worker.

use offtake_testkit::kinesis::Stream;
use offtake_testkit::rest::Rest;
use offtake_testkit::services;
use serde_json::json;

use super::support::{Bench, payloads, stream_of};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres and mariadb"]
async fn servers_are_reached_over_tls_and_only_if_trusted() {
    // MySQL ends its own ca.pem with a NUL byte.
    let ca = std::fs::read(format!("{}/ca.pem", services::address("certs"))).unwrap();
    let folder = crate::sandbox();
    let ca_file = folder.write("ca.pem", [&ca[..], b"\0"].concat()).display().to_string();
    let cases = [
        ("postgres", "SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()"),
        ("mariadb", "SHOW SESSION STATUS LIKE 'Ssl_version'"),
    ];
    for (service, protocol) in cases {
        let (mut bench, stream) =
            (Bench::shared(service).await, stream_of(&[r#"{"id": 7}"#]).await);
        bench.url += "?sslmode=require";
        bench.run("SELECT 1").await.failure(1, &["certificate", "--db-ca"]);
        let script = format!(
            "CREATE INFERRED PIPELINE p {}; START PIPELINE p FOREGROUND; SELECT id FROM p; {protocol}",
            payloads(&stream)
        );
        let printed = bench.spawn(&script, &["--db-ca", &ca_file]).wait().await.success().stdout();
        assert!(printed.contains(r#"{"id":"7"}"#) && printed.contains("TLSv1."), "{printed}");

        bench.url = bench.url.replace("offtake-secret", "hunter2").replace("require", "disable");
        assert!(
            !bench
                .run("SELECT 1")
                .await
                .failure(1, &["cannot open", "user"])
                .stderr
                .contains("hunter2")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelines_are_managed_on_a_running_worker() {
    let (bench, host, stream) = (Bench::sqlite(), crate::sandbox(), Stream::local(1).await);
    host.write("w.properties", format!("rest.allowed.paths={}", bench.sandbox.path("").display()));
    let mut worker = host.spawn(&["standalone", "w.properties", "--listen", "127.0.0.1:0"]);
    let rest = Rest::of(&mut worker).await;
    let run = async |bench: &Bench, script: &str| {
        bench.spawn(script, &["--worker", &rest.url]).wait().await
    };
    let printed = async |script: &str| run(&bench, script).await.success().stdout();
    let first = stream.put("key", br#"{"id": 0}"#).await;
    stream.put_orders(1..5).await;

    let create = format!("CREATE INFERRED PIPELINE orders {}", payloads(&stream));
    let elsewhere = Bench::sqlite();
    run(&elsewhere, &create).await.failure(1, &["400", "rest.allowed.paths"]);
    assert_eq!(elsewhere.count("sqlite_schema").await, 0);

    assert!(
        printed(&format!("{create}; SHOW PIPELINES"))
            .await
            .contains(r#""orders","State":"Stopped""#)
    );
    assert!(printed("START PIPELINE orders; SHOW PIPELINES").await.contains("Running"));
    worker.until("the rows", async |_| bench.count("orders").await == 5).await;
    let offsets = "SELECT `VALUE` FROM information_schema.PIPELINES_SOURCE_OFFSETS";
    let listed = printed(offsets).await;
    assert!(listed.contains("sequenceNumber"));
    assert_eq!(run(&elsewhere, offsets).await.success().stdout(), listed);
    let shown = printed("SHOW CREATE PIPELINE orders").await;
    assert!(shown.contains(r#"aws.secret.access.key\":\"<redacted>"#), "{shown}");

    let rewound = json!([{"partition": {"shardId": "shardId-000000000000"}, "offset": {"sequenceNumber": first}}]);
    let rewind = format!("ALTER PIPELINE orders SET OFFSETS '{rewound}'");
    run(&bench, &rewind).await.failure(1, &["stop it first"]);
    printed(&format!("STOP PIPELINE orders; {rewind}; START PIPELINE orders")).await;
    worker.until("four rows again", async |_| bench.count("orders").await == 9).await;

    stream.put("key", br#"{"id": "x"}"#).await;
    worker.until("the failure", async |_| printed("SHOW PIPELINES").await.contains("Error")).await;
    assert!(
        printed("SELECT * FROM information_schema.PIPELINES_ERRORS").await.contains("column id")
    );
    printed("ALTER PIPELINE orders SET CONFIG ::errors.tolerance = 'all'; START PIPELINE IF NOT RUNNING orders").await;
    stream.put_orders(5..6).await;
    worker.until("the row after it", async |_| bench.count("orders").await == 10).await;

    printed("DROP PIPELINE orders").await;
    assert_eq!(
        (rest.get("/connectors").await, bench.count("offtake_offsets").await),
        (json!([]), 0)
    );
}
