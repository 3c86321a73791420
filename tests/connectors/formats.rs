//! The settings for reading and writing CSV, and for what counts as a file.

use super::assert_has;
use crate::support::{Folder, plugin};

#[test]
fn a_file_that_is_refused_is_read_once_its_columns_are_named() {
    let config = |settings: &str| {
        format!(
            "sources.rows = {{ file = 'a.tsv', {settings} to = 'out' }}
             sinks.out = {{ file = 'out/{{key}}.csv', guard_formulas = false }}"
        )
    };
    let folder = Folder::with_config(&config(""));
    folder.write("a.tsv", "1\t=A1\n2\t\"big\n");
    assert_has(folder.run(&["run", "--once"]).exits(1).stderr, "line 1 looks like a row");
    folder.configure(&config("columns = ['id', 'note'], quote = false, key = 'id',"));
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out/1.csv"), ["id,note", "1,=A1"]);
    assert_eq!(folder.lines("out/2.csv"), ["id,note", r#"2,"""big""#]);
}

#[test]
fn a_run_without_a_config_takes_the_same_settings() {
    let (folder, echo) = (Folder::with_config(""), plugin("echo"));
    let run = ["run", "--plugin", echo.to_str().unwrap(), "--format", "csv"];
    let settings = ["--header", "2", "--columns", "id,note", "--quote=false"];
    let ran = folder.run_with(&[&run[..], &settings].concat(), "0,x\na,b\n1,\"c\"\n").ok();
    assert_eq!(ran.lines(), [r#"{"id":"1","note":"\"c\""}"#]);
}

#[test]
fn a_url_is_not_taken_for_a_path() {
    for (source, sink) in [("ftp://me:hunter2@host/*.csv", "a"), ("a", "gs://bucket/{key}.json")] {
        let folder = Folder::with_config(&format!(
            "sources.rows = {{ file = '{source}', to = 'out' }}\nsinks.out.file = '{sink}'"
        ));
        let error = folder.run(&["check"]).exits(2).stderr;
        assert_has(&error, "write a local path");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
