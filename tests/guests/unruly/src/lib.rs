//! A guest that behaves until it is told not to, in six roles.
//!
//! | Role | When it behaves | Takes commands from |
//! |---|---|---|
//! | stage | passes the value on | the value |
//! | builder | joins the values with commas | each value; `build:COMMAND` is obeyed when it builds |
//! | ready predicate | is ready at `config.parts` parts (2) | the key and the labels |
//! | key filter | chooses every key | the key |
//! | result consumer | logs `consumed VALUE` | the value |
//! | scrap consumer | logs `scrap REASON KEY` | the key |
//!
//! A value that is a JSON object gives its command in the field `do`.
//!
//! | Command | Does |
//! |---|---|
//! | `error`, `retry`, `unavailable`, `refuse` | fails in that way, with the text `told to COMMAND` |
//! | `retry:MS` | asks for a retry after that delay |
//! | `flaky:N` | asks for a retry the first N times that this instance sees the value |
//! | `panic` | panics with `told to panic` |
//! | `spin`, `recurse`, `hoard` | uses up time, stack or memory |
//! | `shout`, `shout:N` | logs N lines of 1 KB (100,000), and goes on |
//! | `flood`, `flood:N` | as a stage, emits N outputs of 1 MiB (160) |
//! | `times:N` | as a stage, emits `1` to `N` |
//! | `emit:NAME:TEXT` | as a stage, emits TEXT on the output NAME |
//! | `build:count` | as a builder, gives as its product how many such this instance has made |
//! | `drop` | as a stage, emits nothing |
//!
//! | Config | Does |
//! |---|---|
//! | `leak` | leaks this many bytes a message |
//! | `burn` | spends this many rounds of arithmetic a message, each a nanosecond or two |
//! | `fail_on = { value, kind }` | takes `value` for the command `kind` (`error`) |
//! | `refuse_start` | refuses to start |
//! | `on_start` | obeys this command as it starts |
//! | `batch` | asks for batches of this size |

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::Duration;

use millrace_guest::{
    BuildState, Builder, Context, Error, KeyFilter, Message, Output, ReadyPredicate, Result,
    ResultConsumer, Scrap, ScrapConsumer, Settings, Stage, Start, Value, info, serde_json,
};
use serde::Deserialize;

const MEBIBYTE: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    leak: usize,
    burn: u64,
    fail_on: Option<FailOn>,
    refuse_start: bool,
    on_start: String,
    batch: Option<u32>,
    parts: Option<u32>,
}

#[derive(Deserialize)]
struct FailOn {
    value: String,
    kind: Option<String>,
}

struct Unruly {
    config: Config,
    sightings: RefCell<BTreeMap<Vec<u8>, u32>>,
}

impl Start for Unruly {
    fn start(settings: &mut Settings) -> Result<Self> {
        let unruly = Self { config: settings.config()?, sightings: RefCell::default() };
        if unruly.config.refuse_start {
            return Err("told to refuse to start".into());
        }
        if let Some(messages) = unruly.config.batch {
            settings.ask_for_batches(messages);
        }
        if !unruly.config.on_start.is_empty() {
            unruly.obey(unruly.config.on_start.as_bytes())?;
        }
        Ok(unruly)
    }
}

impl Unruly {
    fn command(&self, value: &[u8]) -> String {
        let field = || {
            Some(
                serde_json::from_slice::<serde_json::Value>(value).ok()?["do"].as_str()?.to_owned(),
            )
        };
        let command = value.starts_with(b"{").then(field).flatten();
        let command = command.unwrap_or_else(|| String::from_utf8_lossy(value).into_owned());
        match &self.config.fail_on {
            Some(FailOn { value, kind }) if *value == command => {
                kind.as_deref().unwrap_or("error").to_owned()
            }
            _ => command,
        }
    }

