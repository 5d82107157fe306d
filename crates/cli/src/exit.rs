//! How a command fails.

use std::io::{ErrorKind, Write};

pub type Outcome<T = ()> = Result<T, ExitError>;

pub enum ExitError {
    /// A task or statement failed.
    Run(String),
    /// Bad usage or config.
    Usage(String),
}

impl ExitError {
    /// Prints the failure and returns its exit code.
    pub fn report(self) -> i32 {
        let (code, message) = match self {
            Self::Run(message) => (1, message),
            Self::Usage(message) => (2, message),
        };
        tell(format!("offtake: {message}"));
        code
    }
}

impl From<offtake_core::Error> for ExitError {
    fn from(error: offtake_core::Error) -> Self {
        Self::Run(error.message)
    }
}

/// Writes a line to stderr. Unlike `eprintln!`, it survives a closed pipe.
pub fn tell(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Writes a line to stdout. A reader that has seen enough, such as `head`, is no failure.
pub fn print(line: impl AsRef<[u8]>) -> offtake_core::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(line.as_ref()).and_then(|()| stdout.write_all(b"\n")) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(offtake_core::Error::fatal(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}
