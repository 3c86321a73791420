//! Writes changes as messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::KeyColumn;
use super::pgoutput::{Attribute, Datum, Op, Tuple};
use super::values::{Format, Formats, convert};
use super::{Postgres, literal};
use crate::connector::sql::table::{Hint, hints, list, quote};
use crate::connector::sql::{HINTS, json_string};
use crate::engine::roles::{Fault, Fetched};
use crate::message::{Id, MAX_MESSAGE_BYTES, Message, PropertiesBuf, Reason, Scrap, field};

/// A table's columns, as they were at some place in the log.
pub struct Shape {
    table: String,
    table_json: String,
    pub columns: Vec<Attribute>,
    /// Each column's name as JSON, and its format.
    fields: Vec<(String, Format)>,
    /// The indexes of the key's columns.
    pub key: Vec<usize>,
}

impl Shape {
    /// The shape of a truncation, which has no row.
    pub fn bare(table: &str) -> Self {
        let (columns, fields, key) = Default::default();
        Self { table: table.to_owned(), table_json: json_string(table), columns, fields, key }
    }

    /// If the table's key was then another than `primary`, its replica identity stands for that.
    pub fn new(
        server: &mut Postgres,
        formats: &mut Formats,
        table: &str,
        columns: &[Attribute],
        primary: &[KeyColumn],
    ) -> Result<Self, Fault> {
        let field = |it: &Attribute| Ok((json_string(&it.name), formats.of(server, it.type_oid)?));
        let fields = columns.iter().map(field).collect::<Result<_, Fault>>()?;
        let identity = Vec::from_iter((0..columns.len()).filter(|&at| columns[at].identifies));
        let find =
            |key: &KeyColumn| identity.iter().copied().find(|&at| columns[at].name == key.name);
        let key = primary.iter().map(find).collect::<Option<Vec<_>>>().filter(|key| {
            !key.is_empty() && (identity.len() == key.len() || identity.len() == columns.len())
        });
        Ok(Self {
            columns: columns.to_vec(),
            fields,
            key: key.unwrap_or(identity),
            ..Self::bare(table)
        })
    }

    /// The key's columns, as a statement lists them.
    pub fn key_names(&self) -> String {
        list(&self.key, |&at| quote(&self.columns[at].name))
    }

    pub fn key_texts<'a>(&'a self, row: &'a Tuple<'_>) -> impl Iterator<Item = &'a str> {
        self.key.iter().map(|&at| row[at].text().unwrap_or_default())
    }

    pub fn key_literals(&self, row: &Tuple<'_>) -> String {
        list(self.key_texts(row), literal)
    }

    fn write_value(&self, row: &Tuple<'_>, at: usize, out: &mut Vec<u8>) {
        match row[at].text() {
            Some(text) => self.fields[at].1.write(text, out),
            None => out.extend_from_slice(b"null"),
        }
    }

    fn write_row(&self, row: Option<&Tuple<'_>>, out: &mut Vec<u8>) {
        let Some(row) = row else { return out.extend_from_slice(b"null") };
        out.push(b'{');
        for (count, at) in (0..row.len()).filter(|&at| row[at] != Datum::Absent).enumerate() {
            if count > 0 {
                out.push(b',');
            }
            out.extend_from_slice(self.fields[at].0.as_bytes());
            out.push(b':');
            self.write_value(row, at, out);
        }
        out.push(b'}');
    }

    /// One column's value, or a list of several.
    fn write_key(&self, row: &Tuple<'_>, out: &mut Vec<u8>) {
        if let [only] = self.key[..] {
            return self.write_value(row, only, out);
        }
        for (count, &at) in self.key.iter().enumerate() {
            out.push(if count == 0 { b'[' } else { b',' });
            self.write_value(row, at, out);
        }
        out.extend((!self.key.is_empty()).then_some(b']'));
    }
}

/// Its rows have a value for each column of `shape`.
pub struct Change<'a> {
    pub id: Id,
    pub op: Op,
    pub shape: Arc<Shape>,
    pub before: Option<Tuple<'a>>,
    pub after: Option<Tuple<'a>>,
    /// Why it is scrap, if it is.
    pub flaw: Option<String>,
}

impl<'a> Change<'a> {
    pub fn new(id: Id, op: Op, shape: Arc<Shape>) -> Self {
        Self { id, op, shape, before: None, after: None, flaw: None }
    }

