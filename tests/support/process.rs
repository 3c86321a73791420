//! Installs and runs the servers and tools that tests and benchmarks need.

use std::fs::{self, File};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

const TIMEOUT: Duration = Duration::from_secs(180);

/// Runs `conda-install` or `debian-install`, and returns the folder of the programs.
pub fn installed(script: &str, arguments: &[&str]) -> PathBuf {
    let mut install = Command::new(format!("{}/../scripts/{script}", env!("CARGO_MANIFEST_DIR")));
    if rustix::process::geteuid().is_root() {
        // Some servers refuse to run as root, and no other user can enter root's own cache.
        let cache = std::env::temp_dir().join("millrace-root-cache");
        fs::create_dir_all(&cache).unwrap();
        assert_eq!(fs::symlink_metadata(&cache).unwrap().uid(), 0, "{cache:?} is not root's");
        install.env("XDG_CACHE_HOME", cache);
    }
    output_of(install.args(arguments)).trim().into()
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A server. Dropping it is `kill -9`, also of the processes that it has started in its group.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// What it prints is added to the file `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().append(true).create(true).open(log).unwrap();
        command.process_group(0).stdin(Stdio::null()).stdout(file.try_clone().unwrap());
        Self { child: command.stderr(file).spawn().unwrap(), log: log.to_owned() }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn await_ready(&mut self, mut is_ready: impl FnMut() -> bool) {
        let began = Instant::now();
        while !is_ready() {
            let is_running = self.child.try_wait().unwrap().is_none();
            assert!(is_running && began.elapsed() < TIMEOUT, "no server:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub fn await_port(&mut self, address: impl ToSocketAddrs) {
        self.await_ready(|| TcpStream::connect(&address).is_ok());
    }

    pub fn signal(&self, signal: Signal) {
        _ = kill_process_group(Pid::from_child(&self.child), signal);
    }

    /// Lets it save what it holds.
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        self.child.wait().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        _ = self.child.wait();
    }
}
