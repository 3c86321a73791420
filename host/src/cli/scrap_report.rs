//! Tells of scrap on standard error, as a run makes it.

use std::io;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};

use super::inspect::value_of;
use super::logging;
use super::terminal::{self, cut_to, printable};
use crate::Setup;
use crate::message::{Millis, Scrap, ScrapView};

/// How many pieces are shown when a store keeps them all.
const SHOWN_WITH_STORE: u64 = 5;
/// How much of each is shown then.
const BRIEF_LINES: usize = 4;
const BRIEF_CHARS: usize = 400;
/// After those, at most one piece is logged in this time.
const LOG_MILLIS: Millis = 10_000;
/// How far standard error may fall behind before the host waits for it.
const BACKLOG: usize = 4096;

enum News {
    Piece(String, Box<Scrap>),
    /// From now on, only samples are logged.
    Enough,
    /// A piece without its messages, and how many the run has made.
    Sample(String, Box<Scrap>, u64),
    End,
}

/// Prints on a thread of its own, so that a slow terminal does not hold up the host. Dropping it
/// waits until all is printed.
pub struct ScrapReport {
    news: Sender<News>,
    printer: Option<JoinHandle<()>>,
}

impl ScrapReport {
    /// `list` is the command that lists the stored scrap, if a store keeps it.
    pub fn attach(setup: Setup, list: Option<String>) -> io::Result<(Setup, Self)> {
        let (news, received) = crossbeam_channel::bounded(BACKLOG);
        let most = if list.is_some() { SHOWN_WITH_STORE } else { u64::MAX };
        let thread = std::thread::Builder::new().name("scrap-report".into());
        let printer = Some(thread.spawn(move || print(&received, list.as_deref()))?);
        let (sender, seen, told) = (news.clone(), AtomicU64::new(0), AtomicI64::new(0));
        let setup = setup.on_scrap(move |node, scrap| match seen.fetch_add(1, Ordering::Relaxed) {
            seen if seen < most => {
                _ = sender.send(News::Piece(node.to_owned(), scrap.clone().into()))
            }
            seen if seen == most => {
                told.store(scrap.time, Ordering::Relaxed);
                _ = sender.send(News::Enough)
            }
            seen if scrap.time.saturating_sub(told.load(Ordering::Relaxed)).abs() >= LOG_MILLIS => {
                told.store(scrap.time, Ordering::Relaxed);
                let piece = scrap.without_messages().into();
                _ = sender.try_send(News::Sample(node.to_owned(), piece, seen + 1))
            }
            _ => {}
        });
        Ok((setup, Self { news, printer }))
    }
}

impl Drop for ScrapReport {
    fn drop(&mut self) {
        _ = self.news.send(News::End);
        self.printer.take().map(JoinHandle::join);
    }
}

fn print(news: &Receiver<News>, list: Option<&str>) {
    while let Ok(first) = news.recv() {
        let (mut lines, mut has_ended) = (Vec::new(), false);
        for news in [first].into_iter().chain(news.try_iter().take(BACKLOG)) {
            match (news, list) {
                (News::Sample(node, scrap, so_far), _) => {
                    log(&scrap.view(&node), Some(so_far), false)
                }
                (News::Piece(node, scrap), _) if logging::is_json() => {
                    log(&scrap.view(&node), None, list.is_none())
                }
                (News::Piece(node, scrap), None) => lines.extend(describe(&scrap.view(&node))),
                (News::Piece(node, scrap), Some(_)) => lines.extend(in_brief(&scrap.view(&node))),
                (News::Enough, Some(list)) => {
                    lines.push(format!(
                        "further scrap is only counted and sampled here; `{list}` shows it"
                    ));
                }
                _ => has_ended = true,
            }
        }
        if !lines.is_empty() {
            terminal::say(lines.join("\n"));
        }
        if has_ended {
            return;
        }
    }
}

/// Scrap that no store keeps is lost work, so it is an error, and has its messages.
fn log(scrap: &ScrapView, so_far: Option<u64>, is_only_copy: bool) {
    let ScrapView { id, node, key, reason, error, messages, .. } = scrap;
    let key = Some(key).filter(|key| !key.is_empty());
    if is_only_copy {
        let messages = serde_json::to_string(messages).expect("it is plain data");
        tracing::error!(node, key, %reason, %id, messages, "scrap: {error}");
    } else {
        tracing::warn!(node, key, %reason, %id, so_far, "scrap: {error}");
    }
}

/// One line on what happened, and one for each message, with its place and value.
pub fn describe(scrap: &ScrapView) -> impl Iterator<Item = String> {
    let ScrapView { node, key, reason, error, messages, .. } = scrap;
    let key = if key.is_empty() { String::new() } else { format!(", key `{key}`") };
    let messages = messages.iter().map(|message| {
        let notes = message.place.iter().chain([&message.label]).filter(|it| !it.is_empty());
        let notes: String = notes.map(|note| format!("{note}: ")).collect();
        format!("  {notes}{}", value_of(message))
    });
    let head = format!("scrap at `{node}`{key} ({reason}): {error}");
    [head].into_iter().chain(messages).map(|line| printable(&line))
}

pub fn in_brief(scrap: &ScrapView) -> Vec<String> {
    let more = (scrap.messages.len() + 1).checked_sub(BRIEF_LINES).filter(|&more| more > 0);
    let lines = describe(scrap).take(BRIEF_LINES).map(|line| cut_to(BRIEF_CHARS, line));
    lines.chain(more.map(|more| format!("  and {more} more"))).collect()
}
