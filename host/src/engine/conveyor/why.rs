//! Answers an operator's questions about builds. It changes nothing, and calls no plugin.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::build::{Build, Slot, least};
use super::ending::{Ending, Limit};
use super::{Conveyor, Turn};
use crate::engine::backlog::NEVER;
use crate::engine::rows::Stored;
use crate::engine::settings::Ready;
use crate::message::share::{Share, ShareKind};
use crate::message::text::Search;
use crate::message::{Id, MessageView, Millis, rfc3339};

const MAX_PARTS_SHOWN: usize = 20;

/// An open build, from what is in memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct BuildBrief {
    pub key: String,
    /// The id that its product will have.
    #[schema(value_type = String)]
    pub id: Id,
    pub created: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<String>,
    /// What set the deadline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    pub parts: u32,
    /// The labels that it is waiting for.
    pub missing: Vec<String>,
    /// How many parts it has past an exact count, by label, or under `""` in all.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub surplus: BTreeMap<String, u32>,
    /// For `if_version`. It changes with each part.
    pub version: String,
}

/// An open build, with its parts.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct BuildView {
    #[serde(flatten)]
    pub brief: BuildBrief,
    /// When it is ready, in words.
    pub ready: String,
    /// How many parts it has taken under each label, static ones included.
    pub counts: BTreeMap<String, u32>,
    /// The first twenty of those.
    pub seen: Vec<MessageView>,
    pub properties: BTreeMap<String, String>,
}

/// What a conveyor knows of a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Standing {
    Open(Box<BuildView>),
    Closed(Ending),
    Unknown,
}

/// Chooses open builds. An empty one chooses all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BuildSearch {
    /// Text that the key has in it, in any letter case.
    pub contains: Option<String>,
    /// A label that the build is waiting for.
    pub missing: Option<String>,
    /// The `next` of the page before, or 0.
    pub from: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct BuildPage {
    /// Oldest first.
    pub builds: Vec<BuildBrief>,
    /// How many builds the search chooses, on all its pages.
    pub matched: usize,
    /// Where the next page begins, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
}

/// One partition's part in a page of builds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildShare {
    /// Each with its creation time and its serial number, in the order of those.
    pub builds: Vec<(Millis, u64, BuildBrief)>,
    pub matched: usize,
    /// The creation time that they begin at.
    pub since: Millis,
}

/// `expected` is the count that a part has given, or 0.
fn in_words(ready: &Ready, expected: u32) -> String {
    let nested = |rule: &Ready| match rule {
        Ready::All(_) | Ready::Any(_) => format!("({})", in_words(rule, expected)),
        _ => in_words(rule, expected),
    };
    let list = |rules: &[Ready], word| Vec::from_iter(rules.iter().map(nested)).join(word);
    match ready {
        Ready::Labels(labels) => format!("it has `{}`", labels.join("` and `")),
        Ready::Count(count) => format!("its parts number exactly {count}"),
        Ready::Counts(counts) => {
            let counts = counts.iter().map(|(label, count)| format!("{count} of `{label}`"));
            format!("it has exactly {}", Vec::from_iter(counts).join(" and "))
        }
        Ready::CountFrom(field) if expected == 0 => {
            format!("its parts number as many as `{field}` says, which no part has had yet")
        }
        Ready::CountFrom(field) => {
            format!("its parts number exactly {expected}, as `{field}` says")
        }
        Ready::EndOfInput => "the input ends".into(),
        Ready::EndOfFile => {
            "the files that gave it parts are read, and closed by their writers".into()
        }
        Ready::Split => "all that came of its split has arrived".into(),
        Ready::Builder => "its builder says so".into(),
        Ready::Plugin(name) => format!("the plugin `{name}` says so"),
        Ready::All(rules) if rules.is_empty() => "it gets anything".into(),
        Ready::Any(rules) if rules.is_empty() => "a command completes it".into(),
        Ready::All(rules) => list(rules, " and "),
        Ready::Any(rules) => list(rules, " or "),
        Ready::Not(rule) => format!("it is not so that {}", nested(rule)),
    }
}

