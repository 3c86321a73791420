//! Collects what a plugin emits.

use std::marker::PhantomData;

use crate::bindings::types::{self, Outputs, Property, Span};
use crate::{Result, Value, value};

/// Whether there is more to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Ask again.
    More,
    /// That was all.
    Done,
}

/// Where a stage puts its messages. If the stage returns an error, those that it emitted for that
/// message are dropped.
///
/// ```
/// use millrace_guest::{Message, Output, Result, testing};
///
/// fn sort(message: &Message, out: &mut Output) -> Result {
///     match message.text()?.split_once('=') {
///         Some((name, value)) => out.emit(value)?.key(name),
///         None => out.emit(message.bytes())?.to("rejected").property("why", "no equals sign"),
///     };
///     Ok(())
/// }
///
/// assert_eq!(testing::process(&mut sort, "a=1").unwrap()[0].key, "a");
/// assert_eq!(testing::process(&mut sort, "a").unwrap()[0].to, "rejected");
/// ```
pub struct Output {
    pub(crate) wire: Outputs,
    parent: u32,
}

impl Output {
    pub(crate) fn with_capacity(messages: usize, bytes: usize) -> Self {
        let (data, outputs) = (Vec::with_capacity(bytes), Vec::with_capacity(messages));
        Self { wire: Outputs { data, outputs, properties: Vec::new() }, parent: 0 }
    }

    /// Emits a message. It has the key, label and properties of the message in hand, and leaves by
    /// the `default` output, unless the methods of [`Emitted`] say otherwise.
    pub fn emit(&mut self, value: impl Value) -> Result<Emitted<'_>> {
        self.push("", value)
    }

    pub(crate) fn push<Into>(
        &mut self,
        name: &str,
        value: impl Value,
    ) -> Result<Emitted<'_, Into>> {
        let Outputs { data, outputs, properties } = &mut self.wire;
        let value = value::append(data, value)?;
        let record = outputs.push_mut(types::Output {
            parent: self.parent,
            name: Span::append(data, name),
            key: None,
            label: None,
            value,
            properties: Span::of(properties.len()..properties.len()),
        });
        Ok(Emitted { record, data, properties, into: PhantomData })
    }

    /// Runs `work` for the message at `parent`, and takes back what it emitted if it fails.
    #[inline]
    pub(crate) fn on_behalf_of(
        &mut self,
        parent: u32,
        work: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        self.parent = parent;
        let (data, outputs, properties) =
            (self.wire.data.len(), self.wire.outputs.len(), self.wire.properties.len());
        work(self).inspect_err(|_| {
            self.wire.data.truncate(data);
            self.wire.outputs.truncate(outputs);
            self.wire.properties.truncate(properties);
        })
    }
}

/// A message just put into an [`Output`] or a [`Page`](crate::Page), which can still be changed.
pub struct Emitted<'a, Into = Output> {
    record: &'a mut types::Output,
    data: &'a mut Vec<u8>,
    properties: &'a mut Vec<Property>,
    into: PhantomData<Into>,
}

impl Emitted<'_> {
    /// Sends it by this named output of the node.
    pub fn to(self, output: &str) -> Self {
        self.record.name = Span::append(self.data, output);
        self
    }
}

impl<Into> Emitted<'_, Into> {
    /// Sets its key.
    pub fn key(self, key: &str) -> Self {
        self.record.key = Some(Span::append(self.data, key));
        self
    }

    /// Sets its label.
    pub fn label(self, label: &str) -> Self {
        self.record.label = Some(Span::append(self.data, label));
        self
    }

    /// Adds a property, or replaces an inherited one. Names that begin `millrace.` are the host's.
    pub fn property(self, name: &str, value: &str) -> Self {
        self.properties.push(Property {
            name: Span::append(self.data, name),
            value: Span::append(self.data, value),
        });
        self.record.properties.len += 1;
        self
    }
}
