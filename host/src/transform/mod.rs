//! The built-in stages.

mod jq;

pub use jq::{Jq, JqError, JqSpec};
