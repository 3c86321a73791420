//! A config's test file, which docs/testing.md describes.

mod outside;
mod secrets;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use serde_json::Value as Json;

pub use self::outside::{ExpectCalls, Failing, Field, Fields, Stub, asks};
pub use self::secrets::Secrets;
use super::{Graph, Inspect, Kind, Node, Sources, read};
use crate::message::Reason;
use crate::settings::ConfigErrors;
use crate::settings::Vocabulary;
use crate::settings::document;
use crate::settings::error::{ConfigError, suggest};
use crate::settings::value::{Table, Value};
use crate::settings::variables::{Environment, Variable};

const VERBS: [&str; 9] =
    ["feed", "end", "advance", "restart", "answer", "fail", "recover", "expect", "scrap"];
const STEP_KEYS: [&str; 10] = [
    "values",
    "file",
    "key",
    "label",
    "properties",
    "keys",
    "order",
    "requests",
    "replies",
    "kind",
];

/// A config, and its tests.
pub struct Script {
    pub graph: Graph,
    /// The value that each named retry gives.
    pub retries: BTreeMap<String, String>,
    pub tests: Vec<Test>,
    pub secrets: Secrets,
}

pub struct Test {
    pub name: String,
    /// Each with its line in the file.
    pub steps: Vec<(usize, ScriptStep)>,
}

pub enum ScriptStep {
    Feed(FeedStep),
    /// These sources and loopers raise the end of input.
    End(Vec<String>),
    Advance(Duration),
    /// The host dies, and starts again after this long.
    Restart(Duration),
    Answer(Stub),
    Fail(Failing),
    /// This node fails no more.
    Recover(String),
    Expect(Expect),
    ExpectRequests(ExpectCalls),
    ExpectReplies(ExpectCalls),
    Scrap(Vec<ScrapPattern>),
}

pub struct FeedStep {
    pub node: String,
    pub values: Vec<Vec<u8>>,
    pub file: Option<PathBuf>,
    pub key: Option<String>,
    pub label: Option<String>,
    pub properties: BTreeMap<String, String>,
}

/// What is `None` is not compared.
pub struct Expect {
    pub node: String,
    pub values: Option<Vec<Vec<u8>>>,
    pub keys: Option<Vec<String>>,
    pub in_any_order: bool,
}

/// What is `None` is not compared.
pub struct ScrapPattern {
    pub node: Option<String>,
    pub reason: Option<Reason>,
    pub key: Option<String>,
    pub missing: Option<Vec<String>>,
    /// A piece of the error's text.
    pub error: Option<String>,
}

/// Reads the config at `config`, and its tests at `path`, whose `[env]` the config sees first.
pub fn load(config: &Path, path: &Path, inspect: Inspect) -> Result<Script, ConfigErrors> {
    let config = Sources::open(config)?;
    let name = path.to_string_lossy();
    if matches!(path.try_exists(), Ok(false)) {
        let fix = "write the config's tests there; `host init` in an empty folder makes an example";
        let error = ConfigError::new("there is no test file", fix);
        return Err(ConfigError { file: Some(name.into_owned()), ..error }.into());
    }
    let Sources { main: (_, text), base, .. } = Sources::open(path)?;
    let vocabulary = Vocabulary { keys: read::CONFIG.keys.clone(), ..Vocabulary::EMPTY };
    let variables = document::read(&text, &name, &vocabulary, &|it| config.variable(it), |root| {
        root.child("env").map(|table| texts_by_name(table, |_| true)).unwrap_or_default()
    })?;
    let used = RefCell::new(Vec::new());
    let environment: Environment = &|variable| {
        let given = match variable {
            Variable::Named(name) => variables.get(name),
            Variable::File(path) => variables.get(&format!("file:{path}")),
        };
        let value = given.cloned().map_or_else(|| config.variable(variable), Ok);
        value.inspect(|value| used.borrow_mut().push(value.clone()))
    };
    let included = config.included(environment)?;
    let graph = config
        .read_with(&included, environment, |root| read::graph(root, &config.base, inspect))?;
    let breaks = text.trim_start_matches('\u{feff}').match_indices('\n').map(|(at, _)| at);
    let reader = Reader { graph: &graph, base: &base, breaks: breaks.collect() };
    let read = document::read(&text, &name, &vocabulary, environment, |root| {
        root.table(|it| reader.root(it))
    })?;
    let (retries, tests) = read.unwrap_or_default();
    let texts = Vec::from_iter([&config.main].into_iter().chain(&included).map(|it| &*it.1));
    let secrets = Secrets::new(&texts.join("\n"), &used.borrow());
    Ok(Script { graph, retries, tests, secrets })
}

