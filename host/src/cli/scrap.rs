//! `host scrap`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStringExt;

use http::Method;
use serde_json::Value;

use super::call::{Call, parse};
use super::link::{Link, Offline, Place};
use super::scrap_report::describe;
use super::terminal::printable;
use super::{Exit, Failure, Outcome, output};
use crate::api::params::ScrapChoice;
use crate::message::{Id, ScrapView};

/// How much of a listing waits in memory for the store to close. The rest waits in a file.
const SPOOL_BYTES: usize = 16 << 20;

/// Look at what could not go on, and replay or drop it, whether or not a host is running
#[derive(clap::Args)]
#[command(after_help = example!("scrap list", "scrap replay --node invoices --key 536365"))]
pub struct Scrap {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Print a line for each piece, node by node, oldest first
    #[command(after_help = example!("scrap list --reason expired"))]
    List {
        #[command(flatten)]
        choice: ScrapChoice,
    },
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
        #[arg(long, requires = "id", allow_negative_numbers = true)]
        value: Option<OsString>,
    },
    /// Delete scrap for good, and print how many pieces that was
    #[command(after_help = example!("scrap drop --reason late", "scrap drop --all"))]
    Drop {
        #[command(flatten)]
        choice: ScrapChoice,
    },
}

impl Scrap {
    pub async fn run(self) -> Outcome {
        self.place
            .link(Offline::Open, async |link| self.verb.run(link, self.place.json).await)
            .await
    }
}

impl Verb {
    async fn run(self, link: &mut Link, json: bool) -> Outcome {
        let call = match self {
            Self::List { choice } => return list(link, &choice, json).await,
            Self::Show { id } => {
                let body = link.finish(&Call::new(Method::GET, &format!("scrap/{id}"))).await?;
                if !json {
                    output::line(Vec::from_iter(describe(&parse(&body)?)).join("\n"))?;
                }
                return output::if_json(&body, json);
            }
            Self::Replay { value: Some(value), .. } if value.is_empty() => {
                return Err(Failure::new(Exit::Usage, "the corrected value is empty"));
            }
            Self::Replay { choice, value } => Call::new(Method::POST, "scrap/replay")
                .with(&choice)
                .body(value.unwrap_or_default().into_vec()),
            Self::Drop { choice } => Call::new(Method::POST, "scrap/drop").with(&choice),
        };
        let body = link.finish(&call).await?;
        if !json {
            output::line(&parse::<Value>(&body)?["count"])?;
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
        Box::new(io::stdout())
    });
    while let Some(line) = reply.line().await? {
        let written = if json {
            out.write_all(&line)
        } else {
            writeln!(out, "{}", in_one_line(&parse(&line)?))
        };
        written.map_err(output::failure)?;
    }
    out.flush().map_err(output::failure)?;
    drop(out);
    link.let_go().await;
    spool
        .rewind()
        .and_then(|()| io::copy(&mut spool, &mut io::stdout()))
        .map_err(output::failure)?;
    Ok(Exit::Done)
}

fn in_one_line(ScrapView { id, time, node, key, reason, error, .. }: &ScrapView) -> String {
    let key = if key.is_empty() { "-" } else { key };
    printable(&format!("{id}  {time}  {node}  {key}  {reason}  {error}"))
}
