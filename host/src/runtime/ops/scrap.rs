//! The requests that replay and drop scrap. They work a step at a time, and each step has a commit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ScrapFilter;
use super::scrap_replay::Replay;
use crate::message::{Id, MAX_MESSAGE_BYTES};
use crate::runtime::core::scrap::ScrapScan;
use crate::runtime::{Answer, Applied, Core, Error, Reply, Request, Scope};

/// Deletes scrap for good. The answer is how many pieces that was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropScrap {
    pub filter: ScrapFilter,
}

impl Request for DropScrap {
    type Reply = usize;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, reply: &mut Reply<usize>) -> Applied<usize> {
        drop_rest(self.filter.scan(core)?, 0, core, reply)
    }
}

fn drop_rest(
    mut scan: ScrapScan,
    mut dropped: usize,
    core: &mut Core,
    reply: &mut Reply<usize>,
) -> Applied<usize> {
    let read = scan.advance(core);
    read.run_then(core, reply, move |core, mut all, reply| {
        core.retain_held(&mut all);
        for found in all {
            dropped += found.pieces.len();
            core.drop_scrap(&found)?;
        }
        if scan.is_over() {
            return Ok(Answer::Durable(dropped));
        }
        core.after_commit(reply, move |core, reply| drop_rest(scan, dropped, core, reply))
    })
}

/// For pieces of scrap by their ids, a value for each of their messages.
pub type Corrections = BTreeMap<Id, Vec<Vec<u8>>>;

/// Sends scrap through its node again. At a conveyor, all of a key's scrap goes together, with a
/// fresh deadline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayScrap {
    pub filter: ScrapFilter,
    /// With these, it replays just the pieces that they name, and each of those must be there.
    pub corrections: Option<Corrections>,
    /// Whether parts may go into a key that has given its product, or beside those that supersede them.
    pub reopen: bool,
    /// It only answers what it would do.
    pub is_dry_run: bool,
}

/// What a replay has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Replayed {
    /// The pieces that it replayed.
    pub count: usize,
    /// How many pieces it left as they are, by the reason.
    #[serde(default)]
    pub left: BTreeMap<String, usize>,
}

impl Replayed {
    pub(crate) fn plus(mut self, other: Self) -> Self {
        other.left.into_iter().for_each(|(why, count)| *self.left.entry(why).or_default() += count);
        Self { count: self.count + other.count, ..self }
    }

    /// It is an error to have left every piece.
    pub(crate) fn unless_refused(self) -> Result<Self, Error> {
        match self.count == 0 && !self.left.is_empty() {
            true => Err(Error::conflict(Vec::from_iter(self.reasons()).join("\n"))),
            false => Ok(self),
        }
    }

    /// A line for each reason that pieces were left for.
    pub fn reasons(&self) -> impl Iterator<Item = String> {
        self.left.iter().map(|(why, &count)| match count {
            1 => format!("1 piece is left, as {why}"),
            _ => format!("{count} pieces are left, each as {why}"),
        })
    }
}

impl Request for ReplayScrap {
    type Reply = Replayed;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, reply: &mut Reply<Replayed>) -> Applied<Replayed> {
        let mut values = self.corrections.iter().flatten().flat_map(|(_, values)| values);
        if values.any(|value| value.len() > MAX_MESSAGE_BYTES) {
            return Err(Error::invalid("a corrected value is at most 64 MiB"));
        }
        Replay::new(self, core)?.search(core, reply)
    }
}
