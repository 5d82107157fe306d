//! The `brokers` service: three Kafka brokers that enforce ACLs.

use crate::kafka::Topic;
use crate::kafka_wire::Acl;
pub use crate::kafka_wire::{Resource, Right};
use crate::{kafka_wire, services, unique, until};

/// A new topic with one partition and three replicas. Its `servers` let a client do anything.
pub async fn topic(settings: &[(&str, &str)]) -> Topic {
    Topic::create(&services::address("brokers"), &unique("topic"), 1, settings).await
}

/// Has the next broker take over partition 0, and returns once it leads. No other topic notices.
pub async fn move_leader(topic: &Topic) {
    let (old, broker) = topic.leader().await;
    let replicas = [0, 1, 2].map(|step| (old + step) % 3 + 1);
    // A replica that has fallen behind is not elected until it has caught up.
    until("a new leader", async || {
        kafka_wire::prefer_leader(&broker, &topic.name, replicas).await;
        topic.leader().await.0 == replicas[0]
    })
    .await;
}

/// A principal, with no rights but those that tests grant it on resources of their own.
#[derive(Clone, Copy)]
pub struct User {
    name: &'static str,
    uses_scram: bool,
}

pub const WORKER: User = User::plain("worker");
pub const OTHER: User = User::plain("other");
/// No test may grant this one Write on anything.
pub const READER: User = User::plain("reader");

/// Every user's password, until a test changes it.
pub const PASSWORD: &str = "secret";

const SET_PASSWORD: &str = "
import sys
from confluent_kafka.admin import *
servers, user, password = sys.argv[1:]
admin = AdminClient({'bootstrap.servers': servers})
scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
change = UserScramCredentialUpsertion(user, scram, password.encode())
admin.alter_user_scram_credentials([change])[user].result()
";

impl User {
    const fn plain(name: &'static str) -> Self {
        Self { name, uses_scram: false }
    }

    /// A new user, whose connections must log in again every two seconds. It needs `python`.
    pub async fn with_scram() -> Self {
        let user = Self { name: unique("user").leak(), uses_scram: true };
        user.set_password(PASSWORD).await;
        user
    }

    /// Returns once every broker has it.
    pub async fn set_password(self, password: &str) {
        services::python(SET_PASSWORD, &[&services::address("brokers"), self.name, password]).await;
        // Brokers learn of passwords and ACLs in one order.
        self.grant(Right::Describe, Resource::Group(&unique("marker"))).await;
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// The lines of a worker's file with which it connects as this user.
    pub fn login(self) -> String {
        let (mechanism, module) = match self.uses_scram {
            true => ("SCRAM-SHA-256", "scram.ScramLoginModule"),
            false => ("PLAIN", "plain.PlainLoginModule"),
        };
        format!(
            "bootstrap.servers={}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}\n\
             sasl.jaas.config=org.apache.kafka.common.security.{module} required \
             username=\"{}\" password=\"{PASSWORD}\";\n",
            services::address("brokers_sasl"),
            self.name
        )
    }

    /// Returns once every broker allows it.
    pub async fn grant(self, right: Right, resource: Resource<'_>) {
        self.set(right, resource, true).await;
    }

    /// Returns once every broker denies it.
    pub async fn revoke(self, right: Right, resource: Resource<'_>) {
        self.set(right, resource, false).await;
    }

    async fn set(self, right: Right, resource: Resource<'_>, is_allowed: bool) {
        let (acl, servers) = (Acl::new(self.name, right, resource), services::address("brokers"));
        let brokers: Vec<_> = servers.split(',').collect();
        if is_allowed {
            acl.create(brokers[0]).await
        } else {
            acl.delete(brokers[0]).await
        }
        for broker in brokers {
            until("the ACL to spread", async || acl.is_known_to(broker).await == is_allowed).await;
        }
    }
}