/// The entries of a table whose keys are the user's own.
fn entries(value: Value) -> Vec<Value> {
    if value.raw().is_table() {
        value.children()
    } else {
        value.mistyped("a table").unwrap_or_default()
    }
}

fn texts_by_name(table: Value, admit: impl Fn(Value) -> bool) -> BTreeMap<String, String> {
    let entries = entries(table).into_iter().filter(|&entry| admit(entry));
    entries.filter_map(|entry| Some((entry.key.to_owned(), entry.text_or_empty()?))).collect()
}

/// Text is a message as it stands, and anything else is one as JSON.
fn message(value: Value) -> Option<Vec<u8>> {
    read::json(value).map(|json| match json {
        Json::String(text) => text.into_bytes(),
        json => json.to_string().into_bytes(),
    })
}

/// A key, a label, or the value of a property or a header, which may be written as a whole number.
fn word(value: Value) -> Option<String> {
    value.raw().as_integer().map(ToString::to_string).or_else(|| value.text_or_empty())
}

fn list<'a, T>(value: Value<'a>, read: impl FnMut(Value<'a>) -> Option<T>) -> Vec<T> {
    value.items().into_iter().filter_map(read).collect()
}

fn can_end(node: &Node) -> bool {
    node.input().is_some() && node.http_source().is_none()
}

fn is_retry(node: &Node) -> bool {
    matches!(node.kind, Kind::Retry(_))
}

struct Reader<'a> {
    graph: &'a Graph,
    base: &'a Path,
    /// Where the file's line breaks are.
    breaks: Vec<usize>,
}

