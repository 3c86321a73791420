//! A file's life, templated sinks, and the stages that decode and encode.

mod convert;
mod drop_folder;
mod sinks;

use crate::support::Folder;

/// The names in a folder, hidden ones too.
fn names(folder: &Folder, path: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder.path(path)).into_iter().flatten();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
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
