//! The connector's keys. Feldera's spelling of each is an alias.

use std::num::NonZeroU32;
use std::time::Duration;

use offtake_core::config::{Config, Key, Problems, Secret};
use offtake_core::unpack::{UNPACK, UNPACK_LIMIT};
use offtake_core::{Error, Fields, Result};
use s2_sdk::types::{BasinName, EncryptionKey, RetryConfig, S2Config, S2Endpoints, StreamName};
use s2_sdk::{S2, S2Basin, S2Stream};

use crate::network;
use crate::start::Start;

const BASIN: Key = Key::text("s2.basin", "The basin's name.").required();
const STREAM: Key = Key::text("s2.stream", "The stream's name.").required();
const TOKEN: Key =
    Key::secret("s2.auth.token", "An S2 access token.").also(&["s2.auth_token"]).required();
pub const ENCRYPTION_KEY: Key =
    Key::secret("s2.encryption.key", "The key of an encrypted stream: 32 bytes, in base64.")
        .also(&["s2.encryption_key"]);
const ENDPOINT: Key =
    Key::text("s2.endpoint", "The URL of a server such as s2-lite, in place of S2's cloud.");
const START: Key = Key::text(
    "s2.start.from",
    "Where to begin when there is no offset: `Beginning`, `Tail`, `SeqNum:N`, `Timestamp:TIME` or `TailOffset:N`. A time is a date, an ISO 8601 time (UTC unless it has a zone), or epoch seconds or milliseconds.",
)
.also(&["s2.start_from"])
.or("Beginning");
const REQUEST_TIMEOUT: Key = Key::int(
    "s2.request.timeout.ms",
    1,
    i32::MAX as i64,
    "How long to wait for S2 to answer a call.",
)
.or("30000");

pub const KEYS: &[Key] =
    &[BASIN, STREAM, TOKEN, ENCRYPTION_KEY, ENDPOINT, START, REQUEST_TIMEOUT, UNPACK, UNPACK_LIMIT];

pub struct Settings {
    pub basin: BasinName,
    pub stream: StreamName,
    pub start: Start,
    pub request_timeout: Duration,
    token: Secret,
    encryption_key: Option<EncryptionKey>,
    endpoints: S2Endpoints,
}

impl Settings {
    pub fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let basin_rule = "8 to 48 lowercase letters, digits and inner hyphens";
        let basin = parsed(config, &BASIN, basin_rule, problems, |text| text.parse().ok());
        let stream_rule = "a name of at most 512 bytes";
        let stream = parsed(config, &STREAM, stream_rule, problems, |text| text.parse().ok());
        let start = parsed(config, &START, Start::FORMS, problems, Start::parse);
        let token = parsed(config, &TOKEN, "a token of printable ASCII", problems, |text| {
            text.bytes().all(|byte| byte.is_ascii_graphic()).then(|| Secret::new(text))
        });
        let encryption_key =
            parsed(config, &ENCRYPTION_KEY, "32 bytes in base64", problems, |text| {
                let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/".contains(&byte);
                let digits = text.trim_end_matches('=');
                format!("{digits}=")
                    .parse()
                    .ok()
                    .filter(|_| digits.len() == 43 && digits.bytes().all(is_base64))
            });
        let endpoints =
            parsed(config, &ENDPOINT, "a URL such as http://localhost:8080", problems, |url| {
                S2Endpoints::for_endpoint(url.trim_end_matches('/'))
                    .ok()
                    .filter(|_| !url.contains('@'))
            });
        Some(Self {
            basin: basin?,
            stream: stream?,
            start: start?,
            request_timeout: config.millis(&REQUEST_TIMEOUT),
            token: token?,
            encryption_key,
            endpoints: if config.is_set(&ENDPOINT) { endpoints? } else { S2Endpoints::for_cloud() },
        })
    }

    pub fn partition_key(&self) -> Fields {
        Fields::from_iter([
            ("basin".into(), self.basin.to_string().into()),
            ("stream".into(), self.stream.to_string().into()),
        ])
    }

    /// `basin/stream`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.basin, self.stream)
    }

    /// Blocks while it reads the system's certificates.
    pub fn client(&self) -> Result<(S2Basin, S2Stream)> {
        let config = S2Config::new(self.token.expose())
            .with_endpoints(self.endpoints.clone())
            .with_request_timeout(self.request_timeout)
            // Retrying is left to the source, which shows each fault and checks the stream anew.
            .with_retry(RetryConfig::new().with_max_attempts(NonZeroU32::MIN));
        let client = S2::new_with_connector(config, network::connector()?)
            .map_err(|error| Error::fatal(format!("cannot create the S2 client: {error}")))?;
        let basin = client.basin(self.basin.clone());
        let mut stream = basin.stream(self.stream.clone());
        if let Some(key) = &self.encryption_key {
            stream = stream.with_encryption_key(key.clone());
        }
        Ok((basin, stream))
    }
}

fn parsed<T>(
    config: &Config,
    key: &Key,
    allowed: &str,
    problems: &mut Problems,
    parse: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    let value = parse(config.text(key)?);
    if value.is_none() {
        problems.invalid(config, key, allowed);
    }
    value
}
