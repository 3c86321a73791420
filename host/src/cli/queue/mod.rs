//! `host queue`.

mod consume;
mod outlet;
mod style;
mod watch;

use std::time::Duration;

use bytes::Bytes;
use http::Method;

use self::consume::Consumer;
use self::style::Style;
use super::call::{Call, Called, parse};
use super::input::Input;
use super::link::{HostArgs, Link, Offline};
use super::send::{Resend, Sender};
use super::{Exit, Failure, Outcome, output, table};
use crate::QueueStatus;
use crate::api::form::Form;
use crate::api::params::{
    Force, Keyed, Labelled, LeaseId, LeaseTime, Most, Places, Properties, Resolution, Wait,
};

/// Work with queues, whether or not a host is running
#[derive(clap::Args)]
#[command(after_help = example!("queue put orders first --data data", "queue take orders --data data"))]
pub struct Queue {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    place: HostArgs,
}

#[derive(clap::Args)]
struct Which {
    /// The queue
    #[arg(required_unless_present = "all")]
    name: Option<String>,
    /// Every queue
    #[arg(long, conflicts_with = "name")]
    all: bool,
}

#[derive(clap::Args)]
struct Named {
    /// The queue
    name: String,
}

#[derive(clap::Args)]
struct Exact {
    /// Print the value byte for byte, with no line break after it
    #[arg(long, conflicts_with_all = ["all", "json"])]
    raw: bool,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Put a value, or each line of standard input; a full queue is waited for, up to --wait
    #[command(after_help = example!("queue put orders '{\"id\":7}'", "queue put orders < orders.jsonl"))]
    Put {
        #[command(flatten)]
        queue: Named,
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        key: Keyed,
        #[command(flatten)]
        label: Labelled,
        #[command(flatten)]
        properties: Properties,
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        resend: Resend,
    },
    /// Print the head, and then remove it
    #[command(after_help = example!("queue take orders --wait 30s"))]
    Take {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        exact: Exact,
    },
    /// Print the head, and leave it
    #[command(after_help = example!("queue peek orders"))]
    Peek {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        exact: Exact,
    },
    /// Print and remove the messages that the queue holds now
    #[command(after_help = example!("queue drain orders > orders.jsonl", "queue drain --all --json"))]
    Drain {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        most: Most,
    },
    /// Print and remove each message as it comes, until signalled or until --max
    #[command(after_help = example!("queue listen orders", "queue listen --all --peek"))]
    Listen {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        most: Most,
        /// Remove nothing: print the head now, at each put and at each change of head
        #[arg(long)]
        peek: bool,
    },
    /// Print how many messages it holds
    #[command(after_help = example!("queue size orders"))]
    Size {
        #[command(flatten)]
        which: Which,
    },
    /// Show its size, and whether it is in error
    #[command(after_help = example!("queue status orders --json"))]
    Status {
        #[command(flatten)]
        which: Which,
    },
    /// List the queues
    #[command(after_help = example!("queue list"))]
    List {
        #[arg(long, hide = true)]
        all: bool,
    },
    /// Stop it handing out messages; puts go on
    #[command(after_help = example!("queue mark-error orders 'the ERP is down'"))]
    MarkError {
        /// The queue
        #[arg(required_unless_present = "all")]
        name: Option<String>,
        /// Why
        #[arg(conflicts_with = "all")]
        reason: Option<String>,
        /// Every queue; the one argument is then the reason
        #[arg(long)]
        all: bool,
    },
    /// Clear the mark, and let halted deliveries go on; exits 4 if there is nothing to resolve
    #[command(after_help = example!("queue resolve-error orders", "queue resolve-error orders --key 7 --skip"))]
    ResolveError {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        resolution: Resolution,
    },
    /// Delete a queue that is not in the config
    #[command(after_help = example!("queue delete orders"))]
    Delete {
        #[command(flatten)]
        queue: Named,
        #[command(flatten)]
        force: Force,
    },
    /// Lease messages from a running host: print the lease's number, and then their values
    #[command(after_help = example!("queue receive orders --max 10 --time 1m"))]
    Receive {
        #[command(flatten)]
        queue: Named,
        #[command(flatten)]
        most: Most,
        #[command(flatten)]
        time: LeaseTime,
        #[command(flatten)]
        wait: Wait,
    },
    /// Remove a lease's messages for good: all of them, or those named
    #[command(after_help = example!("queue acknowledge orders 3683999539200001"))]
    Acknowledge {
        #[command(flatten)]
        queue: Named,
        #[command(flatten)]
        lease: LeaseId,
        #[command(flatten)]
        places: Places,
    },
    /// End a lease, and return to their places the messages that were not acknowledged
    #[command(after_help = example!("queue release orders 3683999539200001"))]
    Release {
        #[command(flatten)]
        queue: Named,
        #[command(flatten)]
        lease: LeaseId,
    },
    /// Have a lease last for --time from now
    #[command(after_help = example!("queue extend orders 3683999539200001 --time 5m"))]
    Extend {
        #[command(flatten)]
        queue: Named,
        #[command(flatten)]
        lease: LeaseId,
        #[command(flatten)]
        time: LeaseTime,
    },
}

