//! Mosquitto on loopback, and its own clients.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::ReservedPort;
use crate::support::process::{Process, installed, output_of};

pub const USER: &str = "test";
pub const PASSWORD: &str = "hunter2secret";

pub static PROGRAMS: LazyLock<PathBuf> =
    LazyLock::new(|| installed("debian-install", &["mosquitto", "mosquitto", "mosquitto-clients"]));

pub struct Mosquitto {
    process: Option<Process>,
    port: ReservedPort,
    folder: TempDir,
}

impl Mosquitto {
    /// `settings` is given the server's folder, and returns more lines of its config.
    pub fn start(settings: impl FnOnce(&Path) -> String) -> Self {
        let (port, folder) = (ReservedPort::new(), tempfile::tempdir().unwrap());
        let mut server = Self { process: None, port, folder };
        let mut login = Command::new(PROGRAMS.join("mosquitto_passwd"));
        output_of(login.args(["-b", "-c", "logins", USER, PASSWORD]).current_dir(server.folder()));
        // Only root's server would change its user.
        let config = format!(
            "user root\npassword_file logins\npersistence true\nmax_queued_messages 1000000\n\
             listener {} 127.0.0.1\n{}\n",
            server.port(),
            settings(server.folder())
        );
        fs::write(server.folder().join("mosquitto.conf"), config).unwrap();
        server.run();
        server
    }

    /// Lets it save its sessions.
    pub fn stop(&mut self) {
        self.process.take().unwrap().stop();
    }

    pub fn run(&mut self) {
        let mut command = Command::new(PROGRAMS.join("mosquitto"));
        command.args(["-c", "mosquitto.conf"]).current_dir(self.folder());
        let process = Process::start(&mut command, &self.folder().join("log"));
        self.process.insert(process).await_port(self.port.address());
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().log()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn port(&self) -> u16 {
        self.address().rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn url(&self) -> String {
        format!("mqtt://{USER}:{PASSWORD}@{}", self.address())
    }

    fn client(&self, program: &str, topic: &str) -> Command {
        let mut command = Command::new(PROGRAMS.join(program));
        command.args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.port().to_string(),
            "-u",
            USER,
            "-P",
            PASSWORD,
        ]);
        command.args(["-V", "5", "-q", "1", "-t", topic]);
        command
    }

    /// A subscriber whose session lasts.
    pub fn subscriber(&self, client_id: &str, topic: &str) -> Command {
        let mut command = self.client("mosquitto_sub", topic);
        command.args(["-i", client_id, "-c", "-x", "86400"]);
        command
    }

    /// Has it keep a topic's messages for a client that has yet to come.
    pub fn add_session(&self, client_id: &str, topic: &str) {
        output_of(self.subscriber(client_id, topic).arg("-E"));
    }

    /// Publishes a message for each line. `options` are those of `mosquitto_pub`.
    pub fn publish(&self, topic: &str, lines: &[impl AsRef<str>], options: &[&str]) {
        let (path, mut command) =
            (self.folder().join("lines"), self.client("mosquitto_pub", topic));
        fs::write(&path, Vec::from_iter(lines.iter().map(AsRef::as_ref)).join("\n")).unwrap();
        command.arg(if lines.len() == 1 { "-s" } else { "-l" });
        output_of(command.args(options).stdin(File::open(path).unwrap()));
    }
}
