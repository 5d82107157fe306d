//! Passwords, privileges and connections that come and go under a load.

use offtake_sql::Dialect;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::services;
use serde_json::json;

use super::silencer::Silencer;
use super::until_denied;
use crate::ALONE;
use crate::kinesis::printing;
use crate::sql::support::Bench;

const ORDERS_TABLE: &str = "CREATE TABLE orders (id BIGINT, event TEXT, amount FLOAT)";

macro_rules! on_servers {
    ($($test:ident),+) => {$(
        mod $test { on_servers!(@each $test: postgres, mariadb, mysql); }
    )+};
    (@each $test:ident: $($server:ident),+) => {$(
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs the servers of scripts/services"]
        async fn $server() {
            super::$test(super::Bench::shared(stringify!($server)).await).await;
        }
    )+};
}

on_servers!(
    a_changed_password_and_revoked_privileges_are_outlasted,
    a_silent_connection_is_replaced,
    a_half_written_authority_is_read_again,
    a_url_that_the_first_release_verified_is_warned_of
);

/// A task that loads `orders`, and would skip whatever it took for a bad record.
struct Load<'a> {
    bench: &'a Bench,
    stream: Stream,
    sandbox: Sandbox,
    sent: u64,
}

impl<'a> Load<'a> {
    async fn new(bench: &'a Bench, url: &str) -> Self {
        let stream = Stream::local(1).await;
        let settings = json!({
            "destination.type": "sql",
            "destination.sql.url": url,
            "destination.sql.table": "orders",
            "errors.tolerance": "all",
        });
        Self { bench, sandbox: printing(&stream, settings), stream, sent: 0 }
    }

    async fn start(&mut self) -> Process {
        let mut worker = self.sandbox.start(ALONE);
        self.send().await;
        self.until_loaded(&mut worker).await;
        worker
    }

    async fn send(&mut self) {
        self.stream.put_orders(self.sent..self.sent + 20).await;
        self.sent += 20;
    }

    async fn until_loaded(&self, worker: &mut Process) {
        worker.until("the rows", async |_| self.bench.count("orders").await >= self.sent).await;
    }

    /// Runs `refuse` and then `allow`, in which `{}` is the name of the user and of the database.
    async fn outlast(&mut self, worker: &mut Process, cause: &str, refuse: &[&str], allow: &str) {
        let bench = self.bench;
        until_denied(worker, cause, async || {
            for sql in refuse {
                match *sql {
                    HANG_UP => hang_up(bench).await,
                    sql => _ = bench.query(&sql.replace("{}", bench.name())).await,
                }
            }
            self.send().await;
        })
        .await;
        bench.query(&allow.replace("{}", bench.name())).await;
        self.until_loaded(worker).await;
    }

    async fn finish(&self, worker: Process) {
        worker.terminate().await.failure(0, &["skipped=0"]);
        Audit::of(0..self.sent, self.bench.order_ids().await).assert_exactly_once();
    }
}

const HANG_UP: &str = "the server ends the database's other connections";

async fn hang_up(bench: &Bench) {
    if bench.dialect() == Dialect::Postgres {
        let others = "datname = current_database() AND pid <> pg_backend_pid()";
        let sql = format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}");
        bench.query(&sql).await;
        return;
    }
    let others = "DB = DATABASE() AND ID <> CONNECTION_ID()";
    let mut admin = bench.connect().await;
    let sql = format!("SELECT ID FROM information_schema.PROCESSLIST WHERE {others}");
    bench.disconnect();
    for row in admin.run_typed(&sql).await.unwrap().rows {
        // It may have ended by itself.
        let _ = admin.run_typed(&format!("KILL {}", row[0].as_ref().unwrap())).await;
    }
}

