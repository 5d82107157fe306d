//! The files that the last standalone worker was started with.

use std::path::{Path, PathBuf};

use offtake_core::Result;
use serde::{Deserialize, Serialize};

use super::files::{read_versioned, write_versioned};

const FILE: &str = "files.json";
const VERSION: u32 = 1;

/// The files are named rather than copied, so that their secrets stay where they are.
#[derive(Default, Serialize, Deserialize)]
pub struct LastRun {
    /// What the paths in the files are relative to.
    pub working_folder: PathBuf,
    pub files: Vec<PathBuf>,
    /// Whether the worker's own settings came from `CONNECT_*` variables.
    #[serde(default)]
    pub has_variables: bool,
    /// Whether any of their connectors keeps its offsets in a database or a topic.
    pub has_offsets_elsewhere: bool,
}

impl LastRun {
    /// `None` if no standalone worker has run in `folder`.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        read_versioned(&folder.join(FILE), VERSION)
    }

    pub fn record(
        folder: &Path,
        files: &[PathBuf],
        has_variables: bool,
        has_offsets_elsewhere: bool,
    ) -> Result<()> {
        let working_folder = std::env::current_dir().unwrap_or_default();
        let run =
            Self { working_folder, files: files.to_vec(), has_variables, has_offsets_elsewhere };
        write_versioned(&folder.join(FILE), VERSION, &run)
    }
}
