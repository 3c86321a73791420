//! The settings of a source of changes.

use super::source::{ChangeSource, Spec};
use crate::connector::sql::dialect::Dialect;
use crate::connector::sql::marks;
use crate::connector::sql::postgres::TYPE;
use crate::connector::sql::postgres::dialect::Url;
use crate::connector::{
    AcrossHosts, ConveyorKey, Input, ReadCx, Resource, SourceCaps, SourceConfig, SourceCx,
    SourceType,
};
use crate::engine::roles::Source;
use crate::net::tls::{TLS_KEYS, Tls};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

/// PostgreSQL's own limit.
const MAX_SLOT_BYTES: usize = 63;

pub(crate) static SOURCE: SourceType = SourceType { named_by: NAME, keys: &[KEYS, TLS_KEYS], read };

keys! { NAME:
    SERVER: () = Key::raw("sql", Shape::Text).secret()
        .doc(r#"A database whose [changes](changes.md) to read: `"postgres://…"`."#);
}

keys! { KEYS:
    CHANGES: Vec<String> = Key::new("changes", Shape::TEXTS, tables)
        .required(r#"add `changes = ["public.orders"]`; to poll a table, use `[loopers]`"#)
        .doc("The tables. Each needs a primary key.");
    SLOT: String = Key::parsed("slot", parse_slot)
        .required(r#"add `slot = "NAME"`, with a name that nothing else uses on that server"#)
        .doc("The name of the replication slot and of the publication, which are made if they are missing.");
}

fn read(server: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    let tls = Tls::read(table, cx.base);
    let url = server.parsed(|url| match url.split_once(':') {
        Some((scheme, _)) if TYPE.schemes.contains(&scheme) => Url::parse(url, cx.base, tls),
        _ => Err(format!("changes come from {}; to poll a table, use `[loopers]`", TYPE.form)),
    });
    let (tables, slot) = (CHANGES.read(table), SLOT.read(table));
    Some(Input::new(Spec { url: url?, tables: tables?, slot: slot? }))
}

fn tables(value: Value) -> Option<Vec<String>> {
    let table = |name: &str| match name.rsplit('.').next() == Some(marks::NAME) {
        true => Err("a sink keeps its own records in that table; remove it".to_owned()),
        false => Ok(name.to_owned()),
    };
    value.some_items().into_iter().map(|item| item.parsed(table)).collect()
}

fn parse_slot(name: &str) -> Result<String, String> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    (name.len() <= MAX_SLOT_BYTES && name.bytes().all(is_allowed))
        .then(|| name.to_owned())
        .ok_or_else(|| format!("use at most {MAX_SLOT_BYTES} lower-case letters, digits and `_`"))
}

impl SourceConfig for Spec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: Some("SQL"),
            holds_deadlines: true,
            remember: None,
            across_hosts: AcrossHosts::Same,
            conveyor_key: ConveyorKey::Unread,
            applies_each: false,
            checked_by_building: false,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        Vec::new()
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.url.place(), self.slot.clone()])
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        self.check().map_err(|fault| fault.error)?;
        Ok(Box::new(ChangeSource::new(self, cx.node, cx.naming.key.is_none(), cx.watches)))
    }
}
