use super::*;
use crate::connector::{FileEachSink, FileSink};
use crate::engine::roles::{FaultKind, Handled, Handler};

/// A file sink with a store for its checkpoint.
struct Writer {
    _folder: tempfile::TempDir,
    path: PathBuf,
    sink: FileSink,
    checkpoint: Option<Vec<u8>>,
}

fn handle(sink: &mut impl Handler, batch: &Batch) -> Handled {
    let mut out = Handled::new(Id::default());
    sink.handle(batch, &mut out).unwrap();
    out
}

impl Writer {
    fn new(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out").join(name);
        let mut writer =
            Self { sink: FileSink::new(&path), path, _folder: folder, checkpoint: None };
        writer.restart(false);
        writer
    }

    fn restart(&mut self, interrupted: bool) {
        self.sink = FileSink::new(&self.path);
        self.checkpoint = self.sink.open(self.checkpoint.as_deref(), interrupted).unwrap();
    }

    /// Writes and commits, and returns the indices that failed.
    fn commit(&mut self, values: &[&str]) -> Vec<u32> {
        let out = handle(&mut self.sink, &batch_of(values));
        self.checkpoint = out.checkpoint.or(self.checkpoint.take());
        out.faults.into_iter().map(|(index, _)| index).collect()
    }

    fn write_uncommitted(&mut self, values: &[&str]) {
        handle(&mut self.sink, &batch_of(values));
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.path).unwrap()
    }
}

