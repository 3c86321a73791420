//! Moves or deletes the remote files that a source is done with, and those that it cannot read.
//!
//! As with local files, a page stores a claim on each. Once that page is on disk, so is all that the
//! file gave, and the claim is carried out. A later page drops it together with the file's position.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;

use serde::{Deserialize, Serialize};

use super::store::{File, Store, Target, free_path, probe};
use super::tracker::{Tracker, Trouble};
use super::{AT_ONCE, block_on, side_by_side};
use crate::codec::Page;
use crate::connector::file::lifecycle::{
    CLAIMS_IN_A_PAGE, Disposal, Disposals, Verdict, not_deleted,
};
use crate::connector::file::position::Position;
use crate::engine::rows;
use crate::message::{Id, Millis};

/// Follows a file's name in that of the position which holds its claim. No glob matches it.
const SUFFIX: &str = "/.millrace-claim";

#[derive(Serialize, Deserialize)]
struct Claim {
    id: Id,
    verdict: Verdict,
    file: File,
    /// Its path below a destination.
    key: String,
    time: Millis,
    #[serde(skip)]
    trouble: Option<Trouble>,
    /// Whether the file has changed or gone while it could not be taken, so that it is given up.
    #[serde(skip)]
    is_outdated: bool,
}

#[derive(Default)]
pub struct Claims {
    /// Its folders are URLs.
    disposals: Disposals,
    by_name: BTreeMap<String, Claim>,
    /// The names that are to be claimed.
    due: VecDeque<String>,
    /// Those of the page that is being committed.
    uncommitted: Vec<String>,
    /// Those whose claims are to be carried out.
    committed: VecDeque<String>,
    /// Those that the log has said will stay.
    warned: HashSet<String>,
    /// Whether a file has turned out to be another version, so that the listing is out of date.
    pub has_found_change: bool,
}

