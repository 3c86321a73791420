//! Plays each file of `scenarios/` through the command line and through HTTP, and most also on a
//! cluster: there every conveyor and queue of the config is shared, two hosts take turns with the
//! steps, and a kill takes both hosts and their disks.
//!
//! A file is a config, a line `---`, and a step on each line:
//!
//! | Step | Means |
//! |---|---|
//! | `COMMAND` | It succeeds |
//! | `COMMAND => JSON…` | It gives just these values, or an array of them |
//! | `COMMAND ~> JSON…` | It does so sooner or later |
//! | `COMMAND => STATUS/CODE TEXT` | It ends with that HTTP status or exit code, and says `TEXT` |
//! | `METHOD /PATH [BODY]` | In place of a command: this request, for a route that has none |
//! | `open METHOD /PATH`, `next` | The same: opens a stream in place of the last; reads a line of it |
//! | `kill -9` | The host is killed, and started again |
//! | `local: STEP`, `shared: STEP` | It is played only on one host, or only on a cluster |
//!
//! An expected object names only the fields that matter. `"$name"` stands for any value, which later
//! commands use as `$name`. In the config, `OWN_ADDRESS` is the host's and `DEAD_ADDRESS` is nobody's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{ReservedPort, json_values};
use crate::support::{Cluster, Folder, Http, Running, Streamed, root};

/// For each command: its method, its route, and the parameter that its last arguments become.
/// Without one, they are the body.
pub const ROUTES: &str = "\
    conveyor part           POST    /v1/conveyors/{name}/parts
    conveyor static-part    POST    /v1/conveyors/{name}/static-parts
    conveyor --delete       DELETE  /v1/conveyors/{name}/static-parts
    conveyor create         POST    /v1/conveyors/{name}/create
    conveyor --in-turn      POST    /v1/conveyors/{name}/builds
    conveyor wait           POST    /v1/conveyors/{name}/wait
    conveyor cancel         POST    /v1/conveyors/{name}/cancel
    conveyor timeout        POST    /v1/conveyors/{name}/timeout
    conveyor reschedule     POST    /v1/conveyors/{name}/reschedule
    conveyor extend         POST    /v1/conveyors/{name}/extend
    conveyor check-part     POST    /v1/conveyors/{name}/check-part
    conveyor check          GET     /v1/conveyors/{name}/check
    conveyor complete       POST    /v1/conveyors/{name}/complete
    conveyor fail           POST    /v1/conveyors/{name}/fail
    conveyor property       POST    /v1/conveyors/{name}/property     property
    conveyor peek           GET     /v1/conveyors/{name}/peek
    conveyor ids            GET     /v1/conveyors/{name}/ids
    conveyor memento        GET     /v1/conveyors/{name}/memento
    conveyor restore        POST    /v1/conveyors/{name}/restore
    conveyor suspend        POST    /v1/conveyors/{name}/suspend
    conveyor resume         POST    /v1/conveyors/{name}/resume
    conveyor results        POST    /v1/conveyors/{name}/results      first
    conveyor scraps         POST    /v1/conveyors/{name}/scraps       first
    queue    put            POST    /v1/queues/{name}/messages
    queue    take           POST    /v1/queues/{name}/take
    queue    peek           GET     /v1/queues/{name}/peek
    queue    drain          POST    /v1/queues/{name}/drain
    queue    listen         POST    /v1/queues/{name}/listen
    queue    status         GET     /v1/queues/{name}
    queue    delete         DELETE  /v1/queues/{name}
    queue    list           GET     /v1/queues
    queue    mark-error     POST    /v1/queues/{name}/mark-error
    queue    resolve-error  POST    /v1/queues/{name}/resolve-error
    queue    halts          GET     /v1/queues/{name}/halts
    queue    receive        POST    /v1/queues/{name}/receive
    queue    acknowledge    POST    /v1/queues/{name}/acknowledge     lease
    queue    release        POST    /v1/queues/{name}/release         lease
    queue    extend         POST    /v1/queues/{name}/extend          lease
    looper   status         GET     /v1/loopers/{name}
    looper   set            POST    /v1/loopers/{name}/set
    looper   stop           POST    /v1/loopers/{name}/stop
    looper   start          POST    /v1/loopers/{name}/start
    looper   cursor         POST    /v1/loopers/{name}/cursor         to
    retry    status         GET     /v1/retries/{name}
    retry    wait           GET     /v1/retries/{name}/wait
    retry    last           GET     /v1/retries/{name}/last
    retry    cancel         POST    /v1/retries/{name}/cancel
    retry    start          POST    /v1/retries/{name}/start
    scrap    list           GET     /v1/scrap
    scrap    show           GET     /v1/scrap/{id}
    scrap    replay         POST    /v1/scrap/replay                  id
    scrap    drop           POST    /v1/scrap/drop                    id";

