//! Confluent's client settings. Each may also be written after `schema.registry.`.

use std::path::Path;
use std::time::Duration;

use offtake_core::config::{Config, Key, Problems, Secret, text};
use offtake_java::keystore::{Passwords, Store};
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Certificate, Identity};
use url::Url;

macro_rules! key {
    ($kind:ident, $name:literal, $($rest:expr),+) => {
        Key::$kind($name, $($rest),+).also(&[concat!("schema.registry.", $name)])
    };
}

pub const URL: Key =
    Key::list("schema.registry.url", "The registry's URLs, tried in order.").required();
const REGISTER: Key = key!(flag, "auto.register.schemas", true, "Register new schemas.");
const SCHEMA_ID: Key =
    key!(int, "use.schema.id", -1, i32::MAX as i64, "Write with this id.").or("-1");
const LATEST: Key = key!(flag, "use.latest.version", false, "Write with the subject's latest id.");
const NORMALIZE: Key =
    key!(flag, "normalize.schemas", false, "Have the registry normalize schemas.");
const USER_INFO: Key = key!(secret, "basic.auth.user.info", "`user:password`.");
const TOKEN: Key = key!(secret, "bearer.auth.token", "A bearer token.");
const CLUSTER: Key = key!(text, "bearer.auth.logical.cluster", "Confluent Cloud's registry id.");
const POOL: Key = key!(text, "bearer.auth.identity.pool.id", "Confluent Cloud's identity pool.");
const TRUST_FILE: Key = key!(path, "ssl.truststore.location", "Trusted certificates.");
const TRUST_PASSWORD: Key = key!(secret, "ssl.truststore.password", "Opens the trust store.");
const KEY_FILE: Key = key!(path, "ssl.keystore.location", "The client's key and certificates.");
const STORE_PASSWORD: Key = key!(secret, "ssl.keystore.password", "Opens the key store.");
const KEY_PASSWORD: Key = key!(secret, "ssl.key.password", "Decrypts the client's key.");
const TIMEOUT: Key =
    key!(int, "http.read.timeout.ms", 1, i32::MAX as i64, "How long a call may take.").or("20000");
const FORMATS: &[&str] = &["JKS", "PKCS12", "PEM"];

pub const KEYS: &[Key] = &[
    URL,
    REGISTER,
    SCHEMA_ID,
    LATEST,
    NORMALIZE,
    USER_INFO,
    TOKEN,
    CLUSTER,
    POOL,
    TRUST_FILE,
    TRUST_PASSWORD,
    KEY_FILE,
    STORE_PASSWORD,
    KEY_PASSWORD,
    TIMEOUT,
    key!(choice, "ssl.truststore.type", FORMATS, "The file's content decides."),
    key!(choice, "ssl.keystore.type", FORMATS, "The file's content decides."),
    key!(
        choice,
        "basic.auth.credentials.source",
        &["URL", "USER_INFO"],
        "Whichever is set applies."
    ),
    key!(
        choice,
        "bearer.auth.credentials.source",
        &["STATIC_TOKEN"],
        "Only a fixed token is built in."
    ),
    key!(text, "max.schemas.per.subject", "Every id is kept.").no_effect(),
    Key::family("latest.", "The latest version is read once, and must take the records.")
        .also(&["id.compatibility.strict"])
        .no_effect(),
];

/// How a schema's id is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    Register,
    Find,
    Latest,
    Fixed(i32),
}

pub struct Endpoint {
    /// Without credentials, so that errors may show it.
    pub url: Url,
    pub login: Option<(String, Secret)>,
}

pub struct Settings {
    pub endpoints: Vec<Endpoint>,
    pub lookup: Lookup,
    pub normalize: bool,
    pub headers: HeaderMap,
    pub timeout: Duration,
    /// For reading the stores again.
    pub config: Config,
}

/// What the trust store and the key store hold.
pub struct Stores {
    pub roots: Option<Vec<Certificate>>,
    pub identity: Option<Identity>,
}

