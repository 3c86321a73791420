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
        output::if_json(&self.place.ask(Offline::Fail, &call).await?, self.place.json)
    }
}

#[derive(clap::Args)]
pub struct Named {
    /// Its name in the config
    name: String,
}

#[derive(clap::Subcommand)]
pub enum LooperVerb {
    /// Show its settings, cursor and counts
    #[command(after_help = example!("looper status changes"))]
    Status(Named),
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
    Stop(Named),
    /// Go on after a stop
    #[command(after_help = example!("looper start changes"))]
    Start(Named),
    /// Print its cursor, or move it
    #[command(after_help = example!("looper cursor changes", "looper cursor changes --reset"))]
    Cursor {
        #[command(flatten)]
        looper: Named,
        #[command(flatten)]
        cursor: Cursor,
    },
}

impl LooperVerb {
    pub async fn run(self, place: &HostArgs) -> Outcome {
        let get = |looper: Named| Call::node(Method::GET, "loopers", &looper.name, "");
        let post = |looper: Named, verb| Call::node(Method::POST, "loopers", &looper.name, verb);
        let ask = async |call| place.ask(Offline::Fail, &call).await;
        let call = match self {
            Self::Status(looper) => return output::record(&ask(get(looper)).await?, place.json),
            Self::Set { looper, tuning } => post(looper, "set").with(&tuning),
            Self::Stop(looper) => post(looper, "stop"),
            Self::Start(looper) => post(looper, "start"),
            Self::Cursor { looper, cursor } if cursor != Cursor::default() => {
                post(looper, "cursor").with(&cursor)
            }
            Self::Cursor { looper, .. } if place.json => get(looper),
            Self::Cursor { looper, .. } => {
                let LooperStatus { cursor, .. } = parse(&ask(get(looper)).await?)?;
                let Some(cursor) = cursor else { return Ok(Exit::NothingThere) };
                return output::line(cursor).map(|()| Exit::Done);
            }
        };
        output::if_json(&ask(call).await?, place.json)
    }
}

#[derive(clap::Subcommand)]
pub enum RetryVerb {
    /// Show its state
    #[command(after_help = example!("retry status erp-up"))]
    Status(Named),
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
    Last(Named),
    /// Make no more attempts
    #[command(after_help = example!("retry cancel erp-up"))]
    Cancel(Named),
    /// Start afresh, if it was cancelled or gave up
    #[command(after_help = example!("retry start erp-up"))]
    Start(Named),
}

impl RetryVerb {
    pub async fn run(self, place: &HostArgs) -> Outcome {
        let call = |method, retry: &Named, verb| Call::node(method, "retries", &retry.name, verb);
        let call = match &self {
            Self::Status(retry) => call(Method::GET, retry, ""),
            Self::Wait { retry, wait } => call(Method::GET, retry, "wait").with(wait),
            Self::Last(retry) => call(Method::GET, retry, "last"),
            Self::Cancel(retry) => call(Method::POST, retry, "cancel"),
            Self::Start(retry) => call(Method::POST, retry, "start"),
        };
        let body = place.ask(Offline::Fail, &call).await?;
        let RetryStatus { name, state, value, .. } = parse(&body)?;
        match self {
            Self::Wait { .. } if state == RetryState::Trying => {
                Err(Failure::new(Exit::NothingThere, format!("the retry `{name}` is still trying")))
            }
            Self::Wait { .. } if !place.json => {
                output::line(value.unwrap_or_default()).map(|()| Exit::Done)
            }
            Self::Status(_) | Self::Last(_) => output::record(&body, place.json),
            _ => output::if_json(&body, place.json),
        }
    }
}
