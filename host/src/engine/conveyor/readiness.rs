//! Whether a build is ready, from a few counters.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::engine::settings::Ready;
use crate::message::Message;
use crate::message::field::{self, FieldPath};

/// What readiness knows of a build.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    /// Accepted parts, static ones included.
    pub total: u32,
    /// Those under each label that the rule names.
    counts: SmallVec<[u32; 4]>,
    pub verdicts: Verdicts,
    /// Nothing more of its split can come.
    pub is_covered: bool,
}

/// The last verdicts on a build, which its counts cannot tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct Verdicts {
    /// The count that a part gave, or 0.
    pub expected: u32,
    pub builder: bool,
    pub predicate: bool,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, label: Option<usize>) {
        self.total += 1;
        if let Some(label) = label {
            if self.counts.len() <= label {
                self.counts.resize(label + 1, 0);
            }
            self.counts[label] += 1;
        }
    }

    #[inline]
    pub fn remove(&mut self, label: Option<usize>) {
        self.total -= 1;
        if let Some(label) = label {
            self.counts[label] -= 1;
        }
    }

    fn count(&self, label: usize) -> u32 {
        self.counts.get(label).copied().unwrap_or(0)
    }
}

/// The count of parts that `value` announces, if it announces one.
fn announced(field: &FieldPath, value: &[u8]) -> Option<u32> {
    let [count] = field::extract(value, [Some(field)]).ok()?;
    count?.trim().parse().ok()
}

/// How much of a build's input has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum End {
    /// The files that gave it parts.
    #[default]
    File,
    /// All input, of which it had none from a file.
    Input,
    Both,
}

/// A [`Ready`] whose labels are numbered.
#[derive(Debug)]
enum Rule {
    Seen(usize),
    Exactly(usize, u32),
    Count(u32),
    Expected,
    EndOfInput,
    EndOfFile,
    Split,
    Builder,
    Predicate,
    All(Vec<Rule>),
    Any(Vec<Rule>),
    Not(Box<Rule>),
}

impl Rule {
    fn holds(&self, tally: &Tally, end: Option<End>) -> bool {
        match self {
            Self::Seen(label) => tally.count(*label) > 0,
            Self::Exactly(label, count) => tally.count(*label) == *count,
            Self::Count(count) => tally.total == *count,
            Self::Expected => tally.verdicts.expected > 0 && tally.total == tally.verdicts.expected,
            Self::EndOfInput => matches!(end, Some(End::Input | End::Both)),
            Self::EndOfFile => matches!(end, Some(End::File | End::Both)),
            Self::Split => tally.is_covered,
            Self::Builder => tally.verdicts.builder,
            Self::Predicate => tally.verdicts.predicate,
            Self::All(rules) => rules.iter().all(|rule| rule.holds(tally, end)),
            Self::Any(rules) => rules.iter().any(|rule| rule.holds(tally, end)),
            Self::Not(rule) => !rule.holds(tally, end),
        }
    }

    /// Whether it holds by an exact count, which shows that no part is missing.
    fn is_counted(&self, tally: &Tally) -> bool {
        let by_count = match self {
            Self::Exactly(..) | Self::Count(_) | Self::Expected => true,
            Self::All(rules) | Self::Any(rules) => rules.iter().any(|it| it.is_counted(tally)),
            _ => false,
        };
        by_count && self.holds(tally, Some(End::Both))
    }

    /// Adds how many parts are too many for an exact count, under a label or with `None` in all.
    fn surplus(&self, tally: &Tally, found: &mut Vec<(Option<usize>, u32)>) {
        let (label, count, wanted) = match self {
            _ if self.holds(tally, None) => return,
            Self::Exactly(label, wanted) => (Some(*label), tally.count(*label), *wanted),
            Self::Count(wanted) => (None, tally.total, *wanted),
            Self::Expected if tally.verdicts.expected > 0 => {
                (None, tally.total, tally.verdicts.expected)
            }
            Self::All(rules) | Self::Any(rules) => {
                return rules.iter().for_each(|it| it.surplus(tally, found));
            }
            _ => return,
        };
        found.extend((count > wanted).then(|| (label, count - wanted)));
    }

