//! The cases for remote files, which S3 and SFTP share.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::RangeInclusive;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::conformance::{
    Outside, POISON, Sink, Source, await_node, has_problem, node, number_of, scrap, value,
};
use crate::support::traffic::assert_says;
use crate::support::{Folder, Running, eventually, workbook};
use crate::systems::retail::{self, Carrier};

pub trait Server {
    fn start() -> Self;

    fn stop(&mut self);

    fn resume(&mut self);

    fn url(&self, path: &str) -> String;

    /// The settings that a node needs besides its `file`.
    fn login(&self) -> String;

    fn put_all(&self, files: &[(String, Vec<u8>)]);

    /// By their paths below `folder`.
    fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>>;

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        self.put_all(&[(path.to_owned(), content.as_ref().to_owned())]);
    }

    fn names(&self, folder: &str) -> Vec<String> {
        self.files(folder).into_keys().collect()
    }

    fn settings(&self, path: &str) -> String {
        format!("file = '{}', {}", self.url(path), self.login())
    }
}

/// Makes `$server` a [`Server`] by its own methods, and a test of each case for it.
macro_rules! remote_suite {
    ($(#[$attribute:meta])* $server:ty) => {
        impl remote::Server for $server {
            fn start() -> Self { Self::start() }
            fn stop(&mut self) { self.stop() }
            fn resume(&mut self) { self.resume() }
            fn url(&self, path: &str) -> String { self.url(path) }
            fn login(&self) -> String { self.login() }
            fn put_all(&self, files: &[(String, Vec<u8>)]) { self.put_all(files) }
            fn files(&self, folder: &str) -> std::collections::BTreeMap<String, Vec<u8>> {
                self.files(folder)
            }
        }
        $crate::conformance::source_suite!(
            $(#[$attribute])* source: remote::DropBox<$server>
        );
        $crate::conformance::sink_suite!(
            $(#[$attribute])* batches: remote::Output<$server, false>
        );
        $crate::conformance::sink_suite!(
            $(#[$attribute])* file_for_each: remote::Output<$server, true>
        );
        remote::remote_suite!(@cases [$(#[$attribute])*] $server:
            the_invoices_come_through_kills_and_a_restart,
            a_long_listing_is_read_in_order_and_once,
            each_format_is_read_as_a_local_file_is,
            files_go_to_done_or_failed,
            a_large_file_is_resumed_after_a_broken_connection_and_a_kill,
            a_file_that_is_replaced_half_read_is_read_anew_and_its_rest_reported,
            a_batch_is_a_file_for_each_path_with_its_header,
            a_batch_is_not_repeated_when_the_next_is_cut_differently,
            other_content_under_a_messages_path_is_kept
        );
    };
    (@cases $attributes:tt $server:ty: $($case:ident),+) => {
        $(remote::remote_suite!(@case $attributes $server: $case);)+
    };
    (@case [$(#[$attribute:meta])*] $server:ty: $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            remote::$case::<$server>();
        }
    };
}
pub(crate) use remote_suite;

/// A folder that gets a file for each offer.
pub struct DropBox<S> {
    server: S,
    sent: Vec<(String, Vec<u8>)>,
    done: &'static str,
}

impl<S: Server> DropBox<S> {
    fn add(&mut self, lines: impl IntoIterator<Item = String>) {
        let text = String::from_iter(lines.into_iter().map(|it| it + "\n"));
        let path = format!("in/{:04}.jsonl", self.sent.len());
        self.server.put(&path, &text);
        self.sent.push((path, text.into()));
    }
}

impl<S: Server> Outside for DropBox<S> {
    fn start() -> Self {
        Self { server: S::start(), sent: Vec::new(), done: "" }
    }

    fn settings(&self) -> String {
        self.server.settings("in/*.jsonl") + self.done
    }

    fn go_down(&mut self) {
        self.server.stop();
    }

    fn come_up(&mut self) {
        self.server.resume();
    }
}

impl<S: Server> Source for DropBox<S> {
    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        self.add(numbers.map(value));
    }

    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        self.server.put_all(&self.sent);
    }

    fn offer_poison(&mut self) {
        self.add([POISON.to_owned()]);
    }
}

impl<S: Server> Carrier for DropBox<S> {
    fn settings(&self) -> String {
        Outside::settings(self)
    }

    fn send(&mut self, lines: &[String]) {
        lines.chunks(lines.len().div_ceil(2)).for_each(|lines| self.add(lines.iter().cloned()));
    }

    fn restart(&mut self) {
        self.server.stop();
        self.server.resume();
    }
}

/// A file for each batch, or for each message.
pub struct Output<S, const EACH: bool>(S);

impl<S: Server, const EACH: bool> Outside for Output<S, EACH> {
    fn start() -> Self {
        Self(S::start())
    }

    fn settings(&self) -> String {
        match EACH {
            true => self.0.settings("out/{key}.jsonl"),
            false => self.0.settings("out/all.jsonl") + ", batch = { count = 7, time = '20ms' }",
        }
    }

    fn go_down(&mut self) {
        self.0.stop();
    }

    fn come_up(&mut self) {
        self.0.resume();
    }
}

impl<S: Server, const EACH: bool> Sink for Output<S, EACH> {
    fn poison(&self) -> String {
        "two\nlines".into()
    }

    fn delivered(&self) -> Vec<u64> {
        numbers(self.0.files("out"))
    }
}

fn numbers(files: BTreeMap<String, Vec<u8>>) -> Vec<u64> {
    let text = String::from_utf8(files.into_values().flatten().collect()).unwrap();
    text.lines().map(number_of).collect()
}

/// A config whose source has `settings`, and feeds the file `out/all.txt`.
pub fn reader(settings: &str) -> Folder {
    Folder::with_config(&format!(
        "sources.in = {{ {settings}, to = 'out' }}
         sinks.out = {{ file = 'out/all.txt', buffer = 200, retry.max_delay = '50ms', retry.delay = '10ms' }}"
    ))
}

pub fn output(folder: &Folder) -> Vec<String> {
    folder.lines("out/all.txt")
}

#[track_caller]
pub fn run_once(folder: &Folder) {
    folder.run(&["run", "--once"]).ok();
}

/// Makes the sink of a [`reader`] wait, as for a share that is not mounted, or lets it write.
pub fn set_stalled(folder: &Folder, is_stalled: bool) {
    std::fs::create_dir_all(folder.path("share")).unwrap();
    let target = if is_stalled { "nowhere" } else { "share" };
    std::os::unix::fs::symlink(target, folder.path("link")).unwrap();
    std::fs::rename(folder.path("link"), folder.path("out")).unwrap();
}

/// Starts a [`reader`], which stops early in its file for lack of room.
pub fn serve_stalled(folder: &Folder) -> Running {
    set_stalled(folder, true);
    let host = folder.serve();
    await_node(&host, "out", |node| node["held"].as_u64() > Some(0));
    host
}

/// 48 MB, which is more than all the buffers between a server and a source hold.
pub fn long_lines(mark: &str) -> Vec<String> {
    (0..6_000).map(|number| format!("{mark} {number:04} {}", "x".repeat(8_000))).collect()
}

pub fn text(lines: &[String]) -> String {
    lines.join("\n") + "\n"
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text).and_then(|()| encoder.finish()).unwrap()
}

pub fn the_invoices_come_through_kills_and_a_restart<S: Server>() {
    let done = ", done = { move = 'done/' }";
    let mut carrier = DropBox::<S> { done, ..Outside::start() };
    retail::through(&mut carrier);
    let mut files = carrier.server.files("done");
    files.extend(carrier.server.files("in"));
    // The last kill can leave a file under its hidden name.
    assert!(carrier.sent.iter().all(|(_, sent)| files.values().any(|it| it == sent)));
}

pub fn a_long_listing_is_read_in_order_and_once<S: Server>() {
    let server = S::start();
    let file = |number| (format!("in/day-{number:04}.jsonl"), value(number).into_bytes());
    server.put_all(&Vec::from_iter((1..=1_050).map(file)));
    let others = ["in/other.jsonl", "in/day-1.txt", "in/day-sub/1.jsonl", "inbox/day-1.jsonl"];
    server.put_all(&others.map(|path| (path.to_owned(), value(0).into_bytes())));
    let folder = reader(&server.settings("in/day-*.jsonl"));
    run_once(&folder);
    server.put_all(&[file(1_051)]);
    run_once(&folder);
    assert_eq!(output(&folder), Vec::from_iter((1..=1_051).map(value)));

    let error = reader(&server.settings("none/*.csv")).run(&["run", "--once"]).exits(1).stderr;
    let glob = server.url("none/*.csv");
    assert_says(&error, &format!("no file matches `{glob}`, or none that has content"));
}

pub fn each_format_is_read_as_a_local_file_is<S: Server>() {
    let files = [
        ("in/a b+ü%41.csv", b"\xef\xbb\xbfid;name\r\n1;\"x\ny\"\r\n2;z".to_vec()),
        ("in/b/c.jsonl.gz", [gzip(b"{\"n\":1}\nbroken\n"), gzip(b"{\"n\":2}\n")].concat()),
        ("in/b/d/e.xml", b"<order id='7'><line>1</line></order>".to_vec()),
        ("in/f.xlsx", workbook::sheet(&workbook::rows(&["id|name", "3|w"]))),
        ("in/g.png", b"\x00\x01image".to_vec()),
        ("in/.hidden.csv", b"id\n9\n".to_vec()),
    ];
    let (server, local) = (S::start(), reader("file = 'in/**'"));
    files.iter().for_each(|(path, content)| local.write(path, content));
    server.put_all(&files.map(|(path, content)| (path.to_owned(), content)));
    let remote = reader(&server.settings("in/**"));
    for folder in [&local, &remote] {
        folder.run(&["run", "--once"]);
        assert_eq!((output(folder).len(), scrap(folder).len()), (7, 1), "{:?}", output(folder));
    }
    assert_eq!(output(&remote), output(&local));
    assert_says(&scrap(&remote)[0], &server.url("in/b/c.jsonl.gz:2"));

    for (path, count) in [("in/f.xlsx", 1), ("in/b/d", 1), ("in/b/d/", 1)] {
        let folder = reader(&server.settings(path));
        run_once(&folder);
        assert_eq!(output(&folder).len(), count, "{path}");
    }
}

pub fn files_go_to_done_or_failed<S: Server>() {
    let server = S::start();
    server.put("in/may/a ü.csv", "id\n1\n");
    server.put("in/b.csv", "other\n2\n");
    let settings = server.settings("in/**/*.csv") + ", key = 'id'";
    let folder = reader(&format!(
        "{settings}, done.move = 'done/', failed.move = '{}'",
        server.url("error")
    ));
    folder.run(&["run", "--once"]);
    assert_eq!(server.names("in"), [""; 0]);
    assert_eq!(server.files("done"), [("may/a ü.csv".into(), b"id\n1\n".into())].into());
    assert_eq!(server.names("error"), ["b.csv"]);
    assert_says(scrap(&folder).concat(), "there is no column `id`");

    // The next file of a name is a new one, and replaces none in `done`.
    server.put("in/may/a ü.csv", "id\n3\n");
    folder.run(&["run", "--once"]);
    assert_eq!(output(&folder), [r#"{"id":"1"}"#, r#"{"id":"3"}"#]);
    assert_eq!(Vec::from_iter(server.files("done").into_values()), [b"id\n1\n", b"id\n3\n"]);

    // Without `failed`, a file that cannot be read stays, and does not stop the others.
    server.put("in/c.csv", "other\n4\n");
    let folder = reader(&format!("{settings}, done = 'delete', every = '200ms'"));
    let host = folder.serve();
    await_node(&host, "in", |_| scrap(&folder).concat().contains("unreadable"));
    server.put("in/d.csv", "id\n5\n");
    eventually("a deletion", || (server.names("in") == ["c.csv"]).then_some(()));
    server.put("in/c.csv", "id\n6\n");
    eventually("the mended file", || (output(&folder).len() == 2).then_some(()));
    assert_eq!(scrap(&folder), [""; 0]);

    let looping = reader(&format!("{settings}, done.move = 'in/done'"));
    assert_says(&looping.run(&["check"]).exits(2).stderr, "would read the files that `in` moves");
}

pub fn a_large_file_is_resumed_after_a_broken_connection_and_a_kill<S: Server>() {
    let (mut server, lines) = (S::start(), long_lines("line"));
    for (name, content) in
        [("a.txt", text(&lines).into()), ("b.txt.gz", gzip(text(&lines).as_bytes()))]
    {
        server.put(&format!("in/{name}"), content);
        let folder = reader(&server.settings(&format!("in/{name}")));
        let host = serve_stalled(&folder);
        server.stop();
        set_stalled(&folder, false);
        await_node(&host, "in", has_problem);
        await_node(&host, "out", |node| node["held"] == 0);
        set_stalled(&folder, true);
        server.resume();
        await_node(&host, "out", |node| node["held"].as_u64() > Some(0));
        assert!(node(&host, "out")["books"]["received"].as_u64() < Some(6_000));
        host.kill();
        set_stalled(&folder, false);
        run_once(&folder);
        assert!(output(&folder) == lines, "{name} gave {} lines", output(&folder).len());
    }
}

/// The output is the start of `old` and then all of `new`, and scrap tells of the rest.
#[track_caller]
pub fn assert_read_anew(folder: &Folder, old: &[String], new: &[String]) {
    let output = output(folder);
    let (first, second) = output.split_at(output.len() - new.len());
    assert!(!first.is_empty() && old.starts_with(first) && second == new);
    let scrap = scrap(folder);
    assert_eq!(scrap.len(), 1, "{scrap:?}");
    assert_says(&scrap[0], "it was removed or replaced when only");
}

pub fn a_file_that_is_replaced_half_read_is_read_anew_and_its_rest_reported<S: Server>() {
    let (server, old, new) = (S::start(), long_lines("old"), long_lines("new"));
    server.put("in/a.txt", text(&old[..1_000]));
    let folder = reader(&(server.settings("in/*.txt") + ", done.move = 'done'"));
    serve_stalled(&folder).stop();
    server.put("in/a.txt", text(&new[..900]));
    set_stalled(&folder, false);
    folder.run(&["run", "--once"]);
    assert_read_anew(&folder, &old, &new[..900]);
    assert!(server.files("done") == [("a.txt".into(), text(&new[..900]).into())].into());
}

fn writer(settings: &str, lines: &[String]) -> Folder {
    let folder = Folder::with_config("");
    configure_writer(&folder, settings);
    folder.write("in.jsonl", text(lines));
    folder
}

fn configure_writer(folder: &Folder, settings: &str) {
    folder.configure(&format!(
        "sources.in = {{ file = 'in.jsonl', to = 'out' }}
         sinks.out = {{ {settings}, retry = {{ delay = '10ms', max_delay = '50ms' }} }}"
    ));
}

pub fn a_batch_is_a_file_for_each_path_with_its_header<S: Server>() {
    let server = S::start();
    let row = |(shop, n)| format!(r#"{{"shop":"{shop}","n":{n}}}"#);
    let mut rows = [("a", 1), ("../b", 2), ("a", 3), ("a", 4), ("a", 5)].map(row).to_vec();
    rows.insert(2, r#"{"n":0}"#.into());
    let settings =
        server.settings("out/{.shop}/rows.csv.gz") + ", batch.count = 4, columns = ['n']";
    let folder = writer(&settings, &rows);
    folder.run(&["run", "--once"]);
    let describe = |(name, packed): (String, Vec<u8>)| {
        let mut text = String::new();
        GzDecoder::new(&packed[..]).read_to_string(&mut text).unwrap();
        let mark = regex::Regex::new(r"-\d{8}T\d{9}Z-[0-9a-f]{8}").unwrap();
        format!("{} {text}", mark.replace(&name, "-MARK"))
    };
    let expected = [
        "%2E.%2Fb/rows-MARK.csv.gz n\n2\n",
        "a/rows-MARK.csv.gz n\n1\n3\n",
        "a/rows-MARK.csv.gz n\n4\n5\n",
    ];
    assert_eq!(Vec::from_iter(server.files("out").into_iter().map(describe)), expected);
    assert_says(scrap(&folder).concat(), "cannot fill in");

    let settings = server.settings("sized/all.jsonl") + ", batch.bytes = 20";
    run_once(&writer(&settings, &[1, 2, 3, 4, 5].map(value)));
    assert_eq!(server.names("sized").len(), 3);
    assert_eq!(numbers(server.files("sized")), [1, 2, 3, 4, 5]);
}

/// A kill between an upload and its commit leaves the store as it was before the upload.
pub fn a_batch_is_not_repeated_when_the_next_is_cut_differently<S: Server>() {
    let mut server = S::start();
    for (name, count) in [("fewer", 2), ("more", 100)] {
        let settings = server.settings(&format!("{name}/all.jsonl"));
        let folder = writer(&format!("{settings}, batch.count = 5"), &[1, 2, 3, 4, 5].map(value));
        server.stop();
        let host = folder.serve();
        await_node(&host, "out", has_problem);
        folder.run(&["store", "backup", "before"]).ok();
        server.resume();
        await_node(&host, "out", |node| node["held"] == 0);
        host.kill();
        _ = std::fs::remove_file(folder.path("data/store.wal"));
        std::fs::rename(folder.path("before/store.redb"), folder.path("data/store.redb")).unwrap();

        configure_writer(&folder, &format!("{settings}, batch.count = {count}"));
        folder.write("in.jsonl", text(&[1, 2, 3, 4, 5, 6, 7, 8].map(value)));
        run_once(&folder);
        assert_eq!(numbers(server.files(name)), Vec::from_iter(1..=8));
    }
}

pub fn other_content_under_a_messages_path_is_kept<S: Server>() {
    let server = S::start();
    let values = [1, 2, 1, 1].map(|n| format!(r#"{{"id":"a","n":{n}}}"#));
    run_once(&writer(&server.settings("out/{.id}.json"), &values));
    let names = server.names("out");
    assert!(
        matches!(&names[..], [new, old] if new == "a.json" && old.starts_with("a~")),
        "{names:?}"
    );
    assert!(server.files("out").into_values().eq(values[..2].iter().map(String::as_bytes)));
}
