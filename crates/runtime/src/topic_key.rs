//! Kafka's FileStreamSource names its topic with `topic`, where destinations read `kafka.topic`.

use offtake_core::SourcePlugin;
use offtake_core::config::{Config, Problems, Severity, TOPIC};

const OWN: &str = "topic";

/// Sets `kafka.topic` from the source's own key, if it has one. Returns the key that problems
/// with the topic should name.
pub fn adopt(
    source: Option<&SourcePlugin>,
    config: &mut Config,
    problems: &mut Problems,
) -> &'static str {
    if !source.is_some_and(|source| source.keys.iter().any(|key| key.name == OWN)) {
        return TOPIC.name;
    }
    match (config.get(OWN).map(str::to_owned), config.string(&TOPIC)) {
        (None, Some(_)) => return TOPIC.name,
        (Some(own), None) => config.set(TOPIC.name, own),
        (Some(own), Some(common)) if own != common => {
            let message = format!("is another spelling of {OWN}, and the two differ; keep one");
            problems.error(TOPIC.name, message);
        }
        _ => {}
    }
    OWN
}

/// Takes over the problems that a destination has `found`, with `kafka.topic` spelt as `key`.
pub fn absorb(key: &str, found: Problems, problems: &mut Problems) {
    for problem in found.iter() {
        let key = if problem.key == TOPIC.name { key } else { &problem.key };
        match problem.severity {
            Severity::Error => problems.error(key, &problem.message),
            Severity::Warning => problems.warn(key, &problem.message),
        }
    }
}
