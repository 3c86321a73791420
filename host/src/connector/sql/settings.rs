//! The settings of SQL loopers, stages and sinks.

use std::time::Duration;

use super::query::Query;
use super::stage::{MISSING, Rows, Shared, SqlStage, SqlStageSpec};
use super::{Database, SqlSink, SqlSinkSpec, SqlSource, SqlSourceSpec, TIMEOUT};
use crate::connector::{
    Asks, ConveyorKey, CursorCheck, Delivery, Destination, Input, Processor, ReadCx, Resource,
    SinkCaps, SinkConfig, SinkCx, SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
    StageCaps, StageConfig, StageType,
};
use crate::engine::roles::{Handler, Source};
use crate::engine::settings::Memory;
use crate::message::field::FieldPath;
use crate::net::tls::{TLS_KEYS, Tls};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys, parse_duration};

const TABLE_FIX: &str = r#"add `table = "NAME"`"#;

pub(crate) static LOOPER: SourceType =
    SourceType { named_by: LOOPER_NAME, keys: &[LOOPER_KEYS, TLS_KEYS], read: looper };
pub(crate) static STAGE: StageType =
    StageType { named_by: STAGE_NAME, keys: &[STAGE_KEYS, TLS_KEYS], read: stage };
pub(crate) static SINK: SinkType =
    SinkType { named_by: SINK_NAME, keys: &[SINK_KEYS, TLS_KEYS], read: sink };

