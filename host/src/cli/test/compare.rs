//! Compares what a test expects with what happened, and shows the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::{RawValue, to_raw_value};
use similar::TextDiff;

use crate::cli::scrap_report;
use crate::cli::table::counted;
use crate::config::script::{Expect, ScrapPattern};
use crate::message::share::original_key;
use crate::message::{Batch, ScrapView};

/// A message that is longer is spread over lines, so that the diff can point into it.
const WIDTH: usize = 100;
pub const MAX_DIFF_LINES: usize = 200;
const MAX_SCRAP_SHOWN: usize = 20;
/// After this, the diff is right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_secs(2);

pub fn results(expect: &Expect, arrived: &Batch) -> Result<(), String> {
    let (values, keys) = (expect.values.as_deref(), expect.keys.as_deref());
    let count = values.map(<[_]>::len).or(keys.map(<[_]>::len)).unwrap_or(0);
    let wanted = (0..count).map(|at| show(keys.map(|it| &*it[at]), values.map(|it| &*it[at])));
    let found = arrived.iter().map(|it| show(keys.and(Some(it.key)), values.and(Some(it.value))));
    let (mut wanted, mut found) = (Vec::from_iter(wanted), Vec::from_iter(found));
    if expect.in_any_order {
        wanted.sort_unstable();
        found.sort_unstable();
    }
    if wanted == found {
        return Ok(());
    }
    let got = match found.len() {
        got if got == count => "something other than expected".to_owned(),
        got => format!("{}, and not {count}", counted(got as u64, "message")),
    };
    let (wanted, found) = (wanted.concat(), found.concat());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&wanted, &found);
    let diff = diff.unified_diff().header("expected", "arrived").to_string();
    let mut lines = Vec::from_iter(diff.lines().take(MAX_DIFF_LINES + 1));
    if let Some(last) = lines.get_mut(MAX_DIFF_LINES) {
        *last = "…";
    }
    Err(format!("`{}` got {got}\n{}\n", expect.node, lines.join("\n")))
}

/// A message as lines that are equal only for messages that count as equal.
fn show(key: Option<&str>, value: Option<&[u8]>) -> String {
    let shown = [key.map(|key| format!("key {key:?}")), value.map(show_value)];
    Vec::from_iter(shown.into_iter().flatten()).join(": ") + "\n"
}

pub fn show_value(value: &[u8]) -> String {
    let Ok(text) = str::from_utf8(value) else {
        return format!("base64 {}", BASE64_STANDARD.encode(value));
    };
    // Unlike a raw value, this limits the nesting.
    let json = serde_json::from_str::<serde_json::Value>(text).and_then(|_| canonical(text, ""));
    json.unwrap_or_else(|_| format!("text {text:?}"))
}

/// JSON with its fields sorted, one spelling for each string and number, and no digit lost.
fn canonical(json: &str, indent: &str) -> serde_json::Result<String> {
    let (json, inner) = (json.trim(), format!("{indent}  "));
    let (open, close, items): (_, _, serde_json::Result<Vec<_>>) = match json.as_bytes()[0] {
        b'{' => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
            let field = |(name, value): (String, &RawValue)| {
                Ok(format!("{}: {}", to_raw_value(&name)?, canonical(value.get(), &inner)?))
            };
            ('{', '}', fields.into_iter().map(field).collect())
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json)?;
            ('[', ']', items.iter().map(|item| canonical(item.get(), &inner)).collect())
        }
        b'"' => return serde_json::to_string(&serde_json::from_str::<String>(json)?),
        b't' | b'f' | b'n' => return Ok(json.to_owned()),
        _ if json.contains(['e', 'E']) => return Ok(serde_json::from_str::<f64>(json)?.to_string()),
        _ if json.contains('.') => {
            return Ok(json.trim_end_matches('0').trim_end_matches('.').into());
        }
        _ => return Ok(json.to_owned()),
    };
    let items = items?;
    Ok(if indent.len() + items.iter().map(|item| item.len() + 2).sum::<usize>() <= WIDTH {
        format!("{open}{}{close}", items.join(", "))
    } else {
        format!("{open}\n{inner}{}\n{indent}{close}", items.join(&format!(",\n{inner}")))
    })
}

