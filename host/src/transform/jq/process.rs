//! The process in which expressions run: both ends of it.
//!
//! It is this same program, started again with [`SUBCOMMAND`], which [`enable_jq`] serves. Its
//! standard input is a socket that carries requests and replies. Its standard error is another,
//! which carries the reason for an abort, and which closes when the host dies.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, panic, thread};

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::program::Program;
use super::{JqError, JqSpec};
use crate::engine::roles::Crash;
use crate::message::Batch;
use crate::settings::Limits;

const SUBCOMMAND: &str = "__jq_process";

/// A program whose `main` calls [`enable_jq`].
static PROGRAM: OnceLock<io::Result<PathBuf>> = OnceLock::new();

const STACK_BYTES: usize = 16 << 20;

/// What the process takes before it has run anything.
const BASE_BYTES: usize = STACK_BYTES + (48 << 20);

/// A call's own limit may be too short for starting a process on a busy machine.
const START_TIME: Duration = Duration::from_secs(60);

/// A process that has compiled this many gets no more, so that reloads cannot fill it.
const MAX_PROGRAMS: usize = 2048;

/// What an idle process keeps of its buffer.
const KEPT_BYTES: usize = 1 << 20;

/// A frame starts with its length.
const HEAD: usize = size_of::<usize>();

#[derive(Serialize, Deserialize)]
enum Request {
    /// It has no reply.
    Limit { memory: usize },
    /// Programs that compile are numbered from 0.
    Compile(Box<JqSpec>),
    /// An encoded batch follows. The reply is its records.
    Run { program: usize, max_bytes: usize },
}

/// A stage's expressions, as a process is sent them.
#[derive(Clone)]
pub struct Code {
    request: Arc<[u8]>,
    limits: Limits,
}

impl Code {
    pub fn of(spec: &JqSpec) -> Self {
        let mut request = Vec::new();
        Request::Compile(spec.clone().into()).append_to(&mut request);
        Self { request: request.into(), limits: spec.limits }
    }
}

impl Request {
    fn append_to(&self, frame: &mut Vec<u8>) {
        postcard::to_io(self, frame).expect("a vector takes any write");
    }
}

/// After a [`Crash`], or a [`JqError::Process`], it is gone.
pub struct Process {
    child: Child,
    socket: UnixStream,
    stderr: UnixStream,
    /// Its limit, which cannot be changed: memory that it has once had may stay with it.
    memory: usize,
    /// The number of each that it has compiled, by the request for that.
    programs: HashMap<Arc<[u8]>, usize>,
    /// Holds a request, and then its reply.
    buffer: Vec<u8>,
    /// Whether it has served another call, or a check.
    used: bool,
}

impl Process {
    /// A new process that has compiled `code`.
    pub fn start(code: &Code) -> Result<Self, JqError> {
        let cannot = |error: &dyn std::error::Error| {
            JqError::Process(format!("cannot start the process that runs jq: {error}"))
        };
        // The unit tests have no `main` of their own, and one of them serves the subcommand.
        let program =
            if cfg!(test) { Some(PROGRAM.get_or_init(this_program)) } else { PROGRAM.get() };
        let program = program.ok_or(JqError::NoHook)?.as_ref().map_err(|error| cannot(error))?;
        let mut process =
            Self::spawn(program, code.limits.memory).map_err(|error| cannot(&error))?;
        process.load(code)?;
        Ok(process)
    }

