//! `host queue`.

mod consume;
mod halts;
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
use crate::api::form::Form;
use crate::api::params::{
    Finished, Force, HaltChoice, HaltPaging, Keyed, Labelled, LeaseId, LeaseTime, Most, PageSize,
    Places, Precondition, Properties, Resolution, Wait,
};
use crate::{QueueStatus, Resolved};

#[derive(clap::Args)]
pub struct Which {
    /// The queue
    #[arg(required_unless_present = "all")]
    name: Option<String>,
    /// Every queue
    #[arg(long, conflicts_with = "name")]
    all: bool,
}

#[derive(clap::Args)]
pub struct Named {
    /// The queue
    name: String,
}

#[derive(clap::Args)]
pub struct Lease {
    #[command(flatten)]
    queue: Named,
    #[command(flatten)]
    id: LeaseId,
}

#[derive(clap::Args)]
pub struct Exact {
    /// Print the value byte for byte, with no line break after it
    #[arg(long, conflicts_with_all = ["all", "json"])]
    raw: bool,
}

#[derive(clap::Subcommand)]
pub enum Verb {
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
    Size(Which),
    /// Show its size, and whether it is in error
    #[command(after_help = example!("queue status orders --json"))]
    Status(Which),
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
    /// List the halted deliveries, and count them by cause
    #[command(after_help = example!("queue halts orders --search 'period closed'"))]
    Halts {
        #[command(flatten)]
        queue: Named,
        #[command(flatten)]
        choice: HaltChoice,
        #[command(flatten)]
        paging: HaltPaging,
        #[command(flatten)]
        size: PageSize,
    },
    /// Clear the mark, and let halted deliveries go on; exits 4 if there is nothing to resolve
    #[command(after_help = example!("queue resolve-error orders", "queue resolve-error orders --key 7 --skip"))]
    ResolveError {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        resolution: Resolution,
        #[command(flatten)]
        choice: HaltChoice,
        #[command(flatten)]
        shown: Precondition,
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
        finished: Finished,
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
        lease: Lease,
        #[command(flatten)]
        places: Places,
    },
    /// End a lease, and return to their places the messages that were not acknowledged
    #[command(after_help = example!("queue release orders 3683999539200001"))]
    Release(Lease),
    /// Have a lease last for --time from now
    #[command(after_help = example!("queue extend orders 3683999539200001 --time 5m"))]
    Extend {
        #[command(flatten)]
        lease: Lease,
        #[command(flatten)]
        time: LeaseTime,
    },
}

impl Named {
    fn post(&self, verb: &str) -> Call {
        Call::queue(Method::POST, Some(&self.name), verb)
    }
}

impl Lease {
    fn post(&self, verb: &str) -> Call {
        self.queue.post(verb).with(&self.id)
    }
}

impl Verb {
    pub async fn run(self, place: &HostArgs) -> Outcome {
        let offline = match self {
            Self::Put { .. } | Self::MarkError { .. } => Offline::Create,
            // A lease lasts only as long as the host that gave it.
            Self::Receive { .. }
            | Self::Acknowledge { .. }
            | Self::Release(_)
            | Self::Extend { .. } => Offline::Fail,
            _ => Offline::Open,
        };
        place.link(offline, async |link| self.run_on(link, place.json).await).await
    }

