use crate::bindings::key_filter::wire;
use crate::export::{Instance, with};
use crate::{Error, Result, ResultExt, logging};

/// Chooses the builds that a command applies to.
///
/// ```
/// fn even(key: &str) -> millrace_guest::Result<bool> {
///     Ok(key.parse::<u64>()? % 2 == 0)
/// }
///
/// millrace_guest::export_key_filter!(fn even);
///
/// assert_eq!(even("12"), Ok(true));
/// ```
pub trait KeyFilter {
    /// Whether the key is chosen. An error fails the whole command.
    fn matches(&mut self, key: &str) -> Result<bool>;
}

impl<F: FnMut(&str) -> Result<bool>> KeyFilter for F {
    fn matches(&mut self, key: &str) -> Result<bool> {
        self(key)
    }
}

impl<I: Instance<State: KeyFilter>> wire::Guest for I {
    super::start!();

    fn matches(keys: Vec<String>) -> Result<Vec<bool>, String> {
        with::<I, _>(|filter| {
            let choose = |(index, key): (u32, &String)| {
                logging::about(index, || filter.matches(key)).context(format_args!("key {key:?}"))
            };
            (0..).zip(&keys).map(choose).collect::<Result<_>>().map_err(Error::into_text)
        })
    }
}
