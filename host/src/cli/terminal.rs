//! Standard error, which logs, reports and the progress bar share.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::logging;
use crate::Client;
use crate::terminal::escape;
pub(super) use crate::terminal::printable;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const PROGRESS_STYLE: &str = "{wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left";

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Writes above the progress bar. Its own errors have nowhere to go, so it drops them.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // JSON leaves some control characters as they are.
        let spelt = logging::is_json().then(|| escape(bytes));
        let write = || drop(io::stderr().write_all(spelt.as_ref().map_or(bytes, String::as_bytes)));
        let bar = BAR.lock().clone();
        bar.map_or_else(write, |bar| bar.suspend(write));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Tells people something. In a log of JSON it is a line like any other.
pub fn say(text: impl Display) {
    if logging::is_json() {
        return tracing::info!("{text}");
    }
    _ = Stderr.write_all(escape(format!("{text}\n").as_bytes()).as_bytes());
}

/// Says what is no failure, and may quote users' text.
pub fn note(text: String) {
    say(format!("note: {}", printable(&text)));
}

/// On a terminal, shows a bar while the host has files left to read. It returns when the host has
/// stopped. A host that `writes_stdout` to the terminal gets none, as its lines would tear it.
pub async fn show_progress(host: &Client, writes_stdout: bool) {
    if logging::is_json()
        || !io::stderr().is_terminal()
        || (writes_stdout && io::stdout().is_terminal())
    {
        return;
    }
    let style = ProgressStyle::with_template(PROGRESS_STYLE).expect("the template is valid");
    while let Ok(status) = host.overview(0).await {
        let sources = status.nodes.iter().filter_map(|node| node.progress);
        let (read, all) = sources.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        if read < all {
            let new = || ProgressBar::new(all).with_style(style.clone()).with_position(read);
            let bar = BAR.lock().get_or_insert_with(new).clone();
            bar.set_length(all);
            bar.set_position(read);
        } else {
            hide_progress();
        }
        tokio::time::sleep(PROGRESS_INTERVAL).await;
    }
    hide_progress();
}

fn hide_progress() {
    BAR.lock().take().inspect(|bar| bar.finish_and_clear());
}

pub fn cut_to(chars: usize, line: String) -> String {
    match line.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
