use crate::engine::state::{Selection, StateEntry};
use crate::runtime::ops::{ClearState, ReadState, StatePage};
use crate::runtime::{Error, Handle, Pending};

/// A stage's durable state, to be narrowed down.
#[derive(Clone)]
pub struct StageState {
    pub(super) handle: Handle,
    pub(super) stage: String,
    pub(super) chosen: Selection,
}

impl StageState {
    /// Only this key's.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.chosen.key = Some(key.into());
        self
    }

    /// Only this name: the key's, or without a key, that of a stage with `state = "stage"`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.chosen.name = Some(name.into());
        self
    }

    /// The first page, or the one that an earlier page names as its `next`.
    pub fn page(&self, after: Option<&str>) -> Pending<StatePage> {
        let (stage, chosen) = (self.stage.clone(), self.chosen.clone());
        self.handle.send(ReadState { stage, chosen, after: after.map(str::to_owned) })
    }

    /// The entries of every page. The stage works on between two pages.
    pub async fn list(self) -> Result<Vec<StateEntry>, Error> {
        let (mut entries, mut after) = (Vec::new(), None::<String>);
        loop {
            let page = self.page(after.as_deref()).await?;
            entries.extend(page.entries);
            after = page.next;
            if after.is_none() {
                return Ok(entries);
            }
        }
    }

    /// Removes it in one commit, and says how many names that was. The messages that the stage has
    /// in hand are handled again.
    pub fn clear(&self) -> Pending<u64> {
        self.handle.send(ClearState { stage: self.stage.clone(), chosen: self.chosen.clone() })
    }
}
