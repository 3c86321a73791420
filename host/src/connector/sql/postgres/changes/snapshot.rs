//! Reads the rows that tables have when they are first followed, in one transaction.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use tokio_postgres::{Client, Error, SimpleQueryMessage, SimpleQueryRow};

use super::catalog::Table;
use super::change::{Change, Shape, page};
use super::feed::{Feed, settings};
use super::pgoutput::{Datum, Op};
use super::position::{Part, Position, State, Tracked, View};
use super::source::Context;
use super::{Lsn, literal, number, unexpected};
use crate::connector::sql::table::{list, quote};
use crate::engine::roles::{Fault, Fetched};
use crate::message::Id;

const WAIT_STEP: Duration = Duration::from_millis(20);

/// Commits a transaction that has an id and does nothing.
const NEW_XID: &str = "SELECT pg_current_xact_id()";

/// The moment of a snapshot, as the server wrote it.
pub struct Moment(Vec<String>);

impl Moment {
    /// Makes `new_slot` if there is one, and opens the transaction that reads `tables`.
    ///
    /// The log lacks what a transaction did before its table was published, and all that committed
    /// before the slot. So this waits for those under way to end, and the snapshot shows them.
    pub fn take(cx: &Context, new_slot: Option<&str>, tables: &[&Table]) -> Feed<Self> {
        let (client, other, settings) =
            (cx.reader.client.clone(), cx.server.client.clone(), settings());
        let create = new_slot.map(|name| {
            format!("{settings}; SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")
        });
        // A truncation empties even an older snapshot, so the locks come first.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {settings}; SET LOCAL row_security = off; \
             LOCK {} IN ACCESS SHARE MODE; SELECT pg_current_snapshot(), pg_current_wal_insert_lsn() - '0/0'",
            list(tables, |table| table.rows())
        );
        Feed::new(async move {
            client.batch_execute(&create.unwrap_or_default()).await?;
            let start = values(&client, "SELECT pg_current_wal_flush_lsn() - '0/0'").await?;
            let xid = literal(&values(&client, NEW_XID).await?.concat());
            until(&client, &format!("pg_snapshot_xmin(pg_current_snapshot()) > {xid}")).await?;
            let moment = values(&client, &begin).await?;
            // A crash of the server must not undo what the snapshot shows. The log is soon flushed
            // up to any commit.
            values(&other, NEW_XID).await?;
            let horizon = literal(moment.last().map_or("", String::as_str));
            until(&other, &format!("pg_current_wal_flush_lsn() - '0/0' >= {horizon}")).await?;
            Ok(stream::iter([Ok(Self([start, moment].concat()))]))
        })
    }

    /// Its view, and a place in the log such that it shows all that committed before.
    pub fn read(self) -> Result<(View, Lsn), Fault> {
        let [start, snapshot, horizon] = &self.0[..] else { return Err(unexpected()) };
        Ok((View::parse(snapshot, number(horizon)?)?, number(start)?))
    }
}

fn as_row(message: SimpleQueryMessage) -> Option<SimpleQueryRow> {
    if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None }
}

fn cells(row: &SimpleQueryRow) -> impl Iterator<Item = Option<&str>> {
    (0..row.len()).map(|at| row.get(at))
}

async fn values(client: &Client, sql: &str) -> Result<Vec<String>, Error> {
    let rows = Vec::from_iter(client.simple_query(sql).await?.into_iter().filter_map(as_row));
    Ok(rows.iter().flat_map(cells).flatten().map(str::to_owned).collect())
}

async fn until(client: &Client, condition: &str) -> Result<(), Error> {
    while values(client, &format!("SELECT {condition}")).await? != ["t"] {
        tokio::time::sleep(WAIT_STEP).await;
    }
    Ok(())
}

/// Reads one table in the order of its key, after the rows that an earlier transaction read.
pub struct Scan {
    table: Table,
    shape: Arc<Shape>,
    pub view: View,
    /// The parts that it goes on from, until its first page.
    earlier: Option<Vec<Part>>,
    rows: Feed<SimpleQueryRow>,
    count: u64,
}

impl Scan {
    pub fn start(
        cx: &mut Context,
        position: &Position,
        table: Table,
        view: View,
    ) -> Result<Self, Fault> {
        let shape =
            Shape::new(&mut cx.server, &mut cx.formats, &table.name, &table.columns, &table.key)?;
        let begun =
            position.find(&table).filter(|it| it.state == State::Snapshot(table.layout.clone()));
        let earlier = begun.map(|tracked| tracked.parts.clone()).unwrap_or_default();
        let key = shape.key_names();
        let after = earlier
            .last()
            .map(|part| format!("WHERE ({key}) > ({})", list(&part.last, |it| literal(it))));
        let sql = format!(
            "SELECT {} FROM {} {} ORDER BY {key}",
            list(&table.columns, |column| quote(&column.name)),
            table.rows(),
            after.unwrap_or_default()
        );
        let client = cx.reader.client.clone();
        let rows = Feed::new(async move {
            Ok(client.simple_query_raw(&sql).await?.try_filter_map(|it| ready(Ok(as_row(it)))))
        });
        Ok(Self { table, shape: Arc::new(shape), view, earlier: Some(earlier), rows, count: 0 })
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
        let rows = self.rows.take(limit, |row| cells(row).flatten().map(str::len).sum())?;
        if rows.is_empty() && !self.rows.has_ended {
            return Ok(Fetched::default());
        }
        let mut changes = Vec::with_capacity(rows.len() + 1);
        if let Some(mut parts) = self.earlier.take() {
            // A copy may have rows from an earlier snapshot that have since been deleted.
            if parts.is_empty() && position.find(&self.table).is_some() {
                changes.push(self.change(cx, Op::Truncate));
            }
            parts.push(Part { view: self.view.clone(), last: Vec::new() });
            let Table { oid, name, entry, layout, .. } = self.table.clone();
            position.tables.retain(|tracked| !tracked.is(&self.table));
            position.tables.push(Tracked {
                oid,
                name,
                entry,
                state: State::Snapshot(layout),
                parts,
            });
        }
        for row in &rows {
            let after =
                cells(row).map(|text| text.map_or(Datum::Null, |it| Datum::Text(it.into())));
            changes.push(Change { after: Some(after.collect()), ..self.change(cx, Op::Snapshot) });
        }
        let tracked = position.tables.last_mut().expect("the first page has added it");
        if let Some((part, row)) =
            tracked.parts.last_mut().zip(changes.last().and_then(Change::row))
        {
            part.last = self.shape.key_texts(row).map(str::to_owned).collect();
        }
        if self.rows.has_ended {
            tracked.state = State::Followed;
        }
        page(&mut cx.server, changes, cx.is_keyed)
    }

    fn change<'a>(&mut self, cx: &Context, op: Op) -> Change<'a> {
        let scan = Id::from(u128::from(self.table.oid) << 64 | u128::from(self.view.horizon));
        self.count += 1;
        Change::new(cx.node.child(scan, self.count), op, self.shape.clone())
    }
}
