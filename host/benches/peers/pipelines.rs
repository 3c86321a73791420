//! Stages, workers and the looper.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::assembly::{lines, part};
use crate::host::{Job, plugin, scratch, stdout_of};
use crate::report::{Figure, rate, timed};

const LINES: usize = 2_000_000;
const HASHED: usize = 15_000;
const IMAGES: usize = 96;
const TASKS: usize = 1_000_000;

/// What the `pick` plugin does.
const PICK: &str = r#"select(.Quantity != 0 and .Quantity != "0") | {invoice: .InvoiceNo, quantity: .Quantity, price: .UnitPrice}"#;

pub fn rates() {
    let folder = scratch();
    let parts: Vec<_> = (0..LINES).map(|key| part(key, 0)).collect();
    let (few, many) = (folder.path().join("few.jsonl"), folder.path().join("many.jsonl"));
    std::fs::write(&few, lines(&parts[..HASHED])).unwrap();
    std::fs::write(&many, lines(&parts)).unwrap();
    workers(&few);
    transform(&parts, &many);
    thumbnails();
    looper();
}

/// Runs a file through one stage, and returns the time and the output.
pub fn through_stage(input: &Path, name: &str, workers: usize) -> (Duration, Vec<u8>) {
    let stage = format!(
        "plugins.it.path = {:?}
        stages.stage = {{ plugin = 'it', workers = {workers}, to = 'out' }}",
        plugin(name)
    );
    through(input, &stage)
}

/// `stage` is the config of a stage of that name.
fn through(input: &Path, stage: &str) -> (Duration, Vec<u8>) {
    let job = Job::new(&format!(
        "{stage}
        sources.lines = {{ file = {input:?}, to = 'stage' }}
        sinks.out.file = 'out.jsonl'"
    ));
    (job.run_once(), std::fs::read(job.path("out.jsonl")).unwrap())
}

/// The time, if the output is the same as every other that `expected` has been given.
fn agreeing(expected: &mut Option<Vec<u8>>, (took, output): (Duration, Vec<u8>)) -> Duration {
    assert!(
        !output.is_empty() && *expected.get_or_insert_with(|| output.clone()) == output,
        "the outputs differ"
    );
    took
}

fn workers(input: &Path) {
    let mut expected = None;
    let mut with = |workers| agreeing(&mut expected, through_stage(input, "spin", workers));
    let one = rate("A CPU-bound stage, one worker", HASHED, || with(1)).show();
    rate("The same, two workers", HASHED, || with(2)).against(one, 1.8);
}

#[derive(serde::Deserialize, serde::Serialize)]
struct Picked<'a> {
    #[serde(borrow, rename(deserialize = "InvoiceNo"))]
    invoice: &'a RawValue,
    #[serde(borrow, rename(deserialize = "Quantity"))]
    quantity: &'a RawValue,
    #[serde(borrow, rename(deserialize = "UnitPrice"))]
    price: &'a RawValue,
}

fn pick_natively(input: &Path, output: &Path) {
    let (mut reader, mut line) = (BufReader::new(File::open(input).unwrap()), String::new());
    let mut writer = BufWriter::new(File::create(output).unwrap());
    while reader.read_line(&mut line).unwrap() > 0 {
        let picked: Picked = serde_json::from_str(&line).unwrap();
        if !matches!(picked.quantity.get(), "0" | r#""0""#) {
            serde_json::to_writer(&mut writer, &picked).unwrap();
            writer.write_all(b"\n").unwrap();
        }
        line.clear();
    }
    writer.flush().unwrap();
}

fn run_jq(program: &str, input: &Path, output: &Path) {
    let output = File::create(output).unwrap();
    stdout_of(Command::new(program).args(["-c", PICK]).arg(input).stdout(output));
}

