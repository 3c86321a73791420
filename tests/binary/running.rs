//! `host run`: its forms, what it tells the user, and how it ends.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use rustix::process::Signal;

use super::{assert_mentions, bare_folder, json_values, lines_of, words};
use crate::support::{Folder, Running, eventually};

const INVOICE: &str = "run --plugin @invoice --key InvoiceNo";
const HEADER: &str = "InvoiceNo,Quantity,UnitPrice\n";

const PAIRS: &str = r#"
    conveyors.pairs = { ready = { count = 2 }, to = "done" }
    queues.done = {}
"#;

/// The count of `node` under `heading` in a table of books, where a column of zeros may be left out.
fn count(table: &str, node: &str, heading: &str) -> u64 {
    let row = |name| table.lines().map(words).find(|row| row.first() == Some(&name)).expect(table);
    let column = row("node").iter().position(|found| *found == heading);
    column.map_or(0, |column| row(node)[column].parse().unwrap())
}

#[test]
fn one_stage_filters_standard_input_and_stores_nothing() {
    let folder = bare_folder();
    let ran = folder.host_with("run --plugin @uppercase", "one\r\nstraße\nno line break").ok();
    assert_eq!(ran.stdout, "ONE\nSTRASSE\nNO LINE BREAK\n");
    assert_eq!(folder.root().read_dir().unwrap().count(), 0);
}

#[test]
fn stages_chain_into_a_builder_over_the_files_of_a_glob() {
    let folder = bare_folder();
    folder.write("retail/a.csv", format!("{HEADER}7,2,1.25\n8,1,0.10\n"));
    folder.write("retail/b.csv", format!("{HEADER}8,2,0.10\n"));
    folder.write("retail/notes.txt", "not an invoice");
    let line = "run --plugin @echo --plugin @invoice --key InvoiceNo --input retail/*.csv";
    let totals = [
        r#"{"invoice":"7","lines":1,"total":"2.50"}"#,
        r#"{"invoice":"8","lines":2,"total":"0.30"}"#,
    ];
    assert_eq!(folder.host(line).ok().lines(), totals);

    let stored = format!("{line} --data data");
    assert_eq!(folder.host(&stored).ok().lines(), totals);
    assert_eq!(folder.output_of(&stored), "", "a store remembers finished files");
}

/// A run that has applied one line of invoice 7, and has half of the next.
fn stalled_in_mid_invoice(folder: &Folder) -> Running {
    let mut run = folder.background(&format!("{INVOICE} --format csv --data data"));
    run.write(format!("{HEADER}7,2,1.25\n7,1,"));
    eventually("the host", || folder.path("data/host.sock").exists().then_some(()));
    eventually("the build", || {
        folder.output_of("status --data data").contains("open builds").then_some(())
    });
    run
}

