//! Halted deliveries, and what came of resolving them, in words.

use crate::cli::inspect::or_dash;
use crate::cli::table::{self, counted};
use crate::cli::terminal::printable;
use crate::{HaltPage, Resolved};

pub fn describe(HaltPage { matched, version, causes, halts, next, mark }: HaltPage) -> String {
    let mut lines = Vec::from_iter(mark.map(|it| printable(&format!("it is marked: {it}"))));
    if matched == 0 {
        lines.push("nothing is halted".into());
        return lines.join("\n");
    }
    let causes = causes
        .into_iter()
        .map(|it| vec![it.count.to_string(), it.cause.unwrap_or_else(|| "(others)".into())]);
    let halts = halts
        .into_iter()
        .filter_map(|it| it.failure)
        .map(|it| vec![or_dash(&it.key.unwrap_or_default()).to_owned(), it.node, it.error]);
    let next = next.map(|from| format!("; `--from {from}` shows the next")).unwrap_or_default();
    lines.extend([
        table::render(&["halted", "cause"], causes) + "\n",
        table::render(&["key", "failed at", "error"], halts),
        format!("{matched} halted, of version {version}{next}"),
    ]);
    lines.join("\n")
}

/// Nothing, unless the deliveries were chosen.
pub fn outcome(Resolved { count, retried, scrap_at }: &Resolved) -> Option<String> {
    let messages = counted(*count as u64, "message");
    let line = match retried {
        Some(it) => {
            let error = it.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            format!(
                "retried {messages}; {} delivered, {} failed again{error}",
                it.delivered, it.failed
            )
        }
        None if scrap_at.is_empty() => return None,
        None => {
            let nodes = Vec::from_iter(scrap_at.iter().map(String::as_str)).join("`, `");
            format!("skipped {messages}, now scrap at `{nodes}`")
        }
    };
    Some(printable(&line))
}
