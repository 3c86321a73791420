//! The `host` command. It only translates to the Rust API and to HTTP.

/// The end of a command's help: command lines, each without its leading `host`.
macro_rules! example {
    ($($line:literal),+) => { concat!("Example:", $("\n  host ", $line),+) };
}

mod call;
mod check;
mod completions;
mod control;
mod conveyor;
mod exit;
mod graph;
mod init;
mod input;
mod inspect;
mod link;
mod logging;
mod output;
mod plugin;
mod queue;
mod reload;
mod run;
mod scrap;
mod scrap_report;
mod send;
mod signals;
mod state;
mod status;
mod store;
mod table;
mod terminal;
mod test;
mod top;
mod watch;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::exit::{Exit, Failure, Outcome};

const DEFAULT_CONFIG: &str = "host.toml";

const AFTER_HELP: &str = "\
Example:
  host init orders
  host run orders/host.toml --once
  host run --plugin invoice.wasm --key InvoiceNo --input 'retail/*.csv'

Exit codes:
  0 done, 1 failed, 2 bad usage or config, 3 something was scrapped,
  4 nothing there, 5 the queue is marked in error";

/// Millrace: durable assembly, queues and pipelines around sandboxed WASM plugins
#[derive(Parser)]
#[command(name = "host", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Init(init::Init),
    Check(check::Check),
    Graph(graph::Graph),
    Test(test::Test),
    Reload(reload::Reload),
    Status(status::Status),
    Top(top::Top),
    Why(why::Why),
    Tap(inspect::Tap),
    Messages(inspect::Messages),
    Stop(control::Stop),
    /// Send parts and commands to a conveyor of a running host
    #[command(after_help = example!("conveyor part orders --id 7 --label payment 19.90", "conveyor peek orders --id 7"))]
    Conveyor(Box<Verbs<conveyor::Verb>>),
    /// Work with queues, whether or not a host is running
    #[command(after_help = example!("queue put orders first --data data", "queue take orders --data data"))]
    Queue(Verbs<queue::Verb>),
    /// Watch and tune a looper of a running host
    #[command(after_help = example!("looper set changes --workers 16"))]
    Looper(Verbs<control::LooperVerb>),
    /// Watch and control a named retry of a running host
    #[command(after_help = example!("retry wait erp-up"))]
    Retry(Verbs<control::RetryVerb>),
    /// Look at what could not go on, and replay or drop it, whether or not a host is running
    #[command(after_help = example!("scrap list", "scrap replay --node invoices --key 536365"))]
    Scrap(Verbs<scrap::Verb>),
    /// Read and clear a stage's durable state, whether or not a host is running
    #[command(after_help = example!("state list totals", "state clear totals --key C17"))]
    State(Verbs<state::Verb>),
    /// Check, copy, export and shrink the store, with or without a running host
    #[command(after_help = example!("store backup backups/monday"))]
    Store(Verbs<store::Verb>),
    /// Work with plugins
    #[command(subcommand, after_help = example!("plugin inspect invoice.wasm"))]
    Plugin(plugin::Verb),
    /// Print the config's JSON Schema; editors find it by a first line of `#:schema ./host.schema.json`
    #[command(after_help = example!("schema > host.schema.json"))]
    Schema,
    Completions(completions::Completions),
}

/// A command that has verbs, and the host that they are for.
#[derive(clap::Args)]
struct Verbs<V: Subcommand> {
    #[command(subcommand)]
    verb: V,
    #[command(flatten)]
    place: link::HostArgs,
}

impl Command {
    /// How many threads serve or make its requests. Half of the cores are left to the host's own
    /// work, as a connection that moves from thread to thread costs more than it gains.
    fn threads(&self) -> usize {
        match self {
            Self::Run(_) => {
                std::thread::available_parallelism().map_or(1, |it| it.get().div_ceil(2))
            }
            _ => 1,
        }
    }

    async fn run(self) -> Outcome {
        match self {
            Self::Run(run) => run.run().await,
            Self::Init(init) => init.run(),
            Self::Check(check) => check.run().await,
            Self::Graph(graph) => graph.run(),
            Self::Test(test) => test.run(),
            Self::Reload(reload) => reload.run().await,
            Self::Status(status) => status.run().await,
            Self::Top(top) => top.run().await,
            Self::Why(why) => why.run().await,
            Self::Tap(tap) => tap.run().await,
            Self::Messages(messages) => messages.run().await,
            Self::Stop(stop) => stop.run().await,
            Self::Conveyor(it) => it.verb.run(&it.place).await,
            Self::Queue(it) => it.verb.run(&it.place).await,
            Self::Looper(it) => it.verb.run(&it.place).await,
            Self::Retry(it) => it.verb.run(&it.place).await,
            Self::Scrap(it) => it.verb.run(&it.place).await,
            Self::State(it) => it.verb.run(&it.place).await,
            Self::Store(it) => it.verb.run(&it.place).await,
            Self::Plugin(verb) => verb.run(),
            Self::Schema => output::bytes(crate::config::schema().as_bytes()).map(|()| Exit::Done),
            Self::Completions(completions) => completions.run(),
        }
    }
}

/// Every command and option.
pub fn grammar() -> clap::Command {
    Cli::command()
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    logging::start(match &command {
        Command::Run(run) => run.log_format,
        _ => logging::Format::Text,
    });
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(command.threads())
        .enable_all()
        .build()
        .map_err(|error| Failure::cannot("start threads", &error))
        .and_then(|runtime| {
            let outcome = runtime.block_on(command.run());
            runtime.shutdown_background();
            outcome
        });
    ExitCode::from(outcome.unwrap_or_else(Failure::report) as u8)
}
