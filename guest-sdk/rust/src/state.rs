//! A stage's durable state: values by name, which outlast the instance and the host.
//!
//! The stage needs `state = "key"` in the config, for names that are each key's own, or
//! `state = "stage"`. A change is committed with the message's outputs, so it is made exactly once,
//! and a message that fails changes nothing.
//!
//! ```
//! use millrace_guest::testing::{Sample, process};
//! use millrace_guest::{Message, Output, Result, state};
//!
//! fn count(message: &Message, out: &mut Output) -> Result {
//!     let seen = state::get::<u64>("seen")?.unwrap_or(0) + 1;
//!     state::set("seen", &seen)?;
//!     out.emit(format_args!("{seen}: {}", message.text()?))?;
//!     Ok(())
//! }
//!
//! assert_eq!(process(&mut count, Sample::new("a").key("k")).unwrap(), ["1: a"]);
//! assert!(process(&mut count, Sample::new(b"\xff").key("k")).is_err());
//! assert_eq!(process(&mut count, Sample::new("b").key("k")).unwrap(), ["2: b"]);
//! assert_eq!(process(&mut count, Sample::new("c").key("other")).unwrap(), ["1: c"]);
//! ```
//!
//! The host fails a message that has a name of over 1 KiB or a value of over 1 MiB.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Result, ResultExt};

const NO_MESSAGE: &str = "state is only for a stage, while it handles a message";

/// The value of `name`, read as JSON. `None` if it was never set, is deleted or has expired.
pub fn get<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let Some(json) = get_bytes(name)? else { return Ok(None) };
    serde_json::from_slice(&json)
        .map(Some)
        .context(format_args!("the state `{name}` is not the JSON expected"))
}

/// Keeps `value` as JSON, for good.
pub fn set(name: &str, value: &(impl Serialize + ?Sized)) -> Result {
    set_bytes(name, &json(name, value)?, None)
}

/// Keeps `value` as JSON, for `ttl` from now.
pub fn set_for(name: &str, value: &(impl Serialize + ?Sized), ttl: Duration) -> Result {
    set_bytes(name, &json(name, value)?, Some(ttl))
}

/// The value of `name`, as it was set.
pub fn get_bytes(name: &str) -> Result<Option<Vec<u8>>> {
    Ok(host::get(name).ok_or(NO_MESSAGE)?)
}

/// Keeps `value` for `ttl` from now, or without one, for good.
pub fn set_bytes(name: &str, value: &[u8], ttl: Option<Duration>) -> Result {
    let ttl_ms = ttl.map(|ttl| ttl.as_millis().try_into().unwrap_or(u64::MAX));
    Ok(host::set(name, value, ttl_ms).ok_or(NO_MESSAGE)?)
}

/// Removes `name`, if it holds anything.
pub fn delete(name: &str) -> Result {
    Ok(host::delete(name).ok_or(NO_MESSAGE)?)
}

fn json(name: &str, value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    serde_json::to_vec(value).context(format_args!("cannot write the state `{name}` as JSON"))
}

/// Each function gives `None` if no message is in hand.
#[cfg(target_arch = "wasm32")]
mod host {
    use crate::bindings::state;
    use crate::logging::in_hand;

    pub fn get(name: &str) -> Option<Option<Vec<u8>>> {
        in_hand().map(|about| state::get(about, name))
    }

    pub fn set(name: &str, value: &[u8], ttl_ms: Option<u64>) -> Option<()> {
        in_hand().map(|about| state::set(about, name, value, ttl_ms))
    }

    pub fn delete(name: &str) -> Option<()> {
        in_hand().map(|about| state::delete(about, name))
    }
}

#[cfg(not(target_arch = "wasm32"))]
mod host {
    use crate::testing::with_state;

    pub fn get(name: &str) -> Option<Option<Vec<u8>>> {
        with_state(|names| names.get(name).cloned())
    }

    pub fn set(name: &str, value: &[u8], _: Option<u64>) -> Option<()> {
        with_state(|names| _ = names.insert(name.to_owned(), value.to_vec()))
    }

    pub fn delete(name: &str) -> Option<()> {
        with_state(|names| _ = names.remove(name))
    }
}
