//! What Kafka takes as the name of a topic.

pub const TOPIC_RULE: &str = "a topic name: up to 249 ASCII letters, digits, '.', '_' and '-'";

pub fn is_topic_name(name: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".."
}
