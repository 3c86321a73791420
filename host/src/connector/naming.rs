//! Makes a source's records its messages: `each`, `dedupe`, keys and labels.

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use super::http::source::PART_KEYS;
use super::{ConveyorKey, SourceCaps};
use crate::codec::{Naming, PATH_PROPERTY};
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::field::{self, FieldPath};
use crate::message::{Batch, Id, KEYS_PROPERTY, Message, Reason, Scrap};

/// As `each`, the value itself.
const ROOT: &str = ".";

/// A record's elements are stored in one commit, so they are bounded in number, and in the bytes
/// that they copy from it.
const MAX_ELEMENTS: usize = 1_000_000;
const MAX_OVERHEAD_BYTES: usize = 256 << 20;

/// Gives each message that has no key the one in its field `key`, and every message `label`.
///
/// A message that lacks the field stays without a key, for the node that needs one to scrap.
pub fn name_batch(batch: Batch, key: Option<&FieldPath>, label: Option<&str>) -> Batch {
    let lacks_key = |message: &Message<'_>| key.is_some() && message.key.is_empty();
    let lacks_label = |message: &Message<'_>| label.is_some_and(|label| label != message.label);
    if (key.is_none() && label.is_none())
        || !batch.iter().any(|message| lacks_key(&message) || lacks_label(&message))
    {
        return batch;
    }
    let mut named = Batch::with_capacity(batch.len(), batch.value_bytes());
    for message in batch.iter() {
        let fields = lacks_key(&message).then(|| field::extract(message.value, [key]).ok());
        let found = fields.flatten().and_then(|[found]| found);
        named.push(Message {
            key: found.as_deref().unwrap_or(message.key),
            label: label.unwrap_or(message.label),
            ..message
        });
    }
    named
}

/// The id by which `dedupe` knows a message that comes again. The error says why it has none.
pub fn dedupe_id(value: &[u8], path: &FieldPath) -> Result<Id, String> {
    match field::extract(value, [Some(path)]) {
        Ok([Some(id)]) => Ok(Id::of(&*id)),
        Ok([None]) => {
            Err(format!("`{path}` is missing, null or empty, and duplicates are known by it"))
        }
        Err(error) => Err(format!("cannot read `{path}`, which duplicates are known by: {error}")),
    }
}

/// The same as a message's own id, which differs from that of another source's equal field.
pub fn scoped_id(value: &[u8], path: &FieldPath, source: Id) -> Result<Id, String> {
    // No place in a request has this number, so a field never equals a header.
    Ok(dedupe_id(value, path)?.child(source, u64::MAX))
}

/// The JSON text of each element of the list in the field `path`, or with `.` of `value` itself.
pub fn elements<'a>(value: &'a [u8], path: &FieldPath) -> Result<Vec<&'a [u8]>, String> {
    let is_root = path.as_str() == ROOT;
    let name = || if is_root { "the value".to_owned() } else { format!("`{path}`") };
    let found = match is_root {
        true => field::check(value).map(|()| Some(value.trim_ascii())),
        false => field::find(value, path).map(|json| json.map(str::as_bytes)),
    };
    let found = found.map_err(|error| format!("cannot read the list for `each`: {error}"))?;
    let list =
        found.ok_or_else(|| format!("`{path}` is missing, and `each` needs a list there"))?;
    let elements = field::elements(list).ok_or_else(|| format!("{} is not a list", name()))?;
    let elements = Vec::from_iter(elements.take(MAX_ELEMENTS + 1));
    if elements.len() > MAX_ELEMENTS {
        return Err(format!("{} is past the limit of {MAX_ELEMENTS} elements", name()));
    }
    Ok(elements)
}

/// A message for each element of `record`'s field `each`, or without `each` the record alone. They
/// have its place and properties, and ids that derive from its own.
pub fn split<'a>(
    record: Message<'a>,
    each: Option<&FieldPath>,
) -> Result<impl Iterator<Item = Message<'a>> + use<'a>, String> {
    let values = each.map(|path| elements(record.value, path)).transpose()?.unwrap_or_default();
    if values.len() > 1 && values.len() * record.overhead() > MAX_OVERHEAD_BYTES {
        let limit = MAX_OVERHEAD_BYTES >> 20;
        return Err(format!("its elements' keys and properties are past the limit of {limit} MiB"));
    }
    let element = move |(index, value)| {
        let id = record.id.child(Id::default(), index);
        Message { id, value, ..record }
    };
    Ok((0..).zip(values).map(element).chain(each.is_none().then_some(record)))
}

/// What a replay makes of a record that its source has scrapped. An element that was scrapped
/// alone has no list to take apart, and goes on as it is.
pub fn replayed<'a>(record: Message<'a>, each: Option<&FieldPath>) -> Vec<Message<'a>> {
    split(record, each).map_or_else(|_| vec![record], Vec::from_iter)
}

