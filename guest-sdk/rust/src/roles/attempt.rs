use crate::bindings::attempt::wire;
use crate::bindings::types::Fault;
use crate::export::{Instance, with};
use crate::{ErrorKind, Result};

/// Something that a named retry tries until it works.
///
/// ```
/// fn read_token(_number: u32) -> millrace_guest::Result<String> {
///     Ok(std::fs::read_to_string("secrets/token")?)
/// }
///
/// millrace_guest::export_attempt!(fn read_token);
///
/// assert!(read_token(1).is_err());
/// ```
pub trait Attempt {
    /// Makes attempt `number`, counted from 1. Nodes that list the retry in `needs` get the value.
    ///
    /// An error passed on by `?` leads to another attempt. [`Error::failed`](crate::Error::failed)
    /// ends them.
    fn attempt(&mut self, number: u32) -> Result<String>;
}

impl<F: FnMut(u32) -> Result<String>> Attempt for F {
    fn attempt(&mut self, number: u32) -> Result<String> {
        self(number)
    }
}

impl<I: Instance<State: Attempt>> wire::Guest for I {
    super::start!();

    fn attempt(number: u32) -> Result<String, Fault> {
        with::<I, _>(|plugin| plugin.attempt(number))
            .map_err(|error| error.into_fault(ErrorKind::Retry))
    }
}
