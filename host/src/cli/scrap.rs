//! `host scrap`.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStringExt;

use http::Method;
use serde::Deserialize;

use super::call::{Call, parse};
use super::input::read_stdin;
use super::inspect::or_dash;
use super::link::{HostArgs, Link, Offline};
use super::scrap_report::describe;
use super::terminal::printable;
use super::{Exit, Failure, Outcome, output, table, terminal};
use crate::api::params::{PageSize, Precondition, Reopening, ScrapChoice, ScrapPaging};
use crate::api::payload::MAX_BULK_BYTES;
use crate::message::Id;
use crate::{Replayed, ScrapPage, ScrapPreview, ScrapTally};

/// How much of a listing waits in memory for the store to close. The rest waits in a file.
const SPOOL_BYTES: usize = 16 << 20;

/// A look before an action, and the action that is held to it.
#[derive(clap::Args)]
pub struct Caution {
    /// Change nothing, and print how many pieces it would take, and the version of that
    #[arg(long, conflicts_with = "if_version")]
    dry_run: bool,
    #[command(flatten)]
    shown: Precondition,
}

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Print a line for each piece, node by node, oldest first
    #[command(after_help = example!("scrap list --reason expired"))]
    List {
        #[command(flatten)]
        choice: ScrapChoice,
        /// Only each node's newest pieces, at most this many in all, and without their messages
        #[arg(long, value_name = "N")]
        newest: Option<usize>,
    },
    /// Count the pieces by node, reason and cause
    #[command(after_help = example!("scrap summary --since 1h"))]
    Summary(ScrapChoice),
    /// Show one piece, with its messages
    #[command(after_help = example!("scrap show 5f0c6e1a9b7d4c2e8a3f1b6d7e9c0a42"))]
    Show {
        /// Its id, as list printed it
        id: Id,
    },
    /// Send scrap through its node again, and print how many pieces that was
    #[command(after_help = example!("scrap replay --node invoices --reason expired"))]
    Replay {
        #[command(flatten)]
        choice: ScrapChoice,
        /// A corrected value, for one piece of one message
        #[arg(long, requires = "id", conflicts_with = "dry_run", allow_negative_numbers = true)]
        value: Option<OsString>,
        /// Replay the lines of `list --json` on standard input, with the values that they now have
        #[arg(long, conflicts_with_all = ["ScrapChoice", "value", "dry_run", "if_version"])]
        edited: bool,
        #[command(flatten)]
        reopening: Reopening,
        #[command(flatten)]
        caution: Caution,
    },
    /// Delete scrap for good, and print how many pieces that was
    #[command(after_help = example!("scrap drop --reason late", "scrap drop --all"))]
    Drop {
        #[command(flatten)]
        choice: ScrapChoice,
        #[command(flatten)]
        caution: Caution,
    },
}

impl Verb {
    pub async fn run(self, place: &HostArgs) -> Outcome {
        place.link(Offline::Open, async |link| self.run_on(link, place.json).await).await
    }

