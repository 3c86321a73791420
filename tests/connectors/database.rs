//! A database of either kind, for one test.

#[allow(dead_code, reason = "the connector's own tests use the rest")]
#[path = "../../host/src/connector/sql/tests/server.rs"]
pub mod server;

use std::sync::LazyLock;
use std::time::Duration;

use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::process::installed;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Database {
    server: Option<server::Server>,
    folder: TempDir,
}

impl Database {
    pub fn sqlite() -> Self {
        Self { server: None, folder: tempfile::tempdir().unwrap() }
    }

    pub fn postgres() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { server: Some(server::Server::start(folder.path())), folder }
    }

    /// A PostgreSQL server whose changes can be read.
    pub fn logical() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { server: Some(server::Server::start_logical(folder.path())), folder }
    }

    pub fn server(&self) -> &server::Server {
        self.server.as_ref().unwrap()
    }

    pub fn url(&self) -> String {
        let file = || format!("sqlite:{}", self.folder.path().join("shop.db").display());
        self.server.as_ref().map_or_else(file, server::Server::url)
    }

    /// Runs statements on a connection of its own.
    pub fn session(&self) -> Box<dyn Fn(&str)> {
        if let Some(server) = &self.server {
            return Box::new(server.session());
        }
        let connection = rusqlite::Connection::open(self.folder.path().join("shop.db")).unwrap();
        connection.busy_timeout(Duration::from_secs(60)).unwrap();
        Box::new(move |sql| connection.execute_batch(sql).unwrap())
    }

    pub fn run(&self, sql: &str) {
        self.session()(sql);
    }
}
