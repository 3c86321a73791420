//! Builders in each language, durable, from file to file: their rates, and their starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::assembly::{invoice, part, write_parts};
use crate::host::{Job, host, plugin, scratch, stdout_of};
use crate::report::{median_of_runs, rate, row, timed};
use crate::support::process::installed;

const BUILDS: usize = 200_000;
const PARTS: usize = 3 * BUILDS;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn check(products: &Path, expected: &[String]) {
    let products = fs::read_to_string(products).unwrap();
    let mut products = Vec::from_iter(products.lines());
    products.sort_unstable();
    assert!(products == expected, "the products are wrong");
}

fn assemble(name: &str, input: &Path, expected: &[String]) -> Duration {
    let job = Job::new(&format!(
        "plugins.builder.path = {:?}
        sources.parts = {{ file = {input:?}, to = 'builds' }}
        conveyors.builds = {{ key = 'InvoiceNo', builder = 'builder', ready = {{ count = 3 }}, to = 'out' }}
        sinks.out.file = 'out.jsonl'",
        plugin(name)
    ));
    let took = job.run_once();
    check(&job.path("out.jsonl"), expected);
    took
}

/// With recovery on, and a snapshot each second.
fn bytewax(python: &Path, input: &Path, expected: &[String]) -> Duration {
    let folder = scratch();
    fs::write(folder.path().join("job.py"), include_str!("bytewax_invoices.py")).unwrap();
    fs::hard_link(input, folder.path().join("parts.jsonl")).unwrap();
    let run = |words: &str| {
        stdout_of(Command::new(python).arg("-m").args(words.split(' ')).current_dir(&folder));
    };
    run("bytewax.recovery . 1");
    let took = timed(|| run("bytewax.run job:flow -r . -s 1 -b 0"));
    check(&folder.path().join("out.jsonl"), expected);
    took
}

/// The times to a first product: with nothing in the cache, with all of it, and from an edit.
fn starts(language: &str, sample: &str, file: &str, target: Option<f64>) {
    let folder = scratch();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("one.jsonl"), part(0, 0)).unwrap();
    let first_product = |wasm: &Path| {
        let mut run = host("run --key InvoiceNo --input one.jsonl --plugin");
        run.arg(wasm).current_dir(&folder).env("XDG_CACHE_HOME", path("cache"));
        timed(|| assert!(stdout_of(&mut run).starts_with(r#"{"invoice":"0""#)))
    };
    let cold = first_product(&plugin(sample));
    let cached = median_of_runs(|| first_product(&plugin(sample)));
    let (name, ratio) = (format!("{language}, cached start"), cold.div_duration_f64(cached));
    row(&name, &format!("{cached:.0?}"), &format!("cold, {cold:.2?}"), ratio, target);

    let source = fs::read_to_string(root().join("plugins").join(sample).join(file)).unwrap();
    fs::write(path(file), source.replace("is not a number", "is no number")).unwrap();
    let mut build = Command::new(root().join("scripts/with-tools"));
    build.args([env!("CARGO_BIN_EXE_host"), "plugin", "build", "--out", "edited.wasm"]);
    let built = timed(|| drop(stdout_of(build.current_dir(&folder))));
    let edited = built + first_product(&path("edited.wasm"));
    println!(
        "| {language}, from an edit to a product | {edited:.2?} | its build, {built:.2?} | | |"
    );
}

pub fn rates() {
    let folder = scratch();
    let input = folder.path().join("parts.jsonl");
    write_parts(&input, BUILDS);
    let mut invoices = Vec::from_iter((0..BUILDS).map(invoice));
    invoices.sort_unstable();

    let packages = ["bytewax-0.21.1", "3.12", "bytewax==0.21.1", "orjson==3.11.*"];
    let python = installed("pip-install", &packages).join("python");
    let peer = rate("Bytewax", PARTS, || bytewax(&python, &input, &invoices)).show();
    for (language, name, target) in [
        ("Rust", "invoice", None),
        ("C", "invoice-c", None),
        ("JavaScript", "invoice-js", Some(0.7)),
        ("Python", "invoice-py", Some(1.0)),
    ] {
        rate(language, PARTS, || assemble(name, &input, &invoices)).against(peer, target);
    }

    let counts = vec!["3".to_owned(); BUILDS];
    let count = |language, name| rate(language, PARTS, || assemble(name, &input, &counts));
    let rust = count("Rust, only counting", "counter").show();
    count("JavaScript, only counting", "counter-js").against(rust, 0.2);
    count("Python, only counting", "counter-py").against(rust, 0.2);

    starts("JavaScript", "invoice-js", "plugin.ts", None);
    starts("Python", "invoice-py", "plugin.py", Some(10.0));
}
