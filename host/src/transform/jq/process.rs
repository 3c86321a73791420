//! The process in which expressions run: both ends of it.
//!
//! It is this same program, started again with [`MARKER`] set. Its standard output is a socket that
//! carries requests and replies. Its standard input is a pipe that closes when the host dies.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, panic, thread};

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::program::Program;
use super::{JqError, JqSpec};
use crate::config::Limits;
use crate::engine::roles::Crash;
use crate::message::Batch;

const MARKER: &str = "MILLRACE_JQ_PROCESS";

const STACK_BYTES: usize = 16 << 20;

/// What the process takes before it has run anything.
const BASE_BYTES: usize = STACK_BYTES + (48 << 20);

/// A call's own limit may be too short for starting a process on a busy machine.
const START_TIME: Duration = Duration::from_secs(60);

/// The two expressions, and the limit on memory.
type Setup = (Option<String>, Option<String>, usize);

pub struct Process {
    child: Child,
    socket: UnixStream,
    limits: Limits,
    /// Whether it has served a batch.
    used: bool,
}

impl Process {
    pub fn start(spec: &JqSpec) -> Result<Self, JqError> {
        let cannot = |error: &dyn std::error::Error| {
            JqError::Process(format!("cannot start the process that runs jq: {error}"))
        };
        let mut process = Self::spawn(spec.limits).map_err(|error| cannot(&error))?;
        let setup: Setup = (spec.jq.clone(), spec.route.clone(), spec.limits.memory);
        let mut buffer = postcard::to_stdvec(&setup).map_err(|error| cannot(&error))?;
        process
            .exchange(&mut buffer, START_TIME)
            .map_err(|crash| JqError::Process(format!("while compiling, {crash}")))?;
        postcard::from_bytes::<Result<(), JqError>>(&buffer).map_err(|error| cannot(&error))??;
        Ok(process)
    }

    fn spawn(limits: Limits) -> io::Result<Self> {
        // The link holds even after an upgrade has replaced the file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe()? };
        let (socket, theirs) = UnixStream::pair()?;
        let child = Command::new(program)
            .arg0("millrace-jq")
            .env(MARKER, "1")
            // The allocator would take a gigabyte at once, all of which counts against the limit.
            .env("MIMALLOC_ARENA_RESERVE", "32MiB")
            // Ctrl-C is for the host, which finishes the batch in hand.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket, limits, used: false })
    }

    /// Replaces an encoded batch with its records. After an error the process is gone.
    pub fn call(&mut self, buffer: &mut Vec<u8>) -> Result<(), Crash> {
        self.exchange(buffer, self.limits.time)?;
        self.used = true;
        Ok(())
    }

    fn exchange(&mut self, buffer: &mut Vec<u8>, time: Duration) -> Result<(), Crash> {
        let socket = &mut self.socket;
        let mut exchange = || {
            socket.set_write_timeout(Some(START_TIME))?;
            socket.set_read_timeout(Some(time))?;
            send(socket, buffer)?;
            receive(socket, buffer)
        };
        exchange().map_err(|error| self.explain(&error, time))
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
            (Some(Signal::ABORT), _) => {
                let limit = ByteSize(self.limits.memory as u64);
                format!("needed more than its `limits.memory` of {limit}")
            }
            (Some(Signal::SEGV | Signal::BUS), _) => {
                "overflowed its stack; it recurses, or its value is nested, too deeply".to_owned()
            }
            (_, Ok(status)) => format!("crashed the interpreter ({status})"),
            (_, Err(error)) => format!("crashed the interpreter ({error})"),
        };
        Crash { error: format!("the expression {cause}"), reused: self.used && !timed_out }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn send(socket: &mut UnixStream, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&frame.len().to_ne_bytes())?;
    socket.write_all(frame)
}

fn receive(socket: &mut UnixStream, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut len = [0; size_of::<usize>()];
    socket.read_exact(&mut len)?;
    frame.resize(usize::from_ne_bytes(len), 0);
    socket.read_exact(frame)
}

/// The loader calls this before `main`. A subcommand would serve `host` alone, and this also serves
/// any program that embeds the library, with no step for its author to forget.
#[used]
// SAFETY: the section is a list of pointers to C functions, and this is one.
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = serve_if_marked;

extern "C" fn serve_if_marked() {
    if env::var_os(MARKER).is_none() {
        return;
    }
    panic::set_hook(Box::new(|_| std::process::exit(101)));
    let serve = || std::process::exit(serve().is_err().into());
    if thread::Builder::new().stack_size(STACK_BYTES).spawn(serve).is_ok() {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
    }
    std::process::exit(1);
}

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let mut socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut buffer = Vec::new();
    receive(&mut socket, &mut buffer)?;
    let (jq, route, memory): Setup = postcard::from_bytes(&buffer)?;
    lower_limit(Resource::Core, 0)?;
    // Other systems do not count mapped memory, and may refuse the limit.
    if cfg!(target_os = "linux") {
        lower_limit(Resource::Data, memory.saturating_add(BASE_BYTES) as u64)?;
    }
    let program = Program::compile(jq.as_deref(), route.as_deref());
    send(&mut socket, &postcard::to_stdvec(&program.as_ref().map(drop))?)?;
    let program = program?;
    loop {
        receive(&mut socket, &mut buffer)?;
        let batch = Batch::decode(&buffer)?;
        buffer.clear();
        program.run(&batch, &mut buffer);
        send(&mut socket, &buffer)?;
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

    #[test]
    fn a_spinning_process_ends_with_its_host() {
        let spec = JqSpec { jq: Some("until(false; .)".into()), ..JqSpec::default() };
        let mut process = Process::start(&spec).unwrap();
        let mut request = Vec::new();
        Batch::from_iter([Message { value: b"1", ..Message::default() }]).encode(&mut request);
        send(&mut process.socket, &request).unwrap();
        drop(process.child.stdin.take());
        assert_eq!(process.child.wait().unwrap().code(), Some(1));
    }
}
