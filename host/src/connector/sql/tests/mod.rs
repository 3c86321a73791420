//! Each case runs against every database, unless it is about one.

#[cfg(feature = "mysql")]
mod fixture;
mod look_back;
mod marks;
#[cfg(feature = "mysql")]
mod mysql;
mod pgbouncer;
#[allow(dead_code, reason = "the tests of the whole host use the rest")]
#[path = "../../../../../tests/support/process.rs"]
mod process;
#[expect(dead_code, reason = "the tests of the whole host use the rest")]
mod server;
mod sink;
mod source;
mod stage;
mod tls;

use std::collections::BTreeMap;

use tempfile::TempDir;
use tokio::runtime::EnterGuard;

use super::*;
use crate::engine::roles::{
    FaultKind, Fetched, Handled, Handler, Poll, Progress, Source, Transactional,
};
use crate::message::{Batch, Id, Message, Millis};
use crate::net::http_client::test_server::RUNTIME;
use process::installed;
use server::Server;

/// Makes a test of each function for each database.
macro_rules! on_each {
    ($($case:ident),* $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $case() {
                super::$case(&super::Db::sqlite());
            })*
        }
        mod postgres {
            $(#[test]
            #[ignore = "installs PostgreSQL"]
            fn $case() {
                super::$case(&super::Db::postgres());
            })*
        }
        #[cfg(feature = "mysql")]
        on_mysql!($($case),*);
    };
}
use on_each;

/// Makes one test of all the functions for each flavour, as its server is slow to set up.
#[cfg(feature = "mysql")]
macro_rules! on_mysql {
    ($($case:ident),* $(,)?) => {
        #[test]
        #[ignore = "installs MariaDB"]
        fn on_mariadb() {
            Db::try_on(fixture::Flavor::Mariadb, &[$((stringify!($case), $case)),*]);
        }

        #[test]
        #[ignore = "installs MySQL"]
        fn on_mysql() {
            Db::try_on(fixture::Flavor::Mysql, &[$((stringify!($case), $case)),*]);
        }
    };
}
#[cfg(feature = "mysql")]
use on_mysql;

