//! How a command prints, fails and ends.

use std::io::{ErrorKind, Write};
use std::sync::Mutex;

use offtake_core::lock;
use offtake_core::secrets::mask;

use crate::{logging, stderr};

pub type Outcome<T = ()> = Result<T, ExitError>;

pub enum ExitError {
    /// A task or statement failed.
    Run(String),
    /// Bad usage or config.
    Usage(String),
}

/// Ends the process, once the log's last counts and the failure, if any, are written.
pub fn end(outcome: Outcome) -> ! {
    // A command may finish just as the deadline of its stop passes.
    static ENDING: Mutex<()> = Mutex::new(());
    let _ending = lock(&ENDING);
    logging::limit::report();
    let (code, message) = match outcome {
        Ok(()) => (0, None),
        Err(ExitError::Run(message)) => (1, Some(message)),
        Err(ExitError::Usage(message)) => (2, Some(message)),
    };
    if let Some(message) = message {
        stderr::push(format!("offtake: {}\n", mask(&message)));
    }
    stderr::flush();
    // Leaving the runtime would wait for blocked threads, such as one writing to a full pipe.
    std::process::exit(code)
}

impl From<offtake_core::Error> for ExitError {
    fn from(error: offtake_core::Error) -> Self {
        Self::Run(error.message)
    }
}

/// Writes a line to stderr. It waits for a reader who reads, so that the line comes before the next prompt.
pub fn tell(line: impl std::fmt::Display) {
    stderr::push(format!("{}\n", mask(&line.to_string())));
    stderr::flush_unless_stuck();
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
