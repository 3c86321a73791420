//! What comes back from a guest. None of it is trusted.

use std::ops::Range;
use std::time::Duration;

use super::bindings::types::{self, Property, Span};
use super::log::one_line;
use crate::engine::roles::{Crash, Fault, FaultKind, Handled};
use crate::message::{MAX_MESSAGE_BYTES, Message, Properties, PropertiesBuf};

/// The most that one call can return, with shared bytes counted each time that they are used.
pub const MAX_REPLY_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

/// Each output's name is looked up among those before it.
const MAX_OUTPUT_NAMES: usize = 64;
const MAX_NAME_BYTES: usize = 256;

/// About what the host spends on a message or a property, beyond its text.
pub const ENTRY_BYTES: usize = 64;

/// A rule of the WIT package that a reply broke.
#[derive(Debug, thiserror::Error)]
pub enum Breach {
    #[error("a span lies outside its buffer")]
    Span,
    #[error("{0} is not UTF-8")]
    Text(&'static str),
    #[error("a value is larger than {} MiB", MAX_MESSAGE_BYTES >> 20)]
    ValueTooLarge,
    #[error("it comes to more than {} MiB", MAX_REPLY_BYTES >> 20)]
    TooLarge,
    #[error("it names message {index} of a batch of {count}, which is counted from 0")]
    Index { index: u32, count: usize },
    #[error("the outputs are not in the order of their parents")]
    Order,
    #[error("it has {found} entries for the {wanted} that were asked for")]
    Count { found: usize, wanted: usize },
    #[error("it uses over {MAX_OUTPUT_NAMES} output names, or one of over {MAX_NAME_BYTES} bytes")]
    Names,
    #[error("it sets the property `{0}`, and names that begin `millrace.` are the host's")]
    Reserved(String),
    #[error("a task has an empty cursor")]
    NoCursor,
    #[error("a packed column has too few entries")]
    Columns,
    #[error("{0} is not a verdict")]
    Verdict(u8),
}

impl Breach {
    pub fn by(&self, plugin: &str) -> Crash {
        Crash { error: format!("plugin `{plugin}` gave a bad reply: {self}"), reused: false }
    }
}

/// Checks that a list has one entry for each thing asked.
pub fn one_each<T>(entries: Vec<T>, wanted: usize) -> Result<Vec<T>, Breach> {
    match entries.len() {
        found if found == wanted => Ok(entries),
        found => Err(Breach::Count { found, wanted }),
    }
}

/// Reads spans, and counts what they come to, since many can cover the same bytes.
pub struct Reply<'a> {
    data: &'a [u8],
    properties: &'a [Property],
    left: usize,
}

#[inline]
fn within(span: Span, len: usize) -> Result<Range<usize>, Breach> {
    let start = span.start as usize;
    match start.checked_add(span.len as usize) {
        Some(end) if end <= len => Ok(start..end),
        _ => Err(Breach::Span),
    }
}

impl<'a> Reply<'a> {
    pub fn new(data: &'a [u8], properties: &'a [Property]) -> Self {
        Self { data, properties, left: MAX_REPLY_BYTES }
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> Result<(), Breach> {
        let Some(left) = self.left.checked_sub(bytes) else { return Err(Breach::TooLarge) };
        self.left = left;
        Ok(())
    }

    #[inline]
    pub fn range(&mut self, span: Span) -> Result<Range<usize>, Breach> {
        let range = within(span, self.data.len())?;
        if range.len() > MAX_MESSAGE_BYTES {
            return Err(Breach::ValueTooLarge);
        }
        self.spend(range.len())?;
        Ok(range)
    }

    #[inline]
    pub fn bytes(&mut self, span: Span) -> Result<&'a [u8], Breach> {
        Ok(&self.data[self.range(span)?])
    }

