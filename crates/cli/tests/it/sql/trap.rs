//! Catches a worker in the middle of a write, also to SQLite, which has no connection to watch.

use std::time::Duration;

use nix::sys::signal::Signal;
use offtake_testkit::WAIT_LIMIT;
use offtake_testkit::process::Process;
use offtake_testkit::tripwire::{Loss, Tripwire};
use rusqlite::{Connection, ErrorCode};

pub enum Trap {
    Wire(Tripwire),
    /// A trigger that never returns keeps the worker inside its transaction.
    Trigger {
        path: String,
        table: String,
    },
}

impl Trap {
    /// Also returns the URL that the worker must use.
    pub async fn before(url: &str, table: &str) -> (Self, String) {
        match url.strip_prefix("sqlite:") {
            Some(path) => (Self::Trigger { path: path.into(), table: table.into() }, url.into()),
            None => {
                let (tripwire, url) = Tripwire::before_url(url).await;
                (Self::Wire(tripwire), url)
            }
        }
    }

    /// SQLite answers in the worker's own process, so there it is always the write that is lost.
    pub fn arm(&self, loss: Loss) {
        match self {
            Self::Wire(tripwire) => tripwire.arm(loss),
            Self::Trigger { path, table } => {
                let endless = "WITH RECURSIVE ones(n) AS (SELECT 1 UNION ALL SELECT n FROM ones) SELECT n FROM ones";
                let create = format!(
                    "CREATE TRIGGER trap AFTER INSERT ON {table} BEGIN SELECT COUNT(*) FROM ({endless}); END"
                );
                execute(path, &create, WAIT_LIMIT).unwrap();
            }
        }
    }

    /// Fails the test unless `worker` comes to be in the middle of a write. It stays there.
    pub async fn until_caught(&self, worker: &mut Process) {
        match self {
            Self::Wire(tripwire) => tripwire.until_caught(worker).await,
            Self::Trigger { path, .. } => {
                let is_writing = async |worker: &Process| freeze_if_writing(worker, path);
                worker.until("an open transaction", is_writing).await;
            }
        }
    }

    pub fn release(&self) {
        match self {
            Self::Wire(tripwire) => tripwire.release(),
            Self::Trigger { path, .. } => execute(path, "DROP TRIGGER trap", WAIT_LIMIT).unwrap(),
        }
    }
}

fn freeze_if_writing(worker: &Process, path: &str) -> bool {
    worker.signal(Signal::SIGSTOP);
    match execute(path, "BEGIN IMMEDIATE; ROLLBACK", Duration::from_millis(20)) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => true,
        outcome => {
            worker.signal(Signal::SIGCONT);
            outcome.unwrap();
            false
        }
    }
}

fn execute(path: &str, sql: &str, lock_wait: Duration) -> rusqlite::Result<()> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(lock_wait)?;
    connection.execute_batch(sql)
}
