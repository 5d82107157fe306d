//! Questions about topics.

mod broker;
mod with_token;

use std::time::Duration;

use offtake_core::{Error, Result};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::client::ClientSettings;
use crate::context::{Context, recent_fault_of};
use crate::security::bearer;

const TIMEOUT: Duration = Duration::from_secs(2);
const CREATION_TIMEOUT: Duration = Duration::from_secs(15);

async fn connect(settings: &ClientSettings) -> Result<AdminClient<Context>> {
    let mut settings = settings.clone();
    settings.set("allow.auto.create.topics", false);
    settings.open(Context::default()).await
}

/// Why these settings cannot connect, unless that may pass by itself. Nor does the crate's admin
/// client hear of a refused login, so this tries with a consumer.
fn lasting_fault(settings: &ClientSettings) -> Option<Error> {
    let consumer: BaseConsumer<Context> = settings.create(Context::default()).ok()?;
    if consumer.client().fetch_cluster_id(TIMEOUT).is_some() {
        return None;
    }
    recent_fault_of(&consumer).filter(|fault| !fault.is_transient())
}

/// One of the topic's configs, if the topic exists and we may ask.
pub async fn topic_setting(settings: &ClientSettings, topic: &str, name: &str) -> Option<String> {
    if bearer::is_used_by(settings) {
        return with_token::topic_setting(settings, topic, name).await;
    }
    let admin = connect(settings).await.ok()?;
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let described = admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options).await;
    // Dropping a client joins its threads.
    tokio::task::spawn_blocking(move || drop(admin));
    described.ok()?.pop()?.ok()?.get(name)?.value.clone()
}

/// Succeeds as well if the topic exists, whatever its settings and whether or not we may create it.
/// `keys` names the config keys that describe it.
pub async fn create_topic(
    settings: &ClientSettings,
    topic: &NewTopic<'_>,
    keys: &'static str,
) -> Result<()> {
    if bearer::is_used_by(settings) {
        return with_token::create_topic(settings, topic, keys).await;
    }
    let admin = connect(settings).await?;
    let options = AdminOptions::new()
        .request_timeout(Some(CREATION_TIMEOUT))
        .operation_timeout(Some(CREATION_TIMEOUT / 2));
    let code = match admin.create_topics([topic], &options).await {
        Ok(mut outcomes) => outcomes.pop().and_then(Result::err).map(|(_, code)| code),
        Err(error) => Some(error.rdkafka_error_code().unwrap_or(Code::Fail)),
    };
    let (name, settings) = (topic.name.to_owned(), settings.clone());
    offtake_core::blocking(move || {
        let Some(code) = code.filter(|code| *code != Code::TopicAlreadyExists) else {
            return Ok(());
        };
        let cause = format!("cannot create topic {name}: {code}");
        let Some(refusal) = refusal(&name, code, keys) else {
            let unanswered = Error::transient(format!("{cause}; check the brokers and admin.*"));
            return Err(lasting_fault(&settings).unwrap_or(unanswered));
        };
        match admin.inner().fetch_metadata(Some(&name), CREATION_TIMEOUT) {
            Ok(found) if found.topics().iter().any(|topic| topic.error().is_none()) => Ok(()),
            Ok(_) => Err(refusal),
            Err(_) => Err(Error::transient(cause)),
        }
    })
    .await
}

/// `None` if asking again may help.
fn refusal(topic: &str, code: Code, keys: &str) -> Option<Error> {
    let cause = format!("cannot create topic {topic}: {code}");
    Some(match code {
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => Error::denied(
            format!("{cause}; grant this client Create on it, or create it beforehand"),
        ),
        Code::InvalidReplicationFactor
        | Code::InvalidPartitions
        | Code::InvalidConfig
        | Code::InvalidRequest
        | Code::PolicyViolation => Error::fatal(format!("{cause}; correct the {keys} settings")),
        Code::InvalidTopic => Error::fatal(format!("{cause}; correct its name")),
        _ => return None,
    })
}
