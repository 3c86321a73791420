//! Reads a stretch of the log, and keeps the changes that neither a snapshot nor an earlier page had.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::catalog::{self, Table};
use super::change::{Change, Shape, page};
use super::feed::{Feed, settings};
use super::pgoutput::{self, Attribute, Datum, Event, Old, Op, Tuple};
use super::position::{News, Position, State, Tracked, Transaction, View};
use super::source::Context;
use super::{Lsn, Oid, Postgres, literal, lsn_literal, unexpected};
use crate::connector::sql::table::{list, quote};
use crate::engine::roles::{Fault, Fetched};
use crate::message::Id;

/// The latest shape of each table that is followed.
pub type Shapes = HashMap<Oid, Arc<Shape>>;

/// One look at the slot. The server decodes it all, to a temporary file if need be, and then sends it.
pub struct Peek {
    rows: Feed<Row>,
    up_to: Lsn,
    /// Whether the server has begun to answer.
    pub has_answered: bool,
    pub has_rows: bool,
    transaction: Transaction,
    /// How many of its changes have come.
    changes: u64,
}

/// A change, with what is needed to tell whether it is wanted and to complete it.
struct Found<'a> {
    change: Change<'a>,
    table: Oid,
    transaction: Transaction,
    news: News,
}

impl Peek {
    /// First advances the slot to `stored`, if that is given.
    pub fn start(cx: &Context, position: &Position, stored: Option<Lsn>, up_to: Lsn) -> Self {
        let (client, slot) = (cx.reader.client.clone(), &position.slot);
        let advance = stored.map(|lsn| {
            format!("SELECT pg_replication_slot_advance('{slot}', {})", lsn_literal(lsn))
        });
        let begin = format!("BEGIN; {}; {}", settings(), advance.unwrap_or_default());
        let peek = format!(
            "SELECT data FROM pg_logical_slot_peek_binary_changes('{slot}', {}, NULL, \
             'proto_version', '1', 'publication_names', '{slot}') WHERE {}",
            lsn_literal(up_to),
            up_to > position.lsn
        );
        let rows = Feed::new(async move {
            client.batch_execute(&begin).await?;
            let rows = client.query_typed_raw(&peek, [("", Type::TEXT); 0]).await?;
            let end = stream::once(async move { client.batch_execute("END").await });
            Ok(rows.chain(end.try_filter_map(async |()| Ok(None))))
        });
        let (transaction, changes) = Default::default();
        Self { rows, up_to, has_answered: false, has_rows: false, transaction, changes }
    }

    pub fn has_ended(&self) -> bool {
        self.rows.has_ended
    }

    pub fn next_page(
        &mut self,
        cx: &mut Context,
        position: &mut Position,
        limit: usize,
    ) -> Result<Fetched, Fault> {
        let rows = self.rows.take(limit, Row::raw_size_bytes)?;
        if !self.has_answered && (self.rows.has_ended || !rows.is_empty()) {
            // Another reader may have moved the slot just before the peek.
            catalog::slot(&mut cx.server, position)?;
            (self.has_answered, self.has_rows) = (true, !rows.is_empty());
        }
        let mut found = Vec::with_capacity(rows.len());
        for row in &rows {
            let event = row.try_get(0).ok().and_then(pgoutput::parse).ok_or_else(unexpected)?;
            self.handle(cx, position, event, &mut found)?;
        }
        drop_shown(cx, position, &mut found)?;
        for it in found.iter_mut().filter(|it| it.change.op == Op::Insert) {
            complete(cx, it)?;
        }
        if self.rows.has_ended {
            position.reach(self.up_to);
        }
        position.forget_passed_parts();
        page(&mut cx.server, found.into_iter().map(|it| it.change).collect(), cx.is_keyed)
    }

    fn handle<'a>(
        &mut self,
        cx: &mut Context,
        position: &mut Position,
        event: Event<'a>,
        found: &mut Vec<Found<'a>>,
    ) -> Result<(), Fault> {
        match event {
            Event::Begin { commit, xid } => {
                (self.transaction, self.changes) = (Transaction { commit, xid }, 0);
                position.reach(commit);
            }
            Event::Commit { end } => position.reach(end),
            Event::Relation { table, columns } => learn(cx, table, &columns)?,
            Event::Row { op, table, old, new } => {
                if let Some((id, _, news)) = self.count(cx, position, table) {
                    let shape = cx.shapes.get(&table).ok_or_else(unexpected)?;
                    let changes = row_changes(Change::new(id, op, shape.clone()), old, new)?;
                    let transaction = self.transaction;
                    found.extend(changes.map(|change| Found { change, table, transaction, news }));
                }
            }
            Event::Truncate { tables } => {
                for table in tables {
                    // A snapshot starts again after a truncation, so none falls between its parts.
                    if let Some((id, tracked, _)) = self.count(cx, position, table) {
                        let change =
                            Change::new(id, Op::Truncate, Arc::new(Shape::bare(&tracked.name)));
                        found.push(Found {
                            change,
                            table,
                            transaction: self.transaction,
                            news: News::All,
                        });
                    }
                }
            }
            Event::Other => {}
        }
        Ok(())
    }

    /// Counts a change, whatever its table, and gives it an id unless it is to be passed over.
    fn count<'p>(
        &mut self,
        cx: &Context,
        position: &'p mut Position,
        table: Oid,
    ) -> Option<(Id, &'p Tracked, News)> {
        self.changes += 1;
        let commit = self.transaction.commit;
        if (commit, self.changes) <= (position.lsn, position.changes) {
            return None;
        }
        position.changes = self.changes;
        let tracked = followed(position, table)?;
        let news = Some(tracked.news(self.transaction)).filter(|news| *news != News::None)?;
        Some((cx.node.child(u128::from(commit).into(), self.changes), tracked, news))
    }
}

