//! A graph as a Mermaid flowchart.

use std::collections::BTreeMap;

use super::{Graph, Kind, Node, Route, owner_of_copier};
use crate::engine::pipeline::GATHER_OUTPUT;
use crate::engine::roles::DEFAULT_OUTPUT;

impl Graph {
    /// It has only names and routes, and so no secret.
    pub fn to_mermaid(&self) -> String {
        let nodes = self.by_name();
        let shown = || self.nodes.iter().filter(|node| owner_of_copier(&node.name).is_none());
        let numbers = BTreeMap::from_iter(shown().map(|node| &*node.name).zip(1_usize..));
        let mut lines = vec!["flowchart LR".to_owned()];
        lines.extend(shown().map(|node| format!("  n{}{}", numbers[&*node.name], shape(node))));
        let mut link = |from: &str, arrow: &str, words: &[&str], to: &str| {
            let label = match words {
                [] => String::new(),
                _ => format!("|\"{}\"|", escaped(&words.join(", "))),
            };
            lines.push(format!("  n{} {arrow}{label} n{}", numbers[from], numbers[to]));
        };
        for node in shown() {
            for (output, route) in node.to.iter().filter(|(output, _)| *output != GATHER_OUTPUT) {
                let (manner, targets) = match route {
                    Route::Any(targets) => {
                        (Some("any"), Vec::from_iter(targets.iter().map(String::as_str)))
                    }
                    Route::Each(targets) => match &targets[..] {
                        [copier] if owner_of_copier(copier).is_some() => {
                            let routes =
                                nodes[&**copier].to.iter().filter(|it| it.0 != GATHER_OUTPUT);
                            (
                                Some("all"),
                                routes.flat_map(|it| it.1.targets()).map(String::as_str).collect(),
                            )
                        }
                        _ => (None, targets.iter().map(String::as_str).collect()),
                    },
                };
                let name = Some(&**output).filter(|name| *name != DEFAULT_OUTPUT);
                let words = Vec::from_iter(name.into_iter().chain(manner));
                targets.into_iter().for_each(|target| link(&node.name, "-->", &words, target));
            }
            node.scrap.iter().for_each(|target| link(&node.name, "-.->", &["scrap"], target));
            node.needs().iter().for_each(|retry| link(retry, "-.->", &["needed by"], &node.name));
        }
        lines.join("\n")
    }
}

fn shape(node: &Node) -> String {
    let (kind, open, close) = match node.kind {
        Kind::Source(_) => ("source", "([", "])"),
        Kind::Looper(_) => ("looper", "([", "])"),
        Kind::Stage(_) => ("stage", "[", "]"),
        Kind::Conveyor(_) => ("conveyor", "{{", "}}"),
        Kind::Queue(_) => ("queue", "[(", ")]"),
        Kind::Sink(_) => ("sink", "[[", "]]"),
        Kind::Retry(_) => ("retry", "((", "))"),
    };
    format!("{open}\"{kind} {}\"{close}", escaped(&node.name))
}

/// Mermaid reads HTML and Markdown in a label, but not what is written as an entity.
fn escaped(text: &str) -> String {
    let escape = |it: char| match it.is_alphanumeric() || " ,-".contains(it) {
        true => it.to_string(),
        false => format!("#{};", u32::from(it)),
    };
    text.chars().map(escape).collect()
}
