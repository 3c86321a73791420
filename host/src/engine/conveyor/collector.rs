//! The built-in builder, whose product is `{"key":KEY,"parts":{LABEL:[VALUE,…]}}`. That of
//! a split also has `"original"`.

use std::ops::Range;

use compact_str::CompactString;

use super::build::Build;
use super::calls::Cause;
use super::gather::in_split_order;
use super::journal::Reader;
use crate::engine::rows::{Rows, Stored};
use crate::message::json::write_string;
use crate::message::share::{Share, ShareKind, Span, original_key};
use crate::message::{MAX_MESSAGE_BYTES, Reason, ValueView, field};

fn write_value(value: &[u8], out: &mut Vec<u8>) {
    if memchr::memchr2(b'\n', b'\r', value).is_none() && field::check(value).is_ok() {
        return out.extend_from_slice(value.trim_ascii());
    }
    match ValueView::of(value) {
        ValueView { value: Some(json), .. } => out.extend_from_slice(json.get().as_bytes()),
        bytes => serde_json::to_writer(out, &bytes).expect("a vector takes any write"),
    }
}

fn too_big() -> Cause {
    let error = format!(
        "the collected product would pass {} MiB, the most for a message; use a builder that makes a smaller one",
        MAX_MESSAGE_BYTES >> 20
    );
    (Reason::Limit, error)
}

pub(super) struct Collector {
    reader: Reader,
    gathers: bool,
    /// One build's values as JSON, and for each its label, where it is, and its span in a split.
    values: Vec<u8>,
    parts: Vec<(CompactString, Range<usize>, Span)>,
}

impl Collector {
    pub fn new(reader: Reader, gathers: bool) -> Self {
        Self { reader, gathers, values: Vec::new(), parts: Vec::new() }
    }

    pub fn collect(
        &mut self,
        build: &Build,
        timed_out: bool,
        rows: &dyn Rows,
    ) -> Stored<Result<Vec<u8>, Cause>> {
        if build.bytes as usize > MAX_MESSAGE_BYTES {
            return Ok(Err(too_big()));
        }
        let Self { reader, gathers, values, parts } = self;
        values.clear();
        parts.clear();
        let mut original = None;
        reader.visit(build, rows, |event_kind, part| {
            let share = if *gathers { Share::of(&part) } else { None };
            let (kind, span) = share.map_or((ShareKind::Element, 0..0), |it| (it.kind, it.span));
            if event_kind.counts() && matches!(kind, ShareKind::Element | ShareKind::Original) {
                let start = values.len();
                write_value(part.value, values);
                match kind {
                    ShareKind::Original => original = Some(start..values.len()),
                    _ => parts.push((part.label.into(), start..values.len(), span)),
                }
            }
        })?;
        if *gathers {
            in_split_order(parts, |(_, _, span)| span);
        }
        parts.sort_by(|a, b| a.0.cmp(&b.0));
        let mut product = Vec::with_capacity(values.len() + parts.len() + 128);
        product.extend_from_slice(b"{\"key\":");
        write_string(if *gathers { original_key(&build.key) } else { &build.key }, &mut product);
        if let Some(original) = original {
            product.extend_from_slice(b",\"original\":");
            product.extend_from_slice(&values[original]);
        }
        product.extend_from_slice(b",\"parts\":{");
        for (index, list) in parts.chunk_by(|a, b| a.0 == b.0).enumerate() {
            product.extend((index > 0).then_some(b','));
            write_string(&list[0].0, &mut product);
            product.push(b':');
            for (index, (_, value, _)) in list.iter().enumerate() {
                product.push(if index == 0 { b'[' } else { b',' });
                product.extend_from_slice(&values[value.clone()]);
            }
            product.push(b']');
        }
        product.extend_from_slice(if timed_out { b"},\"timed_out\":true}" } else { b"}}" });
        Ok(if product.len() > MAX_MESSAGE_BYTES { Err(too_big()) } else { Ok(product) })
    }
}
