//! The sink whose messages share a file for each path.

use super::*;
use crate::codec::Writing;
use crate::connector::file::by_path::{FilesByPathSink, MAX_FILES};
use crate::engine::roles::{FaultKind, Handled, Handler};

/// A sink, and the inbox and checkpoint that a host would hold for it and store.
struct Host {
    folder: tempfile::TempDir,
    template: PathTemplate,
    sink: FilesByPathSink,
    held: State,
    stored: State,
}

#[derive(Clone, Default)]
struct State {
    inbox: Vec<String>,
    checkpoint: Option<Vec<u8>>,
}

fn row(file: impl ToString, number: usize) -> String {
    format!(r#"{{"f":"{}","n":{number}}}"#, file.to_string())
}

impl Host {
    fn new(template: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let template = path_template(folder.path(), template);
        let sink = FilesByPathSink::new(&template, &Writing::default());
        let (held, stored) = Default::default();
        let mut host = Self { folder, template, sink, held, stored };
        host.crash();
        host
    }

    fn crash(&mut self) {
        self.sink = FilesByPathSink::new(&self.template, &Writing::default());
        self.stored.checkpoint = self.sink.open(self.stored.checkpoint.as_deref(), true).unwrap();
        self.held = self.stored.clone();
    }

    fn commit(&mut self) {
        self.stored = self.held.clone();
        self.sink.committed(self.stored.checkpoint.as_ref().unwrap());
    }

    fn put(&mut self, rows: impl IntoIterator<Item = String>) {
        self.held.inbox.extend(rows);
        self.commit();
    }

    /// Hands over up to `most` messages, and returns the faults that are no deferrals.
    fn deliver(&mut self, most: usize) -> Vec<Fault> {
        let given = Vec::from_iter(self.held.inbox.drain(..most.min(self.held.inbox.len())));
        let mut out = Handled::new(Id::default());
        self.sink.handle(&batch_of(&given), &mut out).unwrap();
        self.held.checkpoint = out.checkpoint;
        out.faults.sort_by_key(|(index, _)| *index);
        let again = out.faults.iter().filter(|(_, fault)| !fault.is_final());
        self.held.inbox.splice(..0, again.map(|(index, _)| given[*index as usize].clone()));
        out.faults.into_iter().map(|it| it.1).filter(|it| it.kind != FaultKind::Deferred).collect()
    }

    fn drain(&mut self) {
        while !self.held.inbox.is_empty() {
            assert_eq!(self.deliver(usize::MAX), []);
            self.commit();
        }
    }
}

#[test]
fn equal_rows_are_written_exactly_once_under_one_header_wherever_it_crashes() {
    for seed in 0..30 {
        let (mut random, mut host) = (fastrand::Rng::with_seed(seed), Host::new("{.f}/all.csv"));
        let mut expected = BTreeMap::from([("0/all.csv".to_owned(), "f,n\n0,0\n".to_owned())]);
        fs::create_dir(host.folder.path().join("0")).unwrap();
        append(&host.folder.path().join("0/all.csv"), &expected["0/all.csv"]);
        let rows = Vec::from_iter((0..30).map(|_| (random.usize(..4), random.usize(..2))));
        for (file, number) in &rows {
            let text = expected.entry(format!("{file}/all.csv")).or_insert("f,n\n".to_owned());
            *text += &format!("{file},{number}\n");
        }
        host.put(rows.into_iter().map(|(file, number)| row(file, number)));
        while !host.stored.inbox.is_empty() {
            match random.usize(..6) {
                0 => host.crash(),
                1 | 2 => host.commit(),
                _ => assert_eq!(host.deliver(random.usize(1..8)), []),
            }
        }
        assert_eq!(tree(host.folder.path()), Vec::from_iter(expected), "seed {seed}");
    }
}

#[test]
fn more_files_than_a_checkpoint_holds_get_each_line_once_and_it_shrinks_again() {
    let (mut host, files) = (Host::new("{.f}.jsonl"), MAX_FILES + 2);
    host.put((0..files).chain([0, MAX_FILES]).map(|file| row(file, 0)));
    while !host.held.inbox.is_empty() {
        host.deliver(usize::MAX);
        host.crash();
        host.deliver(usize::MAX);
        host.commit();
        assert!(host.stored.checkpoint.as_ref().unwrap().len() < MAX_FILES * 32);
    }
    let written = tree(host.folder.path());
    assert_eq!(written.len(), files);
    for (name, text) in written {
        let is_twice = name == "0.jsonl" || name == format!("{MAX_FILES}.jsonl");
        assert_eq!(text.lines().count(), if is_twice { 2 } else { 1 }, "{name}");
    }
    host.put([row("next", 0)]);
    host.drain();
    assert!(host.stored.checkpoint.unwrap().len() < 200);
}

#[test]
fn a_file_that_is_taken_away_starts_again_with_its_header() {
    let mut host = Host::new("{.f}.csv");
    host.put([row("a", 1)]);
    host.drain();
    fs::remove_file(host.folder.path().join("a.csv")).unwrap();
    host.put([row("a", 1)]);
    host.deliver(1);
    host.commit();
    host.deliver(1);
    host.crash();
    host.drain();
    assert_tree(host.folder.path(), &[("a.csv", "f,n\na,1\n")]);
}

#[test]
fn the_lines_of_a_file_that_was_away_are_not_taken_for_those_in_doubt() {
    let mut host = Host::new("{.f}.csv");
    host.put([row("a", 1)]);
    host.deliver(1);
    host.commit();
    append(&host.folder.path().join("a.csv"), "f,n\na,1\n");
    host.deliver(1);
    host.commit();
    host.crash();
    host.drain();
    assert_tree(host.folder.path(), &[("a.csv", "f,n\na,1\na,1\n")]);
}

#[test]
fn a_bad_message_fails_alone_and_a_blocked_file_loses_nothing() {
    let mut host = Host::new("{.f}/all.csv");
    host.put([row("a", 1), "{}".to_owned(), r#"{"f":"a","other":1}"#.to_owned(), row("a", 2)]);
    host.deliver(9);
    host.commit();
    let [unfilled, unfit] = &host.deliver(9)[..] else { panic!("two messages are bad") };
    assert_mentions(&unfilled.error, &["`{.f}/all.csv`", "no field `f`"]);
    assert_mentions(&unfit.error, &["no column for the field `other`"]);

    append(&host.folder.path().join("b"), "");
    host.put([row("b", 3), row("a", 4)]);
    let faults = [0, 1].map(|_| (host.deliver(9), host.commit()).0).concat();
    assert!(!faults.is_empty() && faults.iter().all(|it| it.kind == FaultKind::Unavailable));
    fs::remove_file(host.folder.path().join("b")).unwrap();
    host.drain();
    let expected = [("a/all.csv", "f,n\na,1\na,2\na,4\n"), ("b/all.csv", "f,n\nb,3\n")];
    assert_tree(host.folder.path(), &expected);
}