    /// The row that has its key.
    pub fn row(&self) -> Option<&Tuple<'a>> {
        self.after.as_ref().or(self.before.as_ref())
    }

    /// The indexes of the columns that `after` lacks.
    pub fn unchanged(&self) -> impl Iterator<Item = usize> {
        self.after.iter().flat_map(|row| (0..row.len()).filter(|&at| row[at] == Datum::Absent))
    }

    fn write(&self, out: &mut Vec<u8>) {
        let op = match self.op {
            Op::Snapshot => "snapshot",
            Op::Insert => "insert",
            Op::Update => "update",
            Op::Delete => "delete",
            Op::Truncate => "truncate",
        };
        for piece in [r#"{"op":""#, op, r#"","table":"#, &self.shape.table_json, r#","before":"#] {
            out.extend_from_slice(piece.as_bytes());
        }
        self.shape.write_row(self.before.as_ref(), out);
        out.extend_from_slice(br#","after":"#);
        self.shape.write_row(self.after.as_ref(), out);
        if self.unchanged().next().is_some() {
            let names = Vec::from_iter(self.unchanged().map(|at| &*self.shape.fields[at].0));
            out.extend_from_slice(format!(r#","unchanged":[{}]"#, names.join(",")).as_bytes());
        }
        out.push(b'}');
    }

    fn hints(&self) -> Option<String> {
        let Shape { columns, fields, .. } = &*self.shape;
        let nulls = self.after.as_ref()?.iter().enumerate().filter(|(at, value)| {
            fields[*at].1 == Format::Json && value.text().is_some_and(|json| json.trim() == "null")
        });
        hints(nulls.map(|(at, _)| (&*columns[at].name, Hint::Json)))
    }
}

/// A page of messages. They have keys only if `is_keyed`.
pub fn page(
    server: &mut Postgres,
    mut changes: Vec<Change<'_>>,
    is_keyed: bool,
) -> Result<Fetched, Fault> {
    convert_all(server, &mut changes)?;
    let (mut page, mut key, mut value) = (Fetched::default(), Vec::new(), Vec::new());
    for change in &changes {
        key.clear();
        value.clear();
        change.row().inspect(|row| change.shape.write_key(row, &mut key));
        change.write(&mut value);
        let key = field::text(str::from_utf8(&key).expect("it is made of text"))
            .map_err(Fault::failed)?;
        let hints = change.hints().map(|hints| PropertiesBuf::from_iter([(HINTS, hints)]));
        let message = Message {
            id: change.id,
            key: if is_keyed { &key } else { "" },
            label: &change.shape.table,
            value: &value,
            properties: hints.as_ref().map(PropertiesBuf::view).unwrap_or_default(),
            ..Message::default()
        };
        let (message, why) = match &change.flaw {
            _ if value.len() > MAX_MESSAGE_BYTES => {
                let why = format!("it is larger than {} MiB", MAX_MESSAGE_BYTES >> 20);
                (Message { value: key.as_bytes(), ..message }, why)
            }
            Some(why) => (message, why.clone()),
            None => {
                page.batch.push(message);
                continue;
            }
        };
        let error = format!("cannot read a change to the row {key} of `{}`: {why}", message.label);
        page.scrap.push(Scrap::of(message, Reason::Malformed, error));
    }
    Ok(page)
}

/// Replaces each value that the server must convert with its JSON, in one query for each type.
fn convert_all(server: &mut Postgres, changes: &mut [Change<'_>]) -> Result<(), Fault> {
    let mut by_type = BTreeMap::<&str, Vec<_>>::new();
    for Change { shape, before, after, .. } in changes {
        let values =
            before.iter_mut().chain(after).flat_map(|row| row.iter_mut().zip(&shape.fields));
        for (value, (_, format)) in values {
            if let (Datum::Text(text), Format::Converted(type_name)) = (value, format) {
                by_type.entry(type_name).or_default().push(text);
            }
        }
    }
    for (type_name, texts) in by_type {
        let converted = convert(server, type_name, &Vec::from_iter(texts.iter().map(|it| &***it)))?;
        texts.into_iter().zip(converted).for_each(|(text, json)| *text = json.into());
    }
    Ok(())
}
