//! Row formats.

use std::sync::Arc;

use offtake_core::config::{Config, Key, Problems};
use offtake_format::{Encoder, Target};

/// These take the place of the envelope's `output.*` keys.
pub const KEYS: &[Key] = &[];

/// Whether this connector's payloads are parsed into rows.
pub fn applies(_config: &Config) -> bool {
    false
}

pub fn plan(
    _config: &Config,
    _target: Target,
    _problems: &mut Problems,
) -> Option<Arc<dyn Encoder>> {
    None
}
