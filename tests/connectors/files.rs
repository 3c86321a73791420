//! Files as they are really written.

use std::io::Write;

use super::{assert_has, lines, scrap, until};
use crate::support::Folder;

const COPY: &str = r#"
    sources.rows = { file = "in/*.csv", to = "out" }
    sinks.out.file = "out.jsonl"
"#;

#[test]
fn a_file_written_in_two_halves_gives_each_row_once_and_whole() {
    let folder = Folder::with_config(COPY);
    folder.write("in/a.csv", "id,price\n1,2.50\n2,13");
    let mut file = std::fs::File::options().append(true).open(folder.path("in/a.csv")).unwrap();
    let host = folder.serve();
    assert_eq!(lines(&folder, "out.jsonl", 1), [r#"{"id":"1","price":"2.50"}"#]);
    file.write_all(b".75\n3,1.00\n").unwrap();
    lines(&folder, "out.jsonl", 3);
    host.stop().ok();
    assert_eq!(
        folder.lines("out.jsonl")[1..],
        [r#"{"id":"2","price":"13.75"}"#, r#"{"id":"3","price":"1.00"}"#]
    );
    assert!(scrap(&folder).is_empty());
}

#[test]
fn a_log_gives_each_line_once_when_it_is_rotated_during_a_run_and_between_two() {
    let folder = Folder::with_config(&COPY.replace("*.csv", "app.log"));
    let rename = |old, new| std::fs::rename(folder.path(old), folder.path(new)).unwrap();
    let open = || std::fs::File::options().append(true).open(folder.path("in/app.log")).unwrap();
    folder.write("in/app.log", "1\n");
    let (mut first, host) = (open(), folder.serve());
    lines(&folder, "out.jsonl", 1);
    rename("in/app.log", "in/app.log.1");
    first.write_all(b"2\n").unwrap();
    folder.write("in/app.log", "3\n");
    lines(&folder, "out.jsonl", 3);
    host.kill();
    open().write_all(b"4\n").unwrap();
    rename("in/app.log.1", "in/app.log.2");
    std::fs::copy(folder.path("in/app.log"), folder.path("in/app.log.1")).unwrap();
    open().set_len(0).unwrap();
    open().write_all(b"5\n").unwrap();
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out.jsonl"), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_bad_file_is_scrap_until_it_is_mended_and_the_host_serves_on() {
    let folder = Folder::with_config(&COPY.replace("to =", "key = 'id', to ="));
    folder.write("in/a.csv", "other,n\n1,2\n");
    folder.write("in/b.csv", "id,n\n2,3\n");
    let host = folder.serve();
    lines(&folder, "out.jsonl", 1);
    until("the scrap", || scrap(&folder).iter().any(|piece| piece["reason"] == "unreadable"));
    folder.write("in/a.csv", "id,n\n1,2\n");
    assert_eq!(lines(&folder, "out.jsonl", 2)[1], r#"{"id":"1","n":"2"}"#);
    until("no scrap", || scrap(&folder).is_empty());
    host.stop().ok();
}

#[test]
fn a_row_of_totals_is_scrap_and_a_customer_of_that_name_is_not() {
    let folder = Folder::with_config(&COPY.replace("to =", "key = 'name', to ="));
    folder.write("in/a.csv", "name,item,note,price\nTotal,Oil,,2\nAda,Tea,,3\nGrand Total:,,,5\n");
    assert_has(
        folder.run(&["run", "--once"]).exits(3).stderr,
        "a.csv:4: it looks like a row of totals",
    );
    assert_eq!(folder.lines("out.jsonl").len(), 2);
}

#[test]
fn a_bad_row_in_a_windows_file_is_scrap_with_its_place_and_the_rest_pass() {
    let folder = Folder::with_config(COPY);
    folder.write("in/a.csv", "\u{feff}id,note\r\n1,\"two\r\nlines\"\r\n2,one,extra\r\n3,last");
    folder.run(&["run", "--once"]).exits(3);
    assert_eq!(
        folder.lines("out.jsonl"),
        [r#"{"id":"1","note":"two\r\nlines"}"#, r#"{"id":"3","note":"last"}"#]
    );
    let [piece] = &scrap(&folder)[..] else { panic!("there is not one piece of scrap") };
    assert_eq!(piece["reason"], "malformed");
    assert_has(piece, "a.csv:4");
}
