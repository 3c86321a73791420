//! On real threads and the real clock.

use std::fs;
use std::sync::Arc;

use millrace::End;
use parking_lot::{Condvar, Mutex};

use crate::support::endpoint::Endpoint;
use crate::support::traffic::*;
use crate::support::{Folder, Simulation, root};

async fn run_to_its_end(folder: &Folder) {
    let host = folder.setup().once().start().await.unwrap();
    let summary = tokio::time::timeout(120 * SECOND, host.ended()).await.unwrap().unwrap();
    assert_eq!(summary.end, End::Exhausted);
    assert!(summary.nodes.iter().all(|node| node.books.scrapped == 0), "{summary:?}");
}

#[tokio::test]
async fn four_workers_are_at_work_at_the_same_time() {
    // It answers only once four requests are waiting together.
    let waiting = Arc::new((Mutex::new(0), Condvar::new()));
    let server = Endpoint::with_status(move |_, _| {
        let (mut count, arrival) = (waiting.0.lock(), &waiting.1);
        *count += 1;
        arrival.notify_all();
        if arrival.wait_while_for(&mut count, |it| *it < 4, 20 * SECOND).timed_out() {
            408
        } else {
            200
        }
    });
    let folder = Folder::with_config(&server.fill(
        r#"
        plugins.post = { path = "@reach", allow.http = "ADDRESS", limits.time = "1m" }
        sources.lines = { file = "in.txt", to = "post" }
        stages.post = { plugin = "post", workers = 4, to = "out" }
        sinks.out.file = "out.txt"
    "#,
    ));
    folder.write(
        "in.txt",
        server.fill(&String::from_iter((1..=12).map(|n| format!("post URL {n}\n")))),
    );
    run_to_its_end(&folder).await;
    assert_eq!(folder.lines("out.txt"), Vec::from_iter((1..=12).map(|n| format!("200 {n}"))));
}

#[tokio::test]
async fn a_source_four_workers_and_a_counter_on_synchronous_pipes_end_by_themselves() {
    let folder = Folder::with_config(
        r#"
        plugins.sequence = { path = "@sequence", config = { last = 1000 } }
        plugins.bucket = { path = "@unruly", config.fail_on = { value = "1000", kind = "emit:default:1" } }
        plugins.count.path = "@count"
        sources.numbers = { plugin = "sequence", to = "bucket" }
        stages.bucket = { plugin = "bucket", workers = 4, buffer = 0, to = "count" }
        stages.count = { plugin = "count", buffer = 0, to = "out" }
        sinks.out.file = "out.txt"
    "#,
    );
    run_to_its_end(&folder).await;
    let lines = folder.lines("out.txt");
    let counts = lines.iter().map(|line| line.split_once(' ').unwrap().1.parse::<u32>().unwrap());
    assert_eq!((&*lines[0], counts.sum()), ("1 2", 1000));
}

fn files_under(folder: &std::path::Path) -> Vec<String> {
    let files = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    let files = files.filter(|entry| entry.file_type().is_file());
    files.map(|it| it.path().strip_prefix(folder).unwrap().to_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_thumbnail_example_halves_every_image() {
    let example = root().join("plugins/thumbnail");
    let config = fs::read_to_string(example.join("host.toml")).unwrap();
    let folder =
        Folder::with_config(&config.replace("../../target/plugins/thumbnail.wasm", "@thumbnail"));
    for name in files_under(&example.join("in")) {
        folder.write(&format!("in/{name}"), fs::read(example.join("in").join(&name)).unwrap());
    }
    run_to_its_end(&folder).await;
    assert_eq!(
        files_under(&folder.path("out")),
        ["dusk.jpg", "glow.jpg", "patterns%2Fsquares.png", "wheel.png"]
    );
    let png_size = |name: &str| {
        let file = fs::read(folder.path(name)).unwrap();
        [16, 20].map(|at| u32::from_be_bytes(file[at..at + 4].try_into().unwrap()))
    };
    assert_eq!(png_size("out/wheel.png"), png_size("in/wheel.png").map(|side| side.div_ceil(2)));
}

#[test]
fn a_key_cannot_name_a_file_outside_its_folder() {
    let mut host = Simulation::new("queues.q.to = 'small'\nsinks.small.file = 'a/b/out/{key}'");
    let absolute = host.folder.path("a/absolute").display().to_string();
    let keys = ["..", ".", "../up", "x/../../up", r"..\up", &absolute];
    put(&mut host, "q", keys.map(|key| (key, "image")));
    let written = files_under(&host.folder.path("a"));
    assert_eq!(written.len(), keys.len());
    assert!(
        written.iter().all(|it| it.strip_prefix("b/out/").is_some_and(|name| !name.contains('/')))
    );
}