#[test]
fn input_that_stalls_in_mid_invoice_gives_no_short_invoice() {
    let folder = bare_folder();
    let mut run = stalled_in_mid_invoice(&folder);
    std::thread::sleep(Duration::from_millis(1500));
    run.write("10.00\n");
    assert_eq!(run.wait().ok().lines(), [r#"{"invoice":"7","lines":2,"total":"12.50"}"#]);
}

#[test]
fn a_signal_is_not_the_end_of_input() {
    let folder = bare_folder();
    let ran = stalled_in_mid_invoice(&folder).stop().ok();
    assert_eq!(ran.stdout, "");
    assert_mentions(&ran.stderr, &["the store keeps 1 open build"]);
}

#[test]
fn the_summary_balances_and_counts_what_an_earlier_run_left() {
    let folder = Folder::with_config(
        r#"
        sources.events = { file = "in/*.jsonl", to = "pairs" }
        conveyors.pairs = { key = "id", ready = { count = 2 }, to = "out" }
        sinks.out.file = "out.jsonl"
        "#,
    );
    let events = |ids: &[u8]| lines_of(ids.iter().map(|id| format!(r#"{{"id":{id}}}"#)));
    let books = |summary: &str| {
        ["carried", "received", "passed", "scrapped", "held"].map(|it| count(summary, "pairs", it))
    };
    folder.write("in/a.jsonl", events(&[1, 2, 1, 1, 3]));
    let first = folder.host("run --once").exits(3).stderr;
    assert_eq!(books(&first), [0, 5, 2, 1, 2]);
    assert_mentions(&first, &["2 open builds", "1 piece of scrap", "`host scrap list`"]);

    folder.write("in/b.jsonl", events(&[2]));
    assert_eq!(books(&folder.host("run host.toml --once").ok().stderr), [2, 1, 2, 0, 1]);
    assert_eq!(folder.lines("out.jsonl").len(), 2);
}

#[test]
fn status_and_scrap_read_the_same_with_and_without_a_host() {
    let folder = Folder::with_config(PAIRS);
    let host = folder.serve();
    folder.host_with("conveyor part pairs --id 7", "first\nsecond\ntardy\n").ok();
    folder.host("conveyor part pairs --id 8 alone --applied").ok();
    eventually("the product", || (folder.output_of("queue size done") == "1\n").then_some(()));
    let look = || {
        let pieces = json_values(&folder.output_of("scrap list --json"));
        let [piece] = &pieces[..] else { panic!("{pieces:?}") };
        assert_eq!([&piece["node"], &piece["key"], &piece["reason"]], ["pairs", "7", "late"]);
        let id = piece["id"].as_str().unwrap();
        let (list, shown) =
            (folder.output_of("scrap list"), folder.output_of(&format!("scrap show {id}")));
        assert_mentions(&list, &[id, "pairs  7  late"]);
        assert_mentions(&shown, &["tardy", r#"late = "reopen""#]);
        let status = folder.output_of("status");
        assert_eq!([count(&status, "pairs", "held"), count(&status, "done", "held")], [1, 1]);
        (list, shown)
    };
    let with_a_host = look();
    host.stop().ok();
    assert_eq!(look(), with_a_host);
}

#[test]
fn each_way_to_stop_is_clean_and_keeps_open_builds() {
    let folder = Folder::with_config(PAIRS);
    for (key, signal) in [Some(Signal::INT), Some(Signal::TERM), None].into_iter().enumerate() {
        let host = folder.serve();
        folder.host(&format!("conveyor part pairs --id {key} x --applied")).ok();
        match signal {
            Some(signal) => host.signal(signal),
            None => drop(folder.host("stop").ok()),
        }
        let kept = format!("the store keeps {} open build", key + 1);
        assert_mentions(&host.wait().ok().stderr, &["stopped after", &kept]);
        assert!(!folder.path("data/host.sock").exists());
    }
}

#[test]
fn a_stop_with_grace_lets_an_open_build_finish() {
    let folder = Folder::with_config(PAIRS);
    let mut host = folder.background("run --grace 10m").serving();
    folder.host("conveyor part pairs --id 7 first --applied").ok();
    host.signal(Signal::TERM);
    host.wait_for_stderr("to finish");
    folder.host("conveyor part pairs --id 7 second").ok();
    host.wait().ok();
    assert_mentions(&folder.output_of("queue take done"), &[r#"["first","second"]"#]);
}

#[test]
fn a_closed_pipe_ends_a_run_quietly_though_its_input_goes_on() {
    let folder = bare_folder();
    let (reader, writer) = std::io::pipe().unwrap();
    let mut run = Running::start(folder.command(&words("run --plugin @uppercase")).stdout(writer));
    let mut input = run.take_stdin();
    std::thread::spawn(move || while input.write_all(&b"yes\n".repeat(1000)).is_ok() {});
    assert_eq!(BufReader::new(reader).lines().next().unwrap().unwrap(), "YES");
    assert_eq!(run.wait().ok().stderr, "");
}

#[test]
fn a_second_host_on_a_folder_is_told_so_and_disturbs_nothing() {
    let folder = Folder::with_config(PAIRS);
    let host = folder.serve();
    assert_mentions(&folder.host("run").exits(1).stderr, &["in use by another host", "host stop"]);
    host.socket().get("/healthz").is(200);
}
