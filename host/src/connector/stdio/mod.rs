//! Standard input and output.

pub(super) mod settings;

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::codec::{
    BATCH_BYTES, Decoder, End, Format, Naming, Origin, Outcome, Page, Reading, Rules, Syntax,
    write_each, write_line,
};
use crate::engine::roles::{
    Crash, Fault, FaultKind, Fetched, Handled, Handler, Poll, Progress, Source,
};
use crate::message::{Batch, Id, MAX_MESSAGE_BYTES};

const NAME: &str = "stdin";

/// The longest that a poll waits for input.
const WAIT: Duration = Duration::from_millis(100);

/// A writer that is being held back fills the pipe, so a read below this size shows that none is.
const TRICKLE_BYTES: usize = 4096;

type Chunk = io::Result<Piece>;

enum Piece {
    /// It comes before any text, as the input's own start can add to the settings.
    Rules(Arc<Rules>, Syntax),
    Bytes(Vec<u8>),
}

/// Reads standard input, on a thread of its own so that a poll never blocks on it.
pub struct StdinSource {
    origin: Origin,
    /// Taken by the thread at the first poll.
    input: Option<(Box<dyn Read + Send>, Sender<Chunk>)>,
    chunks: Receiver<Chunk>,
    /// Both are `None` if the whole input is one message.
    syntax: Option<Syntax>,
    decoder: Option<Decoder>,
    whole: Vec<u8>,
    end: End,
    is_trickling: bool,
    /// The position that was last handed over.
    handed: Option<Vec<u8>>,
    fault: Option<Fault>,
}

impl StdinSource {
    pub(super) fn reading(
        input: impl Read + Send + 'static,
        node: &str,
        reading: &Reading,
        naming: &Naming,
    ) -> Self {
        let rules = Arc::new(Rules::new(reading, naming));
        // Nothing tells one stream from another, so no two runs share an id.
        let identity = Id::random().child(Id::of(node), 0);
        let origin = Origin::new(rules, NAME, identity);
        let syntax = Syntax::of(reading.format.unwrap_or(Format::Lines));
        let (sender, chunks) = crossbeam_channel::bounded(8);
        Self {
            origin: origin.clone(),
            input: Some((Box::new(input), sender)),
            chunks,
            syntax,
            decoder: syntax.map(|syntax| Decoder::new(origin, syntax)),
            whole: Vec::new(),
            end: End::NotYet,
            is_trickling: false,
            handed: None,
            fault: None,
        }
    }

    fn start(&mut self) -> io::Result<()> {
        let Some((input, sender)) = self.input.take() else { return Ok(()) };
        let rules = self.syntax.map(|syntax| (self.origin.rules.clone(), syntax));
        let thread = std::thread::Builder::new().name(NAME.to_owned());
        thread
            .spawn(move || read_chunks(input, rules, &sender).or_else(|e| sender.send(Err(e))))
            .map(drop)
    }

    /// Takes in one chunk or the end, and returns whether either came by `deadline`.
    fn receive(&mut self, deadline: Instant) -> io::Result<bool> {
        match self.chunks.recv_deadline(deadline) {
            Ok(Err(error)) => return Err(error),
            Ok(Ok(Piece::Rules(rules, syntax))) => {
                self.decoder = Some(Decoder::new(self.origin.clone().with_rules(rules), syntax));
            }
            Ok(Ok(Piece::Bytes(chunk))) => {
                self.is_trickling = chunk.len() < TRICKLE_BYTES;
                match &mut self.decoder {
                    Some(decoder) => decoder.feed(&chunk),
                    None if self.whole.len() > MAX_MESSAGE_BYTES => self.end = End::Final,
                    None => self.whole.extend_from_slice(&chunk),
                }
            }
            Err(RecvTimeoutError::Disconnected) => self.end = End::Final,
            Err(RecvTimeoutError::Timeout) => return Ok(false),
        }
        Ok(true)
    }

    fn decode(&mut self, page: &mut Page) -> Result<Outcome, String> {
        match &mut self.decoder {
            Some(decoder) => return decoder.decode(self.end, page),
            None if self.end != End::Final => return Ok(Outcome::Starved),
            None => {}
        }
        let whole = std::mem::take(&mut self.whole);
        let message = self.origin.message(&whole, 0, 0);
        match whole.len() {
            0 => {}
            1..=MAX_MESSAGE_BYTES => self.origin.push_any(message, page),
            _ => page.scrap_oversized(message),
        }
        Ok(Outcome::Drained)
    }

