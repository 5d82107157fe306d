//! `pipelines.json`, each database's ledger, and a view's outbox.

use std::process::Command;

use mysql_async::prelude::Queryable;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::{Exit, json_lines};
use offtake_testkit::pubsub::fake::FakeSubscription;
use serde_json::json;
use url::Url;

use super::installation::{AFTER, BEFORE, Installation};
use crate::sql::support::{Bench, ORDERS_TABLE, load_data};

#[derive(Clone, Copy, PartialEq)]
enum Product {
    /// The state folder's own database, which is saved as the file that it is.
    Sqlite,
    Postgres,
    MariaDb,
}

/// An installation with the database and the subscription that its pipelines use.
struct Site {
    installation: Installation,
    product: Product,
    server: Option<Bench>,
    subscription: FakeSubscription,
}

impl Site {
    async fn new(mut installation: Installation, product: Product) -> Self {
        let server = match product {
            Product::Sqlite => None,
            Product::Postgres => Some(Bench::shared("postgres").await),
            Product::MariaDb => Some(Bench::shared("mariadb").await),
        };
        if let Some(server) = &server {
            let url = Url::parse(&server.url).unwrap();
            installation.vary("server", &format!("127.0.0.1:{}", url.port().unwrap()));
            installation.vary("database", &url.path()[1..]);
        }
        let subscription = FakeSubscription::start().await;
        installation.vary("pubsub", &subscription.host);
        Self { installation, product, server, subscription }
    }

    async fn sql(&self, script: &str, more: &[&str]) -> Exit {
        let mut arguments = vec!["sql", "--json", "--idle-timeout", "1500ms", "-e", script];
        if let Some(server) = &self.server {
            arguments.extend(["--db", &server.url]);
        }
        self.installation.sandbox.run(&[&arguments, more].concat()).await
    }

    async fn ids(&self, table: &str) -> Vec<u64> {
        let rows = self.sql(&format!("SELECT id FROM {table} ORDER BY id"), &[]).await.success();
        rows.documents().iter().map(|row| row["id"].as_str().unwrap().parse().unwrap()).collect()
    }

    /// All that the shell tells about the pipelines.
    async fn describe(&self) -> String {
        let script = "SHOW PIPELINES; SHOW CREATE PIPELINE orders; SHOW CREATE PIPELINE broken;
            SELECT * FROM information_schema.PIPELINES_SOURCE_OFFSETS;
            SELECT * FROM information_schema.PIPELINES_CURSORS;
            SELECT * FROM information_schema.PIPELINES_ERRORS";
        self.sql(script, &[]).await.success().stdout()
    }

    fn save(&self) {
        match &self.server {
            Some(server) => self.installation.save("dump.sql", &dump(self.product, &server.url)),
            // Closing the last connection folds the write-ahead log into the file.
            None => {
                let path = self.installation.sandbox.path("offtake-state/offtake.db");
                let database = rusqlite::Connection::open(path).unwrap();
                database.query_row("PRAGMA wal_checkpoint", [], |_| Ok(())).unwrap();
            }
        }
        self.installation.save_folder();
    }

    async fn restore(&self) {
        self.installation.restore_folder();
        let Some(Bench { url, .. }) = &self.server else { return };
        let dump = self.installation.load("dump.sql");
        if self.product == Product::Postgres {
            let (client, connection) =
                tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
            tokio::spawn(connection);
            client.batch_execute(&dump).await.unwrap();
        } else {
            let mut connection = mysql_async::Conn::from_url(url).await.unwrap();
            connection.query_drop(dump).await.unwrap();
        }
    }
}

