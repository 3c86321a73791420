//! Runs a plugin natively, under plain `cargo test`.
//!
//! Each role's documentation has an example. Roles that take only plain data, such as a key filter
//! or a scrap consumer, need no harness: call them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use crate::bindings::types::{self, Batch, Outputs, Property, Span};
use crate::roles::builds::Builds;
use crate::roles::stage::finish_page;
use crate::{
    BuildState, Builder, Decision, Error, Finish, Id, Json, Message, Output, Page, Progress,
    Result, ResultConsumer, Settings, Snapshot, Stage, Start, TaskSource, Timeout, Value, json,
    logging, value,
};

/// A message that owns its contents: one to feed a plugin, or one that it emitted.
///
/// Any [`Value`] converts to one, and it equals a string that equals its value.
#[derive(Clone, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Sample {
    pub value: Vec<u8>,
    pub key: String,
    pub label: String,
    pub properties: BTreeMap<String, String>,
    pub id: Id,
    pub time: i64,
    /// The named output that it was emitted to; empty for the default.
    pub to: String,
}

impl Sample {
    /// A message with only a value.
    pub fn new(value: impl Value) -> Self {
        let mut sample = Self::default();
        value.write_to(&mut sample.value).expect("the sample's value can be written");
        sample
    }

    /// Sets the key.
    pub fn key(self, key: &str) -> Self {
        Self { key: key.to_owned(), ..self }
    }

    /// Sets the label.
    pub fn label(self, label: &str) -> Self {
        Self { label: label.to_owned(), ..self }
    }

    /// Sets the time, in milliseconds since the Unix epoch.
    pub fn time(self, time: i64) -> Self {
        Self { time, ..self }
    }

    /// Adds a property.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Lends the sample as the [`Message`] that a plugin gets.
    pub fn lend<T>(&self, work: impl FnOnce(&Message) -> T) -> T {
        logging::install();
        let batch = batch([self.clone()]);
        let (_, message) = batch.iter().next().expect("the batch has one message");
        work(&message)
    }
}

impl<V: Value> From<V> for Sample {
    fn from(value: V) -> Self {
        Self::new(value)
    }
}

impl PartialEq<&str> for Sample {
    fn eq(&self, text: &&str) -> bool {
        self.value == text.as_bytes()
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { key, label, properties, to, .. } = self;
        let value = String::from_utf8_lossy(&self.value);
        write!(
            formatter,
            "{value:?} (key {key:?}, label {label:?}, to {to:?}, properties {properties:?})"
        )
    }
}

pub(crate) fn batch(samples: impl IntoIterator<Item = Sample>) -> Batch {
    let (mut data, mut messages, mut properties) = (Vec::new(), Vec::new(), Vec::new());
    for sample in samples {
        let first = properties.len();
        for (name, value) in &sample.properties {
            properties.push(Property {
                name: Span::append(&mut data, name),
                value: Span::append(&mut data, value),
            });
        }
        messages.push(types::Message {
            id_high: (sample.id.0 >> 64) as u64,
            id_low: sample.id.0 as u64,
            time: sample.time,
            key: Span::append(&mut data, &sample.key),
            label: Span::append(&mut data, &sample.label),
            value: value::append(&mut data, &sample.value).expect("bytes can be written"),
            properties: Span::of(first..properties.len()),
        });
    }
    Batch { data, messages, properties }
}

/// The messages that the host would make of `outputs`, all children of `parent`.
pub(crate) fn children(
    parent: &Sample,
    Outputs { data, outputs, properties }: &Outputs,
) -> Vec<Sample> {
    let child = |output: &types::Output| {
        let mut child = Sample { value: data[output.value.range()].to_vec(), ..parent.clone() };
        child.to = output.name.text(data).to_owned();
        child.key = output.key.map_or(&*parent.key, |key| key.text(data)).to_owned();
        child.label = output.label.map_or(&*parent.label, |label| label.text(data)).to_owned();
        let added = &properties[output.properties.range()];
        added
            .iter()
            .fold(child, |child, it| child.property(it.name.text(data), it.value.text(data)))
    };
    outputs.iter().map(child).collect()
}

/// Starts a plugin with this `config` table.
pub fn start<T: Start>(config: serde_json::Value) -> Result<T> {
    logging::install();
    T::start(&mut Settings::from_iter([("config", config.to_string())]))
}

/// Gives a stage one message, and returns what it emits.
///
/// Each key has [`state`](crate::state) of its own, which lasts as long as the test's thread and
/// never expires. For a stage with `state = "stage"`, give the messages no key.
pub fn process(stage: &mut impl Stage, message: impl Into<Sample>) -> Result<Vec<Sample>> {
    let (parent, mut out) = (message.into(), Output::with_capacity(0, 0));
    let before = STATE.with_borrow(|state| state.get(&parent.key).cloned());
    IN_HAND.set(Some(before.unwrap_or_default()));
    let outcome = parent.lend(|message| stage.process(message, &mut out));
    let after = IN_HAND.take().unwrap_or_default();
    outcome?;
    STATE.with_borrow_mut(|state| state.insert(parent.key.clone(), after));
    Ok(children(&parent, &out.wire))
}

type Names = BTreeMap<String, Vec<u8>>;

thread_local! {
    static STATE: RefCell<BTreeMap<String, Names>> = const { RefCell::new(BTreeMap::new()) };
    /// The state of the message in hand, which is kept only if that does not fail.
    static IN_HAND: RefCell<Option<Names>> = const { RefCell::new(None) };
}

