//! A file's life, templated sinks, and the stages that decode and encode.

mod convert;
mod drop_folder;
mod sinks;
mod xlsx;
mod xml;

use crate::support::{Folder, Ran, eventually};

/// Reads the file `name` with these `settings` of a source, and returns the values that come out.
fn read(name: &str, settings: &str, content: impl AsRef<[u8]>) -> (Vec<String>, Ran) {
    let folder = reader(name, settings);
    folder.write(name, content);
    let ran = folder.run(&["run", "--once"]);
    (folder.lines("out.jsonl"), ran)
}

fn reader(name: &str, settings: &str) -> Folder {
    Folder::with_config(&reader_config(name, settings))
}

fn reader_config(name: &str, settings: &str) -> String {
    format!("sinks.out.file = 'out.jsonl'\n[sources.in]\nfile = '{name}'\nto = 'out'\n{settings}")
}

/// Kills the host a few times, each once it has written more, and then lets it finish.
fn run_through_kills(folder: &Folder) {
    let written = || std::fs::metadata(folder.path("out.jsonl")).map_or(0, |file| file.len());
    for _ in 0..4 {
        let (before, mut host) = (written(), folder.spawn(&["run", "--once"]));
        eventually("some work", || {
            (written() > before + 400_000 || host.has_ended()).then_some(())
        });
        host.kill();
    }
    folder.run(&["run", "--once"]).ok();
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
fn assert_refused(config: &str, parts: &[&str]) {
    assert_mentions(&Folder::with_config(config).run(&["check"]).exits(2).stderr, parts);
}
