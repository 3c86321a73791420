//! Turns a request into messages: all of them, or none.

use http::{Method, StatusCode};

use super::cloudevents::{self, BATCH_TYPE, Event, STRUCTURED_TYPE};
use super::{Head, HttpSourceSpec, Part, Refusal, form};
use crate::codec::Naming;
use crate::connector::http::body::{BYTE_ORDER_MARK, NDJSON_TYPES, has_type, records};
use crate::connector::naming::{elements, name_batch, scoped_id, split};
use crate::message::field::FieldPath;
use crate::message::{Batch, Id, Message, Properties, PropertiesBuf};

/// A message takes some memory however short it is, so the body's limit alone is not enough.
const MAX_MESSAGES: usize = 100_000;

/// For a request's messages together, each with its copy of what the head gives it.
const MAX_BYTES: usize = 128 << 20;

/// What a request holds.
pub struct Messages {
    pub batch: Batch,
    /// Whether their ids are the sender's.
    pub identified: bool,
}

/// Gathers the messages of one request.
struct Reader<'a> {
    spec: &'a HttpSourceSpec,
    naming: &'a Naming,
    /// What all ids derive from. Each tenant of a path has ids of its own.
    scope: Id,
    request_id: Option<Id>,
    /// The key and label that the head gives.
    names: [Option<String>; 2],
    properties: PropertiesBuf,
    records: u64,
    bytes: usize,
    messages: Messages,
}

impl HttpSourceSpec {
    /// The messages in a request to the source `node`.
    pub fn messages(
        &self,
        node: &str,
        naming: &Naming,
        head: &Head,
        body: &[u8],
    ) -> Result<Messages, Refusal> {
        let text = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
        let tenant = |scope: Id, text: &str| scope.child(Id::of(text), 0);
        let request_id = self.request_id(head, text)?;
        let identified = request_id.is_some() || naming.dedupe.is_some();
        let mut reader = Reader {
            spec: self,
            naming,
            scope: head.segments.iter().map(|it| &*it.text).fold(Id::of(node), tenant),
            request_id,
            names: [&self.key, &self.label].map(|part| head.text_of(part.as_ref()?)),
            properties: head.properties(self),
            records: 0,
            bytes: 0,
            messages: Messages { batch: Batch::with_capacity(1, body.len()), identified },
        };
        reader.read(head, body, text)?;
        let Messages { batch, identified } = reader.messages;
        let key = naming.key.as_ref().or(naming.conveyor_key.as_ref());
        let key = key.filter(|_| self.key.is_none());
        Ok(Messages { batch: name_batch(batch, key, naming.label.as_deref()), identified })
    }

    /// The sender's id for the whole request.
    fn request_id(&self, head: &Head, body: &[u8]) -> Result<Option<Id>, Refusal> {
        let id_in = |name: &str| head.headers.get(name).filter(|it| !it.is_empty()).map(Id::of);
        let own = match &self.dedupe_header {
            Some(name) => id_in(name),
            None => self.guard.scheme().and_then(|it| it.delivery_id(head.headers, body)),
        };
        match (own.or_else(|| id_in("idempotency-key")), &self.dedupe_header) {
            (None, Some(name)) => Err(Refusal::bad(format!(
                "the header `{name}` is missing, and duplicates are known by it"
            ))),
            (id, _) => Ok(id),
        }
    }
}

impl Reader<'_> {
    /// `text` is `body` less any byte order mark.
    fn read(&mut self, head: &Head, body: &[u8], text: &[u8]) -> Result<(), Refusal> {
        let is_blank = text.trim_ascii().is_empty();
        let is = |media: &str| !self.spec.raw && has_type(head.headers, &[media]);
        if head.method == Method::GET || (head.method == Method::DELETE && is_blank) {
            let query = form::object(head.uri.query().unwrap_or_default().as_bytes())?;
            self.record(&query.ok_or_else(|| Refusal::bad("the query is not UTF-8"))?, None)
        } else if is(STRUCTURED_TYPE) {
            self.structured(text)
        } else if is(BATCH_TYPE) {
            let events = elements(text, &FieldPath::new(".")).map_err(Refusal::bad)?;
            (1..).zip(events).try_for_each(|(number, event): (usize, _)| {
                self.structured(event).map_err(|refusal| refusal.at("event", number))
            })
        } else if !self.spec.raw && cloudevents::is_binary(head.headers) {
            let event = Event::binary(head.headers, body).map_err(Refusal::bad)?;
            self.record(&event.data, Some(&event))
        } else if is_blank {
            Err(Refusal::bad("the body is empty"))
        } else if has_type(head.headers, &NDJSON_TYPES) {
            records(text).try_for_each(|(number, line)| {
                self.record(line, None).map_err(|refusal| refusal.at("line", number))
            })
        } else if !self.spec.raw && form::is_form(head.headers, text) {
            self.record(form::object(text)?.as_deref().unwrap_or(text), None)
        } else {
            self.record(text, None)
        }
    }

    fn structured(&mut self, json: &[u8]) -> Result<(), Refusal> {
        let event = Event::structured(json).map_err(Refusal::bad)?;
        self.record(if self.spec.event_data { &event.data } else { json }, Some(&event))
    }

    /// Takes a line, an event or a whole body.
    fn record(&mut self, value: &[u8], event: Option<&Event>) -> Result<(), Refusal> {
        let own_id = event.map(Event::id).filter(|_| self.spec.dedupe_header.is_none());
        let senders_id = own_id.map(|id| (id, 0)).or(self.request_id.map(|id| (id, self.records)));
        let id = senders_id.map_or_else(Id::fresh, |(id, index)| id.child(self.scope, index));
        self.messages.identified |= senders_id.is_some();
        self.records += 1;

        let merged = event.map(|event| self.properties.with(event.attributes.view().iter()));
        let properties = merged.as_ref().unwrap_or(&self.properties).view();
        let key = name(&self.spec.key, &self.names[0], properties);
        let label = name(&self.spec.label, &self.names[1], properties);
        let record = Message { id, key, label, value, properties, ..Message::default() };

        let each = self.naming.each.as_ref();
        for (number, mut message) in (1..).zip(split(record, each).map_err(Refusal::bad)?) {
            match self.naming.dedupe.as_ref().map(|it| scoped_id(message.value, it, self.scope)) {
                Some(Ok(id)) => message.id = id,
                Some(Err(cause)) if senders_id.is_none() => {
                    let refusal = Refusal::bad(cause);
                    return Err(if each.is_some() {
                        refusal.at("element", number)
                    } else {
                        refusal
                    });
                }
                _ => {}
            }
            self.bytes += message.value.len() + message.overhead();
            if self.messages.batch.len() == MAX_MESSAGES || self.bytes > MAX_BYTES {
                let cause = format!(
                    "a request has at most {MAX_MESSAGES} lines, events or elements, and they take \
                     at most {} MiB with their keys and properties; send them in several",
                    MAX_BYTES >> 20
                );
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
            }
            self.messages.batch.push(message);
        }
        Ok(())
    }
}

/// The key or label that `part` gives. Without one, it is for the node that needs one to scrap.
fn name<'a>(part: &Option<Part>, in_head: &'a Option<String>, own: Properties<'a>) -> &'a str {
    match part {
        Some(Part::Attribute(name)) => own.get(&cloudevents::property(name)),
        _ => in_head.as_deref(),
    }
    .unwrap_or_default()
}