    fn spawn(program: &Path, memory: usize) -> io::Result<Self> {
        let (socket, their_stdin) = UnixStream::pair()?;
        let (stderr, their_stderr) = UnixStream::pair()?;
        socket.set_write_timeout(Some(START_TIME))?;
        let child = Command::new(program)
            .arg0("millrace-jq")
            .arg(SUBCOMMAND)
            // The host's variables hold its secrets. `localtime` needs only those of the time zone.
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name == "TZ" || name == "TZDIR"))
            // The allocator would take a gigabyte at once, all of which counts against the limit.
            .env("MIMALLOC_ARENA_RESERVE", "32MiB")
            // Ctrl-C is for the host, which finishes the batch in hand.
            .process_group(0)
            .stdin(OwnedFd::from(their_stdin))
            .stdout(Stdio::null())
            .stderr(OwnedFd::from(their_stderr))
            .spawn()?;
        let (programs, buffer) = Default::default();
        let mut process = Self { child, socket, stderr, memory, programs, buffer, used: false };
        send(&mut process.socket, &mut process.buffer, |frame| {
            Request::Limit { memory }.append_to(frame)
        })?;
        Ok(process)
    }

    pub fn suits(&self, code: &Code) -> bool {
        self.memory == code.limits.memory
            && (self.programs.len() < MAX_PROGRAMS || self.programs.contains_key(&code.request))
    }

    /// Compiles `code`, unless it has done so before.
    pub fn load(&mut self, code: &Code) -> Result<(), JqError> {
        if self.programs.contains_key(&code.request) {
            return Ok(());
        }
        let failed = |error: &dyn Display| JqError::Process(format!("while compiling, {error}"));
        self.send(|frame| frame.extend(&*code.request)).map_err(|crash| failed(&crash))?;
        let reply = self.reply(START_TIME).map_err(|crash| failed(&crash))?;
        postcard::from_bytes::<Result<(), JqError>>(reply).map_err(|error| failed(&error))??;
        self.programs.insert(code.request.clone(), self.programs.len());
        Ok(())
    }

    /// Starts to run `code`, which it has loaded. The outputs may take `max_bytes` in the host.
    pub fn begin(&mut self, code: &Code, batch: &Batch, max_bytes: usize) -> Result<(), Crash> {
        let request = Request::Run { program: self.programs[&code.request], max_bytes };
        self.send(|frame| {
            request.append_to(frame);
            batch.encode(frame);
        })
    }

    fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<(), Crash> {
        send(&mut self.socket, &mut self.buffer, write)
            .map_err(|error| self.explain(&error, START_TIME))
    }

    /// The reply to the last request, which may take `time` from now.
    pub fn reply(&mut self, time: Duration) -> Result<&[u8], Crash> {
        let timed = self.socket.set_read_timeout(Some(time));
        match timed.and_then(|()| receive(&mut self.socket, &mut self.buffer)) {
            Ok(()) => Ok(&self.buffer),
            Err(error) => Err(self.explain(&error, time)),
        }
    }

    /// Readies it for another call.
    pub fn rest(&mut self) {
        self.used = true;
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BYTES);
    }

    #[cfg(test)]
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    fn explain(&mut self, error: &io::Error, time: Duration) -> Crash {
        // One that is already dying keeps its own status.
        self.child.kill().ok();
        let status = self.child.wait();
        let signal =
            status.as_ref().ok().and_then(|status| Signal::from_named_raw(status.signal()?));
        let timed_out = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
        let cause = match (signal, status) {
            _ if timed_out => format!("took longer than its `limits.time` of {time:?}"),
            (Some(Signal::ABORT), _) if !self.read_stderr().contains("overflowed its stack") => {
                let limit = ByteSize(self.memory as u64);
                format!("needed more than its `limits.memory` of {limit}")
            }
            (Some(Signal::ABORT | Signal::SEGV | Signal::BUS), _) => {
                "overflowed its stack; it recurses, or its value is nested, too deeply".to_owned()
            }
            (_, Ok(status)) => format!("crashed the interpreter ({status})"),
            (_, Err(error)) => format!("crashed the interpreter ({error})"),
        };
        Crash { error: format!("the expression {cause}"), reused: self.used && !timed_out }
    }

    /// What a process that has ended wrote. Rust aborts for want of stack as for want of memory.
    fn read_stderr(&self) -> String {
        io::read_to_string(&self.stderr).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Sends what `write` appends, in one piece so that the other end wakes once.
fn send(
    socket: &mut UnixStream,
    frame: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>),
) -> io::Result<()> {
    frame.clear();
    frame.resize(HEAD, 0);
    write(frame);
    let len = frame.len() - HEAD;
    frame[..HEAD].copy_from_slice(&len.to_ne_bytes());
    socket.write_all(frame)
}

fn receive(socket: &mut UnixStream, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut len = [0; HEAD];
    socket.read_exact(&mut len)?;
    frame.resize(usize::from_ne_bytes(len), 0);
    socket.read_exact(frame)
}

