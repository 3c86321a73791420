//! A MariaDB or MySQL server on loopback, with the database `shop`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, Row};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Process, ReservedPort, installed, output_of};

pub const PASSWORD: &str = "hunter2secret";

/// Defaults under which a client that relied on them would misread or damage values.
const AWKWARD: [&str; 5] = [
    "--default-time-zone=+09:00",
    "--sql-mode=NO_BACKSLASH_ESCAPES",
    "--character-set-server=latin1",
    "--collation-server=latin1_swedish_ci",
    "--autocommit=0",
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

static MARIADB: LazyLock<PathBuf> = LazyLock::new(|| {
    let packages =
        ["mariadb-server", "mariadb-server-core", "mariadb-client", "mariadb-client-core"];
    installed("debian-install", &[&["mariadb"][..], &packages].concat())
});

static MYSQL: LazyLock<PathBuf> =
    LazyLock::new(|| installed("conda-install", &["mysql-8.4", "mysql-server=8.4"]));

#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    Mariadb,
    Mysql,
}

pub struct Server {
    process: Option<Process>,
    pub flavor: Flavor,
    /// They apply from its next start.
    pub options: Vec<String>,
    port: ReservedPort,
    folder: TempDir,
}

impl Server {
    pub fn start(flavor: Flavor) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), flavor, &AWKWARD)
    }

    pub fn start_in(folder: TempDir, flavor: Flavor, options: &[&str]) -> Self {
        let options = options.iter().map(|it| it.to_string()).collect();
        let mut server = Self { process: None, flavor, options, port: ReservedPort::new(), folder };
        match flavor {
            Flavor::Mariadb => output_of(
                server
                    .command(&MARIADB.join("mariadb-install-db"))
                    .args(["--skip-test-db", "--force"]),
            ),
            Flavor::Mysql => {
                output_of(server.command(&MYSQL.join("mysqld")).arg("--initialize-insecure"))
            }
        };
        let first = format!(
            "CREATE DATABASE IF NOT EXISTS shop CHARACTER SET utf8mb4;
             CREATE USER IF NOT EXISTS test IDENTIFIED BY '{PASSWORD}';
             GRANT ALL ON *.* TO test WITH GRANT OPTION;\n"
        );
        std::fs::write(server.path("first.sql"), first).unwrap();
        server.restart();
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg("--no-defaults").arg(format!("--datadir={}", self.path("data").display()));
        command.args(rustix::process::geteuid().is_root().then_some("--user=root"));
        // Servers that start at once would delete each other's temporary tables.
        command.env("TMPDIR", self.folder.path());
        if self.flavor == Flavor::Mariadb {
            command.arg(format!("--basedir={}", MARIADB.join("../root/usr").display()));
        }
        command
    }

    /// Stops it as a crash would, until [`Self::restart`].
    pub fn crash(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.crash();
        let (program, own) = match self.flavor {
            Flavor::Mariadb => (MARIADB.join("mariadbd"), "--max-recursive-iterations=4000000000"),
            Flavor::Mysql => (MYSQL.join("mysqld"), "--cte-max-recursion-depth=4000000000"),
        };
        let (mut command, address) = (self.command(&program), self.port.address());
        command.args([own, "--loose-mysqlx=OFF", "--skip-name-resolve", "--socket=socket"]);
        command.arg("--bind-address=127.0.0.1").arg(address.replace("127.0.0.1:", "--port="));
        command.arg(format!("--init-file={}", self.path("first.sql").display()));
        let mut process = Process::start(command.args(&self.options), &self.path("log"));
        process.await_ready(|| self.try_session().is_ok());
        self.process = Some(process);
    }

    pub fn url(&self) -> String {
        format!("mysql://test:{PASSWORD}@{}/shop", self.port.address())
    }

    fn try_session(&self) -> mysql_async::Result<Session> {
        let options = Opts::from_url(&(self.url() + "?prefer_socket=false"))?;
        Ok(Session(RUNTIME.block_on(Conn::new(options))?))
    }

    /// A connection of its own, which speaks standard SQL as far as it can.
    pub fn session(&self) -> Session {
        let mut session = self.try_session().unwrap();
        session.run(
            "SET autocommit = 1, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,ANSI_QUOTES'",
        );
        session
    }

    pub fn run(&self, sql: &str) {
        self.session().run(sql);
    }

    /// The first column of each row, as text.
    pub fn column(&self, sql: &str) -> Vec<String> {
        let rows: Vec<Row> = RUNTIME.block_on(self.session().0.query(sql)).unwrap();
        rows.iter().map(|row| row.get(0).unwrap()).collect()
    }
}

pub struct Session(Conn);

impl Session {
    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        RUNTIME.block_on(self.0.query_drop(sql)).unwrap();
    }
}