    #[inline]
    pub fn text(&mut self, span: Span, what: &'static str) -> Result<&'a str, Breach> {
        match self.bytes(span)? {
            [] => Ok(""),
            bytes => str::from_utf8(bytes).map_err(|_| Breach::Text(what)),
        }
    }

    pub fn error(&mut self, span: Span) -> Result<String, Breach> {
        self.text(span, "an error").map(one_line)
    }

    /// `inherited` with the properties in `span` on top, or `None` if the span has none.
    #[inline]
    pub fn properties(
        &mut self,
        span: Span,
        inherited: Properties<'_>,
    ) -> Result<Option<PropertiesBuf>, Breach> {
        for (name, value) in inherited.iter() {
            self.spend(name.len() + value.len())?;
        }
        match &self.properties[within(span, self.properties.len())?] {
            [] => Ok(None),
            added => self.merge(added, inherited).map(Some),
        }
    }

    fn merge(
        &mut self,
        added: &[Property],
        inherited: Properties<'_>,
    ) -> Result<PropertiesBuf, Breach> {
        let added = added.iter().map(|property| {
            self.spend(ENTRY_BYTES)?;
            let name = self.text(property.name, "a property's name")?;
            let value = self.text(property.value, "a property's value")?;
            // A guest that copies all of the parent's properties sets nothing.
            if name.starts_with("millrace.") && inherited.get(name) != Some(value) {
                return Err(Breach::Reserved(one_line(name)));
            }
            Ok((name, value))
        });
        inherited.iter().map(Ok).chain(added).collect()
    }

    #[inline]
    fn text_or<'b>(
        &mut self,
        span: Option<Span>,
        inherited: &'b str,
        what: &'static str,
    ) -> Result<&'b str, Breach>
    where
        'a: 'b,
    {
        match span {
            Some(span) => self.text(span, what),
            None => self.spend(inherited.len()).map(|()| inherited),
        }
    }

    /// Emits `output` as a child of `parent`, which is at `index` in the engine's batch.
    #[inline]
    pub fn emit(
        &mut self,
        output: &types::Output,
        index: usize,
        parent: Message<'_>,
        out: &mut Handled,
    ) -> Result<(), Breach> {
        self.spend(ENTRY_BYTES + parent.file.len() + parent.envelope.len())?;
        let name = match self.text(output.name, "an output's name")? {
            "" => crate::engine::roles::DEFAULT_OUTPUT,
            name => name,
        };
        let properties = self.properties(output.properties, parent.properties)?;
        let message = Message {
            key: self.text_or(output.key, parent.key, "a key")?,
            label: self.text_or(output.label, parent.label, "a label")?,
            value: self.bytes(output.value)?,
            properties: properties.as_ref().map_or(parent.properties, PropertiesBuf::view),
            ..parent
        };
        out.emit(name, index, message);
        if out.outputs.len() > MAX_OUTPUT_NAMES || name.len() > MAX_NAME_BYTES {
            return Err(Breach::Names);
        }
        Ok(())
    }
}

/// Where the message that a guest calls `index` is in the engine's batch, of which it got `sent`.
#[inline]
pub fn locate(index: u32, sent: &Range<usize>) -> Result<usize, Breach> {
    match (index as usize) < sent.len() {
        true => Ok(sent.start + index as usize),
        false => Err(Breach::Index { index, count: sent.len() }),
    }
}

/// Records failures in the order of their messages, and only the first for each.
pub fn record_failures(
    mut failures: Vec<types::Failure>,
    sent: &Range<usize>,
    out: &mut Handled,
) -> Result<(), Breach> {
    failures.sort_by_key(|failure| failure.index);
    failures.dedup_by_key(|failure| failure.index);
    for failure in failures {
        out.fail(locate(failure.index, sent)?, failure.fault.into());
    }
    Ok(())
}

impl From<types::Fault> for Fault {
    fn from(fault: types::Fault) -> Self {
        let kind = match fault.kind {
            types::FaultKind::Retry => FaultKind::Retry,
            types::FaultKind::Unavailable => FaultKind::Unavailable,
            types::FaultKind::Failed => FaultKind::Failed,
        };
        let delay = fault.delay_ms.map(|millis| Duration::from_millis(millis.into()));
        Self { kind, delay, error: one_line(&fault.error) }
    }
}
