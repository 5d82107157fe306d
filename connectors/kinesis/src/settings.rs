//! The keys of SingleStore's, Confluent's and their common ancestor's connectors.

use std::time::Duration;

use aws_smithy_http_client::proxy::ProxyConfig;
use offtake_aws::Login;
use offtake_core::config::aws::{
    ACCESS_KEY, ROLE, ROLE_EXTERNAL_ID, ROLE_SESSION, SECRET_KEY, SESSION_TOKEN, STS_ENDPOINT,
};
use offtake_core::config::{Config, Key, Problems};
use offtake_value::start_time;
use regex::{Regex, RegexBuilder};

use crate::{confluent, credentials, unpack};

const MAX: i64 = i32::MAX as i64;

const STREAM: Key =
    Key::text("kinesis.stream", "The name or the ARN of the stream to read.").required();
const CONSUMER: Key = Key::text(
    "kinesis.fanout.consumer",
    "Read by enhanced fan-out, as this consumer: a name, which is registered if need be, or an ARN.",
);
pub const ON_LOSS: Key = Key::choice(
    "kinesis.on.data.loss",
    &["fail", "continue"],
    "What to do when records expired unread or the stream was recreated. `continue` counts a gap and goes on from the oldest record.",
)
.or("fail");
const REGION: Key = Key::text(
    "kinesis.region",
    "The stream's region, as `us-east-1` or `US_EAST_1`. An ARN brings its own. With `kafka.auth.mode` the default is `us-west-2`, as in Confluent Cloud.",
)
.or("us-east-1");
const POSITION: Key = Key::choice(
    "kinesis.position",
    &["TRIM_HORIZON", "LATEST", "AT_TIMESTAMP"],
    "Where shards with no offset start.",
)
.or("TRIM_HORIZON");
const TIMESTAMP: Key = Key::text(
    "kinesis.shard.timestamp",
    "The time for AT_TIMESTAMP: a date, an ISO 8601 time (UTC unless it has a zone), or epoch seconds or milliseconds.",
)
.also(&["kinesis.shard.timestamp.ms"]);
const SHARD_PATTERN: Key = Key::text(
    "kinesis.shard.id",
    "Read only shards whose id contains a match of this regular expression, in any letter case.",
)
.or(".*");
const RECORD_LIMIT: Key =
    Key::int("kinesis.record.limit", 1, 10_000, "The most records to ask for in one call.")
        .or("10000");
const IDLE_PAUSE: Key = Key::int(
    "kinesis.empty.records.backoff.ms",
    0,
    MAX,
    "The pause after an empty read of a shard that has no lag.",
)
.or("500");
// An iterator lasts five minutes, so a longer interval would find each one expired.
const POLL_INTERVAL: Key = Key::int(
    "kinesis.poll.interval.ms",
    0,
    240_000,
    "The least time between two `GetRecords` calls on one shard. The service allows a shard five a second, shared by all its polling readers.",
)
.or("205");
const THROTTLE_PAUSE: Key = Key::int(
    "kinesis.throughput.exceeded.backoff.ms",
    0,
    MAX,
    "The longest pause after throttling; pauses start at 250 ms and double.",
)
.or("3000");
const DISCOVERY: Key = Key::int(
    "kinesis.shard.discovery.ms",
    100,
    MAX,
    "How often to look for new shards. The end of a shard also triggers a look.",
)
.or("10000");
const TIMEOUT: Key = Key::int(
    "kinesis.request.timeout.ms",
    100,
    MAX,
    "How long one call may take before it is retried.",
)
.or("30000");
const ENDPOINT: Key = Key::text(
    "kinesis.base.url",
    "Another endpoint, such as an emulator. The SDK's `AWS_ENDPOINT_URL` works too.",
);
const PROXY: Key = Key::text(
    "kinesis.proxy.url",
    "An HTTP proxy for calls to Kinesis and STS, in place of `HTTPS_PROXY`.",
);
const PROXY_USER: Key =
    Key::text("kinesis.proxy.username", "The proxy's user.").also(&["kinesis.proxy.user"]);
