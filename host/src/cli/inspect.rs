//! `host tap` and `host messages`.

use std::num::NonZeroU64;

use http::Method;

use super::call::{Call, Fault, parse};
use super::link::{HostArgs, Link, Offline};
use super::table::counted;
use super::terminal::{self, printable};
use super::{Exit, Outcome, output};
use crate::api::inspect::Skipped;
use crate::api::params::{Failing, PageSize, TapChoice};
use crate::message::MessageView;
use crate::{Error, Held, Setback};

pub fn or_dash(text: &str) -> &str {
    if text.is_empty() { "-" } else { text }
}

pub fn value_of(message: &MessageView) -> String {
    let value = match (&message.value, &message.value_base64) {
        (Some(value), _) => value.to_string(),
        (_, Some(base64)) if base64 != "bnVsbA==" => format!("base64 {base64}"),
        // JSON's `null` is read as no value, and has that Base64.
        _ => "null".to_owned(),
    };
    match message.bytes.filter(|_| message.cut) {
        Some(bytes) => format!("{value}… ({bytes} bytes in all)"),
        None => value,
    }
}

/// A glimpse's time, key, label and value.
fn in_one_line(message: &MessageView) -> String {
    let (key, label) = (or_dash(&message.key), or_dash(&message.label));
    let time = message.time.as_deref().unwrap_or_default();
    printable(&format!("{time}  {key}  {label}  {}", value_of(message)))
}

/// Print the messages that pass a node, without slowing or taking any
#[derive(clap::Args)]
#[command(after_help = example!("tap invoices", "tap invoices --out --key 536365 --max 1"))]
pub struct Tap {
    /// Its name, as `host status` shows it
    node: String,
    #[command(flatten)]
    choice: TapChoice,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    max: Option<NonZeroU64>,
    #[command(flatten)]
    place: HostArgs,
}

impl Tap {
    pub async fn run(self) -> Outcome {
        self.place.link(Offline::Fail, async |link| self.follow(link).await).await
    }

    async fn follow(&self, link: &mut Link) -> Outcome {
        let call = Call::node(Method::GET, "nodes", &self.node, "tap").with(&self.choice);
        let mut reply = link.send(&call).await?;
        terminal::say(format!("tapping `{}`", self.node));
        let mut left = self.max.map_or(u64::MAX, NonZeroU64::get);
        while left > 0 {
            let line = match reply.line().await {
                Ok(None) | Err(Fault::Refused(Error::Stopped)) => break,
                line => line?.unwrap_or_default(),
            };
            let skipped = serde_json::from_slice(&line).ok().map(|Skipped { skipped }| skipped);
            left -= u64::from(skipped.is_none());
            match skipped {
                _ if self.place.json => output::bytes(&line)?,
                Some(count) => terminal::say(format!("skipped {}", counted(count, "message"))),
                None => output::line(in_one_line(&parse(&line)?))?,
            }
        }
        Ok(Exit::Done)
    }
}

/// Print the first messages that wait in a node, and how any has failed
#[derive(clap::Args)]
#[command(after_help = example!("messages outbox --failing"))]
pub struct Messages {
    /// Its name, as `host status` shows it
    node: String,
    #[command(flatten)]
    failing: Failing,
    #[command(flatten)]
    size: PageSize,
    #[command(flatten)]
    place: HostArgs,
}

fn describe(Setback { node, error, attempts, next_try, .. }: &Setback) -> String {
    let next = next_try.as_ref().map_or("halted".to_owned(), |time| format!("next try at {time}"));
    let attempts = counted((*attempts).into(), "attempt");
    printable(&format!("  failed at `{node}` ({attempts}, {next}): {error}"))
}

impl Messages {
    pub async fn run(self) -> Outcome {
        let call = Call::node(Method::GET, "nodes", &self.node, "messages");
        let call = call.with(&self.failing).with(&self.size);
        let all: Vec<Held> = parse(&self.place.ask(Offline::Open, &call).await?)?;
        for held in &all {
            let lines =
                [in_one_line(&held.message)].into_iter().chain(held.failure.iter().map(describe));
            output::report(held, self.place.json, Vec::from_iter(lines).join("\n"))?;
        }
        Ok(if all.is_empty() { Exit::NothingThere } else { Exit::Done })
    }
}
