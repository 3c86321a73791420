use super::*;
use crate::codec::Format;
use crate::connector::{StdinSource, StdoutSink};
use crate::engine::roles::{FaultKind, Handled, Handler};

fn piped(format: Format) -> (StdinSource, std::io::PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    let reading = Reading { format: Some(format), ..Reading::default() };
    (StdinSource::reading(reader, "in", &reading, &Naming::default()), writer)
}

fn poll_until(source: &mut StdinSource, is_enough: impl Fn(&Haul) -> bool) -> Haul {
    let mut haul = Haul::default();
    for _ in 0..10_000 {
        haul.add(source.poll(Poll { now: 5, limit: 1_000 }).unwrap());
        if is_enough(&haul) {
            return haul;
        }
    }
    panic!("it never came: {haul:?}");
}

#[test]
fn a_lone_line_comes_at_once_and_a_stall_is_not_the_end() {
    for (format, first, value, last) in [
        (Format::Lines, "a\n", "a", "3,4"),
        (Format::Csv, "a,b\n1,2\n", r#"{"a":"1","b":"2"}"#, r#"{"a":"3","b":"4"}"#),
    ] {
        let (mut source, mut writer) = piped(format);
        writer.write_all(first.as_bytes()).unwrap();
        assert_eq!(poll_until(&mut source, |haul| !haul.batch.is_empty()).values(), [value]);
        writer.write_all(b"3,").unwrap();
        let stalled = poll_until(&mut source, |haul| matches!(haul.progress, Progress::Paused(_)));
        assert_eq!((stalled.batch.len(), stalled.read_up_to), (0, Some(5)));
        writer.write_all(b"4").unwrap();
        drop(writer);
        assert_eq!(
            poll_until(&mut source, |haul| haul.progress == Progress::Ended).values(),
            [last]
        );
    }
}

#[test]
fn a_long_stream_arrives_whole() {
    let text = format!("{}{}\n", "line\n".repeat(100_000), "x".repeat(2 << 20));
    for (format, count) in [(Format::Lines, 100_001), (Format::Whole, 1)] {
        let (mut source, mut writer) = piped(format);
        let sent = text.clone();
        std::thread::spawn(move || writer.write_all(sent.as_bytes()));
        let haul = poll_until(&mut source, |haul| haul.progress == Progress::Ended);
        assert!(haul.batch.len() == count && haul.values().join("\n").trim() == text.trim());
    }
}

#[test]
fn input_that_a_reset_has_lost_fails_the_run() {
    let (mut source, mut writer) = piped(Format::Lines);
    writer.write_all(b"one\n").unwrap();
    poll_until(&mut source, |haul| !haul.batch.is_empty());
    assert_eq!(source.open(Vec::new()).unwrap_err().kind, FaultKind::Failed);
}

#[test]
fn output_is_a_value_a_line_until_its_pipe_closes() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut sink = StdoutSink::writing(writer);
    let mut handle = || {
        let mut out = Handled::new(Id::default());
        sink.handle(&batch_of(&["a", "b"]), &mut out).unwrap();
        out.faults.iter().map(|(_, fault)| fault.kind).collect::<Vec<_>>()
    };
    assert_eq!(handle(), []);
    let mut written = [0; 4];
    std::io::Read::read_exact(&mut reader, &mut written).unwrap();
    assert_eq!(&written, b"a\nb\n");
    drop(reader);
    // A process that another test is starting can hold the pipe open for a moment.
    let faults = std::iter::repeat_with(handle).find(|faults| !faults.is_empty());
    assert_eq!(faults.unwrap(), [FaultKind::PipeClosed; 2]);
}
