//! `host store`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use http::Method;

use super::call::{Call, parse};
use super::link::{HostArgs, Link, Offline};
use super::table::counted;
use super::{Exit, Failure, Outcome, output, terminal};
use crate::Error;
use crate::store::{Backup, Compacted, Report, Snapshot, Store};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Read every page and message, and name any damage
    #[command(after_help = example!("store check"))]
    Check,
    /// Copy the latest commit to a new data folder
    #[command(after_help = example!("store backup backups/monday"))]
    Backup {
        /// A folder that has no store yet
        dest: PathBuf,
    },
    /// Print every message, part, piece of scrap and name of state that can be read, as a line of JSON each
    #[command(after_help = example!("store export > saved.jsonl"))]
    Export,
    /// Give free pages back to the file system; a running host waits meanwhile
    #[command(after_help = example!("store compact"))]
    Compact,
}

impl Verb {
    pub async fn run(self, place: &HostArgs) -> Outcome {
        let json = place.json;
        let run = async |link: &mut Link| match &self {
            Self::Check => check(link, json).await,
            Self::Backup { dest } => backup(link, dest, json).await,
            Self::Export => export(link, json).await,
            Self::Compact => compact(link, json).await,
        };
        place.link(Offline::Fail, run).await
    }
}

fn contents(report: &Report) -> String {
    let (messages, parts) = (counted(report.messages, "message"), counted(report.parts, "part"));
    let scrap = format!("{} of scrap", counted(report.scrap, "piece"));
    let text = match report.state {
        0 => format!("{messages}, {parts} and {scrap}"),
        names => format!("{messages}, {parts}, {scrap} and {} of state", counted(names, "name")),
    };
    match report.uncertain {
        0 => text,
        uncertain => format!("{text}, of which {uncertain} may be finished already"),
    }
}

/// Fails if the store is damaged, and then ends with `note`.
fn verdict(report: &Report, note: String) -> Outcome {
    if report.damage.is_empty() {
        return Ok(Exit::Done);
    }
    let faults = report.damage.iter().map(|fault| format!("\n  {}", terminal::printable(fault)));
    let cause = format!("the store is damaged:{}", String::from_iter(faults));
    Err(Failure::failed(cause).note(note))
}

async fn check(link: &mut Link, json: bool) -> Outcome {
    let report: Report = match link.without_host(Snapshot::of_folder).await? {
        Some(snapshot) => {
            snapshot.check().map_err(|error| Failure::cannot("read the store", &error))?
        }
        None => link.fetch(&Call::new(Method::GET, "store/check")).await?,
    };
    if json {
        output::json(&report)?;
    } else if report.damage.is_empty() {
        let (contents, size) = (contents(&report), ByteSize(report.used_bytes));
        output::line(format!("the store is sound, and holds {contents}, in {size}"))?;
    }
    let fix = "`host store export` saves what is readable";
    verdict(&report, format!("{fix}: {}", contents(&report)))
}

async fn export(link: &mut Link, json: bool) -> Outcome {
    let mut out = BufWriter::new(output::Stdout);
    let report = match link.without_host(Snapshot::of_folder).await? {
        Some(snapshot) => snapshot.export(&mut out).map_err(output::failure)?,
        None => {
            let mut reply = link.send(&Call::new(Method::GET, "store/export")).await?;
            loop {
                let line = reply.line().await?.ok_or(Error::failed("the export broke off"))?;
                if line.starts_with(br#"{"type":"report""#) {
                    break parse(&line)?;
                }
                out.write_all(&line).map_err(output::failure)?;
            }
        }
    };
    out.flush().map_err(output::failure)?;
    if json {
        output::json(&report)?;
    }
    verdict(&report, format!("the export has all that is readable: {}", contents(&report)))
}

async fn backup(link: &mut Link, dest: &Path, json: bool) -> Outcome {
    let failed = |error| Failure::cannot(&format!("back up to {}", dest.display()), &error);
    let snapshot = link.without_host(Snapshot::of_folder).await?;
    let mut backup = Backup::create(dest).map_err(Failure::failed)?;
    if let Some(snapshot) = snapshot {
        snapshot.dump(&mut backup).map_err(failed)?;
    } else {
        let fetch = async {
            let mut reply = link.send(&Call::new(Method::GET, "store/rows")).await?;
            while let Some(chunk) = reply.chunk().await? {
                backup.write_all(&chunk).map_err(failed)?;
            }
            Ok::<_, Failure>(())
        };
        if let Err(failure) = fetch.await {
            // A host that meets a damaged row on the way can only break the stream off.
            if let Ok(report) = link.fetch(&Call::new(Method::GET, "store/check")).await {
                verdict(&report, "save what is readable with `host store export`".into())?;
            }
            return Err(failure);
        }
    }
    let copied = backup.finish().map_err(failed)?;
    let size = ByteSize(copied.used_bytes);
    output::report(&copied, json, format!("copied {size} to {}", dest.display()))
}

async fn compact(link: &mut Link, json: bool) -> Outcome {
    let compacted: Compacted = match link.without_host(Store::open).await? {
        Some(store) => store.compact().map_err(Error::from)?.unwrap_or_default(),
        None => link.fetch(&Call::new(Method::POST, "store/compact")).await?,
    };
    let (before, after) = (ByteSize(compacted.bytes_before), ByteSize(compacted.bytes_after));
    output::report(&compacted, json, format!("the store took {before}, and now takes {after}"))
}