/// Forgets the state of every key.
pub fn clear_state() {
    STATE.take();
}

/// `None` if no stage has a message in hand.
pub(crate) fn with_state<T>(work: impl FnOnce(&mut Names) -> T) -> Option<T> {
    IN_HAND.with_borrow_mut(|names| names.as_mut().map(work))
}

/// Ends a stage's input, and returns all that it then emits.
pub fn finish(stage: &mut impl Finish) -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    loop {
        let page = finish_page(stage, u32::MAX)?;
        samples.extend(children(&Sample::default(), &page.outputs));
        if !page.more {
            return Ok(samples);
        }
    }
}

/// Gives a result consumer one product.
pub fn consume(consumer: &mut impl ResultConsumer, product: impl Into<Sample>) -> Result {
    product.into().lend(|product| consumer.consume(product))
}

/// A page from a task source.
#[derive(Debug)]
pub struct Fetched {
    /// The tasks, in order.
    pub tasks: Vec<Sample>,
    /// The cursor that the host would store.
    pub cursor: Option<String>,
    /// Whether the source has more.
    pub progress: Progress,
}

/// Asks a task source for a page.
pub fn fetch(source: &mut impl TaskSource, cursor: Option<&str>, limit: u32) -> Result<Fetched> {
    logging::install();
    let (outputs, progress) = Page::fill(source, cursor, limit)?;
    let (mut tasks, mut cursor) =
        (children(&Sample::default(), &outputs), cursor.map(str::to_owned));
    for task in &mut tasks {
        cursor = Some(std::mem::take(&mut task.to));
    }
    Ok(Fetched { tasks, cursor, progress })
}

/// What a ready predicate sees of a build without a builder, given each part's label and value.
pub fn collected(
    key: &str,
    parts: impl IntoIterator<Item = (&'static str, serde_json::Value)>,
) -> BuildState {
    let mut by_label = BTreeMap::<_, Vec<_>>::new();
    for (label, value) in parts {
        by_label.entry(label).or_default().push(value);
    }
    BuildState {
        key: key.to_owned(),
        counts: by_label
            .iter()
            .map(|(label, values)| (label.to_string(), values.len() as u32))
            .collect(),
        product: Some(Sample::new(Json(json!({ "key": key, "parts": by_label }))).value),
        ..BuildState::default()
    }
}

/// One open build of a [`Builder`]. As in the host, an error that is not a refusal ends it.
pub struct Build<B: Builder> {
    builds: Builds<B>,
    key: String,
}

impl<B: Builder> Build<B> {
    /// Opens a build, with an empty config.
    ///
    /// # Panics
    /// If the builder needs a config.
    pub fn new(key: &str) -> Self {
        Self::with_config(key, json!({})).expect("the builder starts without a config")
    }

    /// Opens a build, with this `config` table.
    pub fn with_config(key: &str, config: serde_json::Value) -> Result<Self> {
        let mut builds: Builds<B> = start(config)?;
        builds.open(0, key, B::default());
        Ok(Self { builds, key: key.to_owned() })
    }

    /// Gives it a part.
    pub fn accept(&mut self, part: impl Into<Sample>) -> Result {
        part.into()
            .key(&self.key)
            .lend(|part| self.builds.change(0, |build, context| build.accept(part, context)))
    }

    /// Gives it a static part.
    pub fn accept_static(&mut self, part: impl Into<Sample>) -> Result {
        part.into()
            .lend(|part| self.builds.change(0, |build, context| build.accept_static(part, context)))
    }

    /// Adds a property to it.
    pub fn add_property(&mut self, name: &str, value: &str) -> Result {
        let event = Sample::default().key(&self.key).property(name, value);
        event.lend(|event| {
            self.builds.change(0, |build, context| build.add_properties(event, context))
        })
    }

    /// Whether the builder says that it is ready.
    pub fn is_ready(&mut self) -> bool {
        self.builds.get(0).is_ok_and(|(build, context)| build.is_ready(&context))
    }

    /// The builder's own deadline.
    pub fn deadline(&mut self) -> Option<i64> {
        self.builds.get(0).ok().and_then(|(build, context)| build.deadline(&context))
    }

    /// The product so far.
    pub fn product(&mut self) -> Result<Sample> {
        let mut product = Sample::default().key(&self.key);
        self.builds.write_product(0, &mut product.value)?;
        Ok(product)
    }

    /// Tells it that its time is up.
    pub fn time_out(&mut self, now: i64) -> Result<Decision>
    where
        B: Timeout,
    {
        self.builds
            .change(0, |build, context| build.on_timeout(now, context))
            .map_err(Error::failed)
    }

    /// Saves a snapshot and carries on from it, as after a restart.
    pub fn reload(&mut self) -> Result
    where
        B: Snapshot,
    {
        let state = self.builds.get(0)?.0.save()?;
        self.builds.open(0, &self.key, B::load(&state)?);
        Ok(())
    }
}

thread_local! {
    static LOGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn record_log(text: &str) {
    eprintln!("{text}");
    LOGS.with_borrow_mut(|logs| logs.push(text.to_owned()));
}

/// Runs `work`, and returns the lines that it logs.
pub fn logs(work: impl FnOnce()) -> Vec<String> {
    logging::install();
    LOGS.take();
    work();
    LOGS.take()
}
