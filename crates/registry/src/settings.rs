//! Confluent's client settings. Each may also be written after `schema.registry.`.

use std::time::Duration;

use offtake_core::config::{Config, Key, Problems, Secret, Severity};
use offtake_java::https;
use offtake_oauth::TokenSource;
use percent_encoding::percent_decode_str;
use reqwest::Proxy;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::login::{self, Login, TOKEN};

pub const NAMESPACE: &str = "schema.registry.";

macro_rules! key {
    ($kind:ident, $name:literal, $($rest:expr),+) => {
        Key::$kind($name, $($rest),+).also(&[concat!("schema.registry.", $name)])
    };
}
pub(crate) use key;

pub const URL: Key =
    Key::list("schema.registry.url", "The registry's URLs, tried in order.").required();
const REGISTER: Key = key!(flag, "auto.register.schemas", true, "Register new schemas.");
const SCHEMA_ID: Key =
    key!(int, "use.schema.id", -1, i32::MAX as i64, "Write with this id.").or("-1");
const LATEST: Key = key!(flag, "use.latest.version", false, "Write with the subject's latest id.");
const NORMALIZE: Key =
    key!(flag, "normalize.schemas", false, "Have the registry normalize schemas.");
const CLUSTER: Key = key!(text, "bearer.auth.logical.cluster", "Confluent Cloud's registry id.");
const POOL: Key = key!(text, "bearer.auth.identity.pool.id", "Confluent Cloud's identity pool.");
const TIMEOUT: Key =
    key!(int, "http.read.timeout.ms", 1, i32::MAX as i64, "How long a call may take.").or("20000");
const CONNECT_TIMEOUT: Key =
    key!(int, "http.connect.timeout.ms", 0, i32::MAX as i64, "How long connecting may take.");
const PROXY_HOST: Key = key!(text, "proxy.host", "An HTTP proxy, in place of `HTTPS_PROXY`.");
const PROXY_PORT: Key = key!(int, "proxy.port", -1, 65535, "The proxy's port.");
const HEADERS: Key = key!(family, "request.header.", "A header for every call.");
const FORMATS: &[&str] = &["JKS", "PKCS12", "PEM"];

pub const KEYS: &[Key] = &[
    URL,
    REGISTER,
    SCHEMA_ID,
    LATEST,
    NORMALIZE,
    login::PASSWORD_SOURCE,
    login::USER_INFO,
    login::TOKEN_SOURCE,
    TOKEN,
    login::ISSUER,
    login::CLIENT_ID,
    login::CLIENT_SECRET,
    login::SCOPE,
    CLUSTER,
    POOL,
    TIMEOUT,
    CONNECT_TIMEOUT,
    PROXY_HOST,
    PROXY_PORT,
    HEADERS,
    key!(family, "sasl.", "Kafka's login, for the sources of credentials that inherit it."),
    key!(path, "ssl.truststore.location", "Trusted certificates."),
    key!(text, "ssl.truststore.certificates", "Trusted certificates, as PEM."),
    key!(secret, "ssl.truststore.password", "Opens the trust store."),
    key!(path, "ssl.keystore.location", "The client's key and certificates."),
    key!(secret, "ssl.keystore.key", "The client's key, as PEM."),
    key!(text, "ssl.keystore.certificate.chain", "The client's certificates, as PEM."),
    key!(secret, "ssl.keystore.password", "Opens the key store."),
    key!(secret, "ssl.key.password", "Decrypts the client's key."),
    key!(choice, "ssl.truststore.type", FORMATS, "The file's content decides."),
    key!(choice, "ssl.keystore.type", FORMATS, "The file's content decides."),
    key!(choice, "ssl.protocol", &["TLS", "TLSv1.2", "TLSv1.3"], "The newest version to offer."),
    key!(list, "ssl.enabled.protocols", "The versions to offer."),
    key!(
        choice,
        "ssl.endpoint.identification.algorithm",
        &["https"],
        "Empty skips the name check."
    ),
    key!(list, "ssl.cipher.suites", "HTTPS uses only ECDHE, with AES-GCM or ChaCha20.").no_effect(),
    key!(text, "bearer.auth.scope.claim.name", "It is the registry that reads a token.")
        .no_effect(),
    key!(text, "bearer.auth.sub.claim.name", "It is the registry that reads a token.").no_effect(),
    key!(text, "bearer.auth.cache.expiry.buffer.seconds", "A token is kept for at most a minute.")
        .no_effect(),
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
    pub tokens: Option<TokenSource>,
    pub proxy: Option<Proxy>,
    pub timeout: Duration,
    pub connect_timeout: Option<Duration>,
    /// The `ssl.*` settings, whose stores are read for each new client.
    pub tls: Config,
}

