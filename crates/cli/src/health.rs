//! `offtake health`, for an image that has no curl.

use std::path::{Path, PathBuf};

use offtake_api::keys::{EXTENSIONS, LISTENERS, PROBE_LISTENERS};
use offtake_core::config::{Config, Problems};
use offtake_runtime::files::{self, ConfigFile};
use offtake_runtime::references::{Lookup, Providers};
use serde_json::Value;

use crate::exit::{ExitError, Outcome, print};
use crate::flags::worker_client;
use crate::variables::Variables;

#[derive(clap::Args)]
pub struct Args {
    /// The file that says where the worker listens. Without it, the CONNECT_* variables do
    #[arg(value_name = "WORKER.properties")]
    file: Option<PathBuf>,
    /// Ask at this address instead [default: `probe.listeners`, else `listeners`]
    #[arg(long, value_name = "URL", env = "OFFTAKE_HEALTH_URL", hide_env_values = true)]
    worker: Option<String>,
}

pub async fn run(args: Args) -> Outcome {
    if let Some(url) = &args.worker {
        return ask(url).await;
    }
    let worker = match &args.file {
        Some(file) => read_worker(file)?,
        // With no variable the default is the worker's own, and not the image's.
        None => Variables::read(false).config,
    };
    let url = address_of(&worker);
    let is_guarded = !worker.is_set(&PROBE_LISTENERS)
        && (url.starts_with("https") || worker.is_set(&EXTENSIONS));
    match ask(&url).await {
        Err(ExitError::Run(cause)) if is_guarded => Err(ExitError::Run(format!(
            "{cause}. Behind HTTPS or a login, give the worker a probe.listeners such as http://127.0.0.1:8084"
        ))),
        outcome => outcome,
    }
}

async fn ask(url: &str) -> Outcome {
    let reply = worker_client(url)?.read::<Value>(&["health"]).await?;
    if reply.is_none_or(|reply| reply["status"] != "healthy") {
        return Err(ExitError::Run("something answers there, but it is no worker".into()));
    }
    Ok(print("healthy")?)
}

/// The file is not checked: that would ask its providers and open its key stores at every probe.
fn read_worker(file: &Path) -> Outcome<Config> {
    let mut causes = Problems::default();
    for document in files::read(file) {
        if let Some(ConfigFile::Worker(worker)) = document.config {
            return Ok(worker);
        }
        causes.absorb("", document.problems);
    }
    if !causes.has_errors() {
        causes.error("", "is not a worker's file");
    }
    Err(ExitError::Usage(format!("{}: {causes}", file.display())))
}

fn address_of(worker: &Config) -> String {
    let key = if worker.is_set(&PROBE_LISTENERS) { PROBE_LISTENERS } else { LISTENERS };
    let unreported = &mut Problems::default();
    let resolved = Providers::new(worker, unreported).resolve(
        &worker.with_prefixes(&[key.name]),
        Lookup::Never,
        unreported,
    );
    let addresses: Vec<_> = resolved.list(&key).into_iter().map(str::to_lowercase).collect();
    let plain = addresses.iter().find(|address| address.starts_with("http:"));
    // A listener with no host is on every interface.
    plain.or(addresses.first()).map_or_else(String::new, |url| url.replace("://:", "://127.0.0.1:"))
}
