//! The built-in stages.

mod jq;
pub(crate) mod settings;

pub use jq::{Jq, JqError, JqSpec, enable_jq, enable_jq_in};
