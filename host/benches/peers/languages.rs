//! The `invoice` builder in each language: its rate, and its start.

use std::path::Path;
use std::time::Duration;

use crate::assembly::{lines, part};
use crate::host::{host, plugin, scratch, stdout_of};
use crate::report::{median_of_runs, rate, row, timed};

const BUILDS: usize = 20_000;

/// A one-line run, with the compiled code cached under `cache`.
fn run(name: &str, input: &Path, cache: &Path) -> (Duration, String) {
    let mut command = host("run --key InvoiceNo --plugin");
    command.arg(plugin(name)).arg("--input").arg(input).env("XDG_CACHE_HOME", cache);
    let mut products = String::new();
    (timed(|| products = stdout_of(&mut command)), products)
}

pub fn rates() {
    let folder = scratch();
    let (one, many) = (folder.path().join("one.jsonl"), folder.path().join("many.jsonl"));
    std::fs::write(&one, part(0, 0)).unwrap();
    std::fs::write(
        &many,
        lines(&(0..10 * BUILDS).map(|at| part(at % BUILDS, at / BUILDS)).collect::<Vec<_>>()),
    )
    .unwrap();
    let mut expected = None;
    let languages = [
        ("Rust", "invoice", None),
        ("C", "invoice-c", None),
        ("JavaScript", "invoice-js", None),
        ("Python", "invoice-py", Some(10.0)),
    ];
    for (language, name, target) in languages {
        let mut cache = scratch();
        let cold = median_of_runs(|| {
            cache = scratch();
            run(name, &one, cache.path()).0
        });
        let cached = median_of_runs(|| run(name, &one, cache.path()).0);
        let totalled = || {
            let (took, products) = run(name, &many, cache.path());
            assert!(
                products.lines().count() == BUILDS
                    && *expected.get_or_insert_with(|| products.clone()) == products
            );
            took
        };
        rate(language, 10 * BUILDS, totalled).show();
        row(
            &format!("{language}, cached start"),
            &format!("{cached:.0?}"),
            &format!("cold, {cold:.2?}"),
            cold.div_duration_f64(cached),
            target,
        );
    }
}
