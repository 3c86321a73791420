//! Reads settings out of TOML: keys, typed values, units, secrets, and errors with a place and a
//! fix. It knows no node.

pub(crate) mod common;
pub(crate) mod document;
pub(crate) mod error;
pub(crate) mod key;
mod schema;
mod secret;
mod shape;
pub(crate) mod stamp;
pub(crate) mod texts;
pub(crate) mod units;
pub(crate) mod value;
pub(crate) mod variables;

pub use common::Limits;
pub use error::{ConfigError, ConfigErrors};
pub(crate) use key::{Key, Keys, distinct, keys};
pub use secret::Secret;
pub(crate) use shape::{Group, Shape, Vocabulary};
pub use units::{parse_duration, parse_interval, parse_size};
