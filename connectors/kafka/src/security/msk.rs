//! Amazon MSK's IAM access control: a presigned URL, sent as an OAUTHBEARER token.

use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use offtake_aws::{Http, Login, Network, Role, ServiceClock, credentials_error};
use offtake_core::config::Secret;
use offtake_oauth::{Options, Token};
use url::Url;

use super::bearer::{self, CLOUD_TIMEOUT};
use crate::client::ClientSettings;

const LIFETIME: Duration = Duration::from_secs(900);

/// MSK refuses a connection's next token if that is from a session of another name.
const DEFAULT_SESSION_NAME: &str = "offtake";

const PROFILE: &str = "awsProfileName";
const ROLE: &str = "awsRoleArn";
const SESSION_NAME: &str = "awsRoleSessionName";
const EXTERNAL_ID: &str = "awsRoleExternalId";
const STS_REGION: &str = "awsStsRegion";
const ACCESS_KEY: &str = "awsRoleAccessKeyId";
const SECRET_KEY: &str = "awsRoleSecretAccessKey";
const SESSION_TOKEN: &str = "awsRoleSessionToken";
const OF_ROLE: &[&str] = &[SESSION_NAME, EXTERNAL_ID, ACCESS_KEY, SECRET_KEY, SESSION_TOKEN];
/// These tune Java's logging and retries, and choose no identity.
const TUNING: &[&str] = &["awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs"];
const CLUSTER_REGION: &str = "region";

type Failure = Box<dyn Error + Send + Sync>;

pub(super) fn configure(mut options: Options, settings: &mut ClientSettings) -> Result<(), String> {
    let known = [&[PROFILE, ROLE, STS_REGION], OF_ROLE, TUNING].concat();
    let has = |name: &str| options.contains_key(name);
    if options.keys().any(|name| !known.contains(&name.as_str())) {
        return Err(format!("may have only the options {}", known.join(", ")));
    }
    if let Some(name) = OF_ROLE.iter().find(|name| has(name) && !has(ROLE)) {
        return Err(format!("has {name}, which needs {ROLE}"));
    }
    if has(ACCESS_KEY) != has(SECRET_KEY) {
        return Err(format!("needs both {ACCESS_KEY} and {SECRET_KEY}, or neither"));
    }
    let region = settings.get("bootstrap.servers").and_then(region_of);
    options.extend(region.map(|region| (CLUSTER_REGION.to_owned(), region.to_owned())));
    bearer::Login::MskIam(options).apply(settings);
    Ok(())
}

/// The region is the last label of a broker's name, but comes before `vpce` or `elb` in the name of
/// a PrivateLink endpoint or a load balancer.
fn region_of(servers: &str) -> Option<&str> {
    let is_region = |label: &&str| {
        let is_word = |word: &str| word.bytes().all(|byte| byte.is_ascii_lowercase());
        label.rsplit_once('-').is_some_and(|(area, number)| {
            area.contains('-') && area.split('-').all(is_word) && number.parse::<u8>().is_ok()
        })
    };
    let mut hosts = servers.split(',');
    hosts.find_map(|host| host.split_once(".amazonaws.com")?.0.rsplit('.').take(2).find(is_region))
}

pub(super) async fn token(options: &Options) -> offtake_core::Result<Token> {
    let outcome = tokio::time::timeout(CLOUD_TIMEOUT, fresh_token(options)).await;
    outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
        offtake_core::Error::denied(format!("MSK IAM: {}", offtake_core::causes(&*error)))
    })
}

fn login(options: &Options) -> Login {
    let option = |name: &str| options.get(name).cloned();
    let key = |(id, secret)| Credentials::new(id, secret, option(SESSION_TOKEN), None, "jaas");
    let role = |arn| Role {
        arn,
        session_name: option(SESSION_NAME).unwrap_or(DEFAULT_SESSION_NAME.into()),
        external_id: option(EXTERNAL_ID),
        sts_endpoint: None,
        sts_region: option(STS_REGION),
    };
    Login {
        region: option(CLUSTER_REGION),
        key: option(ACCESS_KEY).zip(option(SECRET_KEY)).map(key),
        source: None,
        profile: option(PROFILE),
        role: option(ROLE).map(role),
        default_session_name: Some(DEFAULT_SESSION_NAME),
    }
}

async fn fresh_token(options: &Options) -> Result<Token, Failure> {
    let http = Http::new(Network::new(None)?, ServiceClock::default());
    let aws = login(options).load(&http, CLOUD_TIMEOUT).await;
    let region = aws.region().ok_or("the brokers' names hold no region; set AWS_REGION")?;
    let provider = aws.credentials_provider().ok_or("no credentials")?;
    let credentials = provider.provide_credentials().await.map_err(|e| credentials_error(&e))?;
    // Brokers do not tell the time, so this is the local clock unless STS was called.
    presign(credentials, region.as_ref(), http.clock().time())
}

fn presign(credentials: Credentials, region: &str, now: SystemTime) -> Result<Token, Failure> {
    let left =
        credentials.expiry().map_or(LIFETIME, |end| end.duration_since(now).unwrap_or_default());
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(LIFETIME);
    let identity = credentials.into();
    let parameters = SigningParams::builder().identity(&identity).region(region);
    let parameters = parameters.name("kafka-cluster").time(now).settings(settings).build()?;

    // The URL is only signed, never fetched.
    let address = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let request = SignableRequest::new("GET", &address, [].into_iter(), SignableBody::Bytes(b""))?;
    let signed = sign(request, &parameters.into())?;
    let mut url = Url::parse(&address)?;
    url.query_pairs_mut()
        .extend_pairs(signed.output().params())
        .append_pair("User-Agent", "offtake");
    let value = Secret::new(base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(url.as_str()));
    Ok(Token { value, lifetime: left.min(LIFETIME) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_from_the_brokers_names() {
        for (servers, region) in [
            ("b-1.c.x.c2.kafka.eu-west-3.amazonaws.com:9098,b-2:1", Some("eu-west-3")),
            ("boot-x.c1.kafka-serverless.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("b-1.iam.c.x.c2.kafka.us-gov-west-1.amazonaws.com:14001", Some("us-gov-west-1")),
            ("vpce-0a-b1.vpce-svc-0c.eu-west-3.vpce.amazonaws.com:9098", Some("eu-west-3")),
            ("vpce-0a-b1-eu-west-3a.vpce-svc-0c.eu-west-3.vpce.amazonaws.com:1", Some("eu-west-3")),
            ("my-msk-1.us-east-2.elb.amazonaws.com:9098", Some("us-east-2")),
            ("my-msk-1.elb.us-east-2.amazonaws.com:9098", Some("us-east-2")),
            ("ec2-1-2-3-4.compute-1.amazonaws.com:9098", None),
            ("kafka.internal:9098", None),
        ] {
            assert_eq!(region_of(servers), region, "{servers}");
        }
    }
}
