//! What each error of MySQL, MariaDB and SingleStore means for a load.

use offtake_core::ErrorKind;

use crate::driver::DriverError;

/// Refusals of a row whose SQLSTATE is not one of the classes for that.
const ROW_ERRORS: &[u16] = &[
    1118, // The row is too large.
    1265, 1525, 4078, // A value does not suit its type.
    1267, 1270, 1300, 1366, 1977, 3854, 3988, // The column's character set lacks a character.
    1364, 1423, // A column has no default.
    1369, 1644, 3819, // A view's check, a trigger's SIGNAL and a CHECK.
    1526, 1591, 1748, // No partition takes it.
    1844, // SingleStore: invalid JSON.
    3643, 3751, 3752, 3903, 3904, 3905, 3906, 3907, // A spatial or a functional index.
    6136, 6138, // It is no vector of the column's size.
];
const PASSING_ERRORS: &[u16] = &[
    1021, 1114, // The disk is full.
    1040, 1203, 1226, 1637, // Too many connections, queries or transactions.
    1180, 1205, 1317, // A commit, a lock or a statement was given up.
    1290, 1792, 1836, 3032, // Read-only or offline, as in a failover.
    1412, 1615, // The table changed under the statement.
    1735, 1777, 1997, // SingleStore: a leaf or a partition's master is away.
    1927, 3169, 4031, // The server ended the connection.
    3098, 3100, 3101, // Group replication has lost its quorum, or met a conflict.
    9001, 9002, // ProxySQL finds no server.
];
/// MariaDB's `max_statement_time` and MySQL's `max_execution_time`.
const TIMEOUTS: [u16; 2] = [1969, 3024];
const DENIALS: &[u16] = &[
    1045, 1130, 1698, // A wrong user, password or client's host.
    1820, 1862, 3118, 3955, 4151, // The password has expired, or the account is locked.
    1044, 1142, 1143, 1227,
    1370, // No privilege on a database, table, column, statement or routine.
    1356, // A view's definer has lost a privilege.
];
/// A wrong database or way of signing in.
const LOGIN_ERRORS: [u16; 5] = [1049, 1102, 1251, 1524, 3159];

/// While signing in, any other error may be a state that a failover or maintenance passes through.
pub fn of_connecting(error: mysql_async::Error) -> DriverError {
    match &error {
        mysql_async::Error::Server(refusal) if DENIALS.contains(&refusal.code) => {
            DriverError::denied(&refusal.message)
        }
        mysql_async::Error::Server(refusal) => {
            let is_for_good = LOGIN_ERRORS.contains(&refusal.code);
            DriverError::new(
                if is_for_good { ErrorKind::Fatal } else { ErrorKind::Transient },
                &refusal.message,
            )
        }
        _ => DriverError::of_link(&error),
    }
}

impl From<mysql_async::Error> for DriverError {
    fn from(error: mysql_async::Error) -> Self {
        let mysql_async::Error::Server(refusal) = error else {
            return Self::of_link(&error);
        };
        let (class, message) = (refusal.state.get(..2).unwrap_or_default(), refusal.message);
        let is_timeout = TIMEOUTS.contains(&refusal.code);
        let kind = match class {
            _ if DENIALS.contains(&refusal.code) => return Self::denied(message),
            _ if ROW_ERRORS.contains(&refusal.code) => ErrorKind::BadRecord,
            _ if is_timeout || PASSING_ERRORS.contains(&refusal.code) => ErrorKind::Transient,
            "22" | "23" | "45" => ErrorKind::BadRecord,
            "08" | "40" => ErrorKind::Transient,
            _ => ErrorKind::Fatal,
        };
        let discreet = (kind == ErrorKind::BadRecord).then(|| without_values(&message)).flatten();
        Self { discreet, is_timeout, ..Self::new(kind, message) }
    }
}

fn without_values(message: &str) -> Option<String> {
    if let Some((start, _)) = message.split_once(" partition for value ") {
        return Some(format!("{start} partition for it"));
    }
    // As in "Duplicate entry 'x' for key 'k'". Names come after the last "for", or in backticks.
    let (first, names) = (message.find('\'')?, message.rfind(" for ").unwrap_or(message.len()));
    let quotes_names =
        ["Column ", "Field ", "Check constraint "].iter().any(|start| message.starts_with(start));
    (first < names && !quotes_names)
        .then(|| format!("{}...{}", &message[..first], &message[names..]))
}