impl Conveyor {
    fn brief(&self, slot: Slot) -> BuildBrief {
        let build = &self.builds[slot];
        let due = Some(build.due(&self.settings)).filter(|(due, _)| *due != NEVER);
        BuildBrief {
            key: build.key.to_string(),
            id: build.id,
            created: rfc3339(build.created),
            deadline: due.map(|(time, _)| rfc3339(time)),
            limit: due.map(|(_, limit)| limit),
            parts: build.parts,
            missing: self.readiness.missing(&build.tally),
            surplus: self.readiness.surplus(&build.tally),
            version: build.version(),
        }
    }

    pub fn standing(&self, key: &str, turn: &Turn<'_>) -> Stored<Standing> {
        let Some(slot) = self.find_named(key) else {
            let ending = self.closed.get(Id::of(key)).and_then(Ending::from_note);
            return Ok(ending.map_or(Standing::Unknown, Standing::Closed));
        };
        let (build, mut counts, mut seen) = (&self.builds[slot], BTreeMap::new(), Vec::new());
        self.journal.reader().visit(build, turn.rows, |event_kind, part| {
            let is_element = Share::of(&part).is_none_or(|it| it.kind == ShareKind::Element);
            if event_kind.counts() && (is_element || !self.settings.gathers()) {
                *counts.entry(part.label.to_owned()).or_default() += 1;
                seen.extend((seen.len() < MAX_PARTS_SHOWN).then(|| MessageView::glimpse(part)));
            }
        })?;
        let ready = match self.settings.gathers() {
            true => self.describe_split(slot, turn.rows)?,
            false => in_words(&self.settings.ready, build.tally.verdicts.expected),
        };
        Ok(Standing::Open(Box::new(BuildView {
            brief: self.brief(slot),
            ready,
            counts,
            seen,
            properties: build.properties().to_map(),
        })))
    }

    /// How many builds `search` chooses, and the first `max` of those by `rank`, from `first` on.
    fn ranked<R: Ord>(
        &self,
        search: &BuildSearch,
        rank: impl Fn(&Build) -> R,
        (first, max): (R, usize),
    ) -> (usize, Vec<(R, Slot)>) {
        let text = search.contains.as_deref().map(Search::new);
        let lacks = |build: &Build, label| self.readiness.missing(&build.tally).contains(label);
        let chosen = self.builds.iter().filter(|(_, build)| {
            text.as_ref().is_none_or(|text| text.is_in(&build.key))
                && search.missing.as_ref().is_none_or(|label| lacks(build, label))
        });
        let mut matched = 0;
        let ranked = chosen.inspect(|_| matched += 1).map(|(slot, build)| (rank(build), slot));
        let oldest = least(ranked.filter(|(rank, _)| *rank >= first), max);
        (matched, oldest)
    }

    /// The oldest `max` builds that `search` chooses.
    pub fn search(&self, search: &BuildSearch, max: usize) -> BuildPage {
        let (matched, oldest) = self.ranked(search, |it| it.serial, (search.from, max + 1));
        let builds = oldest.iter().take(max).map(|(_, slot)| self.brief(*slot)).collect();
        BuildPage { builds, matched, next: oldest.get(max).map(|(serial, _)| *serial) }
    }

    /// The same by creation time, which holds across partitions. Without `since`, it begins at the
    /// time of the build `search.from`, or if that has ended, of the one before.
    pub fn search_share(
        &self,
        search: &BuildSearch,
        since: Option<Millis>,
        max: usize,
    ) -> BuildShare {
        let since = since.unwrap_or_else(|| {
            let earlier =
                self.builds.iter().map(|(_, it)| it).filter(|it| it.serial <= search.from);
            earlier.max_by_key(|it| it.serial).map_or(Millis::MIN, |it| it.created)
        });
        let first = (since, search.from);
        let (matched, oldest) = self.ranked(search, |it| (it.created, it.serial), (first, max));
        let builds =
            oldest.into_iter().map(|((time, serial), slot)| (time, serial, self.brief(slot)));
        BuildShare { builds: builds.collect(), matched, since }
    }
}
