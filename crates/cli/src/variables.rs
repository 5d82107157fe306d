//! A worker's settings from `CONNECT_*` variables, by the rules of Confluent's image.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use offtake_api::keys::LISTENERS;
use offtake_core::config::{self, Config, Key, Problem, Problems, properties};
use tracing::level_filters::LevelFilter;

const PREFIX: &str = "CONNECT_";
const LOG_LEVEL: &str = "CONNECT_LOG4J_ROOT_LOGLEVEL";
/// Tells the image's start script where to write its files.
const PROPERTIES_DIR: &str = "CONNECT_PROPERTIES_DIR";

const HOST: Key = Key::text("rest.host.name", "").or("0.0.0.0");
const PORT: Key = Key::int("rest.port", 0, 65535, "").or("8083");

#[derive(Default)]
pub struct Variables {
    pub config: Config,
    /// By key, as all problems are. `describe` names the variable.
    pub problems: Problems,
    /// The variable that gave each key.
    names: BTreeMap<String, String>,
}

impl Variables {
    /// `listens` says whether the worker has a REST API if no variable gives an address.
    pub fn read(listens: bool) -> Self {
        let mut variables = Self::default();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if is_setting(&name, &value.to_string_lossy()) {
                variables.add(&name, value.to_str());
            }
        }
        variables.choose_listener(listens);
        variables
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The problem, with the variable in place of its key.
    pub fn describe(&self, problem: &Problem) -> String {
        let mut message = problem.message.clone();
        if let Some((start, suggestion)) = problem.message.split_once("did you mean ")
            && let Some(key) = suggestion.strip_suffix('?')
        {
            message = format!("{start}did you mean {}?", variable_of(key));
        }
        let key = match self.names.get(&problem.key) {
            Some(name) => name.clone(),
            None if problem.key.is_empty() => String::new(),
            None => variable_of(&problem.key),
        };
        Problem { key, message, ..*problem }.to_string()
    }

    fn add(&mut self, name: &str, value: Option<&str>) {
        let key = key_of(name);
        self.names.insert(key.clone(), name.to_owned());
        if key.starts_with("log4j.") {
            let advice = format!("There is no Log4j, and only {LOG_LEVEL} is read.");
            return self.problems.warn(&key, format!("has no effect here. {advice}"));
        }
        match value.ok_or_else(|| "is not UTF-8 text".into()).and_then(unescape) {
            Ok(value) => self.config.set(key, value),
            Err(cause) => self.problems.error(&key, cause),
        }
    }

    /// The image's worker listens on every interface, since nothing else can reach into a container.
    fn choose_listener(&mut self, listens: bool) {
        if self.config.is_set(&LISTENERS) {
            return;
        }
        let mut address = Config::default();
        for key in [HOST, PORT] {
            if let Some(value) = self.config.remove(key.name) {
                address.set(key.name, value);
            }
        }
        if !listens && address.values().is_empty() {
            return;
        }
        config::check(&address, &[&HOST, &PORT], &mut self.problems);
        let (host, port) = (address.text(&HOST).unwrap_or_default(), address.int::<u16>(&PORT));
        let host = if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host.into() };
        self.config.set(LISTENERS.name, format!("http://{host}:{port}"));
        if let Some(name) = self.names.get(HOST.name).cloned() {
            self.names.insert(LISTENERS.name.into(), name);
        }
    }
}

/// The level that `CONNECT_LOG4J_ROOT_LOGLEVEL` names.
pub fn log_level() -> Option<LevelFilter> {
    match std::env::var(LOG_LEVEL).ok()?.trim().to_uppercase().as_str() {
        "" => None,
        "FATAL" => Some(LevelFilter::ERROR),
        "ALL" => Some(LevelFilter::TRACE),
        level => level.parse().ok(),
    }
}

fn is_setting(name: &str, value: &str) -> bool {
    name.starts_with(PREFIX)
        && ![PREFIX, LOG_LEVEL, PROPERTIES_DIR].contains(&name)
        && !is_service_link(name, value)
}

/// Kubernetes gives each pod variables for the Services of its namespace. A Service named `connect`
/// makes `CONNECT_PORT=tcp://...`, and one named `connect-rest` even makes `CONNECT_REST_PORT`.
fn is_service_link(name: &str, value: &str) -> bool {
    let names_a_port = |(_, rest): (&str, &str)| rest.starts_with(|c: char| c.is_ascii_digit());
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || name.rsplit_once("_PORT_").is_some_and(names_a_port)
        || name.ends_with("_PORT") && value.contains("://")
}

/// One underscore is a dot, two are an underscore, and three are a dash.
fn key_of(name: &str) -> String {
    let name = name[PREFIX.len()..].to_lowercase().replace("___", "-");
    let words: Vec<_> = name.split("__").map(|word| word.replace('_', ".")).collect();
    words.join("_")
}

fn variable_of(key: &str) -> String {
    let name = key.replace('_', "__").replace('-', "___").replace('.', "_");
    format!("{PREFIX}{}", name.to_uppercase())
}

/// The image pastes each value into a `.properties` file, so a backslash means what it does there.
fn unescape(value: &str) -> Result<String, String> {
    match &properties::parse(&format!("key={value}"))?[..] {
        [(_, value)] => Ok(value.clone()),
        _ => Err("has several lines; end each but the last with a backslash, or join them".into()),
    }
}