const SWITCHES: [&str; 6] = ["all", "applied", "reopen", "reset", "skip", "force"];
/// These list what came of several keys of a conveyor, between which a cluster keeps no order.
const ACROSS_KEYS: [&str; 2] = ["scrap list", "queue listen"];
const HOSTS: usize = 2;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Commands,
    CommandsByUrl,
    CommandsWithoutHost,
    Http,
    /// By HTTP, on a cluster.
    Shared,
}

#[derive(Debug)]
struct Answer {
    /// The exit code, or the HTTP status.
    code: i32,
    output: String,
    error: String,
}

struct Player {
    way: Way,
    host: Option<Running>,
    folder: Folder,
    cluster: Option<Cluster>,
    stream: Option<Streamed>,
    /// How many steps have been played.
    turn: usize,
    variables: HashMap<String, String>,
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Player {
    fn is_by_http(&self) -> bool {
        matches!(self.way, Way::Http | Way::Shared)
    }

    fn http(&self) -> Http {
        match &self.cluster {
            Some(cluster) => cluster.members.values().nth(self.turn % HOSTS).unwrap().host.socket(),
            None => self.host.as_ref().unwrap().tcp(),
        }
    }

    fn restart(&mut self) {
        if let Some(cluster) = &mut self.cluster {
            cluster.members.clear();
            return cluster.grow(HOSTS);
        }
        self.host.take().map(Running::kill);
        self.host = (self.way != Way::CommandsWithoutHost).then(|| self.folder.serve());
    }

    /// Splits at spaces outside single quotes, and fills in variables.
    fn arguments(&self, command: &str) -> Vec<String> {
        let words = command.split('\'').enumerate().flat_map(|(index, piece)| match index % 2 {
            0 => super::words(piece),
            _ => vec![piece],
        });
        words.map(|word| self.variables.get(word).map_or(word, |value| value).to_owned()).collect()
    }

    fn by_command(&self, args: &[&str]) -> Answer {
        let place = match self.way {
            Way::CommandsByUrl => {
                let address = self.host.as_ref().unwrap().address();
                format!("--url http://{address} --token {}", self.folder.lines("data/token")[0])
            }
            Way::CommandsWithoutHost => "--data data".to_owned(),
            _ => String::new(),
        };
        let ran = self.folder.run(&[args, &["--json"], &super::words(&place)].concat());
        Answer { code: ran.code.unwrap(), output: ran.stdout, error: ran.stderr }
    }

    fn by_http(&self, args: &[&str]) -> Answer {
        let routes = || ROUTES.lines().map(super::words).filter(|route| route[0] == args[0]);
        let route = routes().find(|route| route[1].starts_with("--") && args.contains(&route[1]));
        let route = route.or_else(|| routes().find(|route| route[1] == args[1])).unwrap();
        let mut rest = args[2..].iter().copied().filter(|&arg| arg != route[1]);
        let path = match route[3].split_once('{') {
            Some((start, end)) => {
                start.to_owned() + &encoded(rest.next().unwrap()) + end.split_once('}').unwrap().1
            }
            None => route[3].to_owned(),
        };
        let has_form = ["part", "--in-turn", "take", "peek"].contains(&route[1])
            || route[..2] == ["conveyor", "wait"];
        let mut query = Vec::from_iter(has_form.then(|| "form=json".to_owned()));
        let (mut body, mut idempotency_key) = ("", None);
        while let Some(arg) = rest.next() {
            match (arg.strip_prefix("--"), route.get(4)) {
                (Some("value"), _) => body = rest.next().unwrap(),
                (Some("idempotency-key"), _) => idempotency_key = rest.next(),
                (Some(name), _) if SWITCHES.contains(&name) => query.push(format!("{name}=true")),
                (Some(name), _) => query.push(format!("{name}={}", encoded(rest.next().unwrap()))),
                (None, Some(name)) => query.push(format!("{name}={}", encoded(arg))),
                (None, None) => body = arg,
            }
        }
        let http = self.http();
        let request = http.request(route[2], &format!("{path}?{}", query.join("&"))).body(body);
        let reply = idempotency_key
            .iter()
            .fold(request, |it, key| it.header("Idempotency-Key", key))
            .send();
        Answer { code: reply.status.into(), output: reply.text(), error: reply.text() }
    }

    fn answer(&mut self, args: &[&str]) -> Answer {
        let answer = |code: u16, text: String| Answer {
            code: code.into(),
            output: text.clone(),
            error: text,
        };
        match *args {
            ["open", method, path] => {
                let stream = self.http().request(method, path).stream().unwrap();
                answer(self.stream.insert(stream).reply.status, String::new())
            }
            ["next"] => answer(
                200,
                self.stream.as_mut().unwrap().next_json().unwrap_or_default().to_string(),
            ),
            [method @ ("GET" | "POST"), path, ref body @ ..] => {
                let reply = self.http().request(method, path).body(body.concat()).send();
                answer(reply.status, reply.text())
            }
            _ if self.is_by_http() => self.by_http(args),
            _ => self.by_command(args),
        }
    }

    fn matches(&mut self, expected: &Value, found: &Value) -> bool {
        match (expected, found) {
            (Value::String(name), _) if name.starts_with('$') => {
                let text = found.as_str().map_or_else(|| found.to_string(), str::to_owned);
                self.variables.insert(name.clone(), text);
                !found.is_null()
            }
            (Value::Object(fields), Value::Object(_)) => {
                fields.iter().all(|(name, expected)| self.matches(expected, &found[name]))
            }
            (Value::Array(expected), Value::Array(found)) => {
                expected.len() == found.len()
                    && expected.iter().zip(found).all(|(one, other)| self.matches(one, other))
            }
            _ => expected == found,
        }
    }

    fn matches_in_any_order(&mut self, expected: &Value, found: &Value) -> bool {
        let mut found = found.as_array().unwrap().clone();
        expected.as_array().unwrap().iter().all(|expected| {
            let at = found.iter().position(|found| self.matches(expected, found));
            at.map(|at| found.remove(at)).is_some()
        }) && found.is_empty()
    }

    fn accepts(&mut self, command: &str, expected: &str, answer: &Answer) -> bool {
        let (first, text) = expected.split_once(' ').unwrap_or((expected, ""));
        if let Some((status, exit)) = first.split_once('/').filter(|(it, _)| it.len() == 3) {
            let code = if self.is_by_http() { status } else { exit };
            return answer.code.to_string() == code
                && (answer.error.contains(text) || answer.output.contains(text));
        }
        let as_array = |text| match &json_values(text)[..] {
            [Value::Array(values)] => Value::from(&values[..]),
            values => Value::from(values),
        };
        let is_unordered =
            self.way == Way::Shared && ACROSS_KEYS.iter().any(|it| command.starts_with(it));
        let matches = if is_unordered { Self::matches_in_any_order } else { Self::matches };
        [0, 200, 204].contains(&answer.code)
            && (expected.is_empty()
                || matches(self, &as_array(expected), &as_array(&answer.output)))
    }

    fn step(&mut self, step: &str) -> Result<(), Answer> {
        let (own, other) = match self.way {
            Way::Shared => ("shared: ", "local: "),
            _ => ("local: ", "shared: "),
        };
        let step = step.strip_prefix(own).unwrap_or(step);
        self.turn += 1;
        if step.starts_with(other) {
            return Ok(());
        } else if step == "kill -9" {
            self.restart();
            return Ok(());
        }
        let (polled, began) = (step.split_once(" ~> "), Instant::now());
        let (command, expected) = polled.or(step.split_once(" => ")).unwrap_or((step, ""));
        let args = self.arguments(command);
        let args = Vec::from_iter(args.iter().map(String::as_str));
        loop {
            let answer = self.answer(&args);
            if self.accepts(command, expected, &answer) {
                return Ok(());
            } else if polled.is_none() || began.elapsed() > TIMEOUT {
                return Err(answer);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// The config with every conveyor and queue shared, for a [`Cluster`].
fn shared(config: &str) -> String {
    let mut config: toml::Table = config.parse().unwrap();
    config.remove("listen");
    for (_, nodes) in
        config.iter_mut().filter(|(key, _)| ["conveyors", "queues"].contains(&&***key))
    {
        for (_, node) in nodes.as_table_mut().unwrap() {
            node.as_table_mut().unwrap().insert("shared".into(), true.into());
        }
    }
    format!("{config}\n[cluster]\nlease = '2s'\npartitions = 4")
}

fn play(name: &str, way: Way) {
    let path = format!("tests/binary/scenarios/{name}.txt");
    let text = std::fs::read_to_string(root().join(&path)).unwrap();
    let (own, dead) = (ReservedPort::new(), ReservedPort::new());
    let config = format!("listen = 'OWN_ADDRESS'\n{}", text.split_once("---\n").unwrap().0);
    let config =
        config.replace("OWN_ADDRESS", &own.address()).replace("DEAD_ADDRESS", &dead.address());
    let folder = Folder::with_config(&config);
    let cluster = (way == Way::Shared).then(|| Cluster::start(1, HOSTS, &shared(&config)));
    let mut player = Player {
        way,
        host: None,
        folder,
        cluster,
        stream: None,
        turn: 0,
        variables: HashMap::new(),
    };
    if way != Way::Shared {
        player.restart();
    }
    let steps = (1..).zip(text.lines()).skip_while(|(_, line)| *line != "---").skip(1);
    let failures: Vec<_> = steps
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .filter_map(|(number, step)| {
            Some(format!("{path}:{number}: {step}\n  {:?}", player.step(step).err()?))
        })
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

macro_rules! scenarios {
    ($($name:ident $(, $test:ident: $way:ident)*;)*) => {$(
        mod $name {
            scenarios!(@tests $name, by_commands: Commands, by_http: Http $(, $test: $way)*);
        }
    )*};
    (@tests $name:ident $(, $test:ident: $way:ident)*) => {$(
        #[test]
        fn $test() {
            super::play(stringify!($name), super::Way::$way);
        }
    )*};
}

scenarios! {
    loaders;
    commands;
    consumers;
    scrap;
    losses;
    bad_requests;
    queue, by_url: CommandsByUrl, without_a_host: CommandsWithoutHost;
    delivery;
    endings;
    looper;
    retry;
}

#[test]
fn watching() {
    play("watching", Way::Http);
}

#[test]
fn previews() {
    play("previews", Way::Http);
}

macro_rules! shared_scenarios {
    ($($name:ident),*) => {
        const SHARED: &[&str] = &[$(stringify!($name)),*];

        mod shared {$(
            #[test]
            #[ignore = "needs nats-server"]
            fn $name() {
                super::play(stringify!($name), super::Way::Shared);
            }
        )*}
    };
}

shared_scenarios!(
    loaders, commands, consumers, scrap, losses, queue, delivery, endings, watching, previews
);

#[test]
fn every_operation_of_conveyors_queues_and_scrap_is_played_on_a_cluster() {
    let read =
        |name| std::fs::read_to_string(root().join(format!("tests/binary/scenarios/{name}.txt")));
    let text: String = SHARED.iter().map(|name| read(name).unwrap()).collect();
    let steps =
        text.lines().map(|line| line.trim_start_matches("shared: ").trim_start_matches("open "));
    let steps = Vec::from_iter(steps.map(super::words).filter(|step| step.len() > 1));
    let commands = ROUTES
        .lines()
        .map(super::words)
        .filter(|route| steps.iter().any(|step| step[0] == route[0] && step.contains(&route[1])));
    let requests =
        steps.iter().map(|step| format!("{} {}", step[0], step[1].split('?').next().unwrap()));
    let played = Vec::from_iter(commands.map(|route| route[2..4].join(" ")).chain(requests));
    let folder = Folder::with_config("");
    for operation in super::http::described(&folder.serve().socket()) {
        let is_shareable =
            ["conveyors", "queues", "nodes", "scrap"].iter().any(|it| operation.contains(it));
        let is_it = |request: &String| {
            let mut pairs = operation.split('/').zip(request.split('/'));
            operation.matches('/').count() == request.matches('/').count()
                && pairs.all(|(wanted, found)| wanted == found || wanted == "{name}")
        };
        assert!(!is_shareable || played.iter().any(is_it), "{operation}");
    }
}
