//! PostgreSQL. The server itself turns rows into JSON and back, so every type keeps its digits.
//!
//! Nothing outlives a transaction, neither a setting nor a prepared statement, as a pooler such as
//! PgBouncer hands the session to another program after each.

mod address;
mod changes;
mod copy;
mod dialect;
mod tls;

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures_util::TryStreamExt;
use futures_util::future::join3;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::Severity;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Error, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::dialect::{Connection, Lookup};
use super::table::{
    Action, Cell, Column, Hint, Kind, Select, Statement, Table, Write, hints, list, quote_table,
};
use super::{ANSWER_TIMEOUT, Digest, Row, TIMEOUT, json_object, json_string};
use crate::engine::roles::{Fault, FaultKind};
use crate::message::field;
use crate::net::excerpt::excerpt;
use crate::net::http_client;
use crate::net::tls::Tls;
use address::{Address, Trust};
pub(crate) use changes::SOURCE;
pub use changes::pgoutput;
pub use dialect::TYPE;

/// A row must read the same whatever the server's defaults are, since its id derives from its text.
const FORMATS: &str = "SET LOCAL TIME ZONE 'UTC'; SET LOCAL extra_float_digits = 3; \
    SET LOCAL bytea_output = 'hex'; SET LOCAL intervalstyle = 'iso_8601'";

/// A domain has the category and the output function of its base type. `COPY` passes over rules, and
/// refuses views and policies.
const DESCRIBE: &str = "SELECT attname::text, format_type(atttypid, atttypmod), \
    array_position(conkey, attnum), typcategory::text, typoutput::text, attgenerated <> '', \
    attidentity = 'a', NOT (attnotnull OR typnotnull), \
    atthasdef OR attidentity <> '' OR typdefault IS NOT NULL, \
    relkind IN ('r', 'p') AND NOT (relhasrules OR relrowsecurity) \
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid JOIN pg_class ON pg_class.oid = attrelid \
    LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p' \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// The starts of the SQLSTATEs that are about the server or the session, and pass.
const TRANSIENT: [&str; 13] = [
    "08",    // The connection
    "25",    // The transaction's state, as on a replica after a failover
    "28",    // The login
    "3D",    // The database is gone
    "53",    // Disk, memory or connections have run out
    "55006", // An object is in use
    "55P03", // A lock was not granted
    "57",    // A shutdown
    "58",    // Input and output
    "72",    // A snapshot is too old
    "F0",    // The server's config
    "XX001", // Damaged data
    "XX002", // A damaged index
];

/// Those after which a smaller transaction may get through: a conflict, and a timeout.
const CONTENDED: [&str; 2] = ["40", "57014"];

/// The wait for a lock is the shorter, so that a locked table is not taken for a slow batch.
fn settings(timeout: Duration) -> String {
    let (statement, lock) = (timeout.as_millis(), timeout.as_millis() / 3);
    format!("SET LOCAL statement_timeout = {statement}; SET LOCAL lock_timeout = {lock}; {FORMATS}")
}

pub struct Postgres {
    client: Arc<Client>,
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
    pub fn connect(url: &str, tls: Option<&Tls>) -> Result<Self, Fault> {
        let Address { mut config, modes, trust } =
            Address::parse(url, tls).map_err(Fault::failed)?;
        let mut errors = Vec::new();
        for &mode in modes {
            match Self::connect_with(config.ssl_mode(mode), &trust, tls) {
                Ok(connection) => return Ok(connection),
                Err(fault) if fault.is_final() => return Err(fault),
                Err(fault) => errors.push(fault.error),
            }
        }
        errors.dedup();
        Err(Fault::unavailable(errors.join("; then ")))
    }

