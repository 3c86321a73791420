//! `host run`.

use std::path::Path;
use std::time::{Duration, Instant};

use super::check::ConfigArgument;
use super::link::{Holder, find_or};
use super::reload::Triggers;
use super::scrap_report::ScrapReport;
use super::signals::Signals;
use super::table::{self, counted};
use super::watch::Watch;
use super::{DEFAULT_CONFIG, Exit, Failure, Outcome, logging, terminal};
use crate::client::requests::check_change;
use crate::config::{Node, OneLine};
use crate::connector::Resource;
use crate::settings::parse_duration;
use crate::store::{OpenError, holder};
use crate::{Books, End, Host, NodeKind, NodeState, NodeStatus, Setup, Summary, api};

/// Tools such as `timeout` signal a process and then its group, which is one request and not two.
const ECHO: Duration = Duration::from_millis(50);
/// No signal cuts short a stop before it has had this long.
const USUAL_STOP: Duration = Duration::from_secs(2);

const EXAMPLES: &str = example!(
    "run --plugin uppercase.wasm < in.txt",
    "run --plugin invoice.wasm --key InvoiceNo --input 'retail/*.csv'",
    "run host.toml --once"
);

/// Run a config until it is signalled, or plugins until their input ends
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("plugins", |arg| arg.conflicts_with_all(["config", "config_option"])))]
pub struct Run {
    #[command(flatten)]
    config: ConfigArgument,
    /// Take files as they are, and exit when the sources are exhausted and nothing more can move
    #[arg(long)]
    once: bool,
    /// Reload when the config, or a plugin, secret or other file of it, changes; SIGHUP and `host reload` always do
    #[arg(long, conflicts_with_all = ["once", "plugins"])]
    watch: bool,
    /// After SIGINT or SIGTERM, let open builds finish for this long; a second signal cuts it short
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    grace: Duration,
    /// How standard error is written; HOST_LOG sets how much is logged
    #[arg(long, value_name = "FORMAT", env = "HOST_LOG_FORMAT", default_value = "text")]
    pub log_format: logging::Format,
    #[command(flatten)]
    line: OneLine,
}

impl Run {
    fn is_one_line(&self) -> bool {
        !self.line.plugins.is_empty()
    }

    fn setup(&self) -> Outcome<Setup> {
        if self.is_one_line() {
            return Ok(Setup::wire(&self.line)?);
        }
        let mut setup = Setup::load(self.config.path())?;
        if let Some(folder) = &self.line.data {
            setup = setup.data(folder);
        }
        Ok(if self.once { setup.once() } else { setup })
    }

    /// The command that lists this run's scrap.
    fn list_command(&self) -> String {
        match (&self.line.data, self.config.path()) {
            (Some(data), _) => format!("host scrap list --data {}", data.display()),
            (_, config) if config == Path::new(DEFAULT_CONFIG) => "host scrap list".to_owned(),
            (_, config) => format!("host scrap list -c {}", config.display()),
        }
    }

    pub async fn run(self) -> Outcome {
        let began = Instant::now();
        let serves = !self.once && !self.is_one_line();
        let watch = self.watch.then(|| Watch::new(&self.config.path()));
        let triggers = if serves { Triggers::new(watch)? } else { Triggers::default() };
        let setup = self.setup()?;
        if self.watch {
            let refuse = |why| Failure::usage(format!("`--watch` cannot reload: {why}"));
            check_change(setup.graph(), setup.graph()).map_err(refuse)?;
        }
        let list = setup.graph().data.is_some().then(|| self.list_command());
        let (setup, report) = ScrapReport::attach(setup, list.clone())
            .map_err(|error| Failure::cannot("start a thread", &error))?;
        let mut signals = Signals::new()?;
        let host = tokio::select! {
            host = start(&setup) => host?,
            () = signals.next() => return Ok(Exit::Done),
        };
        let server = match api::serve(&host).await {
            Ok(server) => server,
            Err(error) => return host.stop().await.and(Err(error)).map_err(Failure::from),
        };
        if serves {
            tracing::info!("the host is running");
        }

        let writes_stdout =
            setup.graph().nodes.iter().flat_map(Node::resources).any(|it| it == Resource::Stdout);
        let ended = async {
            tokio::join!(host.handle().ended(), terminal::show_progress(&host, writes_stdout))
        };
        let summary = tokio::select! {
            (summary, ()) = ended => summary,
            impatience = obey(&mut signals, &host, self.grace) => return Err(impatience),
            never = triggers.obey(&host) => match never {},
        };
        server.closed().await;
        drop(report);
        if summary.end != End::PipeClosed && !summary.nodes.is_empty() {
            terminal::say(describe(&summary, began.elapsed(), list.as_deref()));
        }
        exit_of(&summary)
    }
}

