//! What each of PostgreSQL's errors means for a load.

use offtake_core::ErrorKind;
use tokio_postgres::error::{DbError, Severity};

use crate::driver::DriverError;

/// PgBouncer gives all its errors one code. Waiting does not mend these.
const POOLER_REFUSALS: [&str; 3] =
    ["no such database", "unsupported startup parameter", "SSL required"];
const POOLER_DENIALS: [&str; 4] =
    ["authentication failed", "no such user", "not allowed", "login rejected"];
const NO_PRIVILEGE: &str = "42501";

/// While signing in, only a wrong user, password, database or option is for good. A proxy may say
/// anything while the server behind it wakes or fails over.
pub fn of_connecting(error: tokio_postgres::Error) -> DriverError {
    let Some(refusal) = error.as_db_error() else {
        return DriverError::of_link(&error);
    };
    let (code, message) = (refusal.code().code(), refusal.message());
    let pooler_says =
        |signs: &[&str]| code == "08P01" && signs.iter().any(|sign| message.contains(sign));
    if code.starts_with("28") || code == NO_PRIVILEGE || pooler_says(&POOLER_DENIALS) {
        return DriverError::denied(message);
    }
    let is_for_good = ["0A", "22", "3D", "42"].iter().any(|class| code.starts_with(class))
        || pooler_says(&POOLER_REFUSALS);
    DriverError::new(if is_for_good { ErrorKind::Fatal } else { ErrorKind::Transient }, message)
}

/// Whether a type's parser refused a value. Some, such as `tsquery`'s, use the codes for bad SQL.
fn is_about_input(refusal: &DbError) -> bool {
    refusal.where_().unwrap_or_default().lines().any(|context| {
        context.starts_with("COPY ") && context.contains(", column ")
            || context.starts_with("unnamed portal parameter $")
    })
}

impl From<tokio_postgres::Error> for DriverError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::of_link(&error);
        };
        let (code, message) = (refusal.code().code(), refusal.message());
        let kind = match (code.get(..2).unwrap_or_default(), code) {
            _ if refusal.parsed_severity() == Some(Severity::Fatal) => ErrorKind::Transient,
            // A failover can leave us on a server that is read-only for now.
            ("08" | "40" | "53" | "57" | "58", _) | (_, "25006" | "25P03" | "55P03") => {
                ErrorKind::Transient
            }
            ("21" | "22" | "23" | "44" | "54" | "P0", _) => ErrorKind::BadRecord,
            // A policy of row-level security, and a trigger that raises an error of its own.
            _ if matches!(refusal.routine(), Some("ExecWithCheckOptions" | "exec_stmt_raise")) => {
                ErrorKind::BadRecord
            }
            (_, NO_PRIVILEGE) => return Self::denied(message),
            _ if is_about_input(refusal) => ErrorKind::BadRecord,
            _ => ErrorKind::Fatal,
        };
        let quotes_values = code.starts_with("22") || is_about_input(refusal);
        let quoted = message.find('"').zip(message.rfind('"')).filter(|_| quotes_values);
        let discreet =
            quoted.map(|(first, last)| format!("{}...{}", &message[..first], &message[last + 1..]));
        Self { discreet, is_timeout: code == "57014", ..Self::new(kind, message) }
    }
}
