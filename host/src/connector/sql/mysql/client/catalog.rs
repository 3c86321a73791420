//! Asks the server about a table.

use mysql_async::prelude::Queryable;

use super::{Mysql, faults, wait};
use crate::connector::sql::table::{Column, Kind, Table, list, quote, quote_table};
use crate::engine::roles::Fault;

const ENGINE: &str = "SELECT t.engine, e.transactions FROM information_schema.tables AS t \
    LEFT JOIN information_schema.engines AS e ON e.engine = t.engine \
    WHERE t.table_schema = ? AND t.table_name = ?";

/// A column of a unique key.
struct KeyPart {
    key: String,
    column: String,
}

/// The first word of its type, such as `int` of `int(11) unsigned`.
pub fn base_type(column: &Column) -> &str {
    column.type_name.split(['(', ' ']).next().unwrap_or_default()
}

pub fn describe(mysql: &mut Mysql, name: &str) -> Result<Table, Fault> {
    let quoted = quote_table(name);
    let rows = mysql.rows(&format!("SHOW COLUMNS FROM {quoted}")).map_err(|fault| {
        match fault.error.ends_with("doesn't exist") {
            true => Fault::failed(format_args!(
                "MySQL has no table `{name}`; letter case may count, and a database goes first, as in `shop.orders`"
            )),
            false => fault,
        }
    })?;
    let mut columns = Vec::from_iter(rows.iter().filter_map(|row| column(row)));
    let primary = key_parts(mysql, &quoted)?.into_iter().filter(|part| part.key == "PRIMARY");
    for (part, place) in primary.zip(1..) {
        columns
            .iter_mut()
            .filter(|it| it.name == part.column)
            .for_each(|it| it.key_place = Some(place));
    }
    if columns.iter().any(|column| column.type_name == "longtext") {
        let definition = definition(mysql, &quoted)?;
        let documents = columns.iter_mut().filter(|it| it.type_name == "longtext");
        documents
            .filter(|it| is_document(&definition, &it.name))
            .for_each(|it| it.kind = Kind::Json);
    }
    Ok(Table::in_schema(name, columns))
}

/// Reads a row of `SHOW COLUMNS`.
fn column(row: &[Option<String>]) -> Option<Column> {
    let [Some(name), Some(type_name), Some(null), _, default, extra] = row else { return None };
    let extra = extra.as_deref().unwrap_or_default();
    let generated = extra.contains(" GENERATED");
    let mut column = Column {
        name: name.clone(),
        type_name: type_name.clone(),
        key_place: None,
        kind: Kind::Other,
        generated,
        identity: false,
        nullable: null == "YES",
        has_default: default.is_some() || generated || extra.contains("auto_increment"),
    };
    column.kind = match base_type(&column) {
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "set" => Kind::Text,
        "enum" if type_name.contains("''") => Kind::Text,
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" | "year" => Kind::Number,
        "decimal" | "float" | "double" => Kind::Number,
        "date" | "datetime" | "timestamp" => Kind::Time,
        "json" => Kind::Json,
        _ => Kind::Other,
    };
    Some(column)
}

/// Each key's parts come in order.
fn key_parts(mysql: &mut Mysql, quoted: &str) -> Result<Vec<KeyPart>, Fault> {
    let rows = mysql.rows(&format!("SHOW INDEX FROM {quoted}"))?;
    let parts = rows.iter().filter_map(|row| match &row[..] {
        [_, Some(repeats), Some(key), _, column, ..] if repeats == "0" => {
            Some(KeyPart { key: key.clone(), column: column.clone().unwrap_or_default() })
        }
        _ => None,
    });
    Ok(parts.collect())
}

/// Its `CREATE` statement, or nothing if the user may not see that.
pub fn definition(mysql: &mut Mysql, quoted: &str) -> Result<String, Fault> {
    match mysql.rows(&format!("SHOW CREATE TABLE {quoted}")) {
        Ok(rows) => Ok(rows.concat().into_iter().nth(1).flatten().unwrap_or_default()),
        Err(fault) if fault.is_final() => Ok(String::new()),
        Err(fault) => Err(fault),
    }
}

/// MariaDB's `JSON` is long text with this check. The session's mode chooses the quotes.
pub fn is_document(definition: &str, column: &str) -> bool {
    let names = [quote(column), backticked(column)];
    names.iter().any(|name| definition.contains(&format!("CHECK (json_valid({name}))")))
}

pub fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn check_target(mysql: &mut Mysql, table: &Table, key: &[Column]) -> Result<(), Fault> {
    let Table { name, quoted, .. } = table;
    let own = mysql.conn.opts().db_name().unwrap_or_default().to_owned();
    let place = name.split_once('.').unwrap_or((&own, name));
    let found: Option<(Option<String>, Option<String>)> =
        wait(faults::of_reading, mysql.conn.exec_first(ENGINE, place))
            .map_err(Fault::unavailable)?;
    match found {
        Some((_, Some(transactions))) if transactions == "YES" => {}
        Some((Some(engine), _)) => {
            return Err(Fault::failed(format_args!(
                "the engine of `{name}`, {engine}, has no transactions, so rows could be written \
                 twice; run `ALTER TABLE {name} ENGINE = InnoDB`"
            )));
        }
        _ => {
            return Err(Fault::failed(format_args!(
                "`{name}` is a view, which may have no transactions; name its table"
            )));
        }
    }
    if key.is_empty() {
        return Ok(());
    }
    let parts = key_parts(mysql, quoted)?;
    let is_key = |parts: &[KeyPart]| {
        let has = |column: &Column| parts.iter().any(|part| part.column == column.name);
        parts.len() == key.len() && key.iter().all(has)
    };
    match parts.chunk_by(|a, b| a.key == b.key).any(is_key) {
        true => Ok(()),
        false => Err(Fault::failed(format_args!(
            "table `{name}` has no unique key of {} to find a row by; add one",
            list(key, |column| format!("`{}`", column.name))
        ))),
    }
}
