//! Groups errors by their causes.

use std::collections::BTreeMap;

use crate::message::text::cause;

/// Errors that quote their messages can all differ.
const MAX_CAUSES: usize = 100;

/// Something for each cause, and under `None`, for those past the limit.
#[derive(Default)]
pub(super) struct Causes<T>(BTreeMap<Option<String>, T>);

impl<T: Default> Causes<T> {
    pub fn of(&mut self, error: &str, key: &str) -> &mut T {
        let cause = Some(cause(error, key));
        let has_room = self.0.len() < MAX_CAUSES || self.0.contains_key(&cause);
        self.0.entry(cause.filter(|_| has_room)).or_default()
    }

    /// The commonest first.
    pub fn ranked(self, count: fn(&T) -> u64) -> Vec<(Option<String>, T)> {
        let mut all = Vec::from_iter(self.0);
        all.sort_by_key(|(cause, it)| (cause.is_none(), std::cmp::Reverse(count(it))));
        all
    }
}
