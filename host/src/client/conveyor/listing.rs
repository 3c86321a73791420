//! Reads many builds a step at a time, so that neither memory nor a turn grows with their number.

use std::collections::VecDeque;

use super::Draft;
use crate::engine::conveyor::{Action, Commanded, Target};
use crate::runtime::{Error, Pending};

/// The most builds, and about the most bytes of them, that one step reads.
const STEP_BUILDS: usize = 1024;
const STEP_BYTES: u64 = 4 << 20;

/// What a command that only reads finds, in steps. Each build is as it stands at its step.
pub(crate) struct Listing {
    draft: Draft,
    action: Action,
    /// The answer that is to come: a page of keys, or the one build of a key.
    asked: Option<Pending<Commanded>>,
    /// The keys that are still to be read of the latest page, each with its build's size.
    keys: VecDeque<(String, u64)>,
    /// What asks for the page after that.
    next_page: Option<Action>,
}

impl Listing {
    pub fn start(draft: &Draft, action: Action) -> Self {
        let first = match draft.each {
            Some(_) => Action::List(Default::default()),
            None => action.clone(),
        };
        let asked = Some(draft.command(first));
        Self { draft: draft.clone(), action, asked, keys: VecDeque::new(), next_page: None }
    }

    /// The next step, which may have found nothing. There is at least one.
    pub async fn next(&mut self) -> Result<Option<Commanded>, Error> {
        if self.keys.is_empty() {
            let asked =
                self.asked.take().or_else(|| Some(self.draft.command(self.next_page.take()?)));
            let Some(asked) = asked else { return Ok(None) };
            let mut answer = asked.await?;
            let page = std::mem::take(&mut answer.page);
            (self.keys, self.next_page) = (page.builds.into(), page.next.map(Action::List));
            if self.keys.is_empty() {
                return Ok(Some(answer));
            }
        }
        let (mut keys, mut bytes) = (Vec::new(), 0);
        while keys.len() < STEP_BUILDS
            && bytes < STEP_BYTES
            && let Some((key, size)) = self.keys.pop_front()
        {
            keys.push(key);
            bytes += size;
        }
        if self.action == Action::Ids {
            return Ok(Some(Commanded { matched: keys.len(), keys, ..Commanded::default() }));
        }
        self.draft.command_at(Target::Listed(keys), self.action.clone()).await.map(Some)
    }

    /// Gives `consumer` all that `found` takes from each step, and returns how many that was.
    pub async fn feed<T>(
        mut self,
        found: fn(Commanded) -> Vec<T>,
        mut consumer: impl FnMut(T),
    ) -> Result<usize, Error> {
        let mut count = 0;
        while let Some(step) = self.next().await? {
            count += step.matched;
            found(step).into_iter().for_each(&mut consumer);
        }
        Ok(count)
    }
}