fn this_program() -> io::Result<PathBuf> {
    // The link holds even after an upgrade has replaced the file.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

/// Lets this program's hosts run jq expressions. Call it first in `main`.
///
/// Expressions run in processes that the host can limit and kill. Each is this program, started
/// again with a hidden subcommand, and in such a process this function never returns.
///
/// ```standalone_crate
/// fn main() {
///     millrace::enable_jq();
///     assert!(millrace::Setup::parse("stages.ids = { jq = '.id', to = [] }", ".").is_ok());
/// }
/// ```
///
/// Without the call, a config that has an expression is refused:
///
/// ```
/// let refused = millrace::Setup::parse("stages.ids = { jq = '.id', to = [] }", ".");
/// assert!(refused.err().unwrap().to_string().contains("millrace::enable_jq()"));
/// ```
#[allow(clippy::needless_doctest_main, reason = "the example is about `main`")]
pub fn enable_jq() {
    if env::args_os().nth(1).is_none_or(|word| word != SUBCOMMAND) {
        PROGRAM.get_or_init(this_program);
        return;
    }
    panic::set_hook(Box::new(|_| std::process::exit(101)));
    let serve = || std::process::exit(serve().is_err().into());
    if thread::Builder::new().stack_size(STACK_BYTES).spawn(serve).is_ok()
        && let Ok(stderr) = io::stderr().as_fd().try_clone_to_owned()
    {
        io::copy(&mut UnixStream::from(stderr), &mut io::sink()).ok();
    }
    std::process::exit(1);
}

/// For a test harness, whose `main` is not its own: expressions then run in `program`, such as `host`.
pub fn enable_jq_in(program: impl Into<PathBuf>) {
    PROGRAM.get_or_init(|| Ok(program.into()));
}

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut buffer, mut programs) = (Vec::new(), Vec::new());
    lower_limit(Resource::Core, 0)?;
    loop {
        receive(&mut socket, &mut buffer)?;
        match postcard::take_from_bytes(&buffer)? {
            // Other systems do not count mapped memory, and may refuse the limit.
            (Request::Limit { .. }, _) if !cfg!(target_os = "linux") => {}
            (Request::Limit { memory }, _) => {
                lower_limit(Resource::Data, memory.saturating_add(BASE_BYTES) as u64)?;
            }
            (Request::Compile(spec), _) => {
                let compiled = Program::compile(&spec).map(|program| programs.push(program));
                let reply = postcard::to_stdvec(&compiled)?;
                send(&mut socket, &mut buffer, |frame| frame.extend(reply))?;
            }
            (Request::Run { program, max_bytes }, batch) => {
                let (program, batch) = (&programs[program], Batch::decode(batch)?);
                send(&mut socket, &mut buffer, |frame| program.run(&batch, max_bytes, frame))?;
            }
        }
        buffer.clear();
        buffer.shrink_to(KEPT_BYTES);
    }
}

fn lower_limit(resource: Resource, to: u64) -> rustix::io::Result<()> {
    let limit = Some(getrlimit(resource).current.map_or(to, |current| current.min(to)));
    setrlimit(resource, Rlimit { current: limit, maximum: limit })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Message;

    /// The test harness takes [`SUBCOMMAND`] for a filter, so a jq process runs this test alone.
    #[test]
    fn __jq_process() {
        enable_jq();
        assert!(Process::start(&Code::of(&JqSpec::default())).is_ok());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_process_inherits_no_variable_but_the_time_zone() {
        let process = Process::start(&Code::of(&JqSpec::default())).unwrap();
        let found = std::fs::read_to_string(format!("/proc/{}/environ", process.child.id()));
        let found = found.unwrap();
        let inherited = found.split_terminator('\0').filter(|it| !it.starts_with("TZ"));
        assert_eq!(Vec::from_iter(inherited), ["MIMALLOC_ARENA_RESERVE=32MiB"]);
    }

    #[test]
    fn a_spinning_process_ends_with_its_host() {
        let spec = JqSpec { jq: Some("until(false; .)".into()), ..JqSpec::default() };
        let code = Code::of(&spec);
        let mut process = Process::start(&code).unwrap();
        let batch = Batch::from_iter([Message { value: b"1", ..Message::default() }]);
        process.begin(&code, &batch, usize::MAX).unwrap();
        process.stderr.shutdown(std::net::Shutdown::Both).unwrap();
        assert_eq!(process.child.wait().unwrap().code(), Some(1));
    }
}
