//! Reads settings out of TOML: typed values, units, secrets, and errors with a place and a fix.
//! It knows no node.

pub(crate) mod document;
pub(crate) mod error;
mod limits;
mod secret;
pub(crate) mod units;
pub(crate) mod value;

pub use error::{ConfigError, ConfigErrors};
pub use limits::Limits;
pub use secret::Secret;
pub use units::{parse_duration, parse_interval, parse_size};
