//! The stages that decode and encode a format.

use std::sync::Arc;

use crate::codec::{CODECS, Codec, ENCODERS, Encoder, Naming, Origin, Reading, Rules, Writing};
use crate::connector::{Delivery, Processor, ReadCx, SinkCx, StageCaps, StageConfig, StageType};
use crate::engine::roles::{Crash, DEFAULT_OUTPUT, Fault, Fetched, Handled, Handler};
use crate::message::field::FieldPath;
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message, field};
use crate::settings::key::names;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

/// The most that the messages decoded from one value can take.
const MAX_DECODED_BYTES: usize = 256 << 20;

pub(crate) static STAGE: StageType = StageType { named_by: NAMES, keys: &[OPTIONS], read };

keys! { NAMES:
    DECODE: &'static Codec = Key::choice("decode", &CODECS)
        .doc(r#"[Reads each value](formats.md#decoding-and-encoding-in-a-flow) as `"csv"`, `"json"`, `"jsonl"`, `"lines"`, `"form"`, `"xml"` or `"xlsx"`, and emits a message for each record."#);
    ENCODE: &'static Encoder = Key::choice("encode", &ENCODERS)
        .doc("Writes each JSON value in any of those formats but xlsx.");
}

// `Reading` and `Writing` read these. Two are in both, and a stage can have a key only once.
keys! { OPTIONS:
    COLUMNS: () = Key::raw("columns", Shape::TEXTS).doc("For CSV and xlsx: as on a source, or on a file sink.");
    DELIMITER: () = Key::raw("delimiter", Shape::Text).doc("For CSV: as on a source, or on a file sink.");
    ENCODING: () = Key::raw("encoding", Shape::Text).doc("To decode any format but a form or xlsx: as on a source.");
    DECIMAL_COMMA: () = Key::raw("decimal_comma", Shape::Flag).doc("To decode CSV: as on a source.");
    HEADER: () = Key::raw("header", Shape::Number(1, u32::MAX as u64)).doc("To decode CSV or xlsx: as on a source.");
    QUOTE: () = Key::raw("quote", Shape::Flag).doc("To decode CSV: as on a source.");
    GUARD_FORMULAS: () = Key::raw("guard_formulas", Shape::Flag).doc("To encode CSV: as on a file sink.");
    SHEET: () = Key::raw("sheet", Shape::Text).doc("To decode xlsx: as on a source.");
    EACH: FieldPath = Key::field("each").doc("To decode XML: as on a source.");
    LISTS: () = Key::raw("lists", Shape::TEXTS).doc("To decode XML: as on a source.");
    NAMESPACES: () = Key::raw("namespaces", Shape::Flag).doc("To decode XML: as on a source.");
    ROOT: () = Key::raw("root", Shape::Text).doc("To [encode XML](xml.md#writing): the element that holds the value.");
}

#[derive(Clone, Debug, PartialEq)]
enum Conversion {
    Decode(&'static Codec, Reading, Option<FieldPath>),
    Encode(&'static Encoder, Writing),
}

fn read(value: Value, table: &mut Table, _: &mut ReadCx) -> Option<Processor> {
    let (conversion, heeded) = if value.key == DECODE.name() {
        let codec = DECODE.read(table)?;
        (
            Conversion::Decode(codec, Reading::read(table, None), EACH.read(table)),
            codec.reading_keys,
        )
    } else {
        let codec = ENCODE.read(table)?;
        (Conversion::Encode(codec, Writing::read(table)), codec.writing_keys)
    };
    let unheeded = names(OPTIONS).filter(|name| !heeded.contains(name));
    for option in unheeded.filter_map(|name| table.value.child(name)) {
        let cause = format!("`{}` has no use for `{}` in this format", value.key, option.key);
        option.report_key(cause, "remove it");
    }
    Some(Processor::new(conversion))
}

impl StageConfig for Conversion {
    fn caps(&self) -> StageCaps {
        StageCaps { outward: false, delivery: Delivery::Each, outputs: Vec::new() }
    }

    fn build(&self, _: &SinkCx) -> Result<Box<dyn Handler>, String> {
        Ok(Box::new(self.clone()))
    }
}

impl Handler for Conversion {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let mut bytes = Vec::new();
        for (index, message) in batch.iter().enumerate() {
            let mut emit = |message: Message<'_>| out.emit(DEFAULT_OUTPUT, index, message);
            let converted = match self {
                Self::Decode(codec, reading, each) => {
                    decode(codec, reading, each.as_ref(), message, &mut emit)
                }
                Self::Encode(codec, writing) => encode(codec, writing, message.value, &mut bytes)
                    .map(|()| emit(Message { value: &bytes, ..message })),
            };
            converted.unwrap_or_else(|error| out.fail(index, Fault::failed(error)));
        }
        Ok(())
    }
}

/// Emits a message for each record of `parent`, or none if one is bad.
fn decode(
    codec: &Codec,
    reading: &Reading,
    each: Option<&FieldPath>,
    parent: Message<'_>,
    emit: &mut impl FnMut(Message<'_>),
) -> Result<(), String> {
    // The lines of a value are those of its file only if it is all of that.
    let is_file = !parent.file.is_empty() && parent.line == 0;
    // Text that jq has taken out of a field is still in its quotes.
    let is_string = !is_file && parent.value.starts_with(b"\"");
    let text = is_string.then(|| serde_json::from_slice::<String>(parent.value).ok()).flatten();
    let reading = match text {
        Some(_) => &Reading { encoding: Some(encoding_rs::UTF_8), ..reading.clone() },
        None => reading,
    };
    // Rules remember the notes of tables, and no message may depend on those before it.
    let rules = Arc::new(Rules::new(reading, &Naming { each: each.cloned(), ..Naming::default() }));
    let origin = Origin::new(rules, if is_file { parent.file } else { "value" }, parent.id);
    let (mut batches, mut bytes) = (Vec::new(), 0);
    let mut take = |Fetched { batch, scrap, .. }| {
        if let Some(bad) = scrap.into_iter().next() {
            return Err(bad.error);
        }
        bytes += batch.bytes();
        batches.push(batch);
        if bytes > MAX_DECODED_BYTES {
            return Err(format!(
                "{}: it decodes to more than the limit of {} MiB: split it, or read it as a file",
                origin.name,
                MAX_DECODED_BYTES >> 20
            ));
        }
        Ok(())
    };
    let mut input = text.as_ref().map_or(parent.value, String::as_bytes);
    (codec.decode)(&mut input, &origin, &mut take)?;
    for record in batches.iter().flat_map(Batch::iter) {
        let line = if is_file { record.line } else { parent.line };
        emit(Message { value: record.value, line, ..parent });
    }
    Ok(())
}

/// Leaves the result in `bytes`.
fn encode(
    codec: &Encoder,
    writing: &Writing,
    value: &[u8],
    bytes: &mut Vec<u8>,
) -> Result<(), String> {
    field::check(value).map_err(|error| {
        format!("the value is {error}: `encode` takes JSON, so decode it first")
    })?;
    bytes.clear();
    (codec.encode)(str::from_utf8(value).expect("JSON is UTF-8"), writing, bytes)?;
    if bytes.len() > MAX_MESSAGE_BYTES {
        let limit = MAX_MESSAGE_BYTES >> 20;
        return Err(format!(
            "encoded, it is over the limit of {limit} MiB for a message: split it"
        ));
    }
    Ok(())
}
