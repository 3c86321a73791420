//! Makes of a value's text the JSON that `to_json` makes of the value.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Oid, Postgres, literal, number};
use crate::connector::sql::json_string;
use crate::connector::sql::table::list;
use crate::engine::roles::Fault;
use crate::message::json::write_string;

#[derive(Clone, PartialEq)]
pub enum Format {
    Text,
    Boolean,
    Number,
    Timestamp,
    Json,
    /// An array, a composite, or a type with its own cast to JSON. [`convert`] must come first.
    Converted(Arc<str>),
}

impl Format {
    pub fn write(&self, text: &str, out: &mut Vec<u8>) {
        match self {
            Self::Boolean => out.extend_from_slice(if text == "t" { b"true" } else { b"false" }),
            // NaN and the infinities are strings.
            Self::Number if text.ends_with(|last: char| last.is_ascii_digit()) => {
                out.extend_from_slice(text.as_bytes());
            }
            Self::Json | Self::Converted(_) => out.extend_from_slice(text.as_bytes()),
            // The session is in UTC, so there is no other offset.
            Self::Timestamp => {
                write_string(&text.replacen(' ', "T", 1).replacen("+00", "+00:00", 1), out)
            }
            Self::Text | Self::Number => write_string(text, out),
        }
    }
}

#[derive(Default)]
pub struct Formats(HashMap<Oid, Format>);

impl Formats {
    /// A type that has since been dropped is text.
    pub fn of(&mut self, server: &mut Postgres, type_oid: Oid) -> Result<Format, Fault> {
        if let Some(format) = self.0.get(&type_oid) {
            return Ok(format.clone());
        }
        // `to_json` looks for a cast only from types that are not built in.
        let found = server.rows(&format!(
            "SELECT typbasetype, typoutput, format_type(oid, -1), \
                typtype = 'c' OR (typelem <> 0 AND typlen = -1) OR oid >= 16384 AND EXISTS ( \
                SELECT FROM pg_cast WHERE castsource = t.oid AND casttarget = 'json'::regtype \
                AND castmethod = 'f') \
             FROM pg_type t WHERE oid = {type_oid}"
        ));
        let Some([base, output, name, is_converted]) = found?.pop() else {
            return Ok(Format::Text);
        };
        let format = match &*output {
            _ if base != "0" => self.of(server, number(&base)?)?,
            _ if is_converted == "t" => Format::Converted(name.into()),
            "boolout" => Format::Boolean,
            "int2out" | "int4out" | "int8out" | "float4out" | "float8out" | "numeric_out" => {
                Format::Number
            }
            "timestamp_out" | "timestamptz_out" => Format::Timestamp,
            "json_out" | "jsonb_out" => Format::Json,
            _ => Format::Text,
        };
        self.0.insert(type_oid, format.clone());
        Ok(format)
    }
}

/// Has the server make JSON of values of one type. One that no longer fits the type stays text.
pub fn convert(
    server: &mut Postgres,
    type_name: &str,
    texts: &[&str],
) -> Result<Vec<String>, Fault> {
    let mut ask = |texts: &[&str]| {
        let texts = list(texts, |text| literal(text));
        server.rows::<1>(&format!(
            "SELECT to_json(v::{type_name}) FROM unnest(ARRAY[{texts}]::text[]) AS v"
        ))
    };
    match ask(texts) {
        Err(fault) if fault.is_final() => {}
        converted => return Ok(converted?.into_flattened()),
    }
    // If it fails with no values too, as for want of a privilege, none is to blame.
    ask(&[])?;
    let one = |text: &&str| match ask(&[text]) {
        Err(fault) if fault.is_final() => Ok(json_string(text)),
        converted => Ok(converted?.into_flattened().concat()),
    };
    texts.iter().map(one).collect()
}
