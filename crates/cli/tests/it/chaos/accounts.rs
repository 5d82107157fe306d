//! The secret with which the worker signs in at a destination, and how its server is told of another.

use offtake_testkit::brokers::{OTHER, Resource, Right, WORKER};
use offtake_testkit::unique;

use super::sql::Sql;
use crate::s2_nats::support::ConfiguredServer;

pub const SOURCE_FILE: &str = "source.properties";
pub const DESTINATION_FILE: &str = "destination.properties";
pub const SOURCE_SECRET: &str = "${file:source.properties:secret}";
pub const DESTINATION_SECRET: &str = "${file:destination.properties:secret}";
pub const SECRET_PREFIX: &str = "rotating";

pub enum Account {
    /// These users' passwords are fixed, so here the secret is a user's name, and the right to
    /// write the topic passes between two users.
    Kafka {
        topic: String,
    },
    Nats(Box<ConfiguredServer>),
    /// `url` is the administrator's.
    Postgres {
        url: String,
        user: String,
    },
    MariaDb {
        url: String,
        user: String,
    },
}

impl Account {
    pub fn nats_users(password: &str) -> String {
        format!(
            "authorization {{ users: [{{user: reader, password: reader}}, {{user: worker, password: {password}}}] }}"
        )
    }

    pub fn secret_after(&self, old: &str) -> String {
        match self {
            Self::Kafka { .. } if old == WORKER.name() => OTHER.name().into(),
            Self::Kafka { .. } => WORKER.name().into(),
            _ => unique(SECRET_PREFIX),
        }
    }

    /// From now on the server takes this secret and no other.
    pub async fn accept(&self, secret: &str) {
        match self {
            Self::Kafka { topic } => {
                let [new, old] =
                    if secret == WORKER.name() { [WORKER, OTHER] } else { [OTHER, WORKER] };
                old.revoke(Right::Write, Resource::Topic(topic)).await;
                new.grant(Right::Write, Resource::Topic(topic)).await;
            }
            Self::Nats(server) => server.reload(&Self::nats_users(secret)).await,
            Self::Postgres { url, user } => {
                Sql::connect(url)
                    .await
                    .query(&format!("ALTER ROLE {user} PASSWORD '{secret}'"))
                    .await;
            }
            Self::MariaDb { url, user } => {
                let alter = format!("ALTER USER {user}@'127.0.0.1' IDENTIFIED BY '{secret}'");
                Sql::connect(url).await.query(&alter).await;
            }
        }
    }

    /// Whether a status or a log tells of this server's refusal.
    pub fn is_refused_in(&self, text: &str) -> bool {
        let signs: &[&str] = match self {
            Self::Kafka { .. } => &["denies", "uthoriz"],
            Self::Nats(_) => &["uthoriz"],
            Self::Postgres { .. } => &["password authentication failed"],
            Self::MariaDb { .. } => &["Access denied"],
        };
        signs.iter().any(|sign| text.contains(sign))
    }
}
