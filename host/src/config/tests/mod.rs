//! Cases are data. In each file under `cases/`, a case is a line `=== TITLE`, its input, a line
//! `---`, and the exact outcome. `UPDATE_CASES=1 cargo test config` rewrites the outcomes.

mod files;
mod manual;
mod settings;
mod validator;

use std::fmt::Write;
use std::path::Path;

use clap::Parser;

use super::*;
use crate::settings::document;
use crate::settings::variables::Variable;

/// Every case can use these, which are declared after its own text.
const PLUGINS: [(&str, &[Role]); 10] = [
    ("clean", &[Role::Stage]),
    ("total", &[Role::Stage, Role::Finish]),
    ("invoice", &[Role::Builder]),
    ("paid", &[Role::ReadyPredicate]),
    ("full", &[Role::ReadyPredicate]),
    ("audit", &[Role::ResultConsumer, Role::ScrapConsumer]),
    ("mail", &[Role::ResultConsumer]),
    ("sequence", &[Role::TaskSource]),
    ("crawl", &[Role::TaskSource, Role::Stage]),
    ("connect", &[Role::Attempt]),
];
const SECRET: &str = "hunter2";

fn inspect(spec: &PluginSpec) -> Result<Vec<Role>, String> {
    match spec.path.file_stem().unwrap().to_str().unwrap() {
        "picky" => Err(format!("it refuses the config {}", spec.config.0)),
        stem => match PLUGINS.iter().find(|(name, _)| *name == stem) {
            Some((_, roles)) => Ok(roles.to_vec()),
            None => Err("no such file".to_owned()),
        },
    }
}

fn environment(variable: Variable) -> std::io::Result<String> {
    match variable {
        Variable::Named("SECRET" | "HOST_TOKEN") | Variable::File("secret") => {
            Ok(SECRET.to_owned())
        }
        Variable::Named("FOUR") => Ok("4".to_owned()),
        Variable::Named("EMPTY") => Ok(String::new()),
        _ => Err(std::io::ErrorKind::NotFound.into()),
    }
}

/// Whatever the reader takes, in any test, the schema must take too.
fn read_alone(text: &str) -> Result<Graph, ConfigErrors> {
    let base = Path::new("/job");
    document::read(text, "host.toml", &read::CONFIG, &environment, |root| {
        read::graph(root, base, &inspect)
    })
    .inspect(|_| validator::validate(text).unwrap_or_else(|why| panic!("{why}")))
}

fn read_with_plugins(text: &str) -> Result<Graph, ConfigErrors> {
    let plugins = PLUGINS.map(|(name, _)| format!("[plugins.{name}]\npath = '{name}.wasm'\n"));
    read_alone(&format!("{text}\n{}", plugins.concat()))
}

fn one_line(arguments: &str) -> Result<Graph, String> {
    #[derive(Parser)]
    struct Run {
        #[command(flatten)]
        options: OneLine,
    }
    let run = Run::try_parse_from(["run"].into_iter().chain(arguments.split_whitespace()));
    let run = run.map_err(|error| error.to_string().lines().next().unwrap().to_owned())?;
    wire(&run.options, &inspect).map_err(|errors| errors.to_string())
}

/// A line for each node, with where its messages and scrap go.
fn outline(graph: &Graph) -> String {
    let line = |node: &Node| {
        let kind = format!("{:?}", node.kind).to_lowercase();
        let mut line = format!("{} {}", kind.split('(').next().unwrap(), node.name);
        for (output, route) in &node.to {
            write!(line, ", {output}: {route:?}").unwrap();
        }
        if !node.scrap.is_empty() {
            write!(line, ", scrap: {:?}", node.scrap).unwrap();
        }
        line
    };
    graph.nodes.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn run_cases(file: &str, outcome: impl Fn(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/config/tests/cases").join(file);
    let text = std::fs::read_to_string(&path).unwrap();
    let update = std::env::var_os("UPDATE_CASES").is_some();
    let mut updated = Vec::new();
    for case in text.strip_prefix("=== ").unwrap().split("\n=== ") {
        let (head, expected) = case.split_once("\n---\n").unwrap();
        let (title, input) = head.split_once('\n').unwrap();
        let actual = outcome(input);
        assert!(!actual.contains(SECRET), "{file}: {title}: a secret shows:\n{actual}");
        assert!(update || actual == expected.trim_end(), "{file}: {title}: got\n{actual}");
        updated.push(format!("=== {head}\n---\n{actual}\n"));
    }
    if update {
        std::fs::write(path, updated.join("\n")).unwrap();
    }
}

fn refusal(config: &str) -> String {
    read_with_plugins(config).expect_err(config).to_string()
}

#[test]
fn good_configs_are_wired_as_written() {
    run_cases("good.txt", |config| {
        outline(&read_with_plugins(config).unwrap_or_else(|errors| panic!("{errors}")))
    });
}

#[test]
fn bad_values_are_refused_with_place_cause_and_fix() {
    run_cases("values.txt", refusal);
}

#[test]
fn bad_nodes_are_refused_with_place_cause_and_fix() {
    run_cases("nodes.txt", refusal);
}

#[test]
fn bad_wiring_is_refused_with_place_cause_and_fix() {
    run_cases("wiring.txt", refusal);
    run_cases("splits.txt", refusal);
}

#[test]
fn bad_connectors_are_refused_with_place_cause_and_fix() {
    run_cases("connectors.txt", refusal);
}

#[test]
fn bad_uses_of_nats_are_refused_with_place_cause_and_fix() {
    run_cases("nats.txt", refusal);
    run_cases("cluster.txt", refusal);
}

#[test]
fn errors_show_no_secret() {
    run_cases("secrets.txt", refusal);
}

#[test]
fn a_command_line_is_wired_by_its_plugins_roles() {
    run_cases("one_line.txt", |line| one_line(line).map_or_else(|e| e, |graph| outline(&graph)));
}