const PROXY_PASSWORD: Key = Key::secret("kinesis.proxy.password", "The proxy's password.");
const PROXY_BYPASS: Key = Key::list(
    "kinesis.non.proxy.hosts",
    "Hosts to reach without the proxy, beside those of `NO_PROXY`; `*.example.com` covers a domain.",
);

pub const KEYS: &[Key] = &[
    STREAM,
    REGION,
    POSITION,
    TIMESTAMP,
    SHARD_PATTERN,
    CONSUMER,
    ON_LOSS,
    confluent::RECORD_SHAPE,
    unpack::DEAGGREGATE,
    unpack::DROP_MISROUTED,
    unpack::WRAPPING,
    unpack::LIMIT,
    RECORD_LIMIT,
    POLL_INTERVAL,
    IDLE_PAUSE,
    THROTTLE_PAUSE,
    DISCOVERY,
    TIMEOUT,
    ENDPOINT,
    ACCESS_KEY,
    SECRET_KEY,
    SESSION_TOKEN,
    ROLE,
    ROLE_SESSION,
    ROLE_EXTERNAL_ID,
    STS_ENDPOINT,
    credentials::PROVIDER,
    PROXY,
    PROXY_USER,
    PROXY_PASSWORD,
    PROXY_BYPASS,
    Key::list("shard.ids", "Confluent does not document it; choose shards with kinesis.shard.id.")
        .refused(),
    Key::text("regex.timeout.ms", "Shard ids are matched in linear time.").no_effect(),
    Key::text("authentication.method", "The `aws.*` keys say how to sign in.").no_effect(),
    Key::text("datapreview.schemas.enable", "It serves Confluent Cloud's preview.").no_effect(),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartAt {
    TrimHorizon,
    Latest,
    Timestamp(i64),
}

pub struct Settings {
    pub stream: String,
    /// Set if the config names the stream that way.
    pub arn: Option<String>,
    pub consumer: Option<String>,
    pub accepts_loss: bool,
    pub region: String,
    pub start: StartAt,
    pub shards: Regex,
    pub record_limit: i32,
    pub poll_interval: Duration,
    pub idle_pause: Duration,
    pub throttle_pause: Duration,
    pub discovery: Duration,
    pub timeout: Duration,
    pub endpoint: Option<String>,
    pub login: Login,
    pub proxy: Option<ProxyConfig>,
}

impl Settings {
    pub fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let (stream, arn_region) = stream(config, problems);
        let shards = RegexBuilder::new(config.text(&SHARD_PATTERN)?).case_insensitive(true).build();
        let shards = shards.map_err(|_| {
            problems.invalid(
                config,
                &SHARD_PATTERN,
                "a regular expression without look-around or backreferences",
            )
        });
        let mut region = region(config, problems);
        if let Some(of_arn) = arn_region {
            if config.is_set(&REGION) && region != of_arn {
                problems.invalid(config, &REGION, format!("{of_arn}, as in the stream's ARN"));
            }
            region = of_arn.to_owned();
        }
        if config.is_set(&ROLE) {
            endpoint(config, &STS_ENDPOINT, problems);
        }
        Some(Self {
            stream,
            arn: arn_region.and(config.string(&STREAM)),
            consumer: consumer(config, problems),
            accepts_loss: config.choice(&ON_LOSS) == "continue",
            login: credentials::login(config, &region, problems),
            region,
            start: start(config, problems),
            record_limit: config.int(&RECORD_LIMIT),
            poll_interval: config.millis(&POLL_INTERVAL),
            idle_pause: config.millis(&IDLE_PAUSE),
            throttle_pause: config.millis(&THROTTLE_PAUSE),
            discovery: config.millis(&DISCOVERY),
            timeout: config.millis(&TIMEOUT),
            endpoint: endpoint(config, &ENDPOINT, problems),
            proxy: proxy(config, problems),
            shards: shards.ok()?,
        })
    }
}

const NAME_RULE: &str = "a name of up to 128 ASCII letters, digits, '.', '_' and '-'";

