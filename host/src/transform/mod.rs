//! The built-in stages.

mod jq;

pub use jq::{Jq, JqError, JqSpec, enable_jq, enable_jq_in};