async fn start(setup: &Setup) -> Outcome<Host> {
    let Some(folder) = &setup.graph().data else { return Ok(setup.start().await?) };
    match find_or(folder, || setup.start()).await? {
        Holder::This(host) => Ok(host),
        Holder::Other(_) => {
            let in_use = OpenError::InUse { folder: folder.clone(), holder: holder(folder) };
            Err(Failure::failed(in_use))
        }
    }
}

/// Each signal stops the host more firmly than the one before. It returns at the last.
async fn obey(signals: &mut Signals, host: &Host, grace: Duration) -> Failure {
    if !grace.is_zero() {
        signals.next().await;
        host.begin_stop(grace);
        signals.ignore_for(ECHO).await;
        tracing::info!("open builds have {grace:?} to finish; signal again to stop now");
    }
    signals.next().await;
    host.begin_stop(Duration::ZERO);
    signals.ignore_for(USUAL_STOP).await;
    tracing::info!("the host is finishing the work in hand; signal again to exit at once");
    signals.next().await;
    Failure::failed("a further signal cut the stop short; a store keeps what it had")
}

fn total(summary: &Summary, count: impl Fn(&NodeStatus) -> u64) -> u64 {
    summary.nodes.iter().map(count).sum()
}

fn describe(summary: &Summary, took: Duration, list: Option<&str>) -> String {
    let verb = match summary.end {
        End::Exhausted => "finished",
        End::Failed(_) => "failed",
        End::Stopped | End::PipeClosed => "stopped",
    };
    // A store can have thousands of queues that this run never touched.
    let is_news = |node: &&NodeStatus| {
        node.kind != NodeKind::Queue || node.books != Books::default() || node.problem.is_some()
    };
    let mut shown = Vec::from_iter(summary.nodes.iter().filter(is_news).cloned());
    if let End::Failed(error) = &summary.end {
        // The error is printed last, and need not be there twice.
        for node in &mut shown {
            node.problem.take_if(|problem| error.to_string().contains(&**problem));
        }
    }
    let mut text = if shown.is_empty() { String::new() } else { table::nodes(&shown) + "\n" };
    text += &format!("{verb} after {:.2} s", took.as_secs_f64());
    let open = total(summary, |node| node.open_builds.unwrap_or(0) as u64);
    if open > 0 && summary.stored {
        text += &format!("; the store keeps {}", counted(open, "open build"));
    }
    let pieces = total(summary, |node| node.books.scraps);
    if pieces > 0 {
        text += &format!("; {} of scrap", counted(pieces, "piece"));
        text += &list.map_or(", shown above and not stored".into(), |it| format!(": see `{it}`"));
    }
    text
}

fn exit_of(summary: &Summary) -> Outcome {
    let halted = || summary.nodes.iter().filter(|node| node.state == NodeState::Halted);
    let has_work = |node: &&NodeStatus| {
        node.held > 0 || matches!(node.kind, NodeKind::Source | NodeKind::Looper)
    };
    let scrapped = total(summary, |node| node.books.scraps) > 0;
    match &summary.end {
        End::Failed(error) => Err(error.clone().into()),
        End::Exhausted => {
            if let Some(queue) = halted().find(|node| node.kind == NodeKind::Queue) {
                let fix = "mend the cause, and run `host queue resolve-error`";
                Err(Failure::new(
                    Exit::Halted,
                    format!("the queue `{}` is halted; {fix}", queue.name),
                ))
            } else if let Some(NodeStatus { kind, name, .. }) = halted().find(has_work) {
                Err(Failure::failed(format!("the {kind} `{name}` is halted with work left")))
            } else {
                Ok(if scrapped { Exit::Scrapped } else { Exit::Done })
            }
        }
        // Scrap that no store keeps is lost work, however the run ended.
        End::Stopped if scrapped && !summary.stored => Ok(Exit::Scrapped),
        End::Stopped | End::PipeClosed => Ok(Exit::Done),
    }
}