    async fn run_on(self, link: &mut Link, json: bool) -> Outcome {
        let get = |path: &str| Call::new(Method::GET, path);
        let post = |path| Call::new(Method::POST, path);
        let call = match self {
            Self::List { choice, newest: None } => return list(link, &choice, json).await,
            Self::List { choice, newest: max } => {
                let paging = ScrapPaging { from: None, newest: true };
                let call = get("scrap/page").with(&choice).with(&PageSize { max }).with(&paging);
                for piece in parse::<ScrapPage>(&link.finish(&call).await?)?.scrap {
                    let line = serde_json::to_vec(&piece).expect("it is plain data");
                    if json { output::value(&line) } else { output::line(in_one_line(&line)?) }?;
                }
                return Ok(Exit::Done);
            }
            Self::Summary(choice) => {
                let body = link.finish(&get("scrap/summary").with(&choice)).await?;
                return output::reply(&body, json, tabulate);
            }
            Self::Show { id } => {
                let body = link.finish(&get(&format!("scrap/{id}"))).await?;
                return output::reply(&body, json, |it| Vec::from_iter(describe(&it)).join("\n"));
            }
            Self::Replay { value: Some(value), .. } if value.is_empty() => {
                return Err(Failure::usage("the corrected value is empty"));
            }
            Self::Replay { edited: true, reopening, .. } => {
                // One byte too many has the host say what the limit is.
                post("scrap/replay-edited").with(&reopening).body(read_stdin(MAX_BULK_BYTES + 1)?)
            }
            Self::Replay { choice, reopening, caution, .. } if caution.dry_run => {
                let call = get("scrap/preview-replay").with(&choice).with(&reopening);
                return output::reply(&link.finish(&call).await?, json, foretell);
            }
            Self::Replay { choice, value, reopening, caution, .. } => {
                let call = post("scrap/replay").with(&choice).with(&reopening);
                call.with(&caution.shown).body(value.unwrap_or_default().into_vec())
            }
            Self::Drop { choice, caution } if caution.dry_run => {
                let call = get("scrap/preview-drop").with(&choice);
                return output::reply(&link.finish(&call).await?, json, foretell);
            }
            Self::Drop { choice, caution } => post("scrap/drop").with(&choice).with(&caution.shown),
        };
        let body = link.finish(&call).await?;
        if !json {
            let done: Replayed = parse(&body)?;
            output::line(done.count)?;
            done.reasons().for_each(terminal::say);
        }
        output::if_json(&body, json)
    }
}

async fn list(link: &mut Link, choice: &ScrapChoice, json: bool) -> Outcome {
    let mut reply = link.send(&Call::new(Method::GET, "scrap").with(choice)).await?;
    // The reader may be a loop that runs a command on each piece, and so needs the store.
    let mut spool = tempfile::spooled_tempfile(SPOOL_BYTES);
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(if link.has_store() {
        Box::new(&mut spool)
    } else {
        Box::new(output::Stdout)
    });
    while let Some(line) = reply.line().await? {
        let written =
            if json { out.write_all(&line) } else { writeln!(out, "{}", in_one_line(&line)?) };
        written.map_err(output::failure)?;
    }
    out.flush().map_err(output::failure)?;
    drop(out);
    link.let_go().await;
    spool.rewind().map_err(output::failure)?;
    let mut out = BufWriter::new(output::Stdout);
    for line in BufReader::new(spool).lines() {
        line.and_then(|line| writeln!(out, "{line}")).map_err(output::failure)?;
    }
    out.flush().map_err(output::failure).map(|()| Exit::Done)
}

/// What a line for people shows of a piece. Reading no more than this keeps a listing quick.
#[derive(Deserialize)]
struct Headline<'a> {
    id: &'a str,
    time: &'a str,
    node: String,
    key: String,
    reason: &'a str,
    error: String,
}

fn in_one_line(json: &[u8]) -> Outcome<String> {
    let Headline { id, time, node, key, reason, error } = parse(json)?;
    Ok(printable(&format!("{id}  {time}  {node}  {}  {reason}  {error}", or_dash(&key))))
}

fn foretell(ScrapPreview { chosen, count, left, version }: ScrapPreview) -> String {
    let pieces = table::counted(count as u64, "piece");
    let mut lines = vec![format!("it would take {pieces}; the filter chooses {chosen}")];
    lines.extend(Replayed { count, left }.reasons());
    lines.push(format!("to do just that, give `--if-version {version}`"));
    lines.join("\n")
}

fn tabulate(tallies: Vec<ScrapTally>) -> String {
    let headings = ["node", "reason", "pieces", "oldest", "newest", "cause"];
    let rows = tallies.into_iter().map(|it| {
        let cause = it.cause.unwrap_or_else(|| "(others)".into());
        vec![it.node, it.reason.to_string(), it.count.to_string(), it.oldest, it.newest, cause]
    });
    table::render(&headings, rows)
}
