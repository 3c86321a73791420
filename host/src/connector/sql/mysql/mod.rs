//! MySQL and MariaDB: where a database is, and its own ways to quote.

mod address;
#[cfg(feature = "mysql")]
mod client;

use std::sync::Arc;

use super::dialect::{Connection, DatabaseType, Dialect};
use super::query::enclosed_len;
use crate::connector::AcrossHosts;
use crate::engine::roles::Fault;
use address::Address;

pub static TYPE: DatabaseType = DatabaseType {
    schemes: &["mysql", "mariadb"],
    form: "`mysql://USER:PASSWORD@HOST/NAME`",
    parse: |url, base, tls| Ok(Arc::new(Address::parse(url, base, tls)?)),
};

impl Dialect for Address {
    fn connect(&self) -> Result<Box<dyn Connection>, Fault> {
        cfg_select! {
            feature = "mysql" => Ok(Box::new(client::Mysql::connect(self)?)),
            _ => Err(Fault::failed(crate::connector::lacks_feature("mysql"))),
        }
    }

    fn check_feature(&self) -> Result<(), String> {
        if cfg!(feature = "mysql") { Ok(()) } else { Err(crate::connector::lacks_feature("mysql")) }
    }

    fn place(&self) -> String {
        format!("{}:{}/{}", self.host, self.port, self.database)
    }

    fn across_hosts(&self) -> AcrossHosts {
        AcrossHosts::Same
    }

    fn parameter(&self, _: usize) -> String {
        "?".into()
    }

    fn quoted_len(&self, text: &str) -> Option<usize> {
        match text.as_bytes() {
            [quote @ (b'\'' | b'"'), ..] => Some(string_len(text.as_bytes(), *quote)),
            [b'`', ..] => Some(enclosed_len(text, "`", "`")),
            [b'#', ..] => Some(enclosed_len(text, "#", "\n")),
            // Without a space after them, two dashes are two signs.
            [b'-', b'-', next, ..] if !next.is_ascii_whitespace() => Some(1),
            _ => None,
        }
    }
}

/// A backslash escapes a quote.
fn string_len(text: &[u8], quote: u8) -> usize {
    let mut at = 1;
    loop {
        at += match text[at..] {
            [] => return at,
            [b'\\', _, ..] => 2,
            [last, ..] if last == quote => return at + 1,
            _ => 1,
        };
    }
}
