use super::*;
use crate::codec::Writing;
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
        text_of(&self.path)
    }
}

fn text_of(path: &Path) -> String {
    let file = fs::File::open(path).unwrap();
    match path.extension().is_some_and(|extension| extension == "gz") {
        true => std::io::read_to_string(flate2::read::MultiGzDecoder::new(file)).unwrap(),
        false => std::io::read_to_string(file).unwrap(),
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

fn each(base: &Path, template: &str) -> FileEachSink {
    FileEachSink::new(&path_template(base, template), &Writing::default())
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
    let out = handle(&mut each(folder.path(), "out/{key}"), &keyed(&pairs));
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
    let mut sink = each(folder.path(), "{key}.json");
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
    let out = handle(&mut each(folder.path(), "{key}"), &keyed(&pairs));
    let faults: Vec<_> = out.faults.iter().map(|(index, fault)| (*index, fault.kind)).collect();
    assert_eq!(faults, [(3, FaultKind::Failed), (4, FaultKind::Deferred)]);
    fs::remove_dir(folder.path().join("taken")).unwrap();
    assert_eq!(contents(folder.path()), ["1", "1", "2"]);
}

#[test]
fn a_crash_at_any_byte_of_a_gzip_file_neither_repeats_nor_loses_a_line() {
    let values = [r#"{"a":"1"}"#, r#"{"a":"1"}"#, r#"{"a":"x\ny"}"#, r#"{"a":"12"}"#];
    for (name, done) in [("a.jsonl.gz", 0), ("a.csv.gz", 0), ("a.csv.gz", 1)] {
        let mut clean = Writer::new(name);
        clean.commit(&values[..done]);
        let committed = fs::read(&clean.path).unwrap().len();
        clean.commit(&values[done..3]);
        clean.commit(&values[3..]);
        let bytes = fs::read(&clean.path).unwrap();
        let cuts = (committed..=bytes.len()).map(|cut| &bytes[committed..cut]);
        for (number, written) in cuts.chain([&[0; 40][..]]).enumerate() {
            let mut writer = Writer::new(name);
            writer.commit(&values[..done]);
            append(&writer.path, written);
            writer.restart(true);
            for value in &values[done..] {
                writer.commit(&[value]);
                writer.restart(number % 2 == 0);
            }
            assert_eq!(writer.text(), clean.text(), "{name} with {number} bytes written");
        }
    }
}

#[test]
fn a_gzip_file_that_others_wrote_is_continued() {
    let mut writer = Writer::new("a.txt.gz");
    assert_eq!(writer.text(), "");
    append(&writer.path, gzip("unended"));
    writer.restart(false);
    writer.commit(&["1"]);
    assert_eq!(writer.text(), "unended\n1\n");
}

#[test]
fn a_file_that_is_not_what_its_name_says_is_left_alone() {
    let (folder, packed) = (tempfile::tempdir().unwrap(), gzip("1\n2\n"));
    let json = &b"{\"a\":1}\n"[..];
    for (name, content) in [("a.jsonl.gz", json), ("a.tsv", json), ("a.gz", &packed[..15])] {
        let path = folder.path().join(name);
        fs::write(&path, content).unwrap();
        let fault = FileSink::new(&path).open(None, true).unwrap_err();
        assert_mentions(&fault.error, &[name, "move the file away"]);
        assert_eq!(fs::read(&path).unwrap(), content);
    }
}

#[test]
fn the_extension_in_the_config_is_the_format() {
    let value = "{\"a\": \"x, y\",\n\"b\": \"1,=2\"}";
    for (extension, expected) in [
        ("csv", "a,b\n\"x, y\",\"1,=2\"\n"),
        ("TSV", "a\tb\nx, y\t\"1,=2\"\n"),
        ("tsv.gz", "a\tb\nx, y\t\"1,=2\"\n"),
        ("jsonl.gz", "{\"a\":\"x, y\",\"b\":\"1,=2\"}\n"),
    ] {
        let mut writer = Writer::new(&format!("a.{extension}"));
        writer.commit(&[value]);
        assert_eq!(writer.text(), expected);

        let folder = tempfile::tempdir().unwrap();
        let mut sink = each(folder.path(), &format!("{{key}}.{extension}"));
        for _ in 0..2 {
            assert_eq!(handle(&mut sink, &keyed(&[("a", value), ("b", "x\ny")])).faults, []);
        }
        let text = |key| text_of(&folder.path().join(format!("{key}.{extension}")));
        assert_eq!((text("a"), text("b")), (expected.to_owned(), "x\ny".to_owned()));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
    let folder = tempfile::tempdir().unwrap();
    handle(&mut each(folder.path(), "{key}"), &keyed(&[("a.csv", value)]));
    assert_eq!(contents(folder.path()), [value]);
}

#[test]
fn a_signed_number_is_no_formula_and_the_guard_can_be_turned_off() {
    let plain = ["+442079460001", "-1,234.50", "-5", "-1.5e-3"];
    let formulas = ["+1+1", "-A1", "+44 20", "-", "-1e", "=1", "@a"];
    for (texts, guards, prefix) in
        [(&plain[..], true, ""), (&formulas, true, "'"), (&formulas, false, "")]
    {
        for text in texts {
            let mut writer = Writer::new("a.tsv");
            writer.sink = FileSink::writing(
                &writer.path,
                &Writing { guards_formulas: guards, ..Writing::default() },
            );
            writer.commit(&[&format!(r#"{{"a":"{text}"}}"#)]);
            assert_eq!(writer.text(), format!("a\n{prefix}{text}\n"));
        }
    }
}

#[test]
fn a_checkpoint_from_before_gzip_output_still_marks_what_is_done() {
    let mut writer = Writer::new("a.txt");
    append(&writer.path, "1\n2\n");
    // As the released host stored it after the first line.
    writer.checkpoint = Some(hex::decode("02e585e39192b4e8f92e00").unwrap());
    writer.restart(true);
    writer.commit(&["2", "1"]);
    assert_eq!(writer.text(), "1\n2\n1\n");
}

#[test]
fn no_field_adds_or_takes_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    for (template, field, expected) in [
        ("out/{.a}/x", "../..", Some("out/%2E.%2F../x")),
        ("out/{.a}/x", "", None),
        ("{.a}/x", "", None),
        ("out/.{.a}/x", "", None),
        ("out/{.a}../x", "", None),
        ("../{time:%Y/%m}-{.a}", "", Some("../1970%2F01-")),
        ("out/{.b}", "x", None),
    ] {
        let value = serde_json::json!({ "a": field }).to_string();
        let message = Message { value: value.as_bytes(), ..Message::default() };
        let filled = path_template(folder.path(), template).fill(message);
        assert_eq!(filled.as_deref().ok(), expected, "{template}");
    }
}

#[test]
fn columns_choose_and_order_the_fields() {
    let mut writer = Writer::new("a.csv");
    let columns = vec!["b".to_owned(), "=a".to_owned()];
    let writing = Writing { columns, delimiter: Some(b'^'), ..Writing::default() };
    for value in [r#"{"c":0,"=a":"x^y"}"#, r#"{"=a":1,"b":-2}"#] {
        writer.sink = FileSink::writing(&writer.path, &writing);
        assert_eq!(writer.commit(&[r#"{"c":0}"#, value]), [0]);
    }
    assert_eq!(writer.text(), "b^'=a\n^\"x^y\"\n-2^1\n");
    fs::write(&writer.path, "b,c\n1,2\n").unwrap();
    let fault = FileSink::writing(&writer.path, &writing).open(None, false).unwrap_err();
    assert_mentions(&fault.error, &["its header lacks `=a`", "move the file away"]);
}

#[test]
fn a_folder_that_is_away_at_the_start_is_waited_for_and_a_crash_then_repeats_nothing() {
    let mut writer = Writer::new("a.txt");
    let (link, share) = (writer.path.with_file_name("link"), writer.path.with_file_name("share"));
    std::os::unix::fs::symlink(&share, &link).unwrap();
    (writer.path, writer.checkpoint) = (link.join("a.txt"), None);
    writer.restart(false);
    let (_, fault) = handle(&mut writer.sink, &batch_of(&["1"])).faults.remove(0);
    assert_eq!(fault.kind, FaultKind::Unavailable);
    assert_mentions(&fault.error, &["link is a link to", "share, which does not exist"]);

    fs::create_dir(&share).unwrap();
    append(&writer.path, "1\n");
    assert_eq!(writer.commit(&["1"]), [0]);
    writer.sink.committed(writer.checkpoint.as_ref().unwrap());
    writer.write_uncommitted(&["1"]);
    writer.restart(true);
    writer.commit(&["1", "2"]);
    assert_eq!(writer.text(), "1\n1\n2\n");
}