#[test]
fn a_crash_at_any_byte_neither_repeats_nor_loses_a_line() {
    let values = [r#"{"a":"1"}"#, r#"{"a":"1"}"#, r#"{"a":"x\n\ny"}"#, r#"{"a":"12"}"#];
    for (name, done) in [("a.jsonl", 0), ("a.jsonl", 1), ("a.csv", 0), ("a.csv", 1)] {
        let mut clean = Writer::new(name);
        clean.commit(&values[..done]);
        let committed = clean.text().len();
        clean.commit(&values[done..]);
        for cut in committed..=clean.text().len() {
            let mut writer = Writer::new(name);
            writer.commit(&values[..done]);
            append(&writer.path, &clean.text()[committed..cut]);
            writer.restart(true);
            for value in &values[done..] {
                writer.commit(&[value]);
                writer.restart(cut % 2 == 0);
            }
            assert_eq!(writer.text(), clean.text(), "{name} cut at {cut}");
        }
    }
}

#[test]
fn what_others_wrote_is_kept() {
    let mut writer = Writer::new("a.txt");
    writer.commit(&["1"]);
    append(&writer.path, "theirs 2\n2 theirs\n");
    writer.write_uncommitted(&["2", "3"]);
    append(&writer.path, "unended");
    writer.restart(true);
    writer.commit(&["2", "3", "4"]);
    append(&writer.path, "5\n");
    writer.restart(false);
    writer.commit(&["5"]);
    assert_eq!(writer.text(), "1\ntheirs 2\n2 theirs\n2\n3\nunended\n4\n5\n5\n");
}

#[test]
fn a_file_that_is_rotated_emptied_or_removed_starts_again() {
    let disturbances: [fn(&Path); 3] = [
        |path| fs::rename(path, path.with_extension("old")).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    ];
    for disturb in disturbances {
        let mut writer = Writer::new("a.csv");
        writer.commit(&[r#"{"a":1}"#]);
        disturb(&writer.path);
        writer.write_uncommitted(&[r#"{"a":2}"#]);
        writer.restart(true);
        writer.commit(&[r#"{"a":2}"#, r#"{"a":3}"#]);
        assert_eq!(writer.text(), "a\n2\n3\n");
    }
}

#[test]
fn a_value_never_becomes_two_lines() {
    let mut writer = Writer::new("a.jsonl");
    assert_eq!(writer.commit(&["{\r\n \"a b\": [1,\n2]\n}", "two\nlines", "ended\n", ""]), [1]);
    assert_eq!(writer.text(), "{\"a b\":[1,2]}\nended\n\n");
}

#[test]
fn csv_text_stays_text_and_no_field_is_dropped() {
    let mut writer = Writer::new("a.csv");
    let values = [
        r#"{"=n":"=1+1","b":"-2.50"}"#,
        r#"{"b":{"c": [1.10]},"=n":" @x;\"y\""}"#,
        r#"{"c":1}"#,
        "plain",
        r#"{"b":null,"=n":"-1+2"}"#,
    ];
    assert_eq!(writer.commit(&values), [2, 3]);
    writer.restart(false);
    writer.commit(&[r#"{"b":true}"#]);
    let rows = "'=1+1,-2.50\n\"' @x;\"\"y\"\"\",\"{\"\"c\"\":[1.10]}\"\n'-1+2,\n,true\n";
    assert_eq!(writer.text(), format!("'=n,b\n{rows}"));
}

#[test]
fn csv_follows_the_header_that_a_file_has() {
    let mut writer = Writer::new("a.csv");
    append(&writer.path, "\u{feff}b;a");
    writer.restart(false);
    writer.commit(&[r#"{"a":1,"b":2}"#]);
    assert_eq!(writer.text(), "\u{feff}b;a\n2;1\n");
}

#[test]
fn a_write_that_fails_blames_the_destination_and_can_be_tried_again() {
    let mut writer = Writer::new("a.txt");
    fs::remove_file(&writer.path).unwrap();
    fs::create_dir(&writer.path).unwrap();
    let faults = handle(&mut writer.sink, &batch_of(&["1"])).faults;
    assert_eq!(faults[0].1.kind, FaultKind::Unavailable);
    fs::remove_dir(&writer.path).unwrap();
    writer.commit(&["1"]);
    assert_eq!(writer.text(), "1\n");
}

fn keyed(pairs: &[(&str, &str)]) -> Batch {
    let mut batch = Batch::new();
    for &(key, value) in pairs {
        batch.push(Message {
            id: Id::of(value),
            key,
            value: value.as_bytes(),
            ..Message::default()
        });
    }
    batch
}

fn contents(folder: &Path) -> Vec<String> {
    let read = |entry: std::io::Result<fs::DirEntry>| fs::read_to_string(entry.unwrap().path());
    let mut contents: Vec<_> =
        fs::read_dir(folder).unwrap().map(read).map(Result::unwrap).collect();
    contents.sort();
    contents
}

#[test]
fn each_key_has_its_own_file_inside_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let long = ["é".repeat(500) + "a", "é".repeat(500) + "b"];
    let mut keys = vec![".", "..", "../up", "/a", "a/b", "a%2Fb", "a\\b", "a\0", "{id}", "a.png"];
    keys.extend(long.iter().map(String::as_str));
    let pairs: Vec<_> = keys.iter().map(|&key| (key, key)).chain([("", "no key")]).collect();
    let out = handle(&mut FileEachSink::new(folder.path(), "out/{key}"), &keyed(&pairs));
    assert_eq!(
        out.faults.iter().map(|(index, _)| *index as usize).collect::<Vec<_>>(),
        [keys.len()]
    );
    keys.sort_unstable();
    assert_eq!(contents(&folder.path().join("out")), keys);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert!(folder.path().join("out/a.png").exists());
}

#[test]
fn a_second_message_for_a_key_takes_the_name_and_keeps_the_first() {
    let folder = tempfile::tempdir().unwrap();
    let mut sink = FileEachSink::new(folder.path(), "{key}.json");
    for _ in 0..2 {
        assert!(handle(&mut sink, &keyed(&[("a", "1"), ("a", "2")])).faults.is_empty());
        assert_eq!(fs::read_to_string(folder.path().join("a.json")).unwrap(), "2");
        assert_eq!(contents(folder.path()), ["1", "2"]);
    }
}

#[test]
fn files_are_written_in_order_up_to_the_first_that_fails() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("taken")).unwrap();
    // The third has the id of the first.
    let pairs = [("a", "1"), ("b", "2"), ("c", "1"), ("taken", "3"), ("d", "4")];
    let out = handle(&mut FileEachSink::new(folder.path(), "{key}"), &keyed(&pairs));
    let faults: Vec<_> = out.faults.iter().map(|(index, fault)| (*index, fault.kind)).collect();
    assert_eq!(faults, [(3, FaultKind::Failed), (4, FaultKind::Deferred)]);
    fs::remove_dir(folder.path().join("taken")).unwrap();
    assert_eq!(contents(folder.path()), ["1", "1", "2"]);
}
