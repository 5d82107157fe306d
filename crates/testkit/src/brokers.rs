//! The `brokers` service: three Kafka brokers that enforce ACLs.

use crate::kafka::Topic;
use crate::kafka_wire::Acl;
pub use crate::kafka_wire::{Resource, Right};
use crate::{services, unique, until};

/// A new topic with one partition and three replicas. Its `servers` let a client do anything.
pub async fn topic(settings: &[(&str, &str)]) -> Topic {
    Topic::create(&services::address("brokers"), &unique("topic"), 1, settings).await
}

/// A principal, with no rights but those that tests grant it on resources of their own.
#[derive(Clone, Copy)]
pub struct User(&'static str);

pub const WORKER: User = User("worker");
pub const OTHER: User = User("other");
/// No test may grant this one Write on anything.
pub const READER: User = User("reader");

impl User {
    /// The lines of a worker's file with which it connects as this user.
    pub fn login(self) -> String {
        format!(
            "bootstrap.servers={}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n\
             sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
             username=\"{}\" password=\"secret\";\n",
            services::address("brokers_sasl"),
            self.0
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
        let (acl, servers) = (Acl::new(self.0, right, resource), services::address("brokers"));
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