    fn connect_with(config: &Config, trust: &Trust, own: Option<&Tls>) -> Result<Self, Fault> {
        let tls = (config.get_ssl_mode() != SslMode::Disable)
            .then(|| tls::config(trust, own.unwrap_or(&Tls::default())));
        let tls = tls
            .transpose()
            .map_err(|error| Fault::failed(format_args!("cannot set up TLS: {error}")))?;
        let connected = wait(async {
            let (client, driver) = match tls.map(MakeRustlsConnect::new) {
                Some(tls) => {
                    config.connect(tls).await.map(|(client, io)| (client, tokio::spawn(io)))?
                }
                None => {
                    config.connect(NoTls).await.map(|(client, io)| (client, tokio::spawn(io)))?
                }
            };
            Ok(Self { client: Arc::new(client), _driver: Driver(driver) })
        });
        connected.map_err(|Fault { error, .. }| match error.contains("invalid peer certificate") {
            true if own.is_some() => Fault::unavailable(format_args!("{error}; {}", crate::net::tls::TRUST_FIX)),
            true => Fault::unavailable(format_args!(
                "{error}; put `sslmode=verify-ca&sslrootcert=FILE` in the URL, with the certificate \
                 of the server or of its authority, or `sslmode=require` alone to check nothing"
            )),
            false => Fault::unavailable(error),
        })
    }

    fn run(&self, sql: &str) -> Result<(), Fault> {
        wait(self.client.batch_execute(sql))
    }

    /// A fault here is not about any row.
    fn begin(&self, timeout: Duration, first: &str) -> Result<(), Fault> {
        self.run(&format!("BEGIN; {}; {first}", settings(timeout))).map_err(Fault::unavailable)
    }

    /// Runs a query in a transaction that `begin` opens, and hands over rows until `take` returns false.
    fn read(
        &self,
        begin: &str,
        sql: &str,
        parameters: Vec<Literal<'_>>,
        mut take: impl FnMut(&tokio_postgres::Row) -> Result<bool, Error>,
    ) -> Result<(), Fault> {
        let rows = async {
            let parameters = parameters.iter().map(|literal| (literal, Type::UNKNOWN));
            let mut rows = pin!(self.client.query_typed_raw(sql, parameters).await?);
            while let Some(row) = rows.try_next().await?
                && take(&row)?
            {}
            Ok(())
        };
        wait(async {
            // Each is sent when it is first polled, so the three share a round trip.
            let (begin, end) = (self.client.batch_execute(begin), self.client.batch_execute("END"));
            let (begun, rows, ended) = join3(begin, rows, end).await;
            begun.and(rows).and(ended)
        })
    }

    /// JSON columns travel as text, since `json_to_recordset` makes NULL of any `null`.
    fn execute(&self, statement: &Statement<'_>, rows: &[&[Cell<'_>]]) -> Result<(), Fault> {
        if statement.action == Action::DeleteAll {
            // Deleting each row of a large table would never fit in a transaction's time.
            return self.run(&format!("TRUNCATE {}", statement.table.quoted));
        } else if copy::suits(statement, rows) {
            return copy::run(&self.client, statement, rows);
        }
        let shape = list(statement.columns, |column| {
            format!(
                "{} {}",
                column.quoted(),
                if column.is_json() { "text" } else { &column.type_name }
            )
        });
        let value = |_, column: &Column| match column.is_json() {
            true => format!("r.{}::{}", column.quoted(), column.type_name),
            false => format!("r.{}", column.quoted()),
        };
        let sql = statement.sql(value, Some(&format!("json_to_recordset($1::json) AS r({shape})")));
        let rows = list(rows, |row| {
            let fields = statement.columns.iter().zip(*row).map(|(column, cell)| {
                match column.is_json() && !cell.is_null() {
                    true => (&*column.name, Cow::Owned(json_string(cell.json))),
                    false => (&*column.name, Cow::Borrowed(cell.json)),
                }
            });
            json_object(fields)
        });
        wait(self.client.query_typed(&sql, &[(&format!("[{rows}]"), Type::TEXT)])).map(drop)
    }

    /// Ends a transaction that has failed. If `suspect` fails without its rows too, as for want of a
    /// privilege or of a unique key, the table is to blame.
    fn roll_back(&self, fault: Fault, suspect: Option<&Statement<'_>>) -> Result<(), Fault> {
        if fault.kind == FaultKind::Unavailable {
            return Err(fault);
        }
        self.run("ROLLBACK").map_err(Fault::unavailable)?;
        if let Some(statement) = suspect.filter(|_| fault.is_final()) {
            self.begin(TIMEOUT, "")?;
            self.execute(statement, &[])
                .and_then(|()| self.run("ROLLBACK"))
                .map_err(Fault::unavailable)?;
        }
        Err(fault)
    }
}