async fn a_changed_password_and_revoked_privileges_are_outlasted(bench: Bench) {
    let is_postgres = bench.dialect() == Dialect::Postgres;
    let (name, password) = (bench.name(), if is_postgres { "PASSWORD" } else { "IDENTIFIED BY" });
    bench.query(ORDERS_TABLE).await;
    // The administrator makes Offtake's own tables.
    bench.connect().await.prepare_ledger().await.unwrap();
    bench.query(&format!("CREATE USER {name} {password} 'offtake-secret'")).await;
    let tables = if is_postgres {
        // Were its offsets to go out of sight, it could make new tables here and load everything again.
        bench.query(&format!("CREATE SCHEMA spare AUTHORIZATION {name}")).await;
        "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    } else {
        "SHOW TABLES"
    };
    for table in bench.query(tables).await {
        bench.query(&format!("GRANT ALL ON {table} TO {name}")).await;
    }
    let mut load = Load::new(&bench, &bench.as_user(name).url).await;
    let mut worker = load.start().await;

    let set = |word| format!("ALTER USER {{}} {password} '{word}'");
    let cause = if is_postgres { "password authentication failed" } else { "Access denied" };
    load.outlast(&mut worker, cause, &[&set("other"), HANG_UP], &set("offtake-secret")).await;
    for (right, table) in [("INSERT", "orders"), ("ALL", "orders"), ("ALL", "offtake_offsets")] {
        let revoke = format!("REVOKE {right} ON {table} FROM {{}}");
        let grant = format!("GRANT {right} ON {table} TO {{}}");
        load.outlast(&mut worker, table, &[&revoke], &grant).await;
        load.outlast(&mut worker, table, &[&revoke, HANG_UP], &grant).await;
    }
    if is_postgres {
        let [revoke, grant] =
            ["REVOKE USAGE ON SCHEMA public FROM PUBLIC", "GRANT USAGE ON SCHEMA public TO PUBLIC"];
        load.outlast(&mut worker, "schema public", &[revoke, HANG_UP], grant).await;
    }
    load.finish(worker).await;
}

async fn a_silent_connection_is_replaced(bench: Bench) {
    bench.query(ORDERS_TABLE).await;
    let silencer = Silencer::before_url(&bench.url).await;
    let mut load = Load::new(&bench, &format!("{}?socket_timeout=2", silencer.url)).await;
    let mut worker = load.start().await;
    silencer.silence_open();
    load.send().await;
    load.until_loaded(&mut worker).await;
    assert!(worker.stderr().contains("did not answer in 2 s"), "{}", worker.stderr());
    load.finish(worker).await;
}

async fn a_half_written_authority_is_read_again(bench: Bench) {
    bench.query(ORDERS_TABLE).await;
    let authority = std::fs::read(format!("{}/ca.pem", services::address("certs"))).unwrap();
    let file = bench.sandbox.write("ca.pem", &authority);
    let url = format!("{}?sslmode=verify-full&sslrootcert={}", bench.url, file.display());
    let mut load = Load::new(&bench, &url).await;
    let mut worker = load.start().await;
    until_denied(&mut worker, "holds no PEM certificate", async || {
        bench.sandbox.write("ca.pem", &authority[..100]);
        hang_up(&bench).await;
        load.send().await;
    })
    .await;
    bench.sandbox.write("ca.pem", &authority);
    load.until_loaded(&mut worker).await;
    load.finish(worker).await;
}

async fn a_url_that_the_first_release_verified_is_warned_of(bench: Bench) {
    let authority = format!("{}/ca.pem", services::address("certs"));
    let trusting: &[&str] = &["--db-ca", &authority];
    for (query, more, warning) in [
        ("?sslmode=require", &[][..], Some("certificate is not checked")),
        ("?sslmode=require", trusting, Some("name is not checked")),
        ("?sslmode=verify-ca", trusting, Some("name is not checked")),
        ("?sslmode=verify-full", trusting, None),
        ("", trusting, None),
        ("", &[], None),
    ] {
        let url = format!("{}{query}", bench.url);
        let exit =
            bench.sandbox.run(&[&["sql", "--db", &url, "-e", "SELECT 1"], more].concat()).await;
        let log = exit.failure(0, warning.as_slice()).stderr;
        assert_eq!(log.matches("sslmode=verify-full").count(), warning.iter().count(), "{query}");
    }
}