    /// Obeys the commands that all roles share, and returns the command for the role's own.
    fn obey(&self, value: &[u8]) -> Result<String> {
        black_box(vec![1u8; self.config.leak].leak());
        black_box(
            (0..self.config.burn)
                .fold(black_box(1u64), |state, round| (state ^ round).wrapping_mul(31) >> 1),
        );
        let command = self.command(value);
        match words(&command)[..] {
            ["error"] => return Err(Error::failed("told to error")),
            ["retry"] => return Err(Error::retry("told to retry")),
            ["retry", delay] => {
                return Err(
                    Error::retry("told to retry").after(Duration::from_millis(delay.parse()?))
                );
            }
            ["unavailable"] => return Err(Error::unavailable("told to be unavailable")),
            ["refuse"] => return Err(Error::refuse("told to refuse")),
            ["flaky", times] if self.sight(value) <= times.parse()? => {
                return Err(Error::retry("told to be flaky"));
            }
            ["panic"] => panic!("told to panic"),
            ["spin"] => loop {
                black_box(());
            },
            ["recurse"] => _ = black_box(recurse(black_box(u64::MAX))),
            ["hoard"] => loop {
                black_box(Vec::<u8>::with_capacity(MEBIBYTE).leak());
            },
            ["shout"] => shout(100_000),
            ["shout", lines] => shout(lines.parse()?),
            _ => {}
        }
        Ok(command)
    }

    fn sight(&self, value: &[u8]) -> u32 {
        *self
            .sightings
            .borrow_mut()
            .entry(value.to_vec())
            .and_modify(|times| *times += 1)
            .or_insert(1)
    }
}

fn words(command: &str) -> Vec<&str> {
    command.splitn(3, ':').collect()
}

/// Keeps nothing in linear memory, so that it is the call stack that runs out.
#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if depth == 0 { 0 } else { recurse(depth - 1).rotate_left(1) ^ depth }
}

fn shout(lines: u32) {
    let noise = "a".repeat(1000);
    (1..=lines).for_each(|line| info!("shout {line} {noise}"));
}

fn flood(out: &mut Output, outputs: u32) -> Result {
    let value = vec![b'x'; MEBIBYTE];
    (0..outputs).try_for_each(|_| out.emit(&value).map(drop))
}

impl Stage for Unruly {
    fn process(&mut self, message: &Message, out: &mut Output) -> Result {
        match words(&self.obey(message.bytes())?)[..] {
            ["drop"] => Ok(()),
            ["flood"] => flood(out, 160),
            ["flood", outputs] => flood(out, outputs.parse()?),
            ["times", times] => (1..=times.parse::<u32>()?)
                .try_for_each(|n| out.emit(format_args!("{n}")).map(drop)),
            ["emit", name, text] => out.emit(text).map(|emitted| emitted.to(name)).map(drop),
            _ => out.emit(message.bytes()).map(drop),
        }
    }
}

#[derive(Default)]
struct Join {
    values: Vec<Vec<u8>>,
    at_build: Option<String>,
}

impl Builder for Join {
    type Config = Unruly;

    fn accept(&mut self, part: &Message, context: &Context<Unruly>) -> Result {
        if let Some(command) = context.config.obey(part.bytes())?.strip_prefix("build:") {
            self.at_build = Some(command.to_owned());
        }
        self.values.push(part.bytes().to_vec());
        Ok(())
    }

    fn build(&self, context: &Context<Unruly>) -> Result<impl Value> {
        if let Some(command) = &self.at_build
            && context.config.obey(command.as_bytes())? == "count"
        {
            return Ok(context.config.sight(b"count").to_string().into_bytes());
        }
        Ok(self.values.join(&b','))
    }
}

impl ReadyPredicate for Unruly {
    fn is_ready(&mut self, build: &BuildState) -> Result<bool> {
        self.obey(build.key.as_bytes())?;
        for (label, _) in &build.counts {
            self.obey(label.as_bytes())?;
        }
        Ok(build.counts.iter().map(|(_, count)| count).sum::<u32>()
            >= self.config.parts.unwrap_or(2))
    }
}

impl KeyFilter for Unruly {
    fn matches(&mut self, key: &str) -> Result<bool> {
        self.obey(key.as_bytes()).map(|_| true)
    }
}

impl ResultConsumer for Unruly {
    fn consume(&mut self, product: &Message) -> Result {
        self.obey(product.bytes())?;
        info!("consumed {}", String::from_utf8_lossy(product.bytes()));
        Ok(())
    }
}

impl ScrapConsumer for Unruly {
    fn consume_scrap(&mut self, scrap: &Scrap) -> Result {
        self.obey(scrap.key.as_bytes())?;
        info!("scrap {} {}", scrap.reason, scrap.key);
        Ok(())
    }
}

millrace_guest::export_stage!(Unruly);
millrace_guest::export_builder!(Join);
millrace_guest::export_ready_predicate!(Unruly);
millrace_guest::export_key_filter!(Unruly);
millrace_guest::export_result_consumer!(Unruly);
millrace_guest::export_scrap_consumer!(Unruly);