impl Named {
    fn post(&self, verb: &str) -> Call {
        Call::queue(Method::POST, Some(&self.name), verb)
    }
}

impl Queue {
    pub async fn run(self) -> Outcome {
        let offline = match self.verb {
            Verb::Put { .. } | Verb::MarkError { .. } => Offline::Create,
            // A lease lasts only as long as the host that gave it.
            Verb::Receive { .. }
            | Verb::Acknowledge { .. }
            | Verb::Release { .. }
            | Verb::Extend { .. } => Offline::Fail,
            _ => Offline::Open,
        };
        self.place.link(offline, async |link| self.verb.run(link, self.place.json).await).await
    }
}

impl Verb {
    async fn run(self, link: &mut Link, json: bool) -> Outcome {
        let call = match self {
            Self::Put { queue, input, key, label, properties, wait, resend } => {
                let call =
                    resend.mark(queue.post("messages").with(&key).with(&label).with(&properties));
                let sender = Sender::new(link, call, wait.time().unwrap_or(Duration::MAX));
                return sender.send_all(input.messages(true)?, json).await;
            }
            Self::Take { which, wait, exact } => {
                let consumer = Consumer::new(link, Style::of(which.all, json, exact.raw))?;
                return consumer.take(which.name.as_deref(), wait.time().unwrap_or_default()).await;
            }
            Self::Peek { which, exact } => {
                return watch::peek(
                    link,
                    which.name.as_deref(),
                    Style::of(which.all, json, exact.raw),
                )
                .await;
            }
            Self::Drain { which, most } => {
                let consumer = Consumer::new(link, Style::of(false, json, false))?;
                return consumer.drain(which.name.as_deref(), most.max.unwrap_or(usize::MAX)).await;
            }
            Self::Listen { which, most, peek } => {
                let (style, most) =
                    (Style::of(which.all, json, false), most.max.unwrap_or(usize::MAX));
                return match peek {
                    true => watch::listen(link, which.name.as_deref(), style, most).await,
                    false => Consumer::new(link, style)?.listen(which.name.as_deref(), most).await,
                };
            }
            Self::Size { which } => {
                let queues = statuses(link, which.name.as_deref()).await?;
                link.let_go().await;
                return output::line(queues.iter().map(|it| it.size).sum::<u64>())
                    .map(|()| Exit::Done);
            }
            Self::Status { which: Which { name: Some(name), .. } } => {
                let body = link.finish(&Call::queue(Method::GET, Some(&name), "")).await?;
                output::record(&body, json)?;
                return Ok(if parse::<QueueStatus>(&body)?.ok { Exit::Done } else { Exit::Halted });
            }
            Self::Status { .. } | Self::List { .. } => return list(link, json).await,
            Self::Receive { queue, most, time, wait } => {
                return receive(
                    link,
                    queue.post("receive").with(&most).with(&time).with(&wait),
                    json,
                )
                .await;
            }
            Self::MarkError { name, reason, all } => {
                let (name, reason) = if all { (None, name) } else { (name, reason) };
                let reason = reason.unwrap_or_default();
                let mark = |queue: Named| queue.post("mark-error").body(reason.clone());
                return for_each(link, name, mark, json).await.map(|_| Exit::Done);
            }
            Self::ResolveError { which, resolution } => {
                let resolve = |queue: Named| queue.post("resolve-error").with(&resolution);
                let mut resolved = 0;
                for reply in for_each(link, which.name, resolve, json).await? {
                    resolved += parse::<Resolved>(&reply)?.count;
                }
                return match resolved {
                    0 => Err(Failure::new(Exit::NothingThere, nothing_to_resolve(&resolution))),
                    _ => Ok(Exit::Done),
                };
            }
            Self::Delete { queue, force } => {
                Call::queue(Method::DELETE, Some(&queue.name), "").with(&force)
            }
            Self::Acknowledge { queue, lease, places } => {
                queue.post("acknowledge").with(&lease).with(&places)
            }
            Self::Release { queue, lease } => queue.post("release").with(&lease),
            Self::Extend { queue, lease, time } => queue.post("extend").with(&lease).with(&time),
        };
        output::if_json(&link.finish(&call).await?, json)
    }
}

