//! The host under test, as a program or embedded.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::{StreamExt, stream};
use millrace::{Host, Setup, Status};
use tempfile::TempDir;

use crate::report::timed;

pub const TOKEN: &str = "only-for-the-benchmark";

/// A folder on the same disk as the build, since the system's own may be in memory.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn plugin(name: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target");
    let paths =
        ["plugins", "test-plugins"].map(|folder| target.join(format!("{folder}/{name}.wasm")));
    paths
        .into_iter()
        .find(|path| path.exists())
        .unwrap_or_else(|| panic!("there is no {name}.wasm; run `make bench`"))
}

pub fn host(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_host"));
    command.args(words.split(' '));
    command
}

pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs clients on this thread alone, as `redis-benchmark` does.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Awaits each request, with this many sent ahead.
pub async fn in_flight<T>(
    count: usize,
    requests: impl Iterator<Item: Future<Output = Result<T, millrace::Error>>>,
) {
    stream::iter(requests).buffered(count).for_each(async |answer| drop(answer.unwrap())).await;
}

/// A new folder with a config whose plugins are in the cache.
pub struct Job {
    pub folder: TempDir,
    address: SocketAddr,
}

impl Job {
    pub fn new(config: &str) -> Self {
        let (folder, address) =
            (scratch(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        std::fs::write(
            folder.path().join("host.toml"),
            format!("listen = '{address}'\ntoken = '{TOKEN}'\n{config}"),
        )
        .unwrap();
        let job = Self { folder, address };
        stdout_of(&mut job.command("check"));
        job
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = host(words);
        command.current_dir(&self.folder);
        command
    }

    /// The time of the whole process.
    pub fn run_once(&self) -> Duration {
        timed(|| drop(stdout_of(&mut self.command("run --once"))))
    }

    pub fn serve(&self) -> Server {
        let server = Server {
            process: self.command("run").stderr(Stdio::null()).spawn().unwrap(),
            address: self.address,
        };
        while TcpStream::connect(self.address).is_err() {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.status();
        server
    }

    pub fn status(&self) -> Status {
        serde_json::from_str(&stdout_of(&mut self.command("status --json"))).unwrap()
    }

    pub async fn embed(&self) -> Host {
        Setup::load(self.path("host.toml")).unwrap().start().await.unwrap()
    }
}

/// As Linux reports it, which it does only until the process ends.
pub fn peak_memory(process: &Child) -> Option<ByteSize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let kibibytes = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1)?;
    Some(ByteSize::kib(kibibytes.parse().unwrap()))
}

/// Dropping it is `kill -9`.
pub struct Server {
    process: Child,
    pub address: SocketAddr,
}

impl Server {
    pub fn peak_memory(&self) -> ByteSize {
        peak_memory(&self.process).unwrap()
    }

    pub fn threads(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().count()
    }

    /// Of the threads that it has now, as Linux reports it.
    pub fn processor_time(&self) -> Duration {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        let nanos = threads.map(|thread| {
            let counts = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
            counts.split(' ').next().unwrap().parse::<u64>().unwrap()
        });
        Duration::from_nanos(nanos.sum())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// How many messages the node has finished with.
pub fn passed(status: &Status, node: &str) -> usize {
    status.nodes.iter().find(|it| it.name == node).unwrap().books.passed as usize
}
