//! `offtake sql`.

use std::path::Path;

use offtake_core::OffsetRow;

use crate::exit::Outcome;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _state_dir: &Path) -> Outcome {
    Ok(())
}

/// The offsets of the pipelines that are defined in this state folder.
pub async fn offsets(_state_dir: &Path) -> Outcome<Vec<OffsetRow>> {
    Ok(Vec::new())
}