fn is_name(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// The region of a Kinesis ARN, and what follows `stream/` in it.
fn split_arn(text: &str) -> Option<(&str, &str)> {
    let ["arn", _, "kinesis", region, account, resource] =
        text.splitn(6, ':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let is_account = account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    (is_account && is_name(region)).then_some((region, resource.strip_prefix("stream/")?))
}

/// The stream's name, and its region if it is given by ARN.
fn stream<'a>(config: &'a Config, problems: &mut Problems) -> (String, Option<&'a str>) {
    let text = config.text(&STREAM).unwrap_or_default();
    let (region, name) = split_arn(text).unzip();
    let name = name.unwrap_or(text);
    if !text.is_empty() && !is_name(name) {
        let allowed = format!("{NAME_RULE}, or arn:aws:kinesis:<region>:<account>:stream/<name>");
        problems.invalid(config, &STREAM, allowed);
    }
    (name.to_owned(), region)
}

fn consumer(config: &Config, problems: &mut Problems) -> Option<String> {
    let text = config.text(&CONSUMER)?;
    let stream = config.text(&STREAM).unwrap_or_default();
    let stream = split_arn(stream).map_or(stream, |(_, name)| name);
    let of_stream = split_arn(text).and_then(|(_, rest)| Some(rest.split_once("/consumer/")?.0));
    if !is_name(text) && of_stream != Some(stream) {
        let allowed = format!("{NAME_RULE}, or the ARN of a consumer of this stream");
        problems.invalid(config, &CONSUMER, allowed);
    }
    Some(text.to_owned())
}

fn region(config: &Config, problems: &mut Problems) -> String {
    if confluent::is_from_cloud(config) && !config.is_set(&REGION) {
        return confluent::CLOUD_REGION.into();
    }
    let region = config.text(&REGION).unwrap_or_default().to_ascii_lowercase().replace('_', "-");
    if region == "govcloud" {
        return "us-gov-west-1".into();
    }
    let words: Vec<_> = region.split('-').collect();
    let is_word =
        |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    if !matches!(&words[..], [area @ .., number] if area.len() >= 2 && area.iter().all(is_word) && number.parse::<u8>().is_ok())
    {
        problems.invalid(config, &REGION, "a region such as us-east-1 or US_EAST_1");
    }
    region
}

fn start(config: &Config, problems: &mut Problems) -> StartAt {
    let millis = config.text(&TIMESTAMP).map(|text| {
        let millis = start_time::parse(text).and_then(|millis| millis.try_into().ok());
        millis.unwrap_or_else(|| {
            problems.invalid(config, &TIMESTAMP, start_time::FORMS);
            0
        })
    });
    match (config.choice(&POSITION), millis) {
        ("AT_TIMESTAMP", Some(millis)) => return StartAt::Timestamp(millis),
        ("AT_TIMESTAMP", None) => {
            problems.error(TIMESTAMP.name, "is required when kinesis.position is AT_TIMESTAMP")
        }
        (_, Some(_)) => problems.warn(
            config.spelling(&TIMESTAMP),
            "has no effect unless kinesis.position is AT_TIMESTAMP",
        ),
        (_, None) => {}
    }
    match config.choice(&POSITION) {
        "LATEST" => StartAt::Latest,
        _ => StartAt::TrimHorizon,
    }
}

fn endpoint(config: &Config, key: &Key, problems: &mut Problems) -> Option<String> {
    let text = config.text(key)?;
    // The Java SDK takes a bare host to mean HTTPS.
    let text = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let is_usable =
        |url: url::Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
    if !url::Url::parse(&text).is_ok_and(is_usable) {
        problems.invalid(config, key, "an http:// or https:// URL with no password in it");
    }
    Some(text)
}

fn proxy(config: &Config, problems: &mut Problems) -> Option<ProxyConfig> {
    let proxy = ProxyConfig::all(config.text(&PROXY)?);
    let mut proxy =
        proxy.map_err(|_| problems.invalid(config, &PROXY, "an http:// or https:// URL")).ok()?;
    if let Some(user) = config.text(&PROXY_USER) {
        proxy = proxy.with_basic_auth(user, config.text(&PROXY_PASSWORD).unwrap_or_default());
    }
    let own = config.list(&PROXY_BYPASS).join(",").replace('|', ",").replace("*.", ".");
    let usual = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy"));
    Some(proxy.no_proxy(format!("{own},{}", usual.unwrap_or_default())))
}
