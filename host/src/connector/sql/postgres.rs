//! PostgreSQL. The server itself turns rows into JSON and back, so every type keeps its digits.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, Error, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::table::{Column, Insert, Select, Table, list, quote};
use super::{Connection, Row, json_object, text_of};
use crate::connector::excerpt::excerpt;
use crate::engine::roles::{Fault, FaultKind};
use crate::http_client;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Above the server's own limit in `SESSION`, so that it fires only when the server is lost.
const TIMEOUT: Duration = Duration::from_secs(45);

/// A row must read the same whatever the server's defaults are, since its id derives from its text.
const SESSION: &str = "SET statement_timeout = '30s'; SET TIME ZONE 'UTC'; \
    SET extra_float_digits = 3; SET bytea_output = 'hex'; SET intervalstyle = 'iso_8601'";

const DESCRIBE: &str = "SELECT attname::text, format_type(atttypid, atttypmod), \
    array_position(conkey, attnum), attgenerated <> '' FROM pg_attribute \
    LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p' \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// The parser's own errors are dropped, as they can quote a piece of the password.
pub fn parse(url: &str) -> Result<Config, String> {
    // The driver knows the mode by another name: a certificate is always verified in full.
    let mut config: Config =
        url.replace("sslmode=verify-full", "sslmode=require").parse().map_err(|_| {
            "the URL is not like `postgres://USER:PASSWORD@HOST:PORT/NAME?sslmode=require`; \
         percent-encode any punctuation in the password, and remove unknown parameters"
        })?;
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_application_name().is_none() {
        config.application_name("millrace");
    }
    Ok(config)
}

pub struct Postgres {
    client: Client,
    _driver: Driver,
}

/// The task that owns the socket. Left alone, it would wait for a lost server's answers.
struct Driver(JoinHandle<Result<(), Error>>);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Postgres {
    pub fn connect(url: &str) -> Result<Self, Fault> {
        let config = parse(url).map_err(Fault::unavailable)?;
        let tls = (config.get_ssl_mode() != SslMode::Disable).then(|| {
            http_client::install_crypto();
            rustls::ClientConfig::with_platform_verifier().map(MakeRustlsConnect::new)
        });
        let tls = tls
            .transpose()
            .map_err(|error| Fault::unavailable(format_args!("cannot set up TLS: {error}")))?;
        let connected = wait(async {
            let (client, driver) = match tls {
                Some(tls) => {
                    config.connect(tls).await.map(|(client, io)| (client, tokio::spawn(io)))?
                }
                None => {
                    config.connect(NoTls).await.map(|(client, io)| (client, tokio::spawn(io)))?
                }
            };
            let this = Self { client, _driver: Driver(driver) };
            this.client.batch_execute(SESSION).await?;
            Ok(this)
        });
        connected.map_err(|Fault { error, .. }| match error.contains("certificate") {
            true => Fault::unavailable(format_args!(
                "{error}; name the server's authority in SSL_CERT_FILE, or add `?sslmode=disable` to the URL"
            )),
            false => Fault::unavailable(error),
        })
    }
}

impl Connection for Postgres {
    fn describe(&mut self, name: &str) -> Result<Table, Fault> {
        let quoted = name.splitn(2, '.').map(quote).collect::<Vec<_>>().join(".");
        let columns: Vec<_> = wait(async {
            let rows = self.client.query_typed(DESCRIBE, &[(&quoted, Type::TEXT)]).await?;
            let columns = rows.iter().map(|row| {
                let (name, type_name) = (row.try_get(0)?, row.try_get(1)?);
                Ok(Column {
                    name,
                    type_name,
                    key_place: row.try_get(2)?,
                    generated: row.try_get(3)?,
                })
            });
            columns.collect()
        })
        .map_err(Fault::unavailable)?;
        if columns.is_empty() {
            return Err(Fault::failed(format_args!(
                "PostgreSQL has no table `{name}`; letter case counts, and a schema goes first, as in `shop.orders`"
            )));
        }
        Ok(Table { name: name.to_owned(), quoted, columns })
    }

    fn exists(&mut self, sql: &str) -> Result<bool, Fault> {
        wait(self.client.query_typed(sql, &[])).map(|rows| !rows.is_empty())
    }

    fn select(
        &mut self,
        select: &Select<'_>,
        take: &mut dyn FnMut(Row) -> bool,
    ) -> Result<(), Fault> {
        let whole = if select.whole { "row_to_json(t.*)::text" } else { "''::text" };
        let cells = list(select.cells, |column| {
            format!("coalesce(to_json(t.{})::text, 'null')", column.quoted())
        });
        let clauses = select.clauses(|number, column| format!("${number}::{}", column.type_name));
        let bounds = select.parameters().map(|(_, json)| Ok((text_of(json)?, Type::TEXT)));
        let bounds = bounds.collect::<Result<Vec<_>, Fault>>()?;
        wait(async {
            let sql = format!("SELECT {whole}, {cells} {clauses}");
            let mut rows = pin!(self.client.query_typed_raw(&sql, bounds).await?);
            while let Some(row) = rows.try_next().await? {
                let cells =
                    (1..row.len()).map(|index| row.try_get(index)).collect::<Result<_, _>>()?;
                if !take(Row { cells, value: Ok(row.try_get(0)?) }) {
                    break;
                }
            }
            Ok(())
        })
    }

    fn insert(&mut self, inserts: &[Insert<'_>]) -> Result<(), Fault> {
        wait(async {
            let transaction = self.client.transaction().await?;
            for insert in inserts {
                let shape = list(insert.columns, |column| {
                    format!("{} {}", column.quoted(), column.type_name)
                });
                let sql = insert
                    .statement(&format!("SELECT * FROM json_to_recordset($1::json) AS r({shape})"));
                let names = || insert.columns.iter().map(|column| column.name.as_str());
                let rows = list(&insert.rows, |row| json_object(names().zip(row.iter().copied())));
                transaction.query_typed(&sql, &[(&format!("[{rows}]"), Type::TEXT)]).await?;
            }
            transaction.commit().await
        })
    }
}

fn wait<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Fault> {
    match Handle::current().block_on(tokio::time::timeout(TIMEOUT, work)) {
        Ok(result) => result.map_err(|error| fault(&error)),
        Err(_) => Err(Fault::unavailable(format_args!("PostgreSQL gave no answer in {TIMEOUT:?}"))),
    }
}

fn fault(error: &Error) -> Fault {
    let Some(refusal) = error.as_db_error() else {
        return Fault::unavailable(format_args!("PostgreSQL: {}", http_client::with_causes(error)));
    };
    let code = refusal.code().code();
    let kind = match code.get(..2) {
        // Cardinality, data, constraints, a view's check, size limits, and what a trigger raises.
        Some("21" | "22" | "23" | "44" | "54" | "P0") => FaultKind::Failed,
        // A value for an identity column that takes none.
        _ if code == "428C9" => FaultKind::Failed,
        // A deadlock, or a conflict between transactions.
        Some("40") => FaultKind::Retry,
        _ => FaultKind::Unavailable,
    };
    let detail = refusal.detail().map(|detail| format!("; {detail}")).unwrap_or_default();
    Fault::new(kind, excerpt(format!("PostgreSQL: {}{detail}", refusal.message()).as_bytes()))
}
