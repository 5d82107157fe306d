//! The `offtake` binary.

mod args;
mod dead_letters;
mod exit;
mod load;
mod offsets;
mod plugins;
mod preview;
mod reference;
mod signals;
mod sql;
mod standalone;
mod table;

use std::io::IsTerminal;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::args::{Args, Command};
use crate::exit::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let args = Args::parse();
    start_logging();
    // It fails only if a provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match args.command {
        Command::Standalone(command) => standalone::run(command, &args.state_dir).await,
        Command::Validate { files } => load::validate(&files),
        Command::Preview(command) => preview::run(command).await,
        Command::Reference { json_schema } => {
            let page = if json_schema { reference::json_schema() } else { reference::markdown() };
            exit::print(page).map_err(Failure::from)
        }
        Command::Offsets { json } => offsets::run(&args.state_dir, json).await,
        Command::Sql(command) => sql::run(command, &args.state_dir).await,
        Command::DeadLetters(command) => dead_letters::run(command, &args.state_dir).await,
    };
    // Leaving the runtime would wait for blocked threads, such as one writing to a full pipe.
    std::process::exit(outcome.map_or_else(Failure::report, |()| 0));
}

/// `OFFTAKE_LOG` sets the level of our own crates only, since the SDKs log request headers.
fn start_logging() {
    let level = std::env::var("OFFTAKE_LOG").ok().and_then(|level| level.trim().parse().ok());
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!(
            "offtake={}",
            level.unwrap_or(tracing::Level::INFO)
        )))
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
}