    async fn run_on(self, link: &mut Link, json: bool) -> Outcome {
        let plain = async |link: &mut Link, call| output::if_json(&link.finish(&call).await?, json);
        match self {
            Self::Put { queue, input, key, label, properties, wait, resend } => {
                let call = queue.post("messages").with(&key).with(&label).with(&properties);
                let timeout = wait.time().unwrap_or(Duration::MAX);
                Sender::new(link, resend.mark(call), timeout)
                    .send_all(input.messages(true)?, json)
                    .await
            }
            Self::Take { which, wait, exact } => {
                let consumer = Consumer::new(link, Style::of(which.all, json, exact.raw))?;
                consumer.take(which.name.as_deref(), wait.time().unwrap_or_default()).await
            }
            Self::Peek { which: Which { name, all }, exact } => {
                watch::peek(link, name.as_deref(), Style::of(all, json, exact.raw)).await
            }
            Self::Drain { which, most } => {
                let consumer = Consumer::new(link, Style::of(false, json, false))?;
                consumer.drain(which.name.as_deref(), most.max.unwrap_or(usize::MAX)).await
            }
            Self::Listen { which: Which { name, all }, most, peek } => {
                let (style, most) = (Style::of(all, json, false), most.max.unwrap_or(usize::MAX));
                match peek {
                    true => watch::listen(link, name.as_deref(), style, most).await,
                    false => Consumer::new(link, style)?.listen(name.as_deref(), most).await,
                }
            }
            Self::Size(which) => {
                let queues = statuses(link, which.name.as_deref()).await?;
                link.let_go().await;
                output::line(queues.iter().map(|it| it.size).sum::<u64>()).map(|()| Exit::Done)
            }
            Self::Status(Which { name: Some(name), .. }) => {
                let body = link.finish(&Call::queue(Method::GET, Some(&name), "")).await?;
                output::record(&body, json)?;
                Ok(if parse::<QueueStatus>(&body)?.ok { Exit::Done } else { Exit::Halted })
            }
            Self::Status(_) | Self::List { .. } => list(link, json).await,
            Self::Receive { queue, finished, most, time, wait } => {
                let call = queue.post("receive").with(&finished).with(&most).with(&time);
                receive(link, call.with(&wait), json).await
            }
            Self::MarkError { name, reason, all } => {
                let (name, reason) = if all { (None, name) } else { (name, reason) };
                let reason = reason.unwrap_or_default();
                let mark = |queue: Named| queue.post("mark-error").body(reason.clone());
                for_each(link, name, mark, json).await.map(|_| Exit::Done)
            }
            Self::Halts { queue, choice, paging, size } => {
                let call = Call::queue(Method::GET, Some(&queue.name), "halts").with(&choice);
                let body = link.finish(&call.with(&paging).with(&size)).await?;
                output::reply(&body, json, halts::describe)
            }
            Self::ResolveError { which, resolution, choice, shown } => {
                let resolve = |queue: Named| {
                    queue.post("resolve-error").with(&resolution).with(&choice).with(&shown)
                };
                let mut resolved = 0;
                for reply in for_each(link, which.name, resolve, json).await? {
                    let reply: Resolved = parse(&reply)?;
                    halts::outcome(&reply).filter(|_| !json).map_or(Ok(()), output::line)?;
                    resolved += reply.count;
                }
                match resolved {
                    0 => Err(Failure::new(Exit::NothingThere, nothing_to_resolve(&resolution))),
                    _ => Ok(Exit::Done),
                }
            }
            Self::Delete { queue, force } => {
                plain(link, Call::queue(Method::DELETE, Some(&queue.name), "").with(&force)).await
            }
            Self::Acknowledge { lease, places } => {
                plain(link, lease.post("acknowledge").with(&places)).await
            }
            Self::Release(lease) => plain(link, lease.post("release")).await,
            Self::Extend { lease, time } => plain(link, lease.post("extend").with(&time)).await,
        }
    }
}

/// One queue's status, or with no name, every queue's.
async fn statuses(link: &mut Link, name: Option<&str>) -> Called<Vec<QueueStatus>> {
    match name {
        Some(_) => Ok(vec![link.fetch(&Call::queue(Method::GET, name, "")).await?]),
        None => link.fetch(&Call::new(Method::GET, "queues")).await,
    }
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
    let rows = queues.iter().map(|QueueStatus { name, size, in_flight, error, halted, .. }| {
        let state = match (error, halted.first()) {
            (Some(error), _) => format!("error: {error}"),
            (None, Some(first)) => format!("key `{}` is halted: {}", first.key, first.error),
            (None, None) => "ok".to_owned(),
        };
        vec![name.clone(), size.to_string(), in_flight.to_string(), state]
    });
    if json {
        output::json(&queues)?;
    } else if !queues.is_empty() {
        output::line(table::render(&["queue", "size", "in flight", "state"], rows))?;
    }
    Ok(Exit::Done)
}

async fn receive(link: &mut Link, call: Call, json: bool) -> Outcome {
    if json {
        let body = link.finish(&call).await?;
        return if body.is_empty() { Ok(Exit::NothingThere) } else { output::if_json(&body, true) };
    }
    let handouts = link.handouts(call).await?;
    let Some(lease) = handouts.first().and_then(|it| it.lease) else {
        return Ok(Exit::NothingThere);
    };
    output::line(lease)?;
    output::bytes(&Form::Raw.encode(&handouts, false)).map(|()| Exit::Done)
}