keys! { LOOPER_NAME:
    POLLED: () = Key::raw("sql", Shape::Text).secret_if(may_hold_login)
        .doc(r#"A [database](sql.md) to poll: `"sqlite:FILE"`, `"postgres://…"` or `"mysql://…"`."#);
}

keys! { LOOPER_KEYS:
    FROM: String = Key::text("table").required(TABLE_FIX).doc("A table or view.");
    CURSOR: Vec<String> = Key::texts("cursor")
        .unset("the primary key, if it is one number or begins with a time")
        .doc("The columns that grow as rows are added or changed.");
    pub(super) LOOK_BACK: Duration = Key::new("look_back", Shape::Duration, |it| it.parsed(parse_duration))
        .default("1m")
        .doc("How late a row may commit behind the cursor. Less than 2 s counts as 2 s.");
}

keys! { STAGE_NAME:
    ASKED: () = Key::raw("sql", Shape::Text).secret_if(may_hold_login)
        .doc(r#"A [database](sql.md#looking-rows-up) to look rows up in: `"sqlite:FILE"`, `"postgres://…"` or `"mysql://…"`."#);
}

keys! { STAGE_KEYS:
    QUERY: () = Key::raw("query", Shape::Text)
        .required(r#"add `query = "select … where id = :id"`"#)
        .doc("One statement that only reads. Each `:name` in it is bound from that field.");
    INTO: FieldPath = Key::field("into").unset("the answer replaces the value")
        .doc("The field that gets the answer.");
    ROWS: Rows = Key::choice("rows", &[("first", Rows::First), ("all", Rows::All)]).default("first")
        .doc(r#"Whether the answer is the `"first"` row, or a list of `"all"`, up to 10,000."#);
    CACHE: Duration = Key::duration("cache").doc("How long an answer is kept for equal parameters.");
}

keys! { SINK_NAME:
    WRITTEN: () = Key::raw("sql", Shape::Text).secret_if(may_hold_login)
        .doc(r#"A [database](sql.md), which gets a row for each message: `"sqlite:FILE"`, `"postgres://…"` or `"mysql://…"`."#);
}

keys! { SINK_KEYS:
    TARGET: String = Key::text("table").required(TABLE_FIX).doc("The table to write.");
    UPSERT: Vec<String> = Key::texts("upsert")
        .doc("The columns of a unique key. A row that matches is updated.");
    CHANGES: bool = Key::flag("changes").default("false")
        .doc("Each message is a [change](changes.md#keeping-a-copy), which it applies.");
    pub(super) MARK: bool = Key::flag("mark").default("true")
        .doc("Without `upsert`, or with `changes`: records each transaction in [`millrace_marks`](sql.md#after-a-crash), so that a crash inserts no row twice.");
}

fn may_hold_login(database: Value) -> bool {
    !database.written().starts_with("sqlite:")
}

fn database(url: Value, table: &mut Table, cx: &ReadCx) -> Option<Database> {
    let tls = Tls::read(table, cx.base);
    url.parsed(|url| Database::parse(url, cx.base, tls))
}

fn looper(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    let database = database(value, table, cx);
    let (name, cursor) = (FROM.read(table), CURSOR.read(table).unwrap_or_default());
    let look_back = LOOK_BACK.read_or_default(table);
    Some(Input::new(SqlSourceSpec { look_back, ..SqlSourceSpec::new(database?, name?, cursor) }))
}

impl SourceConfig for SqlSourceSpec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: None,
            holds_deadlines: true,
            remember: Some(Memory::default()),
            across_hosts: self.database.0.across_hosts(),
            conveyor_key: ConveyorKey::Unread,
            applies_each: false,
            checked_by_building: self.database.0.check_feature().is_err(),
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        Vec::new()
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.database.0.place(), self.table.clone()])
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        self.database.0.check_feature()?;
        // A key with dots is inside a JSON column, and so is found in the row's value.
        let key = cx.naming.key.as_ref().map(ToString::to_string).filter(|it| !it.contains('.'));
        let mut source = SqlSource::new(&Self { key, idle: cx.idle, ..self.clone() }, cx.node);
        source.check_names()?;
        Ok(Box::new(source))
    }

    fn bounds_pages(&self) -> bool {
        true
    }

    fn cursor_check(&self, cursor: &str) -> Option<CursorCheck> {
        let (spec, cursor) = (self.clone(), cursor.to_owned());
        Some(Box::new(move || spec.check_cursor(&cursor)))
    }
}

fn stage(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Processor> {
    let database = database(value, table, cx);
    let (into, rows) = (INTO.read(table), ROWS.read_or_default(table));
    let (shared, database) = (Shared::new(CACHE.read(table)), database?);
    let query = QUERY.get(table)?.parsed(|text| Query::parse(text, &*database.0))?;
    let routes_missing = table.value.child("to").and_then(|to| to.child(MISSING)).is_some();
    let timeout = TIMEOUT;
    Some(Processor::new(SqlStageSpec {
        database,
        query,
        into,
        rows,
        routes_missing,
        timeout,
        shared,
    }))
}

impl StageConfig for SqlStageSpec {
    fn caps(&self) -> StageCaps {
        StageCaps { outward: true, delivery: Delivery::Each, outputs: vec![MISSING.to_owned()] }
    }

    fn asks(&self) -> Option<Asks<'_>> {
        Some(Asks::Database(&self.query.fields))
    }

    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        Ok(Box::new(match &cx.stand_in {
            Some(stand_in) => SqlStage::asking(self, stand_in.clone()),
            None => self.database.0.check_feature().map(|()| SqlStage::new(self))?,
        }))
    }
}

fn sink(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let database = database(value, table, cx);
    let (name, upsert) = (TARGET.read(table), UPSERT.read(table).unwrap_or_default());
    let (changes, mark) = (CHANGES.read_or_default(table), MARK.read_or_default(table));
    Some(Destination::new(SqlSinkSpec {
        changes,
        mark,
        ..SqlSinkSpec::new(database?, name?, upsert)
    }))
}

impl SinkConfig for SqlSinkSpec {
    fn caps(&self) -> SinkCaps {
        SinkCaps {
            delivery: Delivery::Transactional,
            batch: None,
            one_worker: Some("it writes whole batches, a transaction at a time"),
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        Vec::new()
    }

    fn build(&self, _: &SinkCx) -> Result<Box<dyn Handler>, String> {
        self.database.0.check_feature()?;
        Ok(Box::new(SqlSink::new(self)))
    }
}
