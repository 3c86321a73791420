//! Runs the real `host` in a [`Folder`]. In its arguments, `@NAME` is the path of that plugin.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::{Folder, Http};

/// Long enough for a loaded machine to compile a plugin.
pub(super) const TIMEOUT: Duration = Duration::from_secs(180);

/// Polls until `find` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, find: impl FnMut() -> Option<T>) -> T {
    poll(find).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

fn poll<T>(mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match find() {
            None if began.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(5)),
            found => return found,
        }
    }
}

impl Folder {
    /// The command, for a test that wires its pipes or environment itself.
    pub fn command(&self, args: &[&str]) -> Command {
        // A long run can be given a copy, which a rebuild leaves alone.
        let built = PathBuf::from(env!("CARGO_BIN_EXE_host"));
        let mut command = Command::new(super::setting("HOST_BINARY", built));
        command
            .args(args.iter().map(|arg| arg.strip_prefix('@').map_or(arg.into(), super::plugin)));
        command.current_dir(self.root()).env_remove("HOST_TOKEN").env_remove("HOST_LOG");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a command to its end, with empty input.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Ran {
        self.spawn(args).wait()
    }

    #[track_caller]
    pub fn run_with(&self, args: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
        let mut running = self.spawn(args);
        let (mut pipe, bytes) = (running.take_stdin(), stdin.as_ref().to_vec());
        // A command that refuses its input need not read it all.
        std::thread::spawn(move || pipe.write_all(&bytes));
        running.wait()
    }

    /// Starts a command in the background, with its input left open.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    /// Starts `host run`, and waits until it serves.
    #[track_caller]
    pub fn serve(&self) -> Running {
        self.spawn(&["run"]).serving()
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    pub fn lines(&self) -> Vec<&str> {
        self.stdout.lines().collect()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// All that has come through a pipe.
struct Capture(Arc<Mutex<Vec<u8>>>, Option<JoinHandle<()>>);

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let kept = bytes.clone();
        let reader = pipe.map(|mut pipe| {
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(len @ 1..) = pipe.read(&mut buffer) {
                    kept.lock().unwrap().extend_from_slice(&buffer[..len]);
                }
            })
        });
        Self(bytes, reader)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    fn finish(&mut self) -> String {
        self.1.take().into_iter().for_each(|reader| reader.join().unwrap());
        self.text()
    }
}

/// A command in the background. Dropping it kills it.
pub struct Running {
    child: Child,
    data: PathBuf,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (Capture::of(child.stdout.take()), Capture::of(child.stderr.take()));
        Self { child, data: command.get_current_dir().unwrap().join("data"), stdout, stderr }
    }

    /// Waits until this `host run`, which has no `--once` or `--plugin`, takes requests.
    #[track_caller]
    pub fn serving(mut self) -> Self {
        self.wait_for_stderr("the host is running");
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    /// Dropping what this returns ends the input.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    /// What it has written so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) {
        self.wait_for(text, Self::stdout);
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.wait_for(text, Self::stderr);
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str, written: fn(&Self) -> String) {
        poll(|| (written(self).contains(text) || self.has_ended()).then_some(()));
        if self.has_ended() {
            self.stdout.finish();
            self.stderr.finish();
        }
        assert!(
            written(self).contains(text),
            "it never wrote {text:?}; stderr:\n{}",
            self.stderr()
        );
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Ends its input, and waits for its end.
    #[track_caller]
    pub fn wait(mut self) -> Ran {
        drop(self.child.stdin.take());
        self.ended()
    }

    #[track_caller]
    fn ended(&mut self) -> Ran {
        let status = poll(|| self.child.try_wait().unwrap());
        let status = status.unwrap_or_else(|| panic!("it never ended; stderr:\n{}", self.stderr()));
        let (stdout, stderr) = (self.stdout.finish(), self.stderr.finish());
        let stdout_bytes = self.stdout.0.lock().unwrap().clone();
        Ran { code: status.code(), stdout, stdout_bytes, stderr }
    }

    /// Sends SIGTERM, and waits for its end.
    #[track_caller]
    pub fn stop(mut self) -> Ran {
        self.signal(Signal::TERM);
        self.ended()
    }

    /// As `kill -9` does.
    pub fn kill(mut self) -> Ran {
        self.child.kill().unwrap();
        self.ended()
    }

    /// A client of the socket in the default data folder.
    pub fn socket(&self) -> Http {
        Http::socket(self.data.join("host.sock"))
    }

    /// Where it listens, which `listen = "127.0.0.1:0"` leaves to the system.
    #[track_caller]
    pub fn address(&self) -> SocketAddr {
        let log = self.stderr();
        let (_, rest) = log.split_once("the API listens on http").expect("it has no `listen`");
        rest.split_whitespace().next().unwrap().split_once("://").unwrap().1.parse().unwrap()
    }

    /// A client of its TCP address, with the token in the default data folder if there is one.
    #[track_caller]
    pub fn tcp(&self) -> Http {
        let token = std::fs::read_to_string(self.data.join("token")).ok();
        Http::tcp(self.address()).token(token.as_deref().map(str::trim))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
