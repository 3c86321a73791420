//! `host state`.

use bytesize::ByteSize;
use http::Method;

use super::call::{Call, parse};
use super::link::{HostArgs, Link, Offline};
use super::table::counted;
use super::{Exit, Outcome, output, terminal};
use crate::api::params::{AllState, StateAfter, StateChoice};
use crate::api::state::Cleared;
use crate::{StateEntry, StatePage};

#[derive(clap::Args)]
pub struct Stage {
    /// The stage's name in the config
    stage: String,
}

impl Stage {
    fn call(&self, method: Method, verb: &str) -> Call {
        Call::node(method, "stages", &self.stage, verb)
    }
}

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Print a line for each name, with its key and value, in no order
    #[command(after_help = example!("state list totals", "state list totals --key C17 --json"))]
    List {
        #[command(flatten)]
        stage: Stage,
        #[command(flatten)]
        choice: StateChoice,
    },
    /// Print the value of one name
    #[command(after_help = example!("state get numbers last", "state get totals total --key C17"))]
    Get {
        #[command(flatten)]
        stage: Stage,
        /// The name that the plugin gave it
        name: String,
        /// Its key, at a stage with state = "key"
        #[arg(long, allow_negative_numbers = true)]
        key: Option<String>,
    },
    /// Say how many names there are, and how much of max_state they take
    #[command(after_help = example!("state size totals"))]
    Size(Stage),
    /// Remove a name, a key's names, or all
    #[command(after_help = example!("state clear totals --key C17", "state clear totals --all"))]
    Clear {
        #[command(flatten)]
        stage: Stage,
        #[command(flatten)]
        choice: StateChoice,
        #[command(flatten)]
        all: AllState,
    },
}

impl Verb {
    pub async fn run(self, place: &HostArgs) -> Outcome {
        let (json, ask) = (place.json, async |call: Call| place.ask(Offline::Open, &call).await);
        match self {
            Self::List { stage, choice } => {
                let call = stage.call(Method::GET, "state").with(&choice);
                place.link(Offline::Open, async |link| list(link, &call, json).await).await
            }
            Self::Get { stage, name, key } => {
                let choice = StateChoice { key, name: Some(name) };
                let call = stage.call(Method::GET, "state").with(&choice);
                let StatePage { entries, .. } = parse(&ask(call).await?)?;
                let Some(entry) = entries.first() else { return Ok(Exit::NothingThere) };
                if json { output::json(entry) } else { output::value(&entry.bytes()) }?;
                Ok(Exit::Done)
            }
            Self::Size(stage) => {
                let call = stage.call(Method::GET, "state");
                let StatePage { names, bytes, .. } = parse(&ask(call).await?)?;
                let text = format!("{} in {}", counted(names, "name"), ByteSize(bytes));
                output::report(&serde_json::json!({ "names": names, "bytes": bytes }), json, text)
            }
            Self::Clear { stage, choice, all } => {
                let call = stage.call(Method::POST, "state/clear").with(&choice).with(&all);
                output::reply(&ask(call).await?, json, |Cleared { cleared }| {
                    format!("cleared {}", counted(cleared, "name"))
                })
            }
        }
    }
}

async fn list(link: &mut Link, call: &Call, json: bool) -> Outcome {
    let mut after = StateAfter::default();
    loop {
        let StatePage { entries, next, .. } = link.fetch(&call.clone().with(&after)).await?;
        for entry in &entries {
            if json { output::json(entry) } else { output::line(describe(entry)) }?;
        }
        if next.is_none() {
            return Ok(Exit::Done);
        }
        after.after = next;
        link.take_turns().await;
    }
}

fn describe(entry: &StateEntry) -> String {
    let value = String::from_utf8_lossy(&entry.bytes()).into_owned();
    let until = entry.expires.as_ref().map(|time| format!("(until {time})")).unwrap_or_default();
    let cells = [&entry.key, &entry.name, &value, &until].into_iter().filter(|it| !it.is_empty());
    Vec::from_iter(cells.map(|cell| terminal::printable(cell))).join("  ")
}
