//! Durable assembly beside Flink, as the slope between two sizes, which leaves out each one's start.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use tempfile::TempDir;

use crate::assembly::{check_products, job_on, write_parts};
use crate::host::{peak_memory, scratch, stdout_of};
use crate::report::{Figure, RUNS, median};
use crate::support::process::installed;

const BUILDS: [usize; 2] = [1_000_000, 4_000_000];
const OPENED_PACKAGES: [&str; 8] =
    ["lang", "util", "nio", "net", "io", "math", "time", "util.concurrent"];

/// A whole process's time and peak memory.
type Run = (Duration, ByteSize);

fn run(command: &mut Command) -> Run {
    let (began, mut memory) = (Instant::now(), ByteSize(0));
    let mut process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    loop {
        memory = peak_memory(&process).unwrap_or(memory);
        if let Some(status) = process.try_wait().unwrap() {
            assert!(status.success(), "{command:?}: {status}");
            return (began.elapsed(), memory);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

struct Flink {
    java: PathBuf,
    jars: PathBuf,
    classes: TempDir,
}

impl Flink {
    fn install() -> Self {
        let jdk = installed("conda-install", &["openjdk-17", "openjdk=17"]);
        let packages = ["flink-2.3.0", "3.12", "apache-flink-libraries==2.3.0"];
        let jars = installed("pip-install", &packages)
            .join("../lib/python3.12/site-packages/pyflink/lib/*");
        let classes = scratch();
        let mut compile = Command::new(jdk.join("javac"));
        compile.args(["-proc:none", "-Xlint:all,-serial,-path", "-Werror", "-cp"]).arg(&jars);
        compile.arg("-d").arg(classes.path());
        stdout_of(
            compile.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/flink/Invoices.java")),
        );
        Self { java: jdk.join("java"), jars, classes }
    }

    fn assemble(&self, input: &Path, builds: usize) -> Run {
        let folder = scratch();
        let class_path = std::env::join_paths([self.classes.path(), &self.jars]).unwrap();
        let mut java = Command::new(&self.java);
        java.args(["-Xmx4g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true"]);
        java.arg(format!("-Djava.io.tmpdir={}", folder.path().display()));
        java.args(OPENED_PACKAGES.map(|it| format!("--add-opens=java.base/java.{it}=ALL-UNNAMED")));
        let run = run(java.arg("-cp").arg(class_path).arg("Invoices").args([input, folder.path()]));
        let files =
            walkdir::WalkDir::new(folder.path().join("out")).into_iter().map(Result::unwrap);
        let committed = files.filter(|it| it.file_name().to_string_lossy().starts_with("part-"));
        let products =
            String::from_iter(committed.map(|it| fs::read_to_string(it.path()).unwrap()));
        check_products(&products, builds);
        run
    }
}

fn in_millrace(input: &Path, builds: usize) -> Run {
    let job = job_on(input);
    let run = run(&mut job.command("run --once"));
    check_products(&fs::read_to_string(job.path("out.jsonl")).unwrap(), builds);
    run
}

pub fn rates() {
    let (flink, folder) = (Flink::install(), scratch());
    let inputs = BUILDS.map(|builds| {
        let input = folder.path().join(format!("{builds}.jsonl"));
        write_parts(&input, builds);
        (input, builds)
    });
    let slope = |name, assemble: &dyn Fn(&Path, usize) -> Run| {
        let [(small, _), (large, memory)] = inputs.each_ref().map(|(input, builds)| {
            let (times, memory): (Vec<_>, Vec<_>) =
                (0..RUNS).map(|_| assemble(input, *builds)).unzip();
            (median(times), memory.into_iter().max().unwrap())
        });
        println!(
            "| {name}: 3 and 12 million parts | {small:.1?} and {large:.1?}, in {memory} | | | |"
        );
        let per_second = (3 * (BUILDS[1] - BUILDS[0])) as f64 / (large - small).as_secs_f64();
        Figure { name, per_second }
    };
    let theirs = slope("Flink", &|input, builds| flink.assemble(input, builds)).show();
    slope("Millrace", &in_millrace).against(theirs, 2.0);
}
