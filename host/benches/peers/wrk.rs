//! The load generator `wrk`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::host::stdout_of;

/// The number of requests that a [`Load`]'s time is for.
pub const SCALE: usize = 1_000_000;

pub struct Load {
    pub answered: usize,
    pub time: Duration,
}

/// Sends requests for two seconds, all of which must succeed. `script` shapes them.
pub fn load(url: &str, connections: usize, script: Option<&Path>) -> Load {
    let mut wrk = Command::new("wrk");
    wrk.args(["--threads", "1", "--duration", "2s", "--connections", &connections.to_string()]);
    wrk.args(script.iter().flat_map(|script| [Path::new("--script"), script]));
    let report = stdout_of(wrk.arg(url));
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let words = Vec::from_iter(report.split_whitespace());
    let place = |word| words.iter().position(|it| *it == word).unwrap();
    let per_second: f64 = words[place("Requests/sec:") + 1].parse().unwrap();
    Load {
        answered: words[place("requests") - 1].parse().unwrap(),
        time: Duration::from_secs_f64(SCALE as f64 / per_second),
    }
}
