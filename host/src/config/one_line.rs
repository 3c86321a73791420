//! A graph from a command line, wired by what its plugins export.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};

use super::read::{default_ready, is_name};
use super::{
    Format, Graph, Inspect, Kind, Logic, Naming, Node, PluginSpec, Reading, Route, SinkSpec,
    SourceSpec, StageSpec, resolve,
};
use crate::codec::FORMAT_OPTIONS;
use crate::connector::{
    Destination, Files, GLOB_FIX, Input, PluginSink, PluginSource, Resource, Stdin, Stdout, glob,
};
use crate::engine::roles::{DEFAULT_OUTPUT, Role};
use crate::engine::settings::{ConveyorSettings, MAX_WORKERS, Order, Ready, WorkSettings};
use crate::message::field::FieldPath;
use crate::settings::error::list;
use crate::settings::units::{check_local_path, parse_delimiter, parse_encoding, parse_interval};
use crate::settings::{ConfigError, ConfigErrors, Secret};

const SOURCE: &str = "input";
const CONVEYOR: &str = "conveyor";
const SINK: &str = "output";
const USABLE_ROLES: [Role; 6] = [
    Role::Stage,
    Role::Builder,
    Role::ReadyPredicate,
    Role::ResultConsumer,
    Role::ScrapConsumer,
    Role::TaskSource,
];

/// The options of a run without a config.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct OneLine {
    /// Run this plugin, with no config; repeat it to chain several
    #[arg(long = "plugin", value_name = "WASM")]
    pub plugins: Vec<PathBuf>,
    /// The files to read, as paths or globs [default: standard input]
    #[arg(long = "input", value_name = "GLOB", num_args = 1.., requires = "plugins",
          value_parser = NonEmptyStringValueParser::new())]
    pub inputs: Vec<String>,
    /// The field that says which build a part belongs to, such as customer.id
    #[arg(long, value_name = "FIELD", requires = "plugins",
          value_parser = NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// The field that holds a part's label
    #[arg(long, value_name = "FIELD", requires = "plugins",
          value_parser = NonEmptyStringValueParser::new())]
    pub label: Option<String>,
    /// Scrap a build that is not ready this long after its first part, such as 15m
    #[arg(long, value_name = "DURATION", requires = "plugins", value_parser = parse_interval)]
    pub ttl: Option<Duration>,
    /// How many instances of each stage run in parallel [default: 1]
    #[arg(long, value_name = "N", requires = "plugins",
          value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS as u64))]
    pub workers: Option<usize>,
    /// How the input divides into messages [default: by extension, and lines for standard input]
    #[arg(long, requires = "plugins")]
    pub format: Option<Format>,
    /// The separator in CSV: one character, or "tab" [default: the header decides]
    #[arg(long, value_name = "CHAR", requires = "plugins", value_parser = parse_delimiter)]
    pub delimiter: Option<u8>,
    /// The input's encoding, such as windows-1252 [default: UTF-8, or as a byte order mark says]
    #[arg(long, value_name = "NAME", requires = "plugins", value_parser = parse_encoding)]
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// Read a CSV cell such as 2,55 as the number 2.55; with =false, keep it as written
    #[arg(long, value_name = "BOOL", requires = "plugins", num_args = 0..=1, require_equals = true,
          default_missing_value = "true")]
    pub decimal_comma: Option<bool>,
    /// The names of the columns of CSV that has no header, with commas between them
    #[arg(long, value_name = "NAMES", requires = "plugins", value_delimiter = ',',
          value_parser = NonEmptyStringValueParser::new())]
    pub columns: Vec<String>,
    /// The line that the header of CSV is on [default: it is looked for]
    #[arg(long, value_name = "LINE", requires = "plugins",
          value_parser = clap::value_parser!(u32).range(1..))]
    pub header: Option<u32>,
    /// Take each pair of quotes around a CSV cell to enclose it; with =false, quotes are text
    #[arg(long, value_name = "BOOL", requires = "plugins", num_args = 0..=1, require_equals = true,
          default_missing_value = "true")]
    pub quote: Option<bool>,
    /// The sheet of an xlsx workbook [default: the only one that shows and has cells]
    #[arg(long, value_name = "NAME", requires = "plugins")]
    pub sheet: Option<String>,
    /// The elements of XML that are messages, such as Orders.Order, or the list in JSON
    #[arg(long, value_name = "PATH", requires = "plugins",
          value_parser = NonEmptyStringValueParser::new())]
    pub each: Option<String>,
    /// The elements of XML that are a list even when there is one, with commas between them
    #[arg(long, value_name = "NAMES", requires = "plugins", value_delimiter = ',',
          value_parser = NonEmptyStringValueParser::new())]
    pub lists: Vec<String>,
    /// Keep the prefixes of names in XML, and their declarations
    #[arg(long, requires = "plugins")]
    pub namespaces: bool,
    /// Keep state in this folder, so that a stopped run can go on [default: the config's; with
    /// --plugin, nothing is stored]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
}