/// The database as its maker's tool dumps it, less comments and the commands of that tool's shell.
fn dump(product: Product, url: &str) -> String {
    let parsed = Url::parse(url).unwrap();
    let output = if product == Product::Postgres {
        Command::new("pg_dump").args(["--inserts", "--no-owner", url]).output()
    } else {
        Command::new("mariadb-dump")
            .args(["--compact", "--hex-blob", "--host=127.0.0.1", &parsed.path()[1..]])
            .arg(format!("--port={}", parsed.port().unwrap()))
            .arg(format!("--user={}", parsed.username()))
            .env("MYSQL_PWD", parsed.password().unwrap())
            .output()
    };
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let is_noise = |line: &&str| {
        line.trim().is_empty() || ["--", "\\", "/*"].iter().any(|start| line.starts_with(start))
    };
    text.split_inclusive('\n').filter(|line| !is_noise(line)).collect()
}

async fn load_with_the_release(release: &Site) {
    let stream = load_data(&release.installation.connector(json!({"name": null})));
    // The fixture ages, and its message ids must outlast that.
    let settings = json!({"output.value.field": "", "destination.sql.retention.ms": 1u64 << 50});
    let queue = load_data(&release.subscription.connector(settings));
    release.subscription.publish_orders(0..BEFORE);
    let mut script = format!(
        "{ORDERS_TABLE};
        CREATE TABLE queued (id BIGINT, event TEXT, amount DOUBLE);
        CREATE TABLE strict (id BIGINT CHECK (id < 0), event TEXT, amount DOUBLE);
        CREATE PIPELINE orders {stream} CREDENTIALS '{{\"aws.session.token\": \"test\"}}';
        CREATE PIPELINE queued {queue};
        CREATE PIPELINE unstarted {stream} INTO TABLE orders;
        CREATE PIPELINE broken {stream} INTO TABLE strict;
        START PIPELINE orders; START PIPELINE queued;"
    );
    if release.product != Product::MariaDb {
        let file = json!({"name": "file_output", "config": {"path": "view.jsonl"}});
        let connectors = json!([{"transport": file, "format": {"name": "json"}}]);
        script += &format!(
            "CREATE VIEW ids WITH ('connectors' = '{connectors}') AS SELECT id FROM orders;"
        );
    }
    release.sql(&script, &["--until-idle"]).await.success();
    // This leaves changes in the outbox: a foreground run publishes no view.
    release.installation.publish_up_to(BEFORE + 2);
    let script = "STOP PIPELINE orders; START PIPELINE orders FOREGROUND";
    release.sql(script, &[]).await.success();
    release.sql("START PIPELINE broken FOREGROUND", &[]).await.failure(1, &["bad record"]);
    // A script that fails leaves `orders` marked as running, and runs nothing else.
    release.sql("START PIPELINE orders; STOP PIPELINE nowhere", &[]).await.failure(1, &[]);
    release.installation.save("described.jsonl", &release.describe().await);
    release.save();
}

async fn pipelines_resume(fixture: &str, product: Product) {
    if let Some(release) = Installation::released(fixture).await {
        load_with_the_release(&Site::new(release, product).await).await;
    }
    let today = Site::new(Installation::today(fixture).await, product).await;
    today.restore().await;
    let described = today.installation.load("described.jsonl");
    assert_eq!(today.describe().await, described);

    // The subscription hands out again, under the same ids, what the release has loaded.
    today.subscription.publish_orders(0..AFTER);
    for _ in 0..2 {
        today.sql("", &["--until-idle"]).await.success();
    }
    Audit::of(0..AFTER, today.ids("orders").await).assert_exactly_once();
    Audit::of(0..AFTER, today.ids("queued").await).assert_exactly_once();
    if product != Product::MariaDb {
        let changes = json_lines(&today.installation.sandbox.read("view.jsonl"));
        let ids = changes.iter().map(|change| change["insert"]["id"].as_u64().unwrap());
        Audit::of(0..AFTER, ids).assert_exactly_once();
    }
    let states = today.sql("SHOW PIPELINES", &[]).await.success().stdout();
    assert!(described.starts_with(&states), "{states}");
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite() {
    pipelines_resume("sqlite", Product::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres"]
async fn postgres() {
    pipelines_resume("postgres", Product::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mariadb"]
async fn mariadb() {
    pipelines_resume("mariadb", Product::MariaDb).await;
}
