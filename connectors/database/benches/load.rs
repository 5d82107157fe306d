//! Rows a second into each database: a task loading JSON orders, beside the database's own bulk load
//! of the same rows from a CSV file. The two take turns, and the medians are reported.
//!
//! It needs the `sqlite3` command, and the addresses that `scripts/services up postgres mariadb` prints.

use std::fmt::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use offtake_core::config::{Config, Problems};
use offtake_core::shape::Shape;
use offtake_core::{
    Batch, BatchSender, Checkpoint, Fields, OffsetKey, Partition, Position, Record, Result, Source,
    SourceContext, SourcePlan, SourcePlugin,
};
use offtake_database::{Address, Database, SQL};
use offtake_runtime::{Origin, Planner, Plugins, Task, TaskOptions};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: usize = 1_000_000;
const ROUNDS: usize = 5;
/// As many as Kinesis returns at most.
const BATCH: usize = 10_000;

fn amount(id: usize) -> f64 {
    (id * 37 % 10_000 + 500) as f64 / 100.0
}

static PAYLOADS: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
    let order = |id| format!(r#"{{"id":{id},"event":"order_placed","amount":{}}}"#, amount(id));
    (0..ROWS).map(|id| Bytes::from_static(order(id).leak().as_bytes())).collect()
});

struct Orders;

const ORDERS: SourcePlugin =
    SourcePlugin { classes: &["Orders"], keys: &[], plan: |_, _| Some(Arc::new(Orders)) };

#[async_trait]
impl SourcePlan for Orders {
    fn shape(&self) -> Shape {
        Shape::Payload
    }

    fn check_offset(&self, _: Option<&Fields>, _: Option<&Fields>) -> Result<(), String> {
        Ok(())
    }

    async fn open(&self, _: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(Orders))
    }
}

#[async_trait]
impl Source for Orders {
    async fn read(&mut self, sender: BatchSender) -> Result<()> {
        let (stream, offset_field) = ("orders".into(), "next".into());
        let partition = Arc::new(Partition {
            slot: OffsetKey::Task(0),
            stream,
            id: String::new(),
            offset_field,
            notes: Fields::new(),
        });
        for first in (0..ROWS).step_by(BATCH) {
            let record = |id: usize| Record::new(PAYLOADS[id].clone(), Position::Index(id as u64));
            let records: Vec<_> = (first..first + BATCH).map(record).collect();
            let offset = Some(partition.offset_after(&records[BATCH - 1].position));
            let permit = sender.budget.reserve(records.iter().map(Record::weight).sum()).await;
            let checkpoint = Checkpoint { offset, notes: Fields::new() };
            sender.send(Batch {
                partition: partition.clone(),
                records,
                checkpoint,
                ack: None,
                permit,
            });
        }
        Ok(())
    }
}

async fn load_by_task(url: &str) {
    let config = Config::from_iter([
        ("name", "bench"),
        ("connector.class", "Orders"),
        ("output.value.field", ""),
        ("destination.type", "sql"),
        ("destination.sql.url", url),
        ("destination.sql.table", "bench_orders"),
    ]);
    let (worker, mut problems) = (Config::default(), Problems::default());
    let planner = Planner::new(
        Plugins { sources: &[ORDERS], destinations: &[SQL], more_worker_keys: &[] },
        &worker,
        &mut problems,
    );
    let plan =
        planner.plan(&config, Origin::Local, &mut problems).unwrap_or_else(|| panic!("{problems}"));
    let store = plan.destination.own_store().unwrap();
    Task::spawn(Arc::new(plan), 0, store, TaskOptions::new(&worker)).ended().await.unwrap();
}

async fn load_natively(address: &Address, csv: &Path) {
    let csv = csv.display();
    let sql = match address {
        Address::Postgres(_) => format!("COPY bench_orders FROM '{csv}' (DELIMITER ',')"),
        Address::MySql(_) => {
            format!("LOAD DATA INFILE '{csv}' INTO TABLE bench_orders FIELDS TERMINATED BY ','")
        }
        Address::Sqlite(path) => {
            let import = format!(".import --csv {csv} bench_orders");
            return assert!(
                std::process::Command::new("sqlite3")
                    .arg(path)
                    .arg(import)
                    .status()
                    .unwrap()
                    .success()
            );
        }
    };
    Database::connect(address).await.unwrap().run_typed(&sql).await.unwrap();
}

/// Times `load` into an empty table, and checks that every row arrived.
async fn timed(address: &Address, load: impl Future<Output = ()>) -> Duration {
    let mut database = Database::connect(address).await.unwrap();
    database.run_typed("DROP TABLE IF EXISTS bench_orders").await.unwrap();
    database
        .run_typed("CREATE TABLE bench_orders (id BIGINT, event TEXT, amount DOUBLE PRECISION)")
        .await
        .unwrap();
    let began = Instant::now();
    load.await;
    let elapsed = began.elapsed();
    let count = database.run_typed("SELECT COUNT(*) FROM bench_orders").await.unwrap();
    assert_eq!(count.rows[0][0], Some(ROWS.to_string()));
    elapsed
}

fn median_rate(mut times: Vec<Duration>) -> f64 {
    times.sort();
    ROWS as f64 / times[times.len() / 2].as_secs_f64()
}

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    // The servers read the file themselves.
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let (csv, mut lines) = (folder.path().join("orders.csv"), String::new());
    (0..ROWS).for_each(|id| writeln!(lines, "{id},order_placed,{}", amount(id)).unwrap());
    std::fs::write(&csv, lines).unwrap();
    LazyLock::force(&PAYLOADS);

    let server = |name| {
        std::env::var(name)
            .unwrap_or_else(|_| panic!("{name} is not set; see docs/sql-databases.md"))
    };
    let databases = [
        ("SQLite", format!("sqlite:{}", folder.path().join("bench.db").display())),
        ("PostgreSQL", server("OFFTAKE_TEST_POSTGRES")),
        ("MariaDB", server("OFFTAKE_TEST_MARIADB")),
    ];
    println!("| Database | Offtake, rows/s | Own bulk load, rows/s | Ratio |\n|---|---|---|---|");
    for (name, url) in databases {
        let address = Address::parse(&url, None).unwrap();
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(timed(&address, load_by_task(&url)).await);
            theirs.push(timed(&address, load_natively(&address, &csv)).await);
        }
        let (ours, theirs) = (median_rate(ours), median_rate(theirs));
        println!("| {name} | {ours:.0} | {theirs:.0} | {:.2} |", ours / theirs);
    }
}