/// Chains the plugins from the input to standard output.
///
/// Stored state is found by node name, so the names depend only on the plugins' file names.
pub fn wire(options: &OneLine, inspect: Inspect) -> Result<Graph, ConfigErrors> {
    let names = [SOURCE, CONVEYOR, SINK].map(str::to_owned).into();
    let mut wiring = Wiring { options, names, plugins: Vec::new(), errors: Vec::new() };
    options.plugins.iter().for_each(|path| wiring.load(path, inspect));
    // Without every plugin's roles, further complaints would be guesses.
    let graph = wiring.errors.is_empty().then(|| wiring.graph());
    graph.filter(|_| wiring.errors.is_empty()).ok_or(ConfigErrors { errors: wiring.errors })
}

struct Wiring<'a> {
    options: &'a OneLine,
    names: BTreeSet<String>,
    plugins: Vec<(PluginSpec, Vec<Role>)>,
    errors: Vec<ConfigError>,
}

impl Wiring<'_> {
    fn report(&mut self, cause: impl Into<String>, fix: &str) {
        self.errors.push(ConfigError::new(cause, fix));
    }

    fn unique_name(&mut self, wanted: &str) -> String {
        let (mut name, mut number) = (wanted.to_owned(), 1);
        while !self.names.insert(name.clone()) {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        name
    }

    fn load(&mut self, path: &Path, inspect: Inspect) {
        let stem = path.file_stem().and_then(|stem| stem.to_str()).filter(|stem| is_name(stem));
        let spec = PluginSpec {
            name: self.unique_name(stem.unwrap_or("plugin")),
            path: path.to_owned(),
            config: Secret("{}".to_owned()),
            limits: Default::default(),
            allow: Default::default(),
        };
        let path = path.display();
        match inspect(&spec) {
            Ok(roles) if roles.iter().any(|role| USABLE_ROLES.contains(role)) => {
                self.plugins.push((spec, roles));
            }
            Ok(_) => self.report(
                format!("`{path}` does not export {}", list(&USABLE_ROLES, "or")),
                "other roles need a config",
            ),
            Err(error) => self.report(
                format!("`{path}` does not load: {error}"),
                "give `--plugin` the path of a built plugin",
            ),
        }
    }

    /// The place and name of each plugin that has `role`.
    fn with(&self, role: Role) -> Vec<(usize, String)> {
        let having =
            self.plugins.iter().enumerate().filter(|(_, (_, roles))| roles.contains(&role));
        having.map(|(place, (spec, _))| (place, spec.name.clone())).collect()
    }

    fn only(&mut self, role: Role) -> Option<(usize, String)> {
        let having = self.with(role);
        if let [(_, first), (_, second), ..] = &having[..] {
            let cause = format!("`{first}` and `{second}` both export `{role}`");
            self.report(cause, "keep one, or wire them in a config");
        }
        having.into_iter().next()
    }

    fn graph(&mut self) -> Graph {
        let input = self.input();
        let conveyor = self.conveyor(&input);
        let key = self.options.key.as_deref().filter(|_| conveyor.is_none()).map(FieldPath::new);
        let each = self.options.each.as_deref().map(FieldPath::new);
        let naming = Naming { key, each, ..Naming::default() };
        let source = Kind::Source(SourceSpec { input, naming, needs: Vec::new() });

        let mut chain = vec![(0, node(SOURCE, source))];
        for (place, plugin) in self.with(Role::Stage) {
            let holds_state = self.plugins[place].1.contains(&Role::Finish);
            let workers = self.options.workers.filter(|_| !holds_state).unwrap_or(1);
            let work = WorkSettings { workers, ..WorkSettings::default() };
            let stage = StageSpec { logic: Logic::Plugin(plugin.clone()), work };
            chain.push((place, node(&plugin, Kind::Stage(stage))));
        }
        chain.extend(conveyor.map(|(place, spec)| (place, node(CONVEYOR, Kind::Conveyor(spec)))));
        chain.sort_by_key(|(place, _)| *place);

        let mut results = self.consumers(Role::ResultConsumer, "results");
        results.push(sink(SINK, Destination::new(Stdout)));
        let scrap = self.consumers(Role::ScrapConsumer, "scrap");
        let names = |nodes: &[Node]| nodes.iter().map(|node| node.name.clone()).collect::<Vec<_>>();
        let mut nodes: Vec<Node> = chain.into_iter().map(|(_, node)| node).collect();
        let mut next = names(&results);
        for node in nodes.iter_mut().rev() {
            let to = std::mem::replace(&mut next, vec![node.name.clone()]);
            node.to.insert(DEFAULT_OUTPUT.to_owned(), Route::Each(to));
            node.scrap = names(&scrap);
        }
        nodes.extend(results.into_iter().chain(scrap));

        let plugins = self.plugins.drain(..).map(|(spec, _)| (spec.name.clone(), spec)).collect();
        let mut graph =
            Graph { data: self.options.data.clone(), plugins, nodes, ..Graph::default() };
        resolve::share_conveyor_fields(&mut graph);
        graph
    }

    fn input(&mut self) -> Input {
        let OneLine {
            ref inputs,
            format,
            delimiter,
            encoding,
            decimal_comma,
            header,
            quote,
            namespaces,
            ..
        } = *self.options;
        let columns = self.options.columns.clone();
        let (sheet, lists) = (self.options.sheet.clone(), self.options.lists.clone());
        let reading = Reading {
            format,
            delimiter,
            encoding,
            decimal_comma,
            columns,
            header,
            quote,
            sheet,
            lists,
            namespaces,
        };
        if let Some((place, plugin)) = self.only(Role::TaskSource) {
            if place > 0 || !inputs.is_empty() || reading != Reading::default() {
                self.report(
                    format!("`{plugin}` is a task source, so it makes the input itself"),
                    "put it first, without `--input` or the options for reading it",
                );
            }
            return Input::new(PluginSource { name: plugin, remember: None });
        }
        let stdin = inputs.iter().all(|input| input == "-");
        let effective = format.or(stdin.then_some(Format::Lines));
        let given = [
            ("delimiter", delimiter.is_some()),
            ("decimal_comma", decimal_comma.is_some()),
            ("columns", !reading.columns.is_empty()),
            ("header", header.is_some()),
            ("quote", quote.is_some()),
            ("sheet", reading.sheet.is_some()),
            ("lists", !reading.lists.is_empty()),
            ("namespaces", namespaces),
        ];
        for (key, formats, only_for) in FORMAT_OPTIONS {
            if given.contains(&(key, true)) && effective.is_some_and(|it| !formats.contains(&it)) {
                self.report(
                    format!("`--{}` is only for {only_for}", key.replace('_', "-")),
                    &format!("give `--format {}`, or remove it", formats[0].name()),
                );
            }
        }
        if stdin {
            return Input::new(Stdin(reading));
        }
        if inputs.iter().any(|input| input == "-") {
            self.report("`--input` mixes files and `-`", "read either files or standard input");
        }
        for fix in inputs.iter().filter_map(|input| check_local_path(input).err()) {
            self.report("`--input` is a URL", &fix);
        }
        // The shell may have expanded a glob already, to names such as `sales [old].csv`.
        let pattern = |input: &String| match Path::new(input).is_file() {
            true => globset::escape(input),
            false => input.clone(),
        };
        let globs: Vec<String> = inputs.iter().map(pattern).collect();
        for broken in globs.iter().filter(|pattern| glob(pattern).is_err()) {
            self.report(format!("`{broken}` is neither a file nor a glob"), GLOB_FIX);
        }
        Input::new(Files { base: std::env::current_dir().unwrap_or_default(), globs, reading })
    }

    /// The conveyor, if there is one, and the place of the plugin that it stands for.
    fn conveyor(&mut self, input: &Input) -> Option<(usize, ConveyorSettings)> {
        let OneLine { key, label, ttl, .. } = self.options;
        let (builder, predicate) = (self.only(Role::Builder), self.only(Role::ReadyPredicate));
        let consumers = [Role::ResultConsumer, Role::ScrapConsumer].map(|role| self.with(role));
        let consumer = consumers.iter().flatten().min().filter(|_| key.is_some());
        let Some(&(place, _)) = builder.as_ref().or(predicate.as_ref()).or(consumer) else {
            if label.is_some() || ttl.is_some() {
                let cause = "`--label` and `--ttl` are for builds, and no plugin makes any";
                self.report(cause, "add a builder or a predicate, or remove them");
            }
            return None;
        };
        let after_stage = self.with(Role::Stage).iter().any(|(stage, _)| *stage <= place);
        if key.is_none() && !after_stage && !may_give_keys(input) {
            let cause = "nothing says which build a part belongs to";
            self.report(cause, "name the field that does, as in `--key InvoiceNo`");
        }
        let settings = ConveyorSettings {
            key: key.as_deref().map(FieldPath::new),
            label: label.as_deref().map(FieldPath::new),
            builder: builder.map(|(_, name)| name),
            ready: predicate.map_or_else(|| default_ready(false), |(_, name)| Ready::Plugin(name)),
            ttl: *ttl,
            ..ConveyorSettings::default()
        };
        Some((place, settings))
    }

    fn consumers(&mut self, role: Role, suffix: &str) -> Vec<Node> {
        let plugins = self.with(role).into_iter();
        let wrap = |(_, plugin): (usize, String)| {
            sink(
                &self.unique_name(&format!("{plugin}-{suffix}")),
                Destination::new(PluginSink(plugin)),
            )
        };
        plugins.map(wrap).collect()
    }
}

/// A plugin may set keys, and a file that is read whole has its path for one.
fn may_give_keys(input: &Input) -> bool {
    let has_rows = |glob: &String| {
        [".csv", ".jsonl", ".xml", ".xlsx"].iter().any(|end| glob.to_lowercase().ends_with(end))
    };
    match input.downcast() {
        None => input.downcast::<PluginSource>().is_some(),
        Some(Files { globs, reading, .. }) => {
            reading.format.map_or(!globs.iter().all(has_rows), |format| format == Format::Whole)
        }
    }
}

fn node(name: &str, kind: Kind) -> Node {
    Node {
        name: name.to_owned(),
        kind,
        to: BTreeMap::new(),
        scrap: Vec::new(),
        shared: false,
        singleton: false,
        was: None,
    }
}

fn sink(name: &str, destination: Destination) -> Node {
    let mut work = WorkSettings { order: Order::None, ..WorkSettings::default() };
    if destination.resources().contains(&Resource::Stdout) {
        // A filter that cannot write fails at once, rather than wait for the disk.
        work.retry.attempts = Some(1);
    }
    node(name, Kind::Sink(SinkSpec { destination, work }))
}