impl Connection for Postgres {
    fn describe(&mut self, name: &str) -> Result<Table, Fault> {
        let quoted = quote_table(name);
        let (columns, takes_copy) = wait(async {
            let rows = self.client.query_typed(DESCRIBE, &[(&quoted, Type::TEXT)]).await?;
            let columns = rows.iter().map(column).collect::<Result<Vec<_>, _>>()?;
            Ok((columns, rows.first().map_or(Ok(false), |row| row.try_get(9))?))
        })
        .map_err(Fault::unavailable)?;
        if columns.is_empty() {
            return Err(no_such_table(name));
        }
        Ok(Table { takes_copy, ..Table::in_schema(name, columns) })
    }

    /// The statements of one simple query are one transaction.
    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault> {
        let answers = wait(self.client.simple_query(&format!("{}; {sql}", settings(TIMEOUT))))?;
        let rows = answers.iter().filter_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or_default().to_owned()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    fn select(
        &mut self,
        select: &Select<'_>,
        take: &mut dyn FnMut(Row) -> bool,
    ) -> Result<(), Fault> {
        const JSON: &str = "row_to_json(t.*)::text";
        let mut outputs = vec![
            if select.whole { JSON } else { "''::text" }.to_owned(),
            if select.digest {
                format!("hashtextextended({JSON}, 0)")
            } else {
                "NULL::int8".into()
            },
        ];
        let first_cell = outputs.len();
        outputs.extend(
            select
                .cells
                .iter()
                .map(|column| format!("coalesce(to_json(t.{})::text, 'null')", column.quoted())),
        );
        let first_document = outputs.len();
        let documents = select.table.columns.iter().filter(|it| select.whole && it.is_json());
        outputs.extend(documents.clone().map(|column| {
            let kind = if column.kind == Kind::Json { "json" } else { "jsonb" };
            format!("({kind}_typeof(t.{}) = 'null') IS TRUE", column.quoted())
        }));
        let read = |row: &tokio_postgres::Row| {
            let nulls = documents.clone().zip(first_document..);
            let nulls = nulls.filter(|(_, at)| matches!(row.try_get(*at), Ok(true)));
            let digest: Option<i64> = row.try_get(1)?;
            Ok(Row {
                cells: (first_cell..first_document)
                    .map(|at| row.try_get(at))
                    .collect::<Result<_, _>>()?,
                value: Ok(row.try_get(0)?),
                hints: hints(nulls.map(|(column, _)| (&*column.name, Hint::Json))),
                digest: digest.map(|hash| Digest::new(0, hash as u64)).unwrap_or_default(),
            })
        };
        let clauses =
            select.clauses(|number, column| format!("${number}::text::{}", column.type_name));
        let sql = format!("SELECT {} {clauses}", outputs.join(", "));
        let bounds = literals(select.parameters().map(|(_, json)| json.as_str()))?;
        let begin = format!("BEGIN; {}", settings(TIMEOUT));
        self.read(&begin, &sql, bounds, |row| Ok(take(read(row)?)))
    }

    fn look_up(
        &mut self,
        &Lookup { sql, parameters, limit, timeout }: &Lookup<'_>,
        take: &mut dyn FnMut(&str) -> bool,
    ) -> Result<(), Fault> {
        let begin = format!("BEGIN READ ONLY; {}", settings(timeout));
        let sql = format!("SELECT row_to_json(t.*)::text FROM ({sql}) AS t LIMIT {limit}");
        let parameters = literals(parameters.iter().copied())?;
        self.read(&begin, &sql, parameters, |row| Ok(take(row.try_get(0)?)))
    }

    fn write(&mut self, write: &Write<'_>) -> Result<(), Fault> {
        self.begin(write.timeout, write.mark)?;
        let began = Instant::now();
        for statement in write.statements {
            let executed = match began.elapsed() < write.timeout {
                true => self.execute(statement, &statement.rows),
                false => {
                    Err(Fault::retry(format_args!("PostgreSQL took over {:?}", write.timeout)))
                }
            };
            if let Err(fault) = executed {
                return self.roll_back(fault, Some(statement));
            }
        }
        // The timeout does not apply to checks that are left for the commit.
        self.run("SET CONSTRAINTS ALL IMMEDIATE; COMMIT")
            .or_else(|fault| self.roll_back(fault, None))
    }
}

fn no_such_table(name: &str) -> Fault {
    Fault::failed(format_args!(
        "PostgreSQL has no table `{name}`; letter case counts, and a schema goes first, as in `shop.orders`"
    ))
}

/// A parameter that the server reads as the type that its place calls for, as it would a literal.
#[derive(Debug)]
struct Literal<'a>(Option<Cow<'a, str>>);