impl Reader<'_> {
    fn root(&self, root: &mut Table) -> (BTreeMap<String, String>, Vec<Test>) {
        root.get("env");
        let is_known = |entry: Value| {
            let found = self.find(entry.key, "a retry", is_retry);
            found.map_err(|(cause, fix)| entry.report_key(cause, fix)).is_ok()
        };
        let retries = root.get("retries").map(|it| texts_by_name(it, is_known)).unwrap_or_default();
        let tests = root.get("tests").map(entries).unwrap_or_default();
        if tests.is_empty() {
            root.value
                .report("the file has no tests", "add one as `[tests.NAME]`, with its `steps`");
        }
        (retries, tests.into_iter().filter_map(|test| self.test(test)).collect())
    }

    fn test(&self, test: Value) -> Option<Test> {
        let fix = r#"list them, as in `steps = [{ feed = "NODE", values = ["text"] }]`"#;
        let steps = test.table(|it| it.require("steps", fix))??.some_items();
        let checks = |step: &Value| step.child("expect").or(step.child("scrap")).is_some();
        let read =
            steps.iter().map(|&step| step.called("step").table(|it| self.step(it)).flatten());
        let read = Vec::from_iter(read).into_iter().collect::<Option<Vec<_>>>()?;
        if !steps.is_empty() && !steps.iter().any(checks) {
            test.report_key("this test expects nothing", "add a step with `expect` or `scrap`");
        }
        Some(Test { name: test.key.to_owned(), steps: read })
    }

    fn step(&self, step: &mut Table) -> Option<(usize, ScriptStep)> {
        let verb = step.one_of(&VERBS, "begin each step with one of them");
        let line =
            self.breaks.partition_point(|&at| verb.is_some_and(|it| at < it.key_span().start));
        let read = match verb.map(|verb| (verb.key, verb)) {
            Some(("feed", node)) => self.feed(node, step).map(ScriptStep::Feed),
            Some(("end", nodes)) => self.end(nodes).map(ScriptStep::End),
            Some(("advance", time)) => time.duration().map(ScriptStep::Advance),
            Some(("restart", downtime)) => self.restart(downtime).map(ScriptStep::Restart),
            Some(("answer", node)) => self.stub(node, step).map(ScriptStep::Answer),
            Some(("fail", node)) => self.failing(node, step).map(ScriptStep::Fail),
            Some(("recover", node)) => self.can_fail(node).map(ScriptStep::Recover),
            Some(("expect", node)) => self.expect(node, step),
            Some((_, pieces)) => Some(ScriptStep::Scrap(list(pieces, |piece| self.scrap(piece)))),
            None => {
                // These would be right, but for a misspelt verb.
                STEP_KEYS.iter().chain(&outside::STUB_KEYS).for_each(|key| _ = step.get(key));
                None
            }
        };
        Some((line + 1, read?))
    }

    /// An error is its cause and its fix.
    fn find(
        &self,
        name: &str,
        noun: &str,
        fits: fn(&Node) -> bool,
    ) -> Result<(), (String, String)> {
        let nodes = self.graph.nodes.iter().filter(|node| fits(node));
        let names = Vec::from_iter(nodes.map(|node| node.name.as_str()));
        if names.contains(&name) {
            return Ok(());
        }
        let fix =
            if names.is_empty() { "add one to the config".into() } else { suggest(name, &names) };
        Err((format!("this is not the name of {noun}"), fix))
    }

    fn node(&self, value: Value, noun: &str, fits: fn(&Node) -> bool) -> Option<String> {
        let name = value.text()?;
        self.find(&name, noun, fits)
            .map_or_else(|(cause, fix)| value.refuse(cause, fix), |()| Some(name))
    }

    fn feed(&self, node: Value, step: &mut Table) -> Option<FeedStep> {
        let content = step.one_of(&["values", "file"], "list the messages, or name a file of them");
        let file = content.filter(|it| it.key == "file").and_then(|value| {
            let path = value.path(self.base)?;
            if path.is_file() {
                return Some(path);
            }
            value.refuse("there is no such file", "write its path from the test file's folder")
        });
        let values = content.filter(|it| it.key == "values").map(|it| list(it, message));
        let (key, label) = (step.read("key", word), step.read("label", word));
        let properties = step.get("properties").map(entries).unwrap_or_default().into_iter();
        let properties = properties.filter_map(|it| Some((it.key.to_owned(), word(it)?))).collect();
        let node = self.node(node, "a node that takes messages", |node| !is_retry(node))?;
        Some(FeedStep { node, values: values.unwrap_or_default(), file, key, label, properties })
    }

    fn end(&self, nodes: Value) -> Option<Vec<String>> {
        if nodes.raw().as_bool() != Some(true) {
            let names = nodes.some_items().into_iter();
            return names.map(|name| self.node(name, "a source that can end", can_end)).collect();
        }
        let all = self.graph.nodes.iter().filter(|node| can_end(node));
        Some(Vec::from_iter(all.map(|node| node.name.clone())))
            .filter(|all| !all.is_empty())
            .or_else(|| nodes.refuse("the config has no source that can end", "remove this step"))
    }

    fn restart(&self, downtime: Value) -> Option<Duration> {
        if self.graph.data.is_none() {
            let cause = "with `data = false`, nothing would survive a restart";
            return downtime.refuse(cause, "remove this step, or give the config a data folder");
        }
        downtime
            .raw()
            .as_bool()
            .filter(|&at_once| at_once)
            .map(|_| Duration::ZERO)
            .or_else(|| downtime.duration())
    }

    fn expect(&self, node: Value, step: &mut Table) -> Option<ScriptStep> {
        let order = step.read("order", |it| it.choice(&[("exact", false), ("any", true)]));
        let in_any_order = order.unwrap_or(false);
        let calls = |(node, patterns)| ExpectCalls { node, patterns, in_any_order };
        match step.at_most_one(&["requests", "replies"]) {
            Some(all) if all.key == "requests" => {
                self.requests(node, all).map(calls).map(ScriptStep::ExpectRequests)
            }
            Some(all) => self.replies(node, all).map(calls).map(ScriptStep::ExpectReplies),
            None => self.arrivals(node, step, in_any_order).map(ScriptStep::Expect),
        }
    }

    fn arrivals(&self, node: Value, step: &mut Table, in_any_order: bool) -> Option<Expect> {
        let (values, keys) = (step.get("values"), step.get("keys"));
        if values.or(keys).is_none() {
            step.one_of(&["values", "keys"], "list what should arrive, or write `values = []`");
        }
        let values = values.map(|values| list(values, message));
        let keys = keys.map(|written| {
            let keys = list(written, word);
            if values.as_ref().is_some_and(|values| values.len() != keys.len()) {
                written.report("`keys` and `values` differ in length", "give a key for each value");
            }
            keys
        });
        let node =
            self.node(node, "a sink, or of a queue without `to`", |node| match node.kind {
                Kind::Queue(_) => node.to.is_empty(),
                _ => matches!(node.kind, Kind::Sink(_)),
            })?;
        Some(Expect { node, values, keys, in_any_order })
    }

    fn scrap(&self, piece: Value) -> Option<ScrapPattern> {
        let reasons = Vec::from_iter(Reason::value_variants().iter().map(|it| (it.as_str(), *it)));
        piece.table(|piece| ScrapPattern {
            node: piece.read("node", |name| self.node(name, "a node", |_| true)),
            reason: piece.read("reason", |reason| reason.choice(&reasons)),
            key: piece.read("key", word),
            missing: piece.get("missing").map(|labels| list(labels, word)),
            error: piece.read("error", Value::text),
        })
    }
}