/// One queue's status, or with no name, every queue's.
async fn statuses(link: &mut Link, name: Option<&str>) -> Called<Vec<QueueStatus>> {
    match name {
        Some(_) => Ok(vec![link.fetch(&Call::queue(Method::GET, name, "")).await?]),
        None => link.fetch(&Call::new(Method::GET, "queues")).await,
    }
}

#[derive(serde::Deserialize)]
struct Resolved {
    count: u64,
}

fn nothing_to_resolve(resolution: &Resolution) -> &'static str {
    if resolution.skip {
        "there is nothing to skip: no such delivery is halted or failing"
    } else {
        "there is nothing to resolve; for a delivery that is still being tried, add `--skip`"
    }
}

/// Makes a request of one queue, or with no name, of each, and returns the replies.
async fn for_each(
    link: &mut Link,
    name: Option<String>,
    call: impl Fn(Named) -> Call,
    json: bool,
) -> Outcome<Vec<Bytes>> {
    let names = match name {
        Some(name) => vec![name],
        None => statuses(link, None).await?.into_iter().map(|queue| queue.name).collect(),
    };
    let mut replies = Vec::new();
    for name in names {
        link.take_turns().await;
        replies.push(link.send(&call(Named { name })).await?.bytes().await?);
    }
    link.let_go().await;
    replies.iter().try_for_each(|reply| output::if_json(reply, json).map(drop))?;
    Ok(replies)
}

async fn list(link: &mut Link, json: bool) -> Outcome {
    let queues = statuses(link, None).await?;
    link.let_go().await;
    let mut rows = vec![["queue", "size", "in flight", "state"].map(str::to_owned).to_vec()];
    for QueueStatus { name, size, in_flight, error, halted, .. } in &queues {
        let state = match (error, halted.first()) {
            (Some(error), _) => format!("error: {error}"),
            (None, Some(first)) => format!("key `{}` is halted: {}", first.key, first.error),
            (None, None) => "ok".to_owned(),
        };
        rows.push(vec![name.clone(), size.to_string(), in_flight.to_string(), state]);
    }
    if json {
        output::json(&queues)?;
    } else if !queues.is_empty() {
        output::line(table::render(&rows))?;
    }
    Ok(Exit::Done)
}

async fn receive(link: &mut Link, call: Call, json: bool) -> Outcome {
    if json {
        let body = link.finish(&call).await?;
        return if body.is_empty() { Ok(Exit::NothingThere) } else { output::if_json(&body, true) };
    }
    let handouts = link.send(&call.param("form", Form::Batch)).await?.handouts().await?;
    let Some(lease) = handouts.first().and_then(|it| it.lease) else {
        return Ok(Exit::NothingThere);
    };
    output::line(lease)?;
    output::bytes(&Form::Raw.encode(&handouts, false)).map(|()| Exit::Done)
}
