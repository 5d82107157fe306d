//! Basic authentication, configured as for Connect's BasicAuthSecurityRestExtension.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use offtake_core::config::{self, Config, Problems, Secret, properties, text};
use offtake_java::jaas;
use subtle::ConstantTimeEq;

use crate::keys::{EXTENSIONS, LOGIN_CONFIG};

const EXTENSION: &str =
    "org.apache.kafka.connect.rest.basic.auth.extension.BasicAuthSecurityRestExtension";
/// Where Kafka's start scripts take JVM options from.
const OPTION_VARIABLES: [&str; 2] = ["KAFKA_OPTS", "JAVA_TOOL_OPTIONS"];

/// Each as `name:password`.
pub struct Users(Vec<Secret>);

impl Users {
    /// `None` if the worker asks for no authentication, or if a problem was reported.
    pub fn read(worker: &Config, problems: &mut Problems) -> Option<Self> {
        let classes = worker.list(&EXTENSIONS);
        if !classes.iter().all(|class| config::find_class(class, [EXTENSION]).is_some()) {
            problems.invalid(
                worker,
                &EXTENSIONS,
                format!("{EXTENSION}; Java classes cannot be loaded"),
            );
        }
        if classes.is_empty() {
            if worker.is_set(&LOGIN_CONFIG) {
                problems.error(
                    LOGIN_CONFIG.name,
                    format!("protects nothing unless {} is {EXTENSION}", EXTENSIONS.name),
                );
            }
            return None;
        }
        Self::load(worker).map_err(|cause| problems.error(EXTENSIONS.name, cause)).ok()
    }

    fn load(worker: &Config) -> Result<Self, String> {
        let option = format!("-D{}=", LOGIN_CONFIG.name);
        let from_options = |variable| {
            std::env::var(variable).ok()?.split_whitespace().find_map(|word| {
                Some(word.strip_prefix(&option)?.trim_matches(['"', '\'', '=']).to_owned())
            })
        };
        let jaas_path = worker
            .string(&LOGIN_CONFIG)
            .or_else(|| OPTION_VARIABLES.into_iter().find_map(from_options));
        let jaas_path = jaas_path.ok_or_else(|| {
            format!(
                "needs a JAAS file; put {option}FILE in KAFKA_OPTS, or set {}",
                LOGIN_CONFIG.name
            )
        })?;
        let read =
            |path: &str| text::read(Path::new(path)).map_err(|cause| format!("{path} {cause}"));
        let login = jaas::parse_section(&read(&jaas_path)?, "KafkaConnect").ok().filter(|login| {
            login.module == "PropertyFileLoginModule"
                && ["required", "requisite"].contains(&&*login.flag)
        });
        let file = login.and_then(|mut login| login.options.remove("file")).ok_or_else(|| {
            format!(r#"{jaas_path} must hold KafkaConnect {{ org.apache.kafka.connect.rest.basic.auth.extension.PropertyFileLoginModule required file="FILE"; }}; no other login module is available"#)
        })?;
        let users = properties::parse(&read(&file)?).map_err(|cause| format!("{file}: {cause}"))?;
        // As in Java, the last line for a name counts.
        let users: std::collections::BTreeMap<_, _> = users.into_iter().collect();
        if users.is_empty() {
            return Err(format!("{file} lists no users; add a line such as `name: password`"));
        }
        Ok(Self(
            users
                .into_iter()
                .map(|(name, password)| Secret::new(format!("{name}:{password}")))
                .collect(),
        ))
    }

    pub fn admit(&self, authorization: Option<&str>) -> bool {
        let credentials = authorization
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let offered =
            credentials.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim()).ok());
        offered.is_some_and(|offered| {
            self.0.iter().any(|user| user.expose().as_bytes().ct_eq(&offered).into())
        })
    }
}
