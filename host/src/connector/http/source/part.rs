//! The parts of a request that settings can name.

use http::HeaderName;

use crate::settings::value::Value;
use crate::settings::{Key, keys};

keys! { pub(crate) PART_KEYS:
    HEADER: String = Key::parsed("header", parse_header_name).doc("The header of this name.");
    PATH: String = Key::text("path").doc("The segment of the path that has this name in braces.");
    QUERY: String = Key::text("query").doc("The query's parameter of this name.");
    ATTRIBUTE: String = Key::text("attribute").doc("A CloudEvent's attribute of this name.");
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Header(String),
    Segment(String),
    Parameter(String),
    /// Of a CloudEvent.
    Attribute(String),
}

impl Part {
    pub(super) fn read(value: Value) -> Option<Self> {
        value.settings(PART_KEYS, |table| {
            let names = [HEADER.name(), PATH.name(), QUERY.name(), ATTRIBUTE.name()];
            table.one_of(&names, r#"say where it is, as in `{ header = "X-Topic" }`"#)?;
            (HEADER.read(table).map(Self::Header))
                .or_else(|| PATH.read(table).map(Self::Segment))
                .or_else(|| QUERY.read(table).map(Self::Parameter))
                .or_else(|| ATTRIBUTE.read(table).map(Self::Attribute))
        })?
    }
}

pub(super) fn parse_header_name(name: &str) -> Result<String, String> {
    let fix = |_| "write a header's name, with no space or colon".to_owned();
    HeaderName::try_from(name).map(|_| name.to_owned()).map_err(fix)
}
