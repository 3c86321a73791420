//! The columns of wit/packed.wit, to and from the records that the rest of this module works with.
//!
//! A reply's spans are checked later, as any guest's are. Here only its columns must agree.

use wasmtime::Result;
use wasmtime::component::{ComponentType, Lift, Linker, Lower};

use super::bindings::builder::{Answer, Event, Product, Verdict};
use super::bindings::types::{self, Output, Property, Span};
use super::flat::{Flat, FlatAnswers, FlatBatch, FlatProducts};
use super::reply::{Breach, ENTRY_BYTES, MAX_REPLY_BYTES};
use super::sandbox::Sandbox;

// What an output changes. The bits above these count its properties.
const NAME: u32 = 1;
const KEY: u32 = 2;
const LABEL: u32 = 4;
const PROPERTY: u32 = 8;

/// Added to an event's kind.
const FIRST: u8 = 4;
/// Added to a verdict.
const HAS_DEADLINE: u8 = 4;

const EMPTY: Span = Span { start: 0, len: 0 };

#[derive(ComponentType, Lift, Lower)]
#[component(record)]
pub struct Column {
    offsets: Vec<u8>,
    data: Vec<u8>,
}

impl Column {
    fn with_capacity(items: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(4 * (items + 1));
        offsets.extend(0u32.to_le_bytes());
        Self { offsets, data: Vec::with_capacity(bytes) }
    }

    #[inline]
    fn push(&mut self, item: &[u8]) {
        self.data.extend_from_slice(item);
        self.offsets.extend((self.data.len() as u32).to_le_bytes());
    }

    /// Gives the span of each item in turn, and an error after the last.
    fn spans(&self) -> impl FnMut() -> Result<Span, Breach> {
        let mut offsets = numbers(&self.offsets);
        let mut latest = offsets.next();
        move || {
            let end = offsets.next();
            let (start, end) =
                std::mem::replace(&mut latest, end).zip(end).ok_or(Breach::Columns)?;
            Ok(Span { start, len: end.checked_sub(start).ok_or(Breach::Span)? })
        }
    }
}

fn numbers(bytes: &[u8]) -> impl ExactSizeIterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

pub fn pack_numbers(numbers: impl Iterator<Item = u32>) -> Vec<u8> {
    numbers.flat_map(u32::to_le_bytes).collect()
}

/// The builds and the kinds.
pub fn pack_events(events: &[Flat<Event>]) -> (Vec<u8>, Vec<u8>) {
    let kinds = events.iter().map(|Flat(it)| it.kind as u8 + if it.first { FIRST } else { 0 });
    (pack_numbers(events.iter().map(|Flat(event)| event.build)), kinds.collect())
}

