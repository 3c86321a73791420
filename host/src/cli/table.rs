//! Tables for people.

use std::time::Duration;

use super::terminal::printable;
use crate::NodeStatus;

/// A count, a rate or an age, or a dash for none.
fn is_number(cell: &str) -> bool {
    cell == "-" || cell.trim_end_matches(['s', 'm', 'h', 'd']).parse::<f64>().is_ok()
}

pub fn render(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headings = headings.iter().map(ToString::to_string).collect();
    align(&Vec::from_iter([headings].into_iter().chain(rows)))
}

/// Lines up the rows. A column that has only numbers below its first row goes to the right.
pub fn align(rows: &[Vec<String>]) -> String {
    let column = |index: usize| rows.iter().map(move |row| printable(&row[index]));
    let mut lines = vec![String::new(); rows.len()];
    for index in 0..rows[0].len() {
        let width = column(index).map(|cell| cell.chars().count()).max().unwrap_or(0);
        let is_numbers = column(index).skip(1).all(|cell| is_number(&cell));
        for (line, cell) in lines.iter_mut().zip(column(index)) {
            *line += &match is_numbers && index > 0 {
                true => format!("{cell:>width$}  "),
                false => format!("{cell:width$}  "),
            };
        }
    }
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

/// A heading, whether it shows when all its counts are zero, and the count.
type Count = (&'static str, bool, fn(&NodeStatus) -> u64);

const COUNTS: [Count; 9] = [
    ("carried", false, |node| node.carried),
    ("received", true, |node| node.books.received),
    ("passed", true, |node| node.books.passed),
    ("scrapped", true, |node| node.books.scrapped),
    ("duplicates", false, |node| node.books.duplicates),
    ("ignored", false, |node| node.books.ignored),
    ("held", true, |node| node.held),
    ("emitted", false, |node| node.books.emitted),
    ("open builds", false, |node| node.open_builds.unwrap_or(0) as u64),
];

/// In a row, `carried` and `received` add up to the counts from `passed` to `held`.
pub fn books(nodes: &[NodeStatus], with_state: bool) -> String {
    let is_shown = |(_, always, count): &&Count| *always || nodes.iter().any(|it| count(it) > 0);
    let counts: Vec<_> = COUNTS.iter().filter(is_shown).collect();
    let words = if with_state { 3 } else { 2 };
    let headings = ["node", "kind", "state"].into_iter().take(words);
    let row = |node: &NodeStatus| {
        let names = [node.name.clone(), node.kind.to_string(), node.state.to_string()];
        names
            .into_iter()
            .take(words)
            .chain(counts.iter().map(|it| it.2(node).to_string()))
            .collect()
    };
    render(&Vec::from_iter(headings.chain(counts.iter().map(|it| it.0))), nodes.iter().map(row))
}

pub fn problem(node: &NodeStatus) -> Option<String> {
    let first =
        if node.halted > 1 { format!(" (the first of {})", node.halted) } else { "".into() };
    let growth = || {
        let cause = node.bottleneck.as_ref().map(|it| format!("; `{it}` is the bottleneck"));
        Some(format!(
            "it has grown since {}{}",
            node.growing_since.as_ref()?,
            cause.unwrap_or_default()
        ))
    };
    Some(format!("{} `{}`: {}{first}", node.kind, node.name, node.problem.clone().or_else(growth)?))
}

/// Each node's books, and then its problem if it has one.
pub fn nodes(nodes: &[NodeStatus]) -> String {
    let problems = nodes.iter().filter_map(problem).map(|line| format!("\n{}", printable(&line)));
    books(nodes, false) + &problems.collect::<String>()
}

/// In the largest unit of which it has at least two.
pub fn age(age: Duration) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (seconds, unit) =
        units.into_iter().find(|it| age.as_secs() >= 2 * it.0).unwrap_or((1, 's'));
    format!("{}{unit}", age.as_secs() / seconds)
}

/// `count` and `noun`, which takes an s unless there is one.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