impl Claims {
    pub fn new(disposals: Disposals) -> Self {
        Self { disposals, ..Self::default() }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.disposals.clone());
    }

    /// Takes in a stored position, if it is a claim.
    pub fn restore(&mut self, stored_name: &str, bytes: &[u8]) -> Option<postcard::Result<()>> {
        let name = stored_name.strip_suffix(SUFFIX)?;
        Some(postcard::from_bytes(bytes).map(|claim| {
            self.by_name.insert(name.to_owned(), claim);
            self.committed.push_back(name.to_owned());
        }))
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Finds the files that are due after a round.
    pub fn survey(&mut self, tracker: &Tracker, now: Millis) {
        let listed = &tracker.listing.files;
        for (name, claim) in &mut self.by_name {
            let is_as_read = |it: &File| it.version.is_unchanged_since(&claim.file.version);
            claim.is_outdated = !listed.get(name).is_some_and(is_as_read);
            if claim.is_outdated || claim.trouble.as_ref().is_some_and(|it| it.is_due(now)) {
                self.committed.push_back(name.clone());
            }
        }
        if self.disposals == Disposals::default() {
            return;
        }
        self.warned.retain(|name| listed.contains_key(name));
        for (name, file) in listed.iter().filter(|(name, _)| !self.by_name.contains_key(*name)) {
            match tracker.verdict(name, file) {
                Some(verdict) if self.disposals.of(&verdict).is_some() => {
                    self.due.push_back(name.clone());
                }
                Some(Verdict::ReadInPart) if self.warned.insert(name.clone()) => {
                    tracing::warn!(node = tracker.node, "{}", not_deleted(name));
                }
                _ => {}
            }
        }
    }

    pub fn awaits_commit(&self) -> bool {
        !self.uncommitted.is_empty()
    }

    pub fn has_work(&self) -> bool {
        self.awaits_commit() || !self.committed.is_empty() || !self.due.is_empty()
    }

    /// Takes in that the page with its claims is on disk.
    pub fn acknowledge(&mut self) {
        self.committed.extend(self.uncommitted.drain(..));
    }

    /// That of the first file that cannot be taken away.
    pub fn error(&self) -> Option<&str> {
        self.by_name.values().find_map(|it| Some(it.trouble.as_ref()?.error.as_str()))
    }

    /// Does some work for a `page` that has no messages. It fails if the store is out of reach.
    pub fn work(
        &mut self,
        store: &dyn Store,
        tracker: &mut Tracker,
        now: Millis,
        page: &mut Page,
    ) -> io::Result<()> {
        if self.committed.is_empty() {
            self.claim(tracker, now, page);
            return Ok(());
        }
        let names = Vec::from_iter(self.committed.iter().take(AT_ONCE).cloned());
        let root = &tracker.globs.root;
        let taken = side_by_side(names.iter().map(|it| self.take(store, root, &self.by_name[it])));
        if taken.iter().all(Result::is_err) {
            block_on(probe(store, &self.by_name[&names[0]].file.path))?;
        }
        self.committed.drain(..names.len());
        for (name, taken) in names.iter().zip(taken) {
            match taken {
                Ok(is_taken) => self.end(name, is_taken, tracker, now, page),
                Err(error) => self.stall(name, &error, &tracker.node, now),
            }
        }
        Ok(())
    }

    fn claim(&mut self, tracker: &Tracker, time: Millis, page: &mut Page) {
        for name in self.due.drain(..self.due.len().min(CLAIMS_IN_A_PAGE)) {
            let Some(file) = tracker.listing.files.get(&name).cloned() else { continue };
            let Some(verdict) = tracker.verdict(&name, &file) else { continue };
            let key = tracker.globs.key(&file.path).to_owned();
            let claim = Claim {
                id: Id::random(),
                verdict,
                file,
                key,
                time,
                trouble: None,
                is_outdated: false,
            };
            page.fetched.positions.push((format!("{name}{SUFFIX}"), Some(rows::encode(&claim))));
            page.fetched.awaits_ack = true;
            self.by_name.insert(name.clone(), claim);
            self.uncommitted.push(name);
        }
    }

    async fn take(&self, store: &dyn Store, root: &str, claim: &Claim) -> io::Result<bool> {
        let Claim { id, file, key, time, .. } = claim;
        // The config can have changed since the claim was stored.
        match self.disposals.of(&claim.verdict).filter(|_| !claim.is_outdated) {
            Some(Disposal::Move(folder)) => {
                let path = folder.strip_prefix(root).map_err(io::Error::other)?.join(key);
                let path = free_path(store, &path.to_string_lossy(), &file.version, *time).await?;
                store.take(file, Target::Path(&path), *id).await
            }
            Some(Disposal::Delete) => store.take(file, Target::Nowhere, *id).await,
            None => store.take(file, Target::Back, *id).await,
        }
    }

    fn end(
        &mut self,
        name: &str,
        is_taken: bool,
        tracker: &mut Tracker,
        now: Millis,
        page: &mut Page,
    ) {
        let Some(Claim { id, verdict, .. }) = self.by_name.remove(name) else { return };
        page.fetched.positions.push((format!("{name}{SUFFIX}"), None));
        self.has_found_change |= !is_taken;
        let Some(position) = is_taken.then(|| tracker.forget(name, page)).flatten() else { return };
        verdict.scrap_failure(id, (name, &position), &tracker.rules, page);
        if self.disposals.may_return(&verdict, &position) {
            let missing = Position { missing_since: Some(now), is_set_aside: true, ..position };
            tracker.positions.put(name, missing);
        }
    }

    fn stall(&mut self, name: &str, error: &io::Error, node: &str, now: Millis) {
        let Some(claim) = self.by_name.get_mut(name) else { return };
        let action = match self.disposals.of(&claim.verdict) {
            Some(Disposal::Move(folder)) => format!("move {name} to {}", folder.display()),
            Some(Disposal::Delete) => format!("delete {name}"),
            None => format!("give {name} its name back"),
        };
        let error = format!("cannot {action}: {error}: let the host do so, or take the file away");
        if Trouble::note(&mut claim.trouble, &error, false, now) {
            tracing::warn!(node, "{error}");
        }
    }
}