impl ScrapPattern {
    fn fits(&self, piece: &ScrapView) -> bool {
        let is_same_set = |labels: &Vec<String>| {
            BTreeSet::from_iter(labels) == BTreeSet::from_iter(&piece.missing)
        };
        self.node.as_ref().is_none_or(|node| *node == piece.node)
            && self.reason.is_none_or(|reason| reason == piece.reason)
            && self
                .key
                .as_ref()
                .is_none_or(|key| *key == piece.key || key == original_key(&piece.key))
            && self.missing.as_ref().is_none_or(is_same_set)
            && self.error.as_ref().is_none_or(|error| piece.error.contains(error))
    }

    fn of(piece: &ScrapView) -> Self {
        Self {
            node: Some(piece.node.clone()),
            reason: Some(piece.reason),
            key: Some(original_key(&piece.key).to_owned()).filter(|key| !key.is_empty()),
            missing: Some(piece.missing.clone()).filter(|labels| !labels.is_empty()),
            error: Some(piece.error.clone()),
        }
    }

    /// As a test file has it.
    fn written(&self) -> String {
        let fields = [
            self.node.as_ref().map(|node| format!("node = {node:?}")),
            self.reason.map(|reason| format!("reason = \"{reason}\"")),
            self.key.as_ref().map(|key| format!("key = {key:?}")),
            self.missing.as_ref().map(|labels| format!("missing = {labels:?}")),
            self.error.as_ref().map(|error| format!("error = {error:?}")),
        ];
        format!("{{ {} }}", Vec::from_iter(fields.into_iter().flatten()).join(", "))
    }
}

/// Finds the pattern `at` a piece of its own, moving other patterns to other pieces if need be.
fn assign(
    at: usize,
    fits: &[Vec<usize>],
    owners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    let free = fits[at].iter().copied().find(|&piece| owners[piece].is_none());
    let piece = free.or_else(|| {
        fits[at].iter().copied().find(|&piece| {
            !std::mem::replace(&mut tried[piece], true)
                && owners[piece].is_some_and(|owner| assign(owner, fits, owners, tried))
        })
    });
    piece.map(|piece| owners[piece] = Some(at)).is_some()
}

/// `fits` has the pieces, of `count`, that each pattern fits. It returns the patterns that get no
/// piece of their own, and the pieces that are left over.
pub fn pair_off(fits: &[Vec<usize>], count: usize) -> (Vec<usize>, Vec<usize>) {
    let mut owners = vec![None; count];
    let unmet =
        (0..fits.len()).filter(|&at| !assign(at, fits, &mut owners, &mut vec![false; count]));
    (unmet.collect(), (0..count).filter(|&at| owners[at].is_none()).collect())
}

/// Each pattern must fit a piece of its own, in any order, with no piece left over.
pub fn scrap(wanted: &[ScrapPattern], made: Vec<ScrapView>) -> Result<(), String> {
    let fitting = |it: &ScrapPattern| (0..made.len()).filter(|&at| it.fits(&made[at])).collect();
    let (unmet, extra) = pair_off(&Vec::from_iter(wanted.iter().map(fitting)), made.len());
    let unmet: String = unmet.iter().map(|&at| format!("-{}\n", wanted[at].written())).collect();
    let extra = extra.iter().map(|&at| format!("+{}\n", ScrapPattern::of(&made[at]).written()));
    match unmet + &extra.take(MAX_DIFF_LINES).collect::<String>() {
        diff if diff.is_empty() => Ok(()),
        diff => Err(format!("the scrap is not as expected\n--- expected\n+++ scrapped\n{diff}")),
    }
}

pub fn describe(scrap: &[ScrapView]) -> String {
    let shown = scrap.iter().take(MAX_SCRAP_SHOWN).flat_map(scrap_report::in_brief);
    let more = scrap.len().checked_sub(MAX_SCRAP_SHOWN).filter(|&more| more > 0);
    let more = more.map(|more| format!("and {} of scrap", counted(more as u64, "more piece")));
    shown.chain(more).map(|line| line + "\n").collect()
}
