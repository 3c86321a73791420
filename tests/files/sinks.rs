//! Sinks with placeholders in their paths.

use super::{assert_mentions, assert_refused};
use crate::support::{Folder, Running, eventually};

fn config(sink: &str) -> String {
    format!("sources.in = {{ file = 'in/*', key = 'id', to = 'out' }}\nsinks.out = {{ {sink} }}")
}

#[test]
fn a_dated_table_gets_its_header_once_over_several_runs() {
    let sink = "file = 'out/items-{time:%C}.csv', append = true, columns = ['name', 'id'], delimiter = ';'";
    let folder = Folder::with_config(&config(sink));
    for (name, text) in [("a", r#"{"id":1,"name":"=A1","more":0}"#), ("b", r#"{"id":-2}"#)] {
        folder.write(&format!("in/{name}.jsonl"), text);
        folder.run(&["run", "--once"]).ok();
    }
    assert_eq!(folder.lines("out/items-20.csv"), ["name;id", "'=A1;1", ";-2"]);
}

#[test]
fn a_file_for_each_message_takes_any_placeholder_and_a_missing_field_is_scrap() {
    let folder = Folder::with_config(&config("file = 'out/{$file.name}/{.to.city}-{key}.json'"));
    folder.write("in/a.jsonl", "{\"id\":1,\"to\":{\"city\":\"../Bern\"}}\n{\"id\":2}\n");
    assert_mentions(&folder.run(&["run", "--once"]).exits(3).stderr, &["no field `to.city`"]);
    assert_eq!(folder.names("out/a.jsonl"), ["%2E.%2FBern-1.json"]);
}

#[test]
fn a_variable_can_hold_a_path_with_a_key_and_its_other_braces_are_text() {
    for (path, expected) in [("out/{key}.json", "1.json"), ("out/{.id}.json", "{.id}.json")] {
        let folder = Folder::with_config(&config("file = '${OUT}'"));
        folder.write("in/a.jsonl", r#"{"id":1}"#);
        Running::start(folder.command(&["run", "--once"]).env("OUT", path)).wait().ok();
        assert_eq!(folder.names("out"), [expected]);
    }
}

#[test]
fn a_host_starts_while_the_folder_of_its_sink_is_away() {
    let folder = Folder::with_config(&config("file = 'out/new/all.jsonl'"));
    std::os::unix::fs::symlink("share", folder.path("out")).unwrap();
    folder.write("in/a.jsonl", "{\"id\":1}\n");
    let mut host = folder.serve();
    host.wait_for_stderr("the destination is unavailable");
    assert_mentions(&host.stderr(), &["out is a link to share, which does not exist"]);
    std::fs::create_dir(folder.path("share")).unwrap();
    eventually("the line", || folder.lines("out/new/all.jsonl").pop());
    host.stop().ok();
    assert_eq!(folder.lines("out/new/all.jsonl"), [r#"{"id":1}"#]);
}

#[test]
fn settings_that_cannot_hold_are_refused() {
    for (sink, error) in [
        ("file = 'a.jsonl', columns = ['id']", "`columns` is only for CSV"),
        ("file = 'a.csv', append = false", "remove `append`"),
        ("file = '{key}.csv', append = true, workers = 2", "its messages share files"),
    ] {
        assert_refused(&config(sink), &[error]);
    }
}
