//! A builder with every hook, which sums whole numbers, and a key filter that chooses even keys.
//!
//! The product is `{"key":"K","parts":2,"sum":5}`. It also has `static` (the values of static parts),
//! `properties`, `created` (the time of a `create` event), `timeouts` and `refused`, when there are
//! any. A part is one of these, bare or in the field `n` of a JSON object:
//!
//! | Part | Does |
//! |---|---|
//! | a whole number | is added |
//! | `ready` | makes the builder say that it is ready |
//! | `deadline:MS` | sets its own deadline, that long after the part's time |
//! | `extend:MS` | makes the next time-out extend the build by that long |
//! | `timeout:finish`, `timeout:fail` | makes a time-out do that, where it would otherwise expire |
//! | `refuse:N` | adds N, and only then refuses the part |
//! | `spoil` | makes the product fail |
//! | `unsaveable` | makes snapshots fail |
//! | anything else | fails the build |
//!
//! | Config | Does |
//! |---|---|
//! | `target` | is ready once the sum reaches this |
//! | `on_timeout` | `finish` or `fail`, for every build |
//! | `factor` | multiplies each number, which shows whether a build was replayed under a new config |
//!
//! Loading a snapshot logs `loaded a snapshot`. A key that is not a number fails the key filter.

use std::collections::BTreeMap;

use millrace_guest::{
    Builder, Context, Decision, Error, Json, Message, Result, Snapshot, Timeout, Value,
};
use millrace_guest::{ResultExt, info, json, serde_json};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    target: Option<i64>,
    on_timeout: Option<String>,
    factor: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    parts: u32,
    sum: i64,
    extras: BTreeMap<String, serde_json::Value>,
    ready: bool,
    deadline: Option<i64>,
    extension: Option<i64>,
    on_timeout: Option<String>,
    spoiled: bool,
    unsaveable: bool,
}

impl Tally {
    fn add(&mut self, number: &str, config: &Config) -> Result {
        let number: i64 = number.parse().context(format_args!("{number:?} is not a number"))?;
        self.sum += number * config.factor.unwrap_or(1);
        Ok(())
    }

    fn extra(&mut self, name: &str) -> &mut serde_json::Value {
        self.extras.entry(name.to_owned()).or_default()
    }

    fn count(&mut self, name: &str) {
        let count = self.extra(name);
        *count = json!(count.as_u64().unwrap_or(0) + 1);
    }
}

fn command(part: &Message) -> Result<String> {
    let text = part.text()?;
    if !text.starts_with('{') {
        return Ok(text.to_owned());
    }
    let field = part.json::<serde_json::Value>()?["n"].take();
    Ok(field.as_str().map_or_else(|| field.to_string(), str::to_owned))
}

impl Builder for Tally {
    type Config = Config;

    fn accept(&mut self, part: &Message, context: &Context<Config>) -> Result {
        let command = command(part)?;
        match command.split_once(':').unwrap_or((&command, "")) {
            ("ready", _) => self.ready = true,
            ("deadline", delay) => self.deadline = Some(part.time() + delay.parse::<i64>()?),
            ("extend", delay) => self.extension = Some(delay.parse()?),
            ("timeout", action) => self.on_timeout = Some(action.to_owned()),
            ("spoil", _) => self.spoiled = true,
            ("unsaveable", _) => self.unsaveable = true,
            ("refuse", number) => {
                self.add(number, context.config)?;
                self.count("refused");
                return Err(Error::refuse("told to refuse"));
            }
            _ => self.add(&command, context.config)?,
        }
        self.parts += 1;
        Ok(())
    }

    fn accept_static(&mut self, part: &Message, _: &Context<Config>) -> Result {
        let mut values = self.extra("static").as_array().cloned().unwrap_or_default();
        values.push(json!(part.text()?));
        *self.extra("static") = values.into();
        Ok(())
    }

    fn create(&mut self, event: &Message, _: &Context<Config>) -> Result {
        *self.extra("created") = json!(event.time());
        Ok(())
    }

    fn add_properties(&mut self, event: &Message, _: &Context<Config>) -> Result {
        event.properties().for_each(|(name, value)| self.extra("properties")[name] = json!(value));
        Ok(())
    }

    fn is_ready(&self, context: &Context<Config>) -> bool {
        self.ready || context.config.target.is_some_and(|target| self.sum >= target)
    }

    fn deadline(&self, _: &Context<Config>) -> Option<i64> {
        self.deadline
    }

    fn build<'a>(&'a self, context: &'a Context<Config>) -> Result<impl Value> {
        #[derive(Serialize)]
        struct Product<'a> {
            key: &'a str,
            parts: u32,
            sum: i64,
            #[serde(flatten)]
            extras: &'a BTreeMap<String, serde_json::Value>,
        }
        if self.spoiled {
            return Err("told to spoil the product".into());
        }
        Ok(Json(Product {
            key: context.key,
            parts: self.parts,
            sum: self.sum,
            extras: &self.extras,
        }))
    }
}

impl Timeout for Tally {
    fn on_timeout(&mut self, now: i64, context: &Context<Config>) -> Result<Decision> {
        self.count("timeouts");
        if let Some(extension) = self.extension.take() {
            self.deadline = self.deadline.map(|_| now + extension);
            return Ok(Decision::Extend(now + extension));
        }
        match self.on_timeout.as_deref().or(context.config.on_timeout.as_deref()) {
            Some("finish") => Ok(Decision::Finish),
            Some("fail") => Err("told to fail at the time-out".into()),
            _ => Ok(Decision::Expire),
        }
    }
}

impl Snapshot for Tally {
    fn save(&self) -> Result<Vec<u8>> {
        if self.unsaveable {
            return Err("told not to save".into());
        }
        Ok(serde_json::to_vec(self)?)
    }

    fn load(state: &[u8]) -> Result<Self> {
        info!("loaded a snapshot");
        Ok(serde_json::from_slice(state)?)
    }
}

fn even(key: &str) -> Result<bool> {
    Ok(key.parse::<i64>()? % 2 == 0)
}

millrace_guest::export_builder!(Tally: Timeout + Snapshot);
millrace_guest::export_key_filter!(fn even);