/// It is slower, so it gets fewer lines. It writes `1.50` as `1.5`, so its output is read to be checked.
fn debian_jq(values: &[String], expected: &[u8]) -> Figure {
    let program = std::env::var("DEBIAN_JQ").expect("DEBIAN_JQ is set; run `make bench`");
    let (folder, values) = (scratch(), &values[..LINES / 8]);
    let (input, output) = (folder.path().join("in"), folder.path().join("out"));
    std::fs::write(&input, lines(values)).unwrap();
    let read = |text: &[u8]| {
        let picks = serde_json::Deserializer::from_slice(text).into_iter().take(values.len());
        let fields =
            |it: Value| (it["invoice"].clone(), it["quantity"].clone(), it["price"].as_f64());
        Vec::from_iter(picks.map(Result::unwrap).map(fields))
    };
    let run = || {
        let took = timed(|| run_jq(&program, &input, &output));
        assert!(read(&std::fs::read(&output).unwrap()) == read(expected));
        took
    };
    rate("`jq -c`, Debian's", values.len(), run).show()
}

fn transform(values: &[String], input: &Path) {
    let (mut expected, output) = (None, input.with_extension("out"));
    let mut peer =
        |run: &dyn Fn()| agreeing(&mut expected, (timed(run), std::fs::read(&output).unwrap()));
    let jq = rate("`jq -c`, 1.8", LINES, || peer(&|| run_jq("jq", input, &output))).show();
    let native = rate("The same transform in native Rust", LINES, || {
        peer(&|| pick_natively(input, &output))
    })
    .show();
    let ours = rate("The same in a plugin, file to file", LINES, || {
        agreeing(&mut expected, through_stage(input, "pick", 1))
    });
    let stage = rate("The same in a `jq` stage, file to file", LINES, || {
        agreeing(
            &mut expected,
            through(input, &format!("stages.stage = {{ jq = '{PICK}', to = 'out' }}")),
        )
    });
    stage.against(jq, 3.0);
    let debian_jq = debian_jq(values, &expected.unwrap());
    ours.against(debian_jq, 8.0).against(jq, 8.0).against(native, 0.5);
}

fn thumbnails() {
    let folder = scratch();
    let shell =
        |script: &str| stdout_of(Command::new("sh").args(["-ec", script]).current_dir(&folder));
    shell(&format!(
        "mkdir in; for n in 0 1 2 3; do magick -size 1600x1200 -seed $n plasma: -quality 85 $n.jpg; done
        for n in $(seq {IMAGES}); do cp $((n % 4)).jpg in/$n.jpg; done"
    ));
    let check = |out: &Path| {
        let sizes = shell(&format!("magick identify -ping -format '%wx%h ' {out:?}/*.jpg"));
        assert_eq!(sizes, "800x600 ".repeat(IMAGES));
    };
    let magick = rate("ImageMagick under `xargs -P2`", IMAGES, || {
        shell("rm -rf out; mkdir out");
        let took = timed(|| drop(shell("ls in | xargs -P2 -I{} magick in/{} -resize 50% out/{}")));
        check(&folder.path().join("out"));
        took
    })
    .show();
    let ours = || {
        let job = Job::new(&format!(
            "plugins.thumbnail.path = {:?}
            sources.images = {{ file = {:?}, to = 'halve' }}
            stages.halve = {{ plugin = 'thumbnail', workers = 4, to = 'out' }}
            sinks.out.file = 'out/{{key}}'",
            plugin("thumbnail"),
            folder.path().join("in/*.jpg")
        ));
        let took = job.run_once();
        check(&job.path("out"));
        took
    };
    rate("Thumbnails of 1600x1200 JPEGs", IMAGES, ours).against(magick, None);
}

fn looper() {
    let tasks = rate("Looper tasks into a queue, 100 a fetch", TASKS, || {
        let job = Job::new(&format!(
            "plugins.sequence = {{ path = {:?}, config.last = {TASKS} }}
            loopers.tasks = {{ plugin = 'sequence', to = 'done' }}
            queues.done = {{}}",
            plugin("sequence")
        ));
        let took = job.run_once();
        assert_eq!(stdout_of(&mut job.command("queue size done")).trim(), TASKS.to_string());
        took
    })
    .show();
    println!("| The looper's overhead for each task | {:.0} ns | | | |", 1e9 / tasks.per_second);
}
