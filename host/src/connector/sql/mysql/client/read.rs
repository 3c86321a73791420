//! Reads a looper's pages, and runs a stage's query.

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use mysql_async::{Statement, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::catalog::{self, backticked, base_type};
use super::values::{Binding, Format, parameter};
use super::{Mysql, faults, wait};
use crate::connector::sql::dialect::Lookup;
use crate::connector::sql::table::{Cell, Column, Hint, Kind, Select, hints, list};
use crate::connector::sql::{Digest, Row, json_string};
use crate::engine::roles::Fault;
use crate::net::excerpt::excerpt;

/// The warnings that a value was misread, as `'1x'` for 1, or that an answer was cut short.
const LOSSES: [&str; 7] = ["1260", "1292", "1300", "1301", "1411", "1931", "1977"];

/// A column of a result.
struct Field {
    name: String,
    /// The name as JSON.
    quoted: String,
    format: Format,
}

pub fn select(
    mysql: &mut Mysql,
    select: &Select<'_>,
    take: &mut dyn FnMut(Row) -> bool,
) -> Result<(), Fault> {
    let mut outputs = Vec::from_iter(select.cells.iter().map(of_table));
    // Without a primary key, two cursors can differ and yet tie, as `a` and `A` mostly do.
    let may_tie = select.table.columns.iter().all(|column| column.key_place.is_none())
        && select.cursor.iter().any(|column| column.kind == Kind::Text);
    outputs.extend(select.cursor.iter().filter(|_| may_tie).map(|column| match column.kind {
        Kind::Text => format!("WEIGHT_STRING(RTRIM({}))", of_table(column)),
        _ => of_table(column),
    }));
    let (weights, first) = (select.cells.len()..outputs.len(), outputs.len());
    outputs.extend((select.whole || select.digest).then(|| "t.*".into()));
    let (clauses, parameters) = clauses(select)?;
    let sql = format!("SELECT {} {clauses}", outputs.join(", "));
    let statement = wait(faults::of_reading, mysql.conn.prep(&*sql))?;
    let (mut names, mut previous, mut json) = (None, Vec::new(), Vec::new());
    each_row(mysql, &statement, parameters, |fields, values| {
        let mut row = Row {
            cells: Vec::with_capacity(select.cells.len()),
            value: Ok(String::new()),
            hints: None,
            digest: Digest::default(),
        };
        for (at, (field, value)) in fields.iter().zip(values).take(weights.start).enumerate() {
            json.clear();
            let cell =
                field.format.write(value, &mut json).and_then(|()| str::from_utf8(&json).ok());
            if cell.is_none() && at < select.cursor.len() {
                return Err(Fault::failed(format_args!(
                    "the column `{}` cannot be a cursor: it holds text that is not UTF-8",
                    field.name
                )));
            }
            row.cells.push(cell.unwrap_or("null").to_owned());
        }
        if may_tie {
            if previous == values[weights.clone()] {
                return Err(Fault::failed(format_args!(
                    "two rows of `{}` have a cursor that sorts as [{}]; add a column to `cursor` \
                     that tells them apart",
                    select.table.name,
                    excerpt(row.cells[..select.cursor.len()].join(",").as_bytes())
                )));
            }
            values[weights.clone()].clone_into(&mut previous);
        }
        let (fields, values) = (&fields[first..], &values[first..]);
        if select.whole || select.digest {
            row.value = object(fields, values, &mut json).map(str::to_owned);
            let nulls = fields.iter().zip(values).filter(|(field, value)| {
                field.format == Format::Json
                    && matches!(value, Value::Bytes(json) if json.trim_ascii() == b"null")
            });
            row.hints = hints(nulls.map(|(field, _)| (&*field.name, Hint::Json)));
        }
        if select.digest {
            let names = *names.get_or_insert_with(|| {
                fields.iter().fold(0, |hash, it| xxh3_64_with_seed(it.name.as_bytes(), hash))
            });
            row.digest = Digest::new(names, xxh3_64_with_seed(&json, 0));
        }
        if !select.whole {
            row.value = Ok(String::new());
        }
        Ok(take(row))
    })
}

fn of_table(column: &Column) -> String {
    format!("t.{}", column.quoted())
}

/// The statement from `FROM` on, and its parameters. Neither server uses an index to compare lists
/// of columns, so a bound is spelled out.
fn clauses(select: &Select<'_>) -> Result<(String, Vec<Value>), Fault> {
    // These sort by their place in the type, but compare as text.
    let term = |column: &Column| match base_type(column) {
        "enum" | "set" => format!("CONCAT({})", of_table(column)),
        _ => of_table(column),
    };
    let nullable = select.cursor.iter().filter(|column| column.nullable);
    let mut tests = Vec::from_iter(nullable.map(|column| of_table(column) + " IS NOT NULL"));
    let mut parameters = Vec::new();
    for (bound, beyond, at_last) in [(select.after, ">", ">"), (select.up_to, "<", "<=")] {
        let mut cases = Vec::new();
        for last in 0..bound.len() {
            let mut case = Vec::new();
            for (at, (column, json)) in select.cursor.iter().zip(&bound[..=last]).enumerate() {
                let operator = match at {
                    _ if at < last => "=",
                    _ if at + 1 < bound.len() => beyond,
                    _ => at_last,
                };
                case.push(format!("{} {operator} {}", term(column), slot(column)));
                parameters.push(Binding::of(column).bind(column, Cell { json, hint: None })?);
            }
            cases.push(case.join(" AND "));
        }
        tests.extend((!cases.is_empty()).then(|| format!("({})", cases.join(" OR "))));
    }
    let tests = if tests.is_empty() { "TRUE".into() } else { tests.join(" AND ") };
    let direction = if select.descending { " DESC" } else { "" };
    let order = list(select.cursor, |column| term(column) + direction);
    parameters.push(select.limit.into());
    let table = &select.table.quoted;
    Ok((format!("FROM {table} AS t WHERE {tests} ORDER BY {order} LIMIT ?"), parameters))
}

/// A parameter to compare `column` with. MySQL would compare a decimal with text as floats.
pub fn slot(column: &Column) -> String {
    match base_type(column) {
        "decimal" => {
            format!("CAST(? AS {})", column.type_name.split(' ').next().unwrap_or_default())
        }
        _ => "?".into(),
    }
}

pub fn look_up(
    mysql: &mut Mysql,
    lookup: &Lookup<'_>,
    take: &mut dyn FnMut(&str) -> bool,
) -> Result<(), Fault> {
    let statement = wait(faults::of_reading, async {
        if lookup.limit == 0 {
            // A statement that is kept learns of a change to its tables only when it is run.
            let kept = mysql.conn.prep(lookup.sql).await?;
            mysql.conn.close(kept).await?;
        }
        mysql.conn.prep(lookup.sql).await
    })?;
    // A session that only reads would still let `INTO OUTFILE` write.
    if statement.num_columns() == 0 {
        return Err(Fault::failed("it gives no rows; a stage only reads, and a `sql` sink writes"));
    } else if usize::from(statement.num_params()) != lookup.parameters.len() {
        return Err(Fault::failed("write each parameter as `:` and the name of its field"));
    } else if lookup.limit == 0 {
        return Ok(());
    }
    let wants_integer =
        |place: &mysql_async::Column| place.column_type() == ColumnType::MYSQL_TYPE_LONGLONG;
    let parameters = lookup.parameters.iter().zip(statement.params());
    let parameters = parameters.map(|(json, place)| parameter(json, wants_integer(place)));
    let parameters = parameters.collect::<Result<Vec<_>, _>>()?;
    if !mysql.takes(parameters.iter().map(super::size).sum()) {
        return Err(mysql.too_large("the parameters"));
    }
    let (mut left, mut json) = (lookup.limit, Vec::new());
    each_row(mysql, &statement, parameters, |fields, values| {
        left -= 1;
        Ok(take(object(fields, values, &mut json).map_err(Fault::failed)?) && left > 0)
    })?;
    if mysql.conn.get_warnings() > 0 {
        for warning in mysql.rows("SHOW WARNINGS LIMIT 64")? {
            if let [Some(level), Some(code), Some(text)] = &warning[..]
                && level != "Note"
                && LOSSES.contains(&&**code)
            {
                return Err(Fault::failed(excerpt(format!("MySQL: {text}").as_bytes())));
            }
        }
    }
    Ok(())
}

/// Runs `statement`, and hands over rows until `take` returns false.
fn each_row(
    mysql: &mut Mysql,
    statement: &Statement,
    parameters: Vec<Value>,
    mut take: impl FnMut(&[Field], &[Value]) -> Result<bool, Fault>,
) -> Result<(), Fault> {
    loop {
        let Mysql { conn, documents, .. } = mysql;
        let (unknown, taken) = wait(faults::of_reading, async {
            let mut result = conn.exec_iter(statement, parameters.clone()).await?;
            let mut unknown = Vec::new();
            // Only now are the columns sure, as the table may have changed.
            let fields = Vec::from_iter(result.columns_ref().iter().map(|column| {
                let known = possible_document(column).and_then(|origin| {
                    documents.get(&origin).or_else(|| {
                        unknown.push(origin);
                        None
                    })
                });
                let format = if known == Some(&true) { Format::Json } else { Format::of(column) };
                let name = column.name_str().into_owned();
                Field { quoted: json_string(&name), name, format }
            }));
            let mut taken = Ok(unknown.is_empty());
            while let Some(row) = result.next().await? {
                if taken == Ok(true) {
                    taken = take(&fields, &row.unwrap());
                }
            }
            Ok((unknown, taken))
        })?;
        if unknown.is_empty() {
            return taken.map(drop);
        }
        for origin in unknown {
            let [schema, table, column] = &origin;
            let quoted = format!("{}.{}", backticked(schema), backticked(table));
            let is_document = catalog::is_document(&catalog::definition(mysql, &quoted)?, column);
            mysql.documents.insert(origin, is_document);
        }
    }
}

/// The schema, table and name of a column that is sent as MariaDB sends its `JSON`.
fn possible_document(column: &mysql_async::Column) -> Option<[String; 3]> {
    let is_like = Format::of(column) == Format::Text
        && column.flags().contains(ColumnFlags::BLOB_FLAG | ColumnFlags::BINARY_FLAG)
        && !column.schema_ref().is_empty();
    is_like.then(|| {
        [column.schema_str(), column.org_table_str(), column.org_name_str()].map(String::from)
    })
}

/// Writes a row over `json`.
fn object<'a>(
    fields: &[Field],
    values: &[Value],
    json: &'a mut Vec<u8>,
) -> Result<&'a str, String> {
    json.clear();
    for (at, (field, value)) in fields.iter().zip(values).enumerate() {
        json.push(if at == 0 { b'{' } else { b',' });
        json.extend_from_slice(field.quoted.as_bytes());
        json.push(b':');
        let written = field.format.write(value, json);
        written.ok_or_else(|| format!("the text in `{}` is not UTF-8", field.name))?;
    }
    json.push(b'}');
    str::from_utf8(json).map_err(|error| error.to_string())
}
