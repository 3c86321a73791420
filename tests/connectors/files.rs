//! Files as they are really written.

use std::io::Write;

use super::{assert_has, lines, scrap};
use crate::support::Folder;

const COPY: &str = r#"
    sources.rows = { file = "in/*.csv", to = "out" }
    sinks.out.file = "out.jsonl"
"#;

#[test]
fn a_file_written_in_two_halves_gives_each_row_once_and_whole() {
    let folder = Folder::with_config(COPY);
    let host = folder.serve();
    folder.write("in/a.csv", "id,price\n1,2.50\n2,13");
    assert_eq!(lines(&folder, "out.jsonl", 1), [r#"{"id":"1","price":"2.50"}"#]);
    let mut file = std::fs::File::options().append(true).open(folder.path("in/a.csv")).unwrap();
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