impl Settings {
    pub fn read(config: &Config, problems: &mut Problems) -> Self {
        let login = config.text(&USER_INFO).and_then(|info| {
            let login = info.split_once(':').map(|(user, word)| (user.into(), Secret::new(word)));
            login.ok_or_else(|| problems.invalid(config, &USER_INFO, "user:password")).ok()
        });
        let endpoints: Option<Vec<_>> =
            config.list(&URL).into_iter().map(|url| endpoint(url, &login)).collect();
        let endpoints = endpoints.filter(|all| !all.is_empty() || !config.is_set(&URL));
        let endpoints = endpoints.unwrap_or_else(|| {
            problems.invalid(config, &URL, "http:// or https:// URLs separated by commas");
            Vec::new()
        });
        if config.is_set(&TOKEN) && endpoints.iter().any(|endpoint| endpoint.login.is_some()) {
            problems.error(config.spelling(&TOKEN), "cannot be combined with a password; keep one");
        }
        Stores::read(config, &mut |key, cause| problems.error(key, cause));
        Self {
            endpoints,
            lookup: match (config.flag(&REGISTER), config.int(&SCHEMA_ID), config.flag(&LATEST)) {
                (true, ..) => Lookup::Register,
                (_, id @ 0.., _) => Lookup::Fixed(id),
                (.., true) => Lookup::Latest,
                _ => Lookup::Find,
            },
            normalize: config.flag(&NORMALIZE),
            headers: headers(config, problems),
            timeout: config.millis(&TIMEOUT),
            config: config.clone(),
        }
    }
}

/// Takes a key, and what is wrong with its file.
type Report<'a> = &'a mut dyn FnMut(&str, String);

impl Stores {
    pub fn read(config: &Config, report: Report) -> Self {
        let trust = Passwords { store: config.text(&TRUST_PASSWORD), key: None };
        let own =
            Passwords { store: config.text(&STORE_PASSWORD), key: config.text(&KEY_PASSWORD) };
        let unusable = |_| "holds a key or certificate of a kind that is not supported".to_owned();
        Self {
            roots: store(config, &TRUST_FILE, report, |bytes| {
                let pem = Store::of_trust(bytes, trust)?.certificates_pem()?;
                Certificate::from_pem_bundle(pem.as_bytes()).map_err(unusable)
            }),
            identity: store(config, &KEY_FILE, report, |bytes| {
                let (key, chain) = Store::of_identity(bytes, own)?.identity_pem()?;
                Identity::from_pem((key + &chain).as_bytes()).map_err(unusable)
            }),
        }
    }
}

fn endpoint(text: &str, login: &Option<(String, Secret)>) -> Option<Endpoint> {
    let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let own = url.password().map(|word| (decoded(url.username()), Secret::new(decoded(word))));
    url.set_username("").and(url.set_password(None)).ok()?;
    Some(Endpoint { url, login: login.clone().or(own) })
}

fn headers(config: &Config, problems: &mut Problems) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (key, name, prefix) in [
        (TOKEN, "authorization", "Bearer "),
        (CLUSTER, "target-sr-cluster", ""),
        (POOL, "confluent-identity-pool-id", ""),
    ] {
        match config.text(&key).map(|text| HeaderValue::try_from(format!("{prefix}{text}"))) {
            Some(Ok(mut value)) => {
                value.set_sensitive(true);
                headers.insert(name, value);
            }
            Some(Err(_)) => problems.invalid(config, &key, "one line of text"),
            None => {}
        }
    }
    headers
}

fn store<T>(
    config: &Config,
    key: &Key,
    report: Report,
    decode: impl Fn(&[u8]) -> Result<T, String>,
) -> Option<T> {
    let decoded = text::read_bytes(Path::new(config.text(key)?)).and_then(|bytes| decode(&bytes));
    decoded
        .map_err(|cause| report(config.spelling(key), format!("{} {cause}", config.quoted(key))))
        .ok()
}
