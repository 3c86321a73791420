//! Redis on loopback, with every write synced.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::host::{scratch, stdout_of};
use crate::report::timed;

pub struct Redis {
    server: Child,
    port: String,
    folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let port =
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let folder = scratch();
        let redis = Self { server: Self::spawn(&port, &folder), port, folder };
        redis.wait_until_loaded();
        redis
    }

    fn spawn(port: &str, folder: &TempDir) -> Child {
        let settings = [
            "--bind",
            "127.0.0.1",
            "--port",
            port,
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--save",
            "",
        ];
        let server = Command::new("redis-server")
            .args(settings)
            .current_dir(folder)
            .stdout(Stdio::null())
            .spawn();
        server.expect("redis-server is on the PATH; run `make bench`")
    }

    fn wait_until_loaded(&self) {
        let ping =
            || Command::new("redis-cli").args(["-p", &self.port, "PING"]).output().unwrap().stdout;
        while ping() != b"PONG\n" {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn kill(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }

    /// Kills it, and returns how long it then takes to serve again.
    pub fn restart(&mut self) -> Duration {
        self.kill();
        timed(|| {
            self.server = Self::spawn(&self.port, &self.folder);
            self.wait_until_loaded();
        })
    }

    pub fn call(&self, command: &[&str]) -> String {
        stdout_of(Command::new("redis-cli").args(["-p", &self.port]).args(command))
            .trim()
            .to_owned()
    }

    pub fn length(&self, list: &str) -> usize {
        self.call(&["LLEN", list]).parse().unwrap()
    }

    /// How long `redis-benchmark` takes over `count` of `command`, by its own account.
    pub fn benchmark(&self, count: usize, options: &str, command: &[&str]) -> Duration {
        let mut benchmark = Command::new("redis-benchmark");
        benchmark
            .args(["-p", &self.port, "-n", &count.to_string(), "--csv"])
            .args(options.split(' '))
            .args(command);
        // The rate is followed by six latencies. The command before it may hold commas.
        let rate: f64 = stdout_of(&mut benchmark)
            .trim()
            .rsplit(',')
            .nth(6)
            .unwrap()
            .trim_matches('"')
            .parse()
            .unwrap();
        Duration::from_secs_f64(count as f64 / rate)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
