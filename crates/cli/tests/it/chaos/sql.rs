//! The harness's own connection to a database.

use mysql_async::prelude::Queryable;
use offtake_testkit::WAIT_LIMIT;

pub enum Sql {
    Sqlite(String),
    Postgres(Box<tokio_postgres::Client>),
    MariaDb(tokio::sync::Mutex<mysql_async::Conn>),
}

impl Sql {
    pub async fn connect(url: &str) -> Self {
        match url.split_once(':').unwrap() {
            ("sqlite", path) => Self::Sqlite(path.into()),
            ("postgres", _) => {
                let (client, connection) =
                    tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
                tokio::spawn(connection);
                Self::Postgres(client.into())
            }
            _ => {
                let options = mysql_async::OptsBuilder::from_opts(url).prefer_socket(false);
                Self::MariaDb(mysql_async::Conn::new(options).await.unwrap().into())
            }
        }
    }

    /// The first column of the result, as numbers.
    pub async fn query(&self, sql: &str) -> Vec<u64> {
        let numbers: Vec<i64> = match self {
            Self::Sqlite(path) => {
                let connection = rusqlite::Connection::open(path).unwrap();
                connection.busy_timeout(WAIT_LIMIT).unwrap();
                let mut statement = connection.prepare(sql).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            Self::Postgres(client) => {
                client.query(sql, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
            }
            Self::MariaDb(connection) => connection.lock().await.query(sql).await.unwrap(),
        };
        numbers.into_iter().map(|number| number as u64).collect()
    }
}
