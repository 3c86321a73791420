//! Gives each traced message a span at each node.

use std::sync::Arc;

use hashbrown::HashMap;

use super::node::{Node, NodeKind};
use crate::message::trace::{self, MAX_LINKS, OpenSpan, SpanContext, TRACEPARENT};
use crate::message::{Batch, Id, Message, Millis, Scrap};
use crate::net::otlp::{Exporter, Span, SpanKind};
use crate::runtime::WorkerFactory;

/// The most of a key that a span has.
const MAX_KEY_BYTES: usize = 256;

pub(in crate::runtime) struct Spans<'a> {
    /// `None` without `tracing`, and for a node that only serves or stands for another.
    exporter: Option<&'a Exporter>,
    node: &'a Node,
    now: Millis,
}

impl<'a> Spans<'a> {
    pub fn new(factory: &'a dyn WorkerFactory, node: &'a Node, now: Millis) -> Self {
        let exporter =
            factory.exporter().filter(|_| !node.is_hidden() && node.record.shared.is_none());
        Self { exporter, node, now }
    }

    /// The id that the node's spans derive from, unless no message of `batch` needs one.
    fn id_for(&self, batch: &Batch) -> Option<Id> {
        self.exporter
            .filter(|_| batch.may_have_property(TRACEPARENT))
            .map(|_| Id::of(self.node.name()))
    }

    /// A copy of `batch` in which each message carries the span that `begin` gives it.
    fn carrying(
        &self,
        batch: &Batch,
        begin: impl Fn(&Message<'_>, Id) -> Option<OpenSpan>,
    ) -> Option<Batch> {
        let (node, mut copy) = (self.id_for(batch)?, Batch::new());
        for message in batch.iter() {
            let properties = begin(&message, node).map(|span| span.carried_by(message.properties));
            let properties = properties.as_ref().map_or(message.properties, |it| it.view());
            copy.push(Message { properties, ..message });
        }
        Some(copy)
    }

    /// Begins the spans of messages that enter the node.
    pub fn begin(&self, batch: &mut Arc<Batch>) {
        if let Some(copy) =
            self.carrying(batch, |message, node| OpenSpan::begin(message, node, self.now))
        {
            *batch = copy.into();
        }
    }

    /// Ends the spans of messages that the node is finished with.
    pub fn end(&self, batch: &Batch) {
        self.end_parts(batch, &[]);
    }

    /// The same, where some may be in `scrap`, which a conveyor has made as it applied them.
    pub fn end_parts(&self, batch: &Batch, scrap: &[Scrap]) {
        let Some(node) = self.id_for(batch) else { return };
        let failed =
            scrap.iter().flat_map(|it| it.contents().map(|part| (part.id, it.reason.as_str())));
        let failed = HashMap::<_, _>::from_iter(failed);
        for (span, message) in batch.iter().filter_map(|it| Some((OpenSpan::of(&it, node)?, it))) {
            self.export(&span, &message, &[], failed.get(&message.id).copied());
        }
    }

    /// The spans of a conveyor's parts have ended, so one of its own says that a build is scrap.
    pub fn end_as_scrap(&self, scrap: &Scrap) {
        let Some(node) = self.id_for(&scrap.messages) else { return };
        let mut spans = scrap.contents().filter_map(|it| Some((OpenSpan::of(&it, node)?, it)));
        let is_build = scrap.holds_key && self.node.driver.conveyor().is_some();
        let Some((first, message)) = spans.next() else { return };
        if is_build {
            let links = Vec::from_iter(
                [first.context].into_iter().chain(spans.map(|it| it.0.context)).take(MAX_LINKS),
            );
            let build = Message { id: scrap.id, ..message };
            let span = OpenSpan::begin(&build, node, first.start).unwrap_or(first);
            self.export(&span, &build, &links, Some(scrap.reason.as_str()));
        } else if self.node.driver.conveyor().is_none() {
            self.export(&first, &message, &[], Some(scrap.reason.as_str()));
        }
    }

    /// Gives whole spans to what begins at the node: a source's messages, or a conveyor's products.
    pub fn originate(&self, batch: &mut Batch) {
        let whole = |message: &Message<'_>, node| {
            let (start, links) = trace::links(message.properties).unwrap_or((self.now, Vec::new()));
            let span = OpenSpan::begin(message, node, start)?;
            self.export(&span, message, &links, None);
            Some(span)
        };
        if let Some(copy) = self.carrying(batch, whole) {
            *batch = copy;
        }
    }

    fn export(
        &self,
        span: &OpenSpan,
        message: &Message<'_>,
        links: &[SpanContext],
        error: Option<&'static str>,
    ) {
        let (Some(exporter), node) = (self.exporter, self.node) else { return };
        exporter.export(|| Span {
            trace: span.context.trace,
            id: span.context.span,
            parent: span.parent,
            name: if links.is_empty() {
                node.name().to_owned()
            } else {
                format!("{} build", node.name())
            },
            kind: match node.record.kind {
                NodeKind::Source if node.http_source().is_some() => SpanKind::Server,
                NodeKind::Source => SpanKind::Consumer,
                NodeKind::Sink => SpanKind::Client,
                _ => SpanKind::Internal,
            },
            start: span.start,
            end: self.now,
            attributes: vec![
                ("millrace.kind", node.record.kind.to_string()),
                (
                    "millrace.key",
                    message.key[..message.key.floor_char_boundary(MAX_KEY_BYTES)].to_owned(),
                ),
                ("messaging.message.id", message.id.to_string()),
            ],
            links: links.iter().map(|link| (link.trace, link.span)).collect(),
            error,
        });
    }
}