/// Does to a source's pages what its settings ask, and its connector has not seen to.
pub struct Shaper {
    naming: Naming,
    /// Whether the connector gives records, and not yet their elements.
    splits: bool,
    /// Whether the connector gives no keys and labels.
    names: bool,
    source: Id,
}

impl Shaper {
    /// `node` is the name that the source's ids derive from.
    pub fn new(naming: &Naming, caps: SourceCaps, node: &str) -> Self {
        let splits = naming.each.is_some() && !caps.applies_each;
        let names = splits || caps.conveyor_key == ConveyorKey::Unread;
        Self { naming: naming.clone(), splits, names, source: Id::of(node) }
    }

    pub fn shape(&self, mut page: Fetched) -> Fetched {
        if self.splits || self.naming.dedupe.is_some() {
            let records = std::mem::take(&mut page.batch);
            page.batch.reserve(records.len(), records.value_bytes());
            records.iter().for_each(|record| self.push(record, &mut page));
        }
        if self.names {
            let Naming { key, label, .. } = &self.naming;
            page.batch = name_batch(page.batch, key.as_ref(), label.as_deref());
        }
        page
    }

    fn push(&self, record: Message<'_>, page: &mut Fetched) {
        // The reader of a file takes its outer list apart, whether `each` asks for that or not.
        let is_element = |each: &FieldPath| {
            each.as_str() == ROOT
                && record.line > 0
                && !record.value.trim_ascii_start().starts_with(b"[")
                && field::check(record.value).is_ok()
        };
        let is_from_xml = |each: &FieldPath| {
            record.line > 0 && record.properties.get(PATH_PROPERTY) == Some(each.as_str())
        };
        let each = self.naming.each.as_ref();
        let each = each.filter(|each| self.splits && !is_element(each) && !is_from_xml(each));
        let messages = match split(record, each) {
            Ok(messages) => messages,
            Err(cause) => return page.scrap.push(self.scrap(record, cause)),
        };
        for (number, message) in (1_u64..).zip(messages) {
            let id =
                self.naming.dedupe.as_ref().map(|it| scoped_id(message.value, it, self.source));
            match id.unwrap_or(Ok(message.id)) {
                Ok(id) => page.batch.push(Message { id, ..message }),
                Err(cause) if each.is_some() => {
                    page.scrap.push(self.scrap(message, format!("element {number}: {cause}")));
                }
                Err(cause) => page.scrap.push(self.scrap(message, cause)),
            }
        }
    }

    /// It lists the message's keys, so that a build which lacks the message is known.
    #[cold]
    fn scrap(&self, message: Message<'_>, cause: String) -> Scrap {
        let Naming { key, label, conveyor_key, downstream_keys, .. } = &self.naming;
        let fields = conveyor_key.iter().chain(key).chain(downstream_keys);
        let keys = fields.map(|field| (field.as_str(), [message.key_by(Some(field))]));
        let keys = BTreeMap::from_iter(keys.filter(|(_, [key])| !key.is_empty()));
        let json = serde_json::to_string(&keys).expect("lists of text are JSON");
        let listed = (!keys.is_empty()).then_some((KEYS_PROPERTY, json.as_str()));
        let properties = message.properties.to_buf();
        let properties = properties.with(listed);
        let error = message.place().map(|place| format!("{place}: {cause}")).unwrap_or(cause);
        let (key, label) =
            (message.key_by(key.as_ref()), label.as_deref().unwrap_or(message.label));
        let message = Message { key: &key, label, properties: properties.view(), ..message };
        Scrap::of(message, Reason::Malformed, error)
    }
}

/// `source`, with what `naming` asks and its connector does not see to itself.
pub fn shaped(
    source: Box<dyn Source>,
    naming: &Naming,
    caps: SourceCaps,
    node: &str,
) -> Box<dyn Source> {
    Box::new(Shaped { source, shaper: Shaper::new(naming, caps, node), last_record: None })
}

struct Shaped {
    source: Box<dyn Source>,
    shaper: Shaper,
    /// The id of the last record of the last page.
    last_record: Option<Id>,
}

impl Source for Shaped {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        self.last_record = None;
        self.source.open(positions)
    }

    fn acknowledge(&mut self) {
        self.source.acknowledge();
    }

    fn close(&mut self) {
        self.source.close();
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        let page = self.source.poll(poll)?;
        let last = page.batch.iter().next_back().map(|record| record.id);
        let is_repeat = std::mem::replace(&mut self.last_record, last) == last && last.is_some();
        let mut page = self.shaper.shape(page);
        // A looper rests when it gets the same page again, which it could not tell from no messages.
        if is_repeat && page.batch.is_empty() && page.progress == Progress::More {
            page.progress = Progress::Paused(Duration::ZERO);
        }
        Ok(page)
    }
}
