//! The `offtake` binary.

mod args;
mod dead_letters;
mod exit;
mod flags;
mod infer;
mod load;
mod logging;
mod no_proxy;
mod offsets;
mod plugins;
mod preview;
mod progress;
mod reference;
mod signals;
mod sql;
mod status;
mod table;
mod worker;

use clap::Parser;

use crate::args::{Args, Command};
use crate::exit::ExitError;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    if let Err(error) = no_proxy::add_credential_hosts() {
        std::process::exit(error.report());
    }
    let args = Args::parse();
    let loggers = logging::start(args.log_format == "json");
    // It fails only if a provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match args.command {
        Command::Standalone(command) => worker::standalone(command, &args.state_dir, loggers).await,
        Command::Distributed(command) => worker::distributed(command, loggers).await,
        Command::Status(command) => status::run(command).await,
        Command::Completions { shell } => {
            exit::print(args::completions(shell)).map_err(ExitError::from)
        }
        Command::Validate { files } => load::validate(&files),
        Command::Preview(command) => preview::run(command).await,
        Command::Infer(command) => infer::run(command).await,
        Command::Reference { json_schema } => {
            let page = if json_schema { reference::json_schema() } else { reference::markdown() };
            exit::print(page).map_err(ExitError::from)
        }
        Command::Offsets { json, worker } => {
            offsets::run(&args.state_dir, worker.as_deref(), json).await
        }
        Command::Sql(command) => sql::run(command, &args.state_dir).await,
        Command::DeadLetters(command) => dead_letters::run(command, &args.state_dir).await,
    };
    // Leaving the runtime would wait for blocked threads, such as one writing to a full pipe.
    std::process::exit(outcome.map_or_else(ExitError::report, |()| 0));
}
