//! The built-in builder, whose product is `{"key":KEY,"parts":{LABEL:[VALUE,…]}}`.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::build::Build;
use super::calls::Loss;
use super::journal::Reader;
use crate::engine::rows::{Rows, Stored};
use crate::message::{MAX_MESSAGE_BYTES, Reason, ValueView};

fn write_json(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("a vector takes any write");
}

pub(super) fn collect(
    build: &Build,
    timed_out: bool,
    reader: &mut Reader,
    rows: &dyn Rows,
) -> Stored<Result<Vec<u8>, Loss>> {
    let too_big = || {
        let error = format!(
            "the collected product would pass {} MiB, the most for a message; use a builder that makes a smaller one",
            MAX_MESSAGE_BYTES >> 20
        );
        Ok(Err((Reason::Limit, error)))
    };
    if build.bytes as usize > MAX_MESSAGE_BYTES {
        return too_big();
    }
    let mut labels = BTreeMap::<CompactString, Vec<u8>>::new();
    reader.visit(build, rows, |happening, part| {
        if happening.counts() {
            let list = labels
                .entry(part.label.into())
                .or_insert_with(|| Vec::with_capacity(part.value.len() + 8));
            list.push(if list.is_empty() { b'[' } else { b',' });
            match ValueView::of(part.value) {
                ValueView { value: Some(json), .. } => {
                    list.extend_from_slice(json.get().as_bytes())
                }
                bytes => write_json(list, &bytes),
            }
        }
    })?;
    let mut product = Vec::with_capacity(build.bytes as usize + 128);
    product.extend_from_slice(b"{\"key\":");
    write_json(&mut product, build.key.as_str());
    product.extend_from_slice(b",\"parts\":{");
    for (index, (label, list)) in labels.iter().enumerate() {
        product.extend((index > 0).then_some(b','));
        write_json(&mut product, label.as_str());
        product.push(b':');
        product.extend_from_slice(list);
        product.push(b']');
    }
    product.extend_from_slice(if timed_out { b"},\"timed_out\":true}" } else { b"}}" });
    if product.len() > MAX_MESSAGE_BYTES { too_big() } else { Ok(Ok(product)) }
}
