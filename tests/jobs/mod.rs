//! The whole jobs of docs/examples, against mocks, with the host killed at random.
//!
//! `SEED` in the environment chooses other moments for the kills.

mod hourly;
mod nightly;
mod orders;
mod quotes;

use std::time::Duration;

use fastrand::Rng;

use crate::support::{Folder, root, setting};

fn random() -> Rng {
    Rng::with_seed(setting("SEED", 1))
}

fn example_file(example: &str, name: &str) -> String {
    std::fs::read_to_string(root().join("docs/examples").join(example).join(name)).unwrap()
}

/// A folder with the example's `host.toml`, in which each text of `stand_ins` is replaced.
fn example(name: &str, stand_ins: &[(&str, &str)]) -> Folder {
    let replace = |config: String, (written, real): &(&str, &str)| {
        assert!(config.contains(written), "{name} has no {written}");
        config.replace(written, real)
    };
    Folder::with_config(&stand_ins.iter().fold(example_file(name, "host.toml"), replace))
}

/// Kills `host run --once` ever later, so that the kills spread over a run however fast the machine
/// is, until a run ends by itself.
fn run_once_with_kills(folder: &Folder, random: &mut Rng) {
    let mut longest = Duration::from_millis(20);
    loop {
        let host = folder.spawn(&["run", "--once"]);
        std::thread::sleep(longest.mul_f64(0.5 + random.f64() / 2.0));
        let ran = host.kill();
        if let Some(code) = ran.code {
            // 3 says that this run made scrap, which an earlier one may have made instead.
            assert!(matches!(code, 0 | 3), "{ran:?}");
            return;
        }
        assert!(longest < Duration::from_secs(60), "it never ended; stderr:\n{}", ran.stderr);
        longest = longest.mul_f64(1.25);
    }
}

fn money(pence: usize) -> String {
    format!("{}.{:02}", pence / 100, pence % 100)
}

#[track_caller]
fn assert_same_in_any_order(mut found: Vec<String>, mut expected: Vec<String>) {
    found.sort();
    expected.sort();
    assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}

#[track_caller]
fn assert_no_scrap(folder: &Folder) {
    assert_eq!(folder.run(&["scrap", "list", "--json"]).stdout, "");
}
