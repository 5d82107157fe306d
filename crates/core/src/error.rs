use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Begins the message of a denial. `ErrorKind` and `Error` are released and cannot grow, and in the
/// text the mark also survives being quoted by another error.
const DENIED: &str = "no access: ";

/// What the task loop does about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// May pass by itself, or left a commit's outcome unknown: start again from stored offsets.
    Transient,
    /// One record cannot be delivered as it is.
    BadRecord,
    /// Another owner has taken over this task's partitions.
    Fenced,
    /// Needs a person.
    Fatal,
}

/// The message names the cause and the way out, and holds no secret: `new` masks what a library echoes.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = crate::secrets::mask(&message.to_string()).into_owned();
        Self { kind, message }
    }

    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn fenced(message: impl Display) -> Self {
        Self::new(ErrorKind::Fenced, message)
    }

    pub fn fatal(message: impl Display) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    /// Credentials or a permission were refused, or no credentials could be had. Return it from the
    /// source or destination without retrying. A task that has never worked then fails. One that has
    /// is opened again with new clients and secrets, and fails only if the denial lasts.
    pub fn denied(message: impl Display) -> Self {
        Self::fatal(format!("{DENIED}{message}"))
    }

    pub fn is_denied(&self) -> bool {
        self.kind == ErrorKind::Fatal && self.message.contains(DENIED)
    }

    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Transient
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::fatal(format!("internal error, please report it: {error}"))
    }
}

/// An error and all its sources on one line. Client libraries keep the useful part at the bottom.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |source| source.source()) {
        let part = source.to_string();
        if !text.contains(&part) {
            text = format!("{text}: {part}");
        }
    }
    text
}
