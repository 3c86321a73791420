//! A PostgreSQL server from conda-forge, on loopback, for one test.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{RUNTIME, installed};

pub const PASSWORD: &str = "hunter2";

/// The server refuses to run as root, so root runs it as `nobody`.
fn other_user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(65534)
}

static PROGRAMS: LazyLock<PathBuf> =
    LazyLock::new(|| installed("conda-install", &["postgresql-17", "postgresql=17"]));

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr))),
    }
}

/// A certificate for `name`, and its key, in PEM form.
pub fn self_signed(name: &str, is_authority: bool) -> (String, String) {
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    if is_authority {
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    }
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = |kind, der: &[u8]| {
        format!("-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n", BASE64_STANDARD.encode(der))
    };
    let certificate = pem("CERTIFICATE", params.self_signed(&key).unwrap().der());
    (certificate, pem("PRIVATE KEY", &key.serialize_der()))
}

pub struct Server {
    folder: PathBuf,
    pub port: u16,
}

impl Server {
    pub fn start(folder: &Path) -> Self {
        let mut server = Self { folder: folder.into(), port: 0 };
        chown(folder, other_user(), other_user()).unwrap();
        server.put("password", PASSWORD);
        let options =
            ["--username=test", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"];
        run(server.command("initdb").args(options).args(["--no-locale", "--no-sync"])).unwrap();
        // Another test may take the port before the server does.
        let started = (0..5).any(|_| {
            server.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let settings = "-h 127.0.0.1 -k '' -F -c timezone=Asia/Tokyo -c extra_float_digits=-5";
            server.control(&["start", "-o", &format!("-p {} {settings}", server.port)]).is_ok()
        });
        assert!(started, "{}", fs::read_to_string(folder.join("log")).unwrap());
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://test:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// Runs statements on a connection of its own.
    pub fn session(&self) -> impl Fn(&str) + use<> {
        let url = self.url();
        let (client, io) =
            RUNTIME.block_on(tokio_postgres::connect(&url, tokio_postgres::NoTls)).unwrap();
        RUNTIME.spawn(io);
        move |sql| RUNTIME.block_on(client.batch_execute(sql)).unwrap()
    }

    /// One whose log has what logical replication needs.
    pub fn start_logical(folder: &Path) -> Self {
        let server = Self::start(folder);
        server.session()("ALTER SYSTEM SET wal_level = logical");
        server.restart();
        server
    }

    /// The first column of each row, as text.
    pub fn column(&self, sql: &str) -> Vec<String> {
        let mut psql = self.command("psql");
        let rows =
            run(psql.args([&self.url(), "-XqAt0", "-v", "ON_ERROR_STOP=1", "-c", sql])).unwrap();
        rows.split_terminator('\0').map(str::to_owned).collect()
    }

    /// Stops it as a crash would, until [`Self::restart`].
    pub fn crash(&self) {
        self.control(&["stop", "--mode=immediate"]).unwrap();
    }

    pub fn restart(&self) {
        self.control(&["restart"]).unwrap();
    }

    /// Turns TLS on, with a new self-signed certificate for `name`, and returns that. OpenSSL marks
    /// such a certificate as an authority's, and other tools do not.
    pub fn offer_tls(&self, name: &str, is_authority: bool) -> String {
        let (certificate, key) = self_signed(name, is_authority);
        self.put("data/server.crt", &certificate);
        self.put("data/server.key", &key);
        self.session()("ALTER SYSTEM SET ssl = on");
        self.restart();
        certificate
    }

    pub fn put(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(path, other_user(), other_user()).unwrap();
    }

    fn control(&self, arguments: &[&str]) -> Result<String, String> {
        run(self.command("pg_ctl").args(["--wait", "--log=log"]).args(arguments))
    }

    /// A program of PostgreSQL's, or one at an absolute path, to run as the server's user.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(PROGRAMS.join(program));
        command.current_dir(&self.folder).env("PGDATA", self.folder.join("data"));
        if let Some(user) = other_user() {
            command.uid(user).gid(user);
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.control(&["stop", "--mode=immediate"]).ok();
    }
}
