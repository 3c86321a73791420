//! Tells what is to blame for a server's error. Most have the catch-all SQLSTATE, so their numbers count.

use mysql_async::{DriverError, Error, ServerError};

use crate::engine::roles::{Fault, FaultKind};
use crate::net::excerpt::excerpt;

/// After these a smaller transaction may get through.
const CONTENDED: [u16; 4] = [
    1020, // A row has changed since it was read
    1213, // A deadlock
    1969, // MariaDB's timeout
    3024, // MySQL's
];

/// The classes of SQLSTATE that are about the connection, the login, a kill and memory.
const TRANSIENT_STATES: [&str; 4] = ["08", "28", "70", "HY001"];

const TRANSIENT: [u16; 20] = [
    3, 1021, 1026, 1030, 1114, // Input and output, or a full disk
    1034, 1194, 1195, 1712, // A damaged table or index
    1036, 1290, 1836, // A table or a server that is read-only
    1041, 1203, 1226, 1461, // Memory, connections, a quota or statements have run out
    1205, // A lock was not granted
    1412, 1615, // The table has just changed
    1927, // The connection was killed
];

/// The classes that are about a value: its truncation, a subquery for it, its type, a constraint.
const ROW_STATES: [&str; 4] = ["01", "21", "22", "23"];

const ROW: [u16; 12] = [
    1118, // A row too large
    1267, 1300, 1366, 3854, 3988, // Text that the column's character set cannot hold
    1364, 1423, // No value for a required column
    1411, // A value that its type cannot read
    1526, // No partition
    1644, // A trigger's `SIGNAL`
    3819, // MySQL's `CHECK`
];

/// What the guard of an upsert raises.
const OUT_OF_RANGE: u16 = 1690;

pub fn text(error: &Error) -> String {
    let text = match error {
        Error::Server(refusal) => refusal.message.clone(),
        Error::Driver(error) => error.to_string(),
        Error::Io(error) => error.to_string(),
        error => error.to_string(),
    };
    excerpt(format!("MySQL: {text}").as_bytes())
}

/// A query can be refused for countless reasons, so those that pass are listed.
pub fn of_reading(error: &Error) -> Fault {
    classify(error, |refusal| !is_in(refusal, &TRANSIENT_STATES, &TRANSIENT))
}

/// A server can fail to write for countless reasons, so those that blame a row are listed.
pub fn of_writing(error: &Error) -> Fault {
    match error {
        Error::Server(ServerError { code: OUT_OF_RANGE, message, .. })
            if message.contains("<=>") =>
        {
            Fault::failed(
                "MySQL: another row has the same value in one of the table's other unique keys",
            )
        }
        _ => classify(error, |refusal| is_in(refusal, &ROW_STATES, &ROW)),
    }
}

fn classify(error: &Error, is_final: impl Fn(&ServerError) -> bool) -> Fault {
    let kind = match error {
        Error::Server(refusal) if is_in(refusal, &["40"], &CONTENDED) => FaultKind::Retry,
        Error::Server(refusal) if is_final(refusal) => FaultKind::Failed,
        // The client looks for `:name` itself, and has found one that is no parameter of ours.
        Error::Driver(DriverError::MixedParams | DriverError::Params(_)) => FaultKind::Failed,
        _ => FaultKind::Unavailable,
    };
    Fault::new(kind, text(error))
}

fn is_in(refusal: &ServerError, states: &[&str], codes: &[u16]) -> bool {
    codes.contains(&refusal.code) || states.iter().any(|it| refusal.state.starts_with(it))
}