#[cfg(feature = "mysql")]
type Case = (&'static str, fn(&Db));

struct Db {
    database: Database,
    /// PostgreSQL.
    server: Option<Server>,
    #[cfg(feature = "mysql")]
    mysql: Option<fixture::Server>,
    folder: TempDir,
    _runtime: EnterGuard<'static>,
}

impl Db {
    fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::at("sqlite:shop.db", None, folder)
    }

    fn postgres() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = Server::start(folder.path());
        Self::at(&server.url(), Some(server), folder)
    }

    fn at(url: &str, server: Option<Server>, folder: TempDir) -> Self {
        Self {
            database: Database::parse(url, folder.path(), None).unwrap(),
            server,
            #[cfg(feature = "mysql")]
            mysql: None,
            folder,
            _runtime: RUNTIME.enter(),
        }
    }

    /// Runs each case in an empty database, and then names those that failed.
    #[cfg(feature = "mysql")]
    fn try_on(flavor: fixture::Flavor, cases: &[Case]) {
        let server = fixture::Server::start(flavor);
        let mut db = Self::at(&server.url(), None, tempfile::tempdir().unwrap());
        db.mysql = Some(server);
        let failed = cases.iter().filter(|(_, case)| {
            db.run("DROP DATABASE shop; CREATE DATABASE shop CHARACTER SET utf8mb4");
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(&db))).is_err()
        });
        assert_eq!(Vec::from_iter(failed.map(|(name, _)| *name)), [""; 0]);
    }

    #[cfg(feature = "mysql")]
    fn mysql(&self) -> &fixture::Server {
        self.mysql.as_ref().unwrap()
    }

    fn is_sqlite(&self) -> bool {
        self.database.0.place().ends_with("shop.db")
    }

    /// Chooses between what SQLite and PostgreSQL have, and what MySQL has.
    fn either<T>(&self, usual: T, mysql: T) -> T {
        if self.is_sqlite() || self.server.is_some() { usual } else { mysql }
    }

    /// Runs statements on a connection of its own.
    fn session(&self) -> Box<dyn FnMut(&str)> {
        #[cfg(feature = "mysql")]
        if let Some(mut session) = self.mysql.as_ref().map(fixture::Server::session) {
            return Box::new(move |sql| session.run(sql));
        }
        if let Some(server) = &self.server {
            return Box::new(server.session());
        }
        let connection = rusqlite::Connection::open(self.folder.path().join("shop.db")).unwrap();
        Box::new(move |sql| connection.execute_batch(sql).unwrap())
    }

    fn run(&self, sql: &str) {
        self.session()(sql);
    }

    fn spec(&self, table: &str, cursor: &[&str]) -> SqlSourceSpec {
        let cursor = cursor.iter().map(|name| name.to_string()).collect();
        SqlSourceSpec::new(self.database.clone(), table.into(), cursor)
    }

    fn sink_spec(&self, table: &str, upsert: &[&str]) -> SqlSinkSpec {
        let upsert = upsert.iter().map(|name| name.to_string()).collect();
        SqlSinkSpec::new(self.database.clone(), table.into(), upsert)
    }

    fn sink(&self, table: &str, upsert: &[&str]) -> SqlSink {
        SqlSink::new(&self.sink_spec(table, upsert))
    }

    /// The PostgreSQL database, for a role that has the usual password.
    fn as_user(&self, role: &str) -> Database {
        let url = self.server.as_ref().unwrap().url().replace("//test:", &format!("//{role}:"));
        Database::parse(&url, self.folder.path(), None).unwrap()
    }

    /// The first column of each row, which must be text.
    fn column(&self, sql: &str) -> Vec<String> {
        let rows = self.database.connect().unwrap().query(sql).unwrap();
        rows.into_iter().map(|mut row| row.swap_remove(0)).collect()
    }

    /// Renames a new SQLite file over this one.
    fn replace(&self, sql: &str) {
        let new = self.folder.path().join("new.db");
        rusqlite::Connection::open(&new).unwrap().execute_batch(sql).unwrap();
        std::fs::rename(new, self.folder.path().join("shop.db")).unwrap();
    }

    /// Every row, in the order of the primary key.
    fn rows(&self, table: &str) -> Vec<String> {
        Looper::new(self.spec(table, &[])).drain(0)
    }
}

/// A source, with the positions that a host would have stored.
struct Looper {
    spec: SqlSourceSpec,
    source: SqlSource,
    positions: BTreeMap<String, Vec<u8>>,
    limit: usize,
    /// The id of every message so far.
    ids: Vec<Id>,
}

impl Looper {
    fn new(spec: SqlSourceSpec) -> Self {
        Self {
            source: SqlSource::new(&spec, "node"),
            spec,
            positions: BTreeMap::new(),
            limit: 2,
            ids: Vec::new(),
        }
    }

    fn restart(&mut self) {
        self.source = SqlSource::new(&self.spec, "node");
        self.source.open(self.positions.clone().into_iter().collect()).unwrap();
    }

    fn poll(&mut self, now: Millis) -> Result<Fetched, Fault> {
        let fetched = self.source.poll(Poll { now, limit: self.limit })?;
        assert!(fetched.batch.len() <= self.limit);
        self.ids.extend(fetched.batch.iter().map(|task| task.id));
        for (name, position) in fetched.positions.clone() {
            match position {
                Some(position) => self.positions.insert(name, position),
                None => self.positions.remove(&name),
            };
        }
        Ok(fetched)
    }

    /// The values that it takes before it has caught up.
    fn drain(&mut self, now: Millis) -> Vec<String> {
        let mut values = Vec::new();
        loop {
            let Fetched { batch, progress, .. } = self.poll(now).unwrap();
            values.extend(batch.iter().map(|task| str::from_utf8(task.value).unwrap().to_owned()));
            if progress != Progress::More {
                return values;
            }
        }
    }

    fn drain_ids(&mut self, now: Millis) -> Vec<i64> {
        let id =
            |row: &String| serde_json::from_str::<serde_json::Value>(row).unwrap()["id"].as_i64();
        self.drain(now).iter().map(|row| id(row).unwrap()).collect()
    }
}