/// A record takes many times the bytes of its entry in a column.
fn check_count(count: usize) -> Result<(), Breach> {
    if count > MAX_REPLY_BYTES / ENTRY_BYTES { Err(Breach::TooLarge) } else { Ok(()) }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Messages {
    ids: Vec<u8>,
    times: Vec<u8>,
    keys: Column,
    labels: Column,
    values: Column,
    #[component(name = "property-sets")]
    property_sets: Vec<u8>,
    properties: Column,
}

impl From<FlatBatch<'_>> for Messages {
    fn from(batch: FlatBatch<'_>) -> Self {
        let count = batch.messages.len();
        let bytes = |span: Span| &batch.data[span.start as usize..][..span.len as usize];
        let text = |span| String::from_utf8_lossy(bytes(span)).into_owned();
        let mut packed = Self {
            ids: Vec::with_capacity(16 * count),
            times: Vec::with_capacity(8 * count),
            keys: Column::with_capacity(count, 0),
            labels: Column::with_capacity(count, 0),
            values: Column::with_capacity(count, batch.data.len()),
            property_sets: Vec::with_capacity(4 * count),
            properties: Column::with_capacity(1, 0),
        };
        packed.properties.push(b"{}");
        let (mut latest_start, mut latest_set) = (None, 0u32);
        for Flat(message) in batch.messages {
            packed.ids.extend(message.id_high.to_be_bytes());
            packed.ids.extend(message.id_low.to_be_bytes());
            packed.times.extend(message.time.to_le_bytes());
            packed.keys.push(bytes(message.key));
            packed.labels.push(bytes(message.label));
            packed.values.push(bytes(message.value));
            let Span { start, len } = message.properties;
            if len > 0 && latest_start.replace(start) != Some(start) {
                let listed = batch.properties[start as usize..][..len as usize].iter();
                let set = listed.map(|it| (text(it.name), serde_json::Value::from(text(it.value))));
                packed.properties.push(set.collect::<serde_json::Value>().to_string().as_bytes());
                latest_set += 1;
            }
            packed.property_sets.extend(u32::to_le_bytes(if len > 0 { latest_set } else { 0 }));
        }
        packed
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct Outputs {
    parents: Vec<u8>,
    changes: Vec<u8>,
    items: Column,
}

impl Outputs {
    pub fn unpack(self) -> Result<types::Outputs, Breach> {
        if self.parents.len() != self.changes.len() {
            return Err(Breach::Columns);
        }
        let parents = numbers(&self.parents);
        check_count(parents.len())?;
        let (mut outputs, mut properties) = (Vec::with_capacity(parents.len()), Vec::new());
        let mut next = self.items.spans();
        for (parent, changes) in parents.zip(numbers(&self.changes)) {
            let value = next()?;
            let mut changed = |flag: u32| (changes & flag != 0).then(&mut next).transpose();
            let (name, key, label) = (changed(NAME)?, changed(KEY)?, changed(LABEL)?);
            let added = Span { start: properties.len() as u32, len: changes / PROPERTY };
            for _ in 0..added.len {
                properties.push(Property { name: next()?, value: next()? });
            }
            let name = name.unwrap_or(EMPTY);
            outputs.push(Output { parent, name, key, label, value, properties: added });
        }
        drop(next);
        Ok(types::Outputs { data: self.items.data, outputs, properties })
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct Answers {
    verdicts: Vec<u8>,
    deadlines: Vec<u8>,
    errors: Column,
}

impl Answers {
    pub fn unpack(self) -> Result<FlatAnswers, Breach> {
        check_count(self.verdicts.len())?;
        let mut deadlines = self.deadlines.as_chunks().0.iter().copied().map(i64::from_le_bytes);
        let mut next_error = self.errors.spans();
        let mut answers = Vec::with_capacity(self.verdicts.len());
        for &byte in &self.verdicts {
            let (verdict, error) = match byte & !HAS_DEADLINE {
                0 => (Verdict::Accepted, EMPTY),
                1 => (Verdict::Ready, EMPTY),
                2 => (Verdict::Refused, next_error()?),
                3 => (Verdict::Failed, next_error()?),
                _ => return Err(Breach::Verdict(byte)),
            };
            let deadline = match byte & HAS_DEADLINE {
                0 => 0,
                _ => deadlines.next().ok_or(Breach::Columns)?,
            };
            answers.push(Flat(Answer { verdict, deadline, error }));
        }
        drop(next_error);
        Ok(FlatAnswers { data: self.errors.data, answers })
    }
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub struct Products {
    failed: Vec<u8>,
    values: Column,
}

impl Products {
    pub fn unpack(self) -> Result<FlatProducts, Breach> {
        check_count(self.failed.len())?;
        let mut next = self.values.spans();
        let products = self
            .failed
            .iter()
            .map(move |&failed| next().map(|value| Flat(Product { built: failed == 0, value })));
        let products = products.collect::<Result<Vec<_>, Breach>>()?;
        Ok(FlatProducts { data: self.values.data, products })
    }
}

pub fn link_utf8(linker: &mut Linker<Sandbox>) -> Result<()> {
    let mut utf8 = linker.instance("millrace:plugin/utf8@1.0.0")?;
    utf8.func_wrap("decode", |_, (bytes,): (Vec<u8>,)| Ok((String::from_utf8(bytes).ok(),)))?;
    utf8.func_wrap("encode", |_, (text,): (String,)| Ok((text.into_bytes(),)))
}
