//! Where a SQLite database is, and its own ways to quote.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Sqlite;
use crate::connector::AcrossHosts;
use crate::connector::sql::dialect::{Connection, DatabaseType, Dialect};
use crate::connector::sql::query::enclosed_len;
use crate::engine::roles::Fault;
use crate::net::tls::Tls;

pub static TYPE: DatabaseType = DatabaseType { schemes: &["sqlite"], form: "`sqlite:PATH`", parse };

/// A file that must exist.
#[derive(Debug, PartialEq)]
struct File(PathBuf);

fn parse(url: &str, base: &Path, tls: Option<Tls>) -> Result<Arc<dyn Dialect>, String> {
    match url.split_once(':').map(|(_, path)| path.strip_prefix("//").unwrap_or(path)) {
        _ if tls.is_some() => Err("SQLite is a file, so remove `tls`".into()),
        None | Some("") => Err(format!("name the file, as in {}", TYPE.form)),
        Some(path) => Ok(Arc::new(File(base.join(path)))),
    }
}

impl Dialect for File {
    fn connect(&self) -> Result<Box<dyn Connection>, Fault> {
        if matches!(self.0.try_exists(), Ok(false)) {
            return Err(Fault::failed(format!("there is no database at {}", self.0.display())));
        }
        Ok(Box::new(Sqlite::open(&self.0)?))
    }

    fn place(&self) -> String {
        self.0.display().to_string()
    }

    fn across_hosts(&self) -> AcrossHosts {
        AcrossHosts::Unknown
    }

    fn parameter(&self, number: usize) -> String {
        format!("?{number}")
    }

    fn quoted_len(&self, text: &str) -> Option<usize> {
        let (open, close) =
            [("[", "]"), ("`", "`")].into_iter().find(|it| text.starts_with(it.0))?;
        Some(enclosed_len(text, open, close))
    }
}