const MINUTE: Millis = 60_000;

fn batch(values: &[&str]) -> Batch {
    values.iter().map(|v| Message { value: v.as_bytes(), ..Message::default() }).collect()
}

fn handle(sink: &mut SqlSink, batch: &Batch) -> Handled {
    let mut out = Handled::new(Id::default());
    sink.handle(batch, &mut out).unwrap();
    out
}

fn write(sink: &mut SqlSink, values: &[&str]) -> Vec<(u32, Fault)> {
    handle(sink, &batch(values)).faults
}

/// A query for the numbers `n` from `first` to `last`, with `columns` made of them.
fn series(columns: &str, first: i64, last: i64) -> String {
    format!(
        "WITH RECURSIVE s (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last})
         SELECT {columns} FROM s"
    )
}

#[track_caller]
fn assert_fault(fault: &Fault, kind: FaultKind, part: &str) {
    assert!(fault.kind == kind && fault.error.to_lowercase().contains(part), "{fault:?}");
}

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    for url in [
        "oracle://u:hunter2@h/d",
        "mysql://u:hunter2@h",
        "mysql://u:1/hunter2@h/d",
        "mysql://u:hunter2#@h/d",
        "mysql://u:p@h/d?hunter2=1",
        "mariadb://u:p@h/d?ssl-mode=hunter2",
        "postgres://u:p@h/d?hunter2=1",
        "postgres://u:p@h:hunter2",
        "postgres://u:p@h/d?sslmode=hunter2",
        "postgres://u:hunter2@h/d?sslmode=verify-ca",
        "postgres://u:hunter2@h/d?sslmode=require&sslrootcert=system",
        "sqlite:",
    ] {
        assert!(!Database::parse(url, Path::new(""), None).unwrap_err().contains("hunter2"));
    }
    for url in [
        "postgresql://u:hunter2?@h/d?sslmode=verify-full&application_name=a",
        "mariadb://u:hunter2%3F@[::1]:1/d?ssl-mode=VERIFY_CA&ssl-ca=a",
    ] {
        let good = Database::parse(url, Path::new(""), None).unwrap();
        assert!(!format!("{good:?} {}", good.0.place()).contains("hunter2"));
    }
}

#[test]
fn a_missing_sqlite_file_is_named_and_not_created() {
    let db = Db::sqlite();
    assert_fault(&write(&mut db.sink("t", &[]), &["{}"])[0].1, FaultKind::Unavailable, "shop.db");
    assert_eq!(std::fs::read_dir(&db.folder).unwrap().count(), 0);
}

#[test]
#[ignore = "installs PostgreSQL"]
fn a_refused_connection_says_why_without_the_password() {
    let db = Db::postgres();
    let server = db.server.as_ref().unwrap();
    let refusal = |url: String, why| {
        let fault = Database::parse(&url, Path::new(""), None).unwrap().connect().err().unwrap();
        assert_fault(&fault, FaultKind::Unavailable, why);
        assert!(!fault.error.contains(server::PASSWORD), "{fault}");
    };
    refusal(server.url().replace('@', "-wrong@"), "password authentication failed");
    refusal(server.url() + "?sslmode=require", "does not support tls");
}

#[test]
#[ignore = "installs PostgreSQL"]
fn both_ends_carry_on_after_the_server_restarts() {
    let db = Db::postgres();
    db.run("CREATE TABLE t (id integer PRIMARY KEY)");
    let (mut sink, mut looper) = (db.sink("t", &[]), Looper::new(db.spec("t", &["id"])));
    assert_eq!(write(&mut sink, &[r#"{"id":1}"#]), []);
    assert_eq!(looper.drain_ids(0), [1]);
    db.server.as_ref().unwrap().restart();
    assert_eq!(write(&mut sink, &[r#"{"id":2}"#])[0].1.kind, FaultKind::Unavailable);
    assert_eq!(looper.poll(0).unwrap_err().kind, FaultKind::Unavailable);
    assert_eq!(write(&mut sink, &[r#"{"id":2}"#]), []);
    assert_eq!(looper.drain_ids(0), [2]);
}
