//! `host stop`, `host looper` and `host retry`.

use http::Method;

use super::call::{Call, parse};
use super::link::{HostArgs, Offline};
use super::{Exit, Failure, Outcome, output};
use crate::api::params::{Cursor, Grace, Tuning, Wait};
use crate::{LooperStatus, RetryState, RetryStatus};

/// Stop a running host, and wait until it has closed its store
#[derive(clap::Args)]
#[command(after_help = example!("stop --grace 30s"))]
pub struct Stop {
    #[command(flatten)]
    grace: Grace,
    #[command(flatten)]
    place: HostArgs,
}

impl Stop {
    pub async fn run(self) -> Outcome {
        let call = Call::new(Method::POST, "stop").with(&self.grace);
        self.place
            .link(Offline::Fail, async |link| {
                output::if_json(&link.finish(&call).await?, self.place.json)
            })
            .await
    }
}

#[derive(clap::Args)]
struct Named {
    /// Its name in the config
    name: String,
}

/// Watch and tune a looper of a running host
#[derive(clap::Args)]
#[command(after_help = example!("looper set changes --workers 16"))]
pub struct Looper {
    #[command(subcommand)]
    verb: LooperVerb,
    #[command(flatten)]
    place: HostArgs,
}

#[derive(clap::Subcommand)]
enum LooperVerb {
    /// Show its settings, cursor and counts
    #[command(after_help = example!("looper status changes"))]
    Status {
        #[command(flatten)]
        looper: Named,
    },
    /// Change its settings, also under load; they hold across restarts
    #[command(after_help = example!("looper set changes --workers 16 --idle 250ms"))]
    Set {
        #[command(flatten)]
        looper: Named,
        #[command(flatten)]
        tuning: Tuning,
    },
    /// Fetch and start no more tasks
    #[command(after_help = example!("looper stop changes"))]
    Stop {
        #[command(flatten)]
        looper: Named,
    },
    /// Go on after a stop
    #[command(after_help = example!("looper start changes"))]
    Start {
        #[command(flatten)]
        looper: Named,
    },
    /// Print its cursor, or move it
    #[command(after_help = example!("looper cursor changes", "looper cursor changes --reset"))]
    Cursor {
        #[command(flatten)]
        looper: Named,
        #[command(flatten)]
        cursor: Cursor,
    },
}

impl Looper {
    pub async fn run(self) -> Outcome {
        let get = |looper: &Named| Call::node(Method::GET, "loopers", &looper.name, "");
        let post = |looper: &Named, verb| Call::node(Method::POST, "loopers", &looper.name, verb);
        let asks_cursor =
            matches!(&self.verb, LooperVerb::Cursor { cursor, .. } if *cursor == Cursor::default());
        let call = match &self.verb {
            LooperVerb::Status { looper } => get(looper),
            LooperVerb::Set { looper, tuning } => post(looper, "set").with(tuning),
            LooperVerb::Stop { looper } => post(looper, "stop"),
            LooperVerb::Start { looper } => post(looper, "start"),
            LooperVerb::Cursor { looper, .. } if asks_cursor => get(looper),
            LooperVerb::Cursor { looper, cursor } => post(looper, "cursor").with(cursor),
        };
        self.place
            .link(Offline::Fail, async |link| {
                let (body, json) = (link.finish(&call).await?, self.place.json);
                if matches!(self.verb, LooperVerb::Status { .. }) {
                    output::record(&body, json)?;
                } else if asks_cursor && !json {
                    let Some(cursor) = parse::<LooperStatus>(&body)?.cursor else {
                        return Ok(Exit::NothingThere);
                    };
                    output::line(cursor)?;
                } else {
                    output::if_json(&body, json)?;
                }
                Ok(Exit::Done)
            })
            .await
    }
}

/// Watch and control a named retry of a running host
#[derive(clap::Args)]
#[command(after_help = example!("retry wait erp-up"))]
pub struct Retry {
    #[command(subcommand)]
    verb: RetryVerb,
    #[command(flatten)]
    place: HostArgs,
}

#[derive(clap::Subcommand)]
enum RetryVerb {
    /// Show its state
    #[command(after_help = example!("retry status erp-up"))]
    Status {
        #[command(flatten)]
        retry: Named,
    },
    /// Wait until it succeeds, and print its value
    #[command(after_help = example!("retry wait erp-up --wait 5m"))]
    Wait {
        #[command(flatten)]
        retry: Named,
        #[command(flatten)]
        wait: Wait,
    },
    /// Show its state as of its latest attempt, waiting for the first if none has ended
    #[command(after_help = example!("retry last erp-up"))]
    Last {
        #[command(flatten)]
        retry: Named,
    },
    /// Make no more attempts
    #[command(after_help = example!("retry cancel erp-up"))]
    Cancel {
        #[command(flatten)]
        retry: Named,
    },
    /// Start afresh, if it was cancelled or gave up
    #[command(after_help = example!("retry start erp-up"))]
    Start {
        #[command(flatten)]
        retry: Named,
    },
}

impl Retry {
    pub async fn run(self) -> Outcome {
        let call = |method, retry: &Named, verb| Call::node(method, "retries", &retry.name, verb);
        let call = match &self.verb {
            RetryVerb::Status { retry } => call(Method::GET, retry, ""),
            RetryVerb::Wait { retry, wait } => call(Method::GET, retry, "wait").with(wait),
            RetryVerb::Last { retry } => call(Method::GET, retry, "last"),
            RetryVerb::Cancel { retry } => call(Method::POST, retry, "cancel"),
            RetryVerb::Start { retry } => call(Method::POST, retry, "start"),
        };
        self.place
            .link(Offline::Fail, async |link| {
                let (body, json) = (link.finish(&call).await?, self.place.json);
                let RetryStatus { name, state, value, .. } = parse(&body)?;
                match self.verb {
                    RetryVerb::Wait { .. } if state == RetryState::Trying => Err(Failure::new(
                        Exit::NothingThere,
                        format!("the retry `{name}` is still trying"),
                    )),
                    RetryVerb::Wait { .. } if !json => {
                        output::line(value.unwrap_or_default()).map(|()| Exit::Done)
                    }
                    RetryVerb::Status { .. } | RetryVerb::Last { .. } => {
                        output::record(&body, json).map(|()| Exit::Done)
                    }
                    _ => output::if_json(&body, json),
                }
            })
            .await
    }
}