fn literals<'a>(values: impl Iterator<Item = &'a str>) -> Result<Vec<Literal<'a>>, Fault> {
    let texts = values.map(|json| (json != "null").then(|| field::text(json)).transpose());
    texts.map(|text| text.map(Literal).map_err(Fault::failed)).collect()
}

impl ToSql for Literal<'_> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Send + Sync>> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// Reads a row of [`DESCRIBE`].
fn column(row: &tokio_postgres::Row) -> Result<Column, Error> {
    let kind = match (row.try_get(3)?, row.try_get(4)?) {
        ("S", _) => Kind::Text,
        ("N", _) => Kind::Number,
        ("D", _) => Kind::Time,
        (_, "json_out") => Kind::Json,
        (_, "jsonb_out") => Kind::Jsonb,
        _ => Kind::Other,
    };
    Ok(Column {
        name: row.try_get(0)?,
        type_name: row.try_get(1)?,
        key_place: row.try_get(2)?,
        kind,
        generated: row.try_get(5)?,
        identity: row.try_get(6)?,
        nullable: row.try_get(7)?,
        has_default: row.try_get(8)?,
    })
}

fn wait<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Fault> {
    match Handle::current().block_on(tokio::time::timeout(ANSWER_TIMEOUT, work)) {
        Ok(result) => result.map_err(|error| fault(&error)),
        Err(_) => {
            Err(Fault::unavailable(format_args!("PostgreSQL gave no answer in {ANSWER_TIMEOUT:?}")))
        }
    }
}

/// A trigger or an extension's type can refuse a row with any code, so only those that pass are listed.
fn fault(error: &Error) -> Fault {
    let Some(refusal) = error.as_db_error() else {
        return Fault::unavailable(format_args!("PostgreSQL: {}", http_client::with_causes(error)));
    };
    let is_in = |starts: &[&str]| starts.iter().any(|it| refusal.code().code().starts_with(it));
    let kind = match refusal.parsed_severity() {
        Some(Severity::Fatal | Severity::Panic) => FaultKind::Unavailable,
        _ if is_in(&CONTENDED) => FaultKind::Retry,
        _ if is_in(&TRANSIENT) => FaultKind::Unavailable,
        _ => FaultKind::Failed,
    };
    let detail = refusal.detail().map(|detail| format!("; {detail}")).unwrap_or_default();
    Fault::new(kind, excerpt(format!("PostgreSQL: {}{detail}", refusal.message()).as_bytes()))
}
