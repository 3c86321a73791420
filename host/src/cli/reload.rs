//! `host reload`, and the reloads that `host run` makes by itself.

use std::convert::Infallible;
use std::future::pending;

use http::Method;
use tokio::signal::unix::{Signal, SignalKind};

use super::call::Call;
use super::link::{HostArgs, Offline};
use super::table::counted;
use super::watch::Watch;
use super::{Failure, Outcome, output, signals};
use crate::{Client, Error, Reloaded};

/// Have a running host read its config and plugins again; if they are bad, it runs on as it was
#[derive(clap::Args)]
#[command(after_help = example!("reload", "reload --url http://127.0.0.1:8640 --json"))]
pub struct Reload {
    #[command(flatten)]
    place: HostArgs,
}

impl Reload {
    pub async fn run(self) -> Outcome {
        let body = self.place.ask(Offline::Fail, &Call::new(Method::POST, "reload")).await?;
        output::reply(&body, self.place.json, describe)
    }
}

fn describe(Reloaded { added, removed, kept }: Reloaded) -> String {
    let mut text = "reloaded".to_owned();
    for (verb, names) in [("added", added), ("removed", removed)] {
        if !names.is_empty() {
            text += &format!("; {verb} `{}`", names.join("`, `"));
        }
    }
    for node in kept {
        let counts = [(node.held, "message", ""), (node.scrap, "piece", " of scrap")];
        let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
        let counts = Vec::from_iter(counts.map(|(count, noun, of)| counted(count, noun) + of));
        let (counts, kind, name) = (counts.join(" and "), node.kind, &node.name);
        text += &format!("\nthe store keeps {counts} of the removed {kind} `{name}`");
    }
    text
}

/// What makes a running host reload, other than its API.
#[derive(Default)]
pub struct Triggers {
    hangup: Option<Signal>,
    watch: Option<Watch>,
}

impl Triggers {
    /// Once this is made, SIGHUP no longer ends the process.
    pub fn new(watch: Option<Watch>) -> Outcome<Self> {
        Ok(Self { hangup: Some(signals::listen(SignalKind::hangup())?), watch })
    }

    pub async fn obey(self, host: &Client) -> Infallible {
        let on_hangup = async {
            let Some(mut hangup) = self.hangup else { return };
            while hangup.recv().await.is_some() {
                report(host.reload().await);
            }
        };
        let on_change = async {
            let Some(mut watch) = self.watch else { return };
            loop {
                let files = watch.next_change().await;
                report(host.swap(None, move || files.are_unchanged()).await);
            }
        };
        tokio::join!(on_hangup, on_change);
        pending().await
    }
}

fn report(outcome: Result<Reloaded, Error>) {
    if let Some(error) = outcome.err().filter(|error| *error != Error::Stopped) {
        Failure::from(error).report();
    }
}
