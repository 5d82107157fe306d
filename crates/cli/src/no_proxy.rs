//! Keeps the calls that fetch a cloud's credentials away from the environment's proxy.
//!
//! They are plain HTTP, so a proxy would see the tokens, or answer with its own machine's. Each
//! library reads `NO_PROXY` by itself, and a program cannot safely change its own environment. So
//! it starts itself again, as the same process, with these hosts added.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use url::Url;

use crate::exit::{ExitError, Outcome};

const PROXIES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
const EXCEPTIONS: [&str; 2] = ["NO_PROXY", "no_proxy"];

const CREDENTIAL_HOSTS: [&str; 7] = [
    // The metadata server of AWS, Google and Azure, and the other names of AWS's and Google's.
    "169.254.169.254",
    "fd00:ec2::254",
    "fd20:ce::254",
    "metadata.google.internal",
    // ECS.
    "169.254.170.2",
    // EKS Pod Identity.
    "169.254.170.23",
    "fd00:ec2::23",
];
const CREDENTIAL_ENDPOINTS: [&str; 3] = [
    "GCE_METADATA_HOST",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
];

/// Returns only if there is nothing to add, or on failure.
pub fn add_credential_hosts() -> Outcome {
    if PROXIES.iter().all(|name| variable(name).is_empty()) {
        return Ok(());
    }
    let given = EXCEPTIONS.map(variable);
    let mut wanted = Vec::from_iter(given.iter().flat_map(|list| hosts(list)).map(String::from));
    wanted.extend(CREDENTIAL_HOSTS.map(String::from));
    wanted.extend(CREDENTIAL_ENDPOINTS.iter().filter_map(|name| host_of(&variable(name))));
    wanted.sort();
    wanted.dedup();
    let wanted = wanted.join(",");
    if given.iter().all(|list| *list == wanted) {
        return Ok(());
    }
    let error = match env::current_exe() {
        Ok(program) => {
            let mut arguments = env::args_os();
            Command::new(program)
                .arg0(arguments.next().unwrap_or_default())
                .args(arguments)
                .envs(EXCEPTIONS.map(|name| (name, &wanted)))
                .exec()
        }
        Err(error) => error,
    };
    Err(ExitError::Usage(format!(
        "cannot keep credentials away from the proxy: {error}; set both NO_PROXY and no_proxy to {wanted}"
    )))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn hosts(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|host| !host.is_empty())
}

/// Of a URL or a `host:port`, as `NO_PROXY` writes it.
fn host_of(endpoint: &str) -> Option<String> {
    let address = endpoint.split_once("://").map_or(endpoint, |(_, address)| address);
    let url = Url::parse(&format!("http://{address}")).ok()?;
    // With a comma it would be read back as two hosts, and so be added again without end.
    Some(url.host_str()?.trim_matches(['[', ']']).to_owned()).filter(|host| !host.contains(','))
}
