//! The settings of an HTTP looper.

use std::cell::Cell;

use http::{Method, StatusCode};

use super::{HttpLooper, HttpLooperSpec, Listing, Next, Pager};
use crate::connector::http::call::settings::{CALL_KEYS, call};
use crate::connector::http::call::{CallSpec, Meaning};
use crate::connector::{
    AcrossHosts, ConveyorKey, Input, ReadCx, Resource, SourceCaps, SourceConfig, SourceCx,
    SourceType,
};
use crate::engine::roles::{FaultKind, Source};
use crate::message::field::FieldPath;
use crate::net::tls::TLS_KEYS;
use crate::settings::common::REMEMBER;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};
use crate::template::Template;
use crate::transform::settings::expression;

const START_SHAPE: Shape = Shape::Either(&[Shape::Text, Shape::Number(0, i64::MAX as u64)]);

pub(crate) static LOOPER: SourceType =
    SourceType { named_by: NAME, keys: &[KEYS, CALL_KEYS, TLS_KEYS], read };

keys! { NAME:
    URL: () = Key::raw("http", Shape::Text).secret()
        .doc("The URL of the first page of [an API to poll](looper.md#polling-an-api). It can hold `{cursor}`.");
}

keys! { KEYS:
    CURSOR: FieldPath = Key::field("cursor")
        .doc("The field of an item that grows as items are added or changed.");
    START: String = Key::new("start", START_SHAPE, |it| it.parsed(|text| Ok(text.to_owned())))
        .doc("What `{cursor}` stands for until a listing has ended.");
    NEXT: Next = Key::new("next", Shape::Table(NEXT_KEYS), next).unset("by the `Link` header")
        .doc("How [the next page](looper.md#pages) is found.");
    SNAPSHOT: bool = Key::flag("snapshot").default("false")
        .doc("Without `cursor`: each listing gives all of its items, and not just the new and changed.");
}

keys! { NEXT_KEYS:
    NEXT_URL: String = Key::new("url", Shape::Text, expression)
        .doc("A jq expression on a page that yields the URL of the next.");
    QUERY: String = Key::text("query").doc("In place of `url`: the query parameter that names a page.");
    FROM: String = Key::new("from", Shape::Text, expression).unset("it counts up")
        .doc("A jq expression on a page that yields the next value of `query`.");
}

fn read(url: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    let sends_cursor = Cell::new(false);
    let template = |value: Value| {
        value.text()?;
        let template = Template::parse_for_looper(&value.pieces()?, cx.zone);
        let template = template.map_or_else(|fix| value.invalid(fix), Some)?;
        sends_cursor.set(sends_cursor.get() || template.has_cursor());
        Some(template)
    };
    let call = call(url, Method::GET, table, cx, template);
    if sends_cursor.get() {
        table.require(
            CURSOR.name(),
            r#"name the field that `{cursor}` comes from: `cursor = "updated_at"`"#,
        );
        table.require(START.name(), r#"give the first `{cursor}`, as in `start = "2020-01-01"`"#);
    } else if call.is_some() {
        table.only_for("a looper with `{cursor}` in its URL or headers", START.name());
    }
    if CURSOR.get(table).is_some() {
        table.only_for("a looper with no `cursor`", SNAPSHOT.name());
    }
    let (cursor, start) = (CURSOR.read(table), START.read(table).unwrap_or_default());
    let (next, snapshot) =
        (NEXT.read(table).unwrap_or(Next::Link), SNAPSHOT.read_or_default(table));
    // Neither has the page, and another try would not bring it.
    let status = [StatusCode::SEE_OTHER, StatusCode::NOT_FOUND];
    let status = status.map(|status| (status, Meaning::Fault(FaultKind::Failed))).into();
    Some(Input::new(HttpLooperSpec {
        call: CallSpec { status, ..call? },
        next,
        cursor,
        start,
        snapshot,
        remember: REMEMBER.read(table).unwrap_or_default(),
    }))
}

fn next(value: Value) -> Option<Next> {
    value.settings(NEXT_KEYS, |table| {
        let fix = r#"write `{ url = ".links.next" }`, or `{ query = "page", from = ".next" }`"#;
        if table.one_of(&[NEXT_URL.name(), QUERY.name()], fix)?.key == QUERY.name() {
            return Some(Next::Query { from: FROM.read(table), name: QUERY.read(table)? });
        }
        table.only_for("a `next` with `query`", FROM.name());
        NEXT_URL.read(table).map(Next::Url)
    })?
}

impl SourceConfig for HttpLooperSpec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: None,
            holds_deadlines: true,
            remember: Some(self.remember),
            across_hosts: AcrossHosts::Same,
            conveyor_key: ConveyorKey::Unread,
            applies_each: true,
            checked_by_building: false,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.call.resources()
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.call.url.resource()])
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        let pager = Pager::new(self, cx.naming.each.clone(), (cx.http)()?)?;
        let listing = Listing::new(self, cx.node, cx.naming.key.clone());
        Ok(Box::new(HttpLooper::new(pager, listing, cx.idle)))
    }
}