    fn read(&mut self, page: &mut Page) -> Result<Progress, String> {
        let unreadable = |error| format!("cannot read standard input: {error}");
        self.start().map_err(unreadable)?;
        let deadline = Instant::now() + WAIT;
        let waiting = |source: &Self| source.decoder.as_ref().map_or(0, Decoder::waiting);
        loop {
            match self.decode(page)? {
                Outcome::PageFull => return Ok(Progress::More),
                Outcome::Drained => return Ok(Progress::Ended),
                Outcome::Starved => {}
            }
            // What has been read never waits for more.
            let (is_empty, now) = (page.is_empty(), Instant::now());
            if now >= deadline {
                return Ok(Progress::More);
            }
            let before = waiting(self);
            if !self.receive(if is_empty { deadline } else { now }).map_err(unreadable)? {
                let stalled = self.is_trickling || (is_empty && deadline - now > WAIT / 2);
                return Ok(if stalled { Progress::Paused(Duration::ZERO) } else { Progress::More });
            }
            // A long record is scanned again only once it has doubled.
            while before > BATCH_BYTES
                && waiting(self) < (2 * before).min(MAX_MESSAGE_BYTES + 1)
                && self.end != End::Final
                && self.receive(Instant::now() + WAIT / 10).map_err(unreadable)?
            {}
        }
    }
}

/// Sends on all of `input`, as UTF-8 if there are `rules` for it.
fn read_chunks(
    input: impl Read,
    rules: Option<(Arc<Rules>, Syntax)>,
    sender: &Sender<Chunk>,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(BATCH_BYTES, input);
    // The decoder waits for three bytes, which would hold back a first line that is shorter.
    let is_short_line = matches!(input.fill_buf()?, [] | [b'\n'] | [_, b'\n']);
    let mut input: Box<dyn Read> = match rules {
        Some((rules, syntax)) if !is_short_line || rules.reading.encoding.is_some() => {
            let (text, rules) = rules.open(syntax, input)?;
            sender.send(Ok(Piece::Rules(rules, syntax))).ok();
            text
        }
        _ => Box::new(input),
    };
    let mut buffer = vec![0; BATCH_BYTES];
    loop {
        match input.read(&mut buffer) {
            Ok(len)
                if len == 0 || sender.send(Ok(Piece::Bytes(buffer[..len].to_vec()))).is_err() =>
            {
                return Ok(());
            }
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

impl Source for StdinSource {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let committed = positions.into_iter().find(|(name, _)| name == NAME).map(|(_, at)| at);
        if self.handed.is_some() && self.handed != committed {
            return Err(Fault::failed(
                "some of standard input was read but not stored, and it cannot be read again",
            ));
        }
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let mut page = Page::new(poll.limit);
        let progress = match self.read(&mut page) {
            Ok(progress) => progress,
            Err(error) if page.is_empty() => return Err(Fault::failed(error)),
            Err(error) => {
                self.fault = Some(Fault::failed(error));
                Progress::More
            }
        };
        if !page.is_empty() {
            self.handed = Some(Id::random().to_string().into_bytes());
            page.fetched.positions.push((NAME.to_owned(), self.handed.clone()));
        }
        let read_up_to = (progress != Progress::More).then_some(poll.now);
        Ok(Fetched { progress, read_up_to, ..page.fetched })
    }
}

/// Writes a value a line to standard output.
pub struct StdoutSink {
    output: Box<dyn Write + Send>,
    lines: Vec<u8>,
}

impl StdoutSink {
    pub(super) fn writing(output: impl Write + Send + 'static) -> Self {
        Self { output: Box::new(output), lines: Vec::new() }
    }
}

impl Handler for StdoutSink {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        self.lines.clear();
        let refused = write_each(batch, |value| write_line(value, &mut self.lines));
        let written = self.output.write_all(&self.lines).and_then(|()| self.output.flush());
        match written {
            Ok(()) => out.faults.extend(refused),
            Err(error) => {
                let is_closed = error.kind() == ErrorKind::BrokenPipe;
                let kind = if is_closed { FaultKind::PipeClosed } else { FaultKind::Unavailable };
                let error = format!("cannot write to standard output: {error}");
                out.fail_from(0, batch, &Fault::new(kind, error));
            }
        }
        Ok(())
    }
}
