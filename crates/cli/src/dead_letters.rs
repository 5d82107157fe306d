//! `offtake dead-letters`.

use std::path::Path;

use crate::exit::Outcome;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _state_dir: &Path) -> Outcome {
    Ok(())
}
