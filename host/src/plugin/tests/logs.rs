use std::sync::Arc;

use parking_lot::Mutex;
use wasmtime_wasi::p2::OutputStream;

use super::super::bindings::log::Level;
use super::super::log::{Log, MAX_LINES_PER_MESSAGE, MAX_TEXT_BYTES, Pipe, Stream, Subject};
use super::super::request::Request;
use super::*;

/// What is logged of a call about two messages.
fn call(work: impl FnOnce(&Arc<Mutex<Log>>)) -> Vec<String> {
    let log = Arc::new(Mutex::new(Log::new("p", "n")));
    let mut request = Arc::default();
    Request::fill(&mut request, batch(&["a", "b"]).iter());
    logged(|| {
        log.lock().begin_call(Subject::Messages(&request));
        work(&log);
        log.lock().end_call();
    })
}

#[test]
fn a_flood_about_one_message_costs_no_other_its_lines() {
    let lines = call(|log| {
        (0..1000).for_each(|_| log.lock().line(Level::Info, Some(0), "again"));
        log.lock().line(Level::Error, Some(1), "once");
    });
    assert_eq!(lines.len(), MAX_LINES_PER_MESSAGE + 2);
    assert_eq!(lines[MAX_LINES_PER_MESSAGE], r#"ERROR once plugin="p" node="n" key="k1""#);
    assert_says(lines.last().unwrap(), &["900 more lines"]);
}

#[test]
fn a_line_cannot_forge_another_or_name_a_message_that_is_not_there() {
    let lines = call(|log| log.lock().line(Level::Info, Some(u32::MAX), "a\nERROR \x1b[2J"));
    assert_eq!(lines, [r#"INFO a\nERROR \u{1b}[2J plugin="p" node="n" keys="k0, k1""#]);
}

#[test]
fn standard_streams_are_logged_by_the_line_however_they_are_written() {
    let lines = call(|log| {
        let (mut out, mut err) = (Pipe::new(log, Stream::Out), Pipe::new(log, Stream::Err));
        out.write(b"caf\xc3"[..].into()).unwrap();
        err.write("oh\r\n".into()).unwrap();
        out.write(b"\xa9\nunfinished"[..].into()).unwrap();
    });
    let texts: Vec<_> = lines.iter().map(|line| line.split_once(" plugin").unwrap().0).collect();
    assert_eq!(texts, ["WARN oh", "INFO café", "INFO unfinished"]);
}

#[test]
fn an_endless_line_is_cut() {
    let lines = call(|log| {
        let mut out = Pipe::new(log, Stream::Out);
        (0..100).for_each(|_| out.write("é".repeat(2000).into()).unwrap());
    });
    assert_eq!(
        lines,
        [format!(r#"INFO {}… plugin="p" node="n" keys="k0, k1""#, "é".repeat(MAX_TEXT_BYTES / 2))]
    );
}
