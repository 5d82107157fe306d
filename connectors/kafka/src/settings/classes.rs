//! The client settings that name Java classes. None can be loaded, but some need not be.

use offtake_core::config::{Config, Problems};

use super::Role;
use super::keys::{IGNORE_KEYS, INTERCEPTORS, PARTITIONER};

const DEFAULT_PARTITIONER: &str = "org.apache.kafka.clients.producer.internals.DefaultPartitioner";
const KEYLESS_PARTITIONERS: [&str; 2] = [
    "org.apache.kafka.clients.producer.UniformStickyPartitioner",
    "org.apache.kafka.clients.producer.RoundRobinPartitioner",
];
/// It only counts messages for Control Center. Any other may rewrite them.
const MONITORING_INTERCEPTOR: &str =
    "io.confluent.monitoring.clients.interceptor.MonitoringProducerInterceptor";

/// As in Java, a partitioner's class goes before `partitioner.ignore.keys`.
pub fn ignores_keys(java: &Config) -> bool {
    match java.text(&PARTITIONER) {
        Some(class) => KEYLESS_PARTITIONERS.contains(&class),
        None => java.flag(&IGNORE_KEYS),
    }
}

pub fn check(role: Role, layer: &Config, problems: &mut Problems) {
    match layer.text(&PARTITIONER) {
        None => {}
        Some(DEFAULT_PARTITIONER) => {
            problems.warn(PARTITIONER.name, "is not needed: keys are always placed as by that class")
        }
        Some(_) if ignores_keys(layer) => {
            problems.warn(PARTITIONER.name, format!("is taken as {}=true", IGNORE_KEYS.name))
        }
        Some(_) => problems.error(
            PARTITIONER.name,
            "is not supported. Only Kafka's own partitioners are built in; remove it to place keys as Java does by default.",
        ),
    }
    let interceptors = layer.list(&INTERCEPTORS);
    if role == Role::Producer && interceptors.iter().any(|class| *class != MONITORING_INTERCEPTOR) {
        problems.error(
            INTERCEPTORS.name,
            "is not supported. Java classes cannot be loaded, and an interceptor may change records; remove it.",
        );
    } else if !interceptors.is_empty() {
        problems
            .warn(INTERCEPTORS.name, "has no effect here. No interceptor runs; scrape /metrics.");
    }
}