fn followed(position: &Position, table: Oid) -> Option<&Tracked> {
    position.tables.iter().find(|it| it.oid == table && it.state == State::Followed)
}

fn configured(tables: &[Table], table: Oid) -> Result<&Table, Fault> {
    tables.iter().find(|it| it.oid == table).ok_or_else(unexpected)
}

fn learn(cx: &mut Context, table: Oid, columns: &[Attribute]) -> Result<(), Fault> {
    if let Ok(Table { name, .. }) = configured(&cx.tables, table)
        && cx.shapes.get(&table).is_none_or(|shape| shape.columns != columns)
    {
        let (_, key) = catalog::columns(&mut cx.server, table)?;
        let shape = Shape::new(&mut cx.server, &mut cx.formats, name, columns, &key)?;
        cx.shapes.insert(table, Arc::new(shape));
    }
    Ok(())
}

/// Gives `change` its rows. An update of the key is a delete and an insert, so that whatever keeps
/// the order of each key sees all of that key's history.
fn row_changes<'a>(
    mut change: Change<'a>,
    old: Option<Old<'a>>,
    new: Option<Tuple<'a>>,
) -> Result<impl Iterator<Item = Change<'a>>, Fault> {
    let Shape { columns, key, .. } = &*change.shape;
    if old.iter().map(|old| &old.tuple).chain(&new).any(|row| row.len() != columns.len()) {
        return Err(unexpected());
    }
    change.before = old.map(|Old { is_whole, mut tuple }| {
        let unknown = tuple.iter_mut().zip(columns).filter(|(_, it)| !is_whole && !it.identifies);
        unknown.for_each(|(value, _)| *value = Datum::Absent);
        tuple
    });
    change.after = new;
    let mut delete = None;
    if let (Some(before), Some(after)) = (&change.before, &mut change.after) {
        for (old, new) in before.iter().zip(after.iter_mut()) {
            if *new == Datum::Absent && old.text().is_some() {
                new.clone_from(old);
            }
        }
        if key.iter().any(|&at| before[at] != after[at]) {
            let first =
                Change::new(change.id.child(Id::default(), 0), Op::Delete, change.shape.clone());
            delete = Some(Change { before: change.before.take(), ..first });
            change.op = Op::Insert;
        }
    }
    Ok(delete.into_iter().chain([change]))
}

/// Drops the changes that a later part of a snapshot shows. Only the server knows the order of keys.
fn drop_shown(
    cx: &mut Context,
    position: &Position,
    found: &mut Vec<Found<'_>>,
) -> Result<(), Fault> {
    let mut doubtful = BTreeMap::<_, Vec<_>>::new();
    for it in found.iter() {
        if let (News::Through(part), Some(row)) = (it.news, it.change.row()) {
            let (id, key) = (it.change.id, it.change.shape.key_literals(row));
            doubtful.entry((it.table, part)).or_default().push((id, key));
        }
    }
    let mut shown = HashSet::new();
    for ((table, part), changes) in doubtful {
        let last = &followed(position, table).ok_or_else(unexpected)?.parts[part].last;
        let key = configured(&cx.tables, table)?.key.iter().zip(1..);
        let answers = cx.server.rows(&format!(
            "SELECT ({}) > ({}) FROM (VALUES {}) AS keys",
            list(key, |(column, number)| format!("column{number}::{}", column.cast)),
            list(last, |text| literal(text)),
            list(&changes, |(_, key)| format!("({key})"))
        ))?;
        let later = changes.iter().zip(answers).filter(|(_, [is_later])| is_later == "t");
        shown.extend(later.map(|((id, _), _)| *id));
    }
    if !shown.is_empty() {
        found.retain(|it| !shown.contains(&it.change.id));
    }
    Ok(())
}

/// Reads from the table the large values of a row that has a new key, as no earlier message of that
/// key has them. If they have changed since, a later message says so.
fn complete(
    cx: &mut Context,
    Found { change, table, transaction, .. }: &mut Found<'_>,
) -> Result<(), Fault> {
    let missing = Vec::from_iter(change.unchanged());
    let Some(after) = change.after.as_mut().filter(|_| !missing.is_empty()) else { return Ok(()) };
    check_visible(&mut cx.server, *transaction)?;
    let shape = &change.shape;
    for at in missing {
        let (column, rows) =
            (quote(&shape.columns[at].name), configured(&cx.tables, *table)?.rows());
        let (names, key) = (shape.key_names(), shape.key_literals(after));
        let sql =
            format!("SELECT num_nulls({column}), {column} FROM {rows} WHERE ({names}) = ({key})");
        match cx.server.rows(&sql).map(|mut rows| rows.pop()) {
            Ok(Some([nulls, text])) if nulls == "0" => after[at] = Datum::Text(text.into()),
            Ok(Some(_)) => after[at] = Datum::Null,
            Ok(None) => {}
            Err(fault) if fault.is_final() => change.flaw = Some(fault.error),
            Err(fault) => return Err(fault),
        }
    }
    Ok(())
}

/// A commit is in the log before others see it, for long if it waits for a standby.
fn check_visible(server: &mut Postgres, transaction: Transaction) -> Result<(), Fault> {
    let [snapshot] = server.row("SELECT pg_current_snapshot()")?;
    match View::parse(&snapshot, Lsn::MAX)?.shows(transaction) {
        true => Ok(()),
        false => Err(Fault::unavailable("a transaction in the log has yet to finish its commit")),
    }
}