impl Settings {
    pub fn read(written: &Config, problems: &mut Problems) -> Self {
        let mut found = Problems::default();
        let settings = Self::of_short_keys(&with_short_keys(written), &mut found);
        for problem in found.iter() {
            // The long spelling is right in every place that a registry is configured in.
            let is_as_written = written.values().contains_key(&problem.key);
            let key = format!("{}{}", if is_as_written { "" } else { NAMESPACE }, problem.key);
            match problem.severity {
                Severity::Error => problems.error(&key, &problem.message),
                Severity::Warning => problems.warn(&key, &problem.message),
            }
        }
        settings
    }

    fn of_short_keys(config: &Config, problems: &mut Problems) -> Self {
        let login = Login::read(config, problems);
        let endpoints: Option<Vec<_>> =
            config.list(&URL).into_iter().map(|url| endpoint(url, &login.password)).collect();
        let endpoints = endpoints.filter(|all| !all.is_empty() || !config.is_set(&URL));
        let endpoints = endpoints.unwrap_or_else(|| {
            problems.invalid(config, &URL, "http:// or https:// URLs separated by commas");
            Vec::new()
        });
        let bearer = if login.tokens.is_some() { login::TOKEN_SOURCE } else { TOKEN };
        if config.is_set(&bearer) && endpoints.iter().any(|endpoint| endpoint.login.is_some()) {
            problems.error(bearer.name, "cannot be combined with a password; keep one");
        }
        let tls = config.with_prefixes(&["ssl."]);
        https::check(&tls, problems);
        Self {
            endpoints,
            lookup: match (config.flag(&REGISTER), config.int(&SCHEMA_ID), config.flag(&LATEST)) {
                (true, ..) => Lookup::Register,
                (_, id @ 0.., _) => Lookup::Fixed(id),
                (.., true) => Lookup::Latest,
                _ => Lookup::Find,
            },
            normalize: config.flag(&NORMALIZE),
            headers: headers(config, login.pool.as_deref(), problems),
            tokens: login.tokens,
            proxy: proxy(config, problems),
            timeout: config.millis(&TIMEOUT),
            connect_timeout: Some(config.millis(&CONNECT_TIMEOUT)).filter(|time| !time.is_zero()),
            tls,
        }
    }
}

/// Adds the short spelling of each key that has only its long one.
fn with_short_keys(written: &Config) -> Config {
    let mut shortened = written.under(NAMESPACE);
    for name in written.values().keys().filter(|name| written.get(name).is_some()) {
        shortened.remove(name);
    }
    let mut config = written.clone();
    config.extend(shortened);
    config
}

fn endpoint(text: &str, login: &Option<(String, Secret)>) -> Option<Endpoint> {
    let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let own = url.password().map(|word| (decoded(url.username()), Secret::new(decoded(word))));
    url.set_username("").and(url.set_password(None)).ok()?;
    Some(Endpoint { url, login: login.clone().or(own) })
}

fn headers(config: &Config, inherited_pool: Option<&str>, problems: &mut Problems) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let mut add = |key: &str, name: &str, value: &str| match (
        HeaderName::try_from(name),
        HeaderValue::try_from(value),
    ) {
        (Ok(name), Ok(mut value)) => {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        (Err(_), _) => problems.error(key, "does not end in the name of a header"),
        (_, Err(_)) => problems.error(key, "must be one line of text"),
    };
    for (name, value) in config.under(HEADERS.name).values() {
        add(&format!("{}{name}", HEADERS.name), name, value.trim());
    }
    if let Some(token) = config.text(&TOKEN) {
        add(TOKEN.name, "authorization", &format!("Bearer {token}"));
    }
    if let Some(cluster) = config.text(&CLUSTER) {
        add(CLUSTER.name, "target-sr-cluster", cluster);
    }
    if let Some(pool) = config.text(&POOL).or(inherited_pool) {
        add(POOL.name, "confluent-identity-pool-id", pool);
    }
    headers
}

fn proxy(config: &Config, problems: &mut Problems) -> Option<Proxy> {
    let (host, port) = (config.text(&PROXY_HOST)?, config.int::<u16>(&PROXY_PORT));
    if port == 0 {
        problems.warn(PROXY_HOST.name, format!("has no effect without {}", PROXY_PORT.name));
        return None;
    }
    let url = Url::parse(&format!("http://{host}:{port}")).ok();
    let is_bare = |url: &Url| url.path() == "/" && url.port_or_known_default() == Some(port);
    let proxy = url.filter(is_bare).and_then(|url| Proxy::all(url).ok());
    if proxy.is_none() {
        problems.invalid(config, &PROXY_HOST, "a host's name or address, with no scheme or port");
    }
    proxy
}