    fn missing(&self, tally: &Tally, labels: &mut Vec<usize>) {
        match self {
            _ if self.holds(tally, None) => {}
            Self::Seen(label) => labels.push(*label),
            Self::Exactly(label, count) if tally.count(*label) < *count => labels.push(*label),
            Self::All(rules) | Self::Any(rules) => {
                rules.iter().for_each(|it| it.missing(tally, labels))
            }
            _ => {}
        }
    }
}

#[derive(Debug)]
pub(super) struct Readiness {
    rule: Rule,
    labels: Vec<String>,
    count_field: Option<FieldPath>,
    predicate: Option<String>,
}

impl Readiness {
    pub fn new(ready: &Ready) -> Self {
        let (labels, count_field, predicate) = Default::default();
        let mut readiness = Self { rule: Rule::Builder, labels, count_field, predicate };
        readiness.rule = readiness.compile(ready);
        readiness
    }

    fn compile(&mut self, ready: &Ready) -> Rule {
        match ready {
            Ready::Labels(labels) => {
                Rule::All(labels.iter().map(|it| Rule::Seen(self.watch(it))).collect())
            }
            Ready::Counts(counts) => Rule::All(
                counts
                    .iter()
                    .map(|(label, count)| Rule::Exactly(self.watch(label), *count))
                    .collect(),
            ),
            Ready::Count(count) => Rule::Count(*count),
            Ready::CountFrom(field) => {
                self.count_field = Some(field.clone());
                Rule::Expected
            }
            Ready::EndOfInput => Rule::EndOfInput,
            Ready::EndOfFile => Rule::EndOfFile,
            Ready::Split => Rule::Split,
            Ready::Builder => Rule::Builder,
            Ready::Plugin(name) => {
                self.predicate = Some(name.clone());
                Rule::Predicate
            }
            Ready::All(rules) => Rule::All(rules.iter().map(|it| self.compile(it)).collect()),
            Ready::Any(rules) => Rule::Any(rules.iter().map(|it| self.compile(it)).collect()),
            Ready::Not(rule) => Rule::Not(Box::new(self.compile(rule))),
        }
    }

    fn watch(&mut self, label: &str) -> usize {
        self.label(label).unwrap_or_else(|| {
            self.labels.push(label.to_owned());
            self.labels.len() - 1
        })
    }

    /// The number of a label that the rule names.
    #[inline]
    pub fn label(&self, label: &str) -> Option<usize> {
        self.labels.iter().position(|watched| watched == label)
    }

    /// Adds a part to `tally`, and returns the number of its label.
    #[inline(always)]
    pub fn count(&self, part: Message<'_>, tally: &mut Tally) -> Option<u32> {
        let label = self.label(part.label);
        tally.add(label);
        if let Some(count) =
            self.count_field.as_ref().and_then(|field| announced(field, part.value))
        {
            tally.verdicts.expected = count;
        }
        label.map(|label| label as u32)
    }

    pub fn predicate(&self) -> Option<&str> {
        self.predicate.as_deref()
    }

    pub fn is_counted(&self, tally: &Tally) -> bool {
        self.rule.is_counted(tally)
    }

    #[inline]
    pub fn is_met(&self, tally: &Tally, end: Option<End>) -> bool {
        self.rule.holds(tally, end)
    }

    /// How many parts a build has past an exact count, by label. A count of all parts has none.
    pub fn surplus(&self, tally: &Tally) -> BTreeMap<String, u32> {
        let mut found = Vec::new();
        self.rule.surplus(tally, &mut found);
        let name = |label: Option<usize>| label.map_or(String::new(), |it| self.labels[it].clone());
        found.into_iter().map(|(label, count)| (name(label), count)).collect()
    }

    /// The labels that a build is still waiting for.
    pub fn missing(&self, tally: &Tally) -> Vec<String> {
        let mut labels = Vec::new();
        self.rule.missing(tally, &mut labels);
        labels.sort_unstable();
        labels.dedup();
        labels.into_iter().map(|label| self.labels[label].clone()).collect()
    }
}
