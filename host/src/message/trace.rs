//! W3C Trace Context, which a message carries in its properties.

use std::fmt;

use super::{Id, Message, Millis, Properties, PropertiesBuf};

/// The names of the two headers, and of their properties.
pub const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// The standard asks that so much is passed on.
const MAX_STATE_BYTES: usize = 512;

/// While a node has a message, `traceparent` names that node's span, and this has the rest of it:
/// its parent and its start. So a span outlasts a restart, and the host keeps nothing else for it.
const SPAN_PROPERTY: &str = "millrace.span";
/// On a build and its product: when the first traced part came, and then the span of each.
pub const LINKS_PROPERTY: &str = "millrace.links";
/// The most that OpenTelemetry's own libraries keep.
pub const MAX_LINKS: usize = 128;

/// A `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanContext {
    pub trace: u128,
    pub span: u64,
    flags: u8,
}

fn hex(text: Option<&str>, digits: usize) -> Option<u128> {
    let is_hex = |text: &&str| text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    u128::from_str_radix(text.filter(|it| it.len() == digits).filter(is_hex)?, 16).ok()
}

impl SpanContext {
    /// A later version may have further fields, which are dropped.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim().split('-');
        let [version, trace, span, flags] = [2, 32, 16, 2].map(|digits| hex(fields.next(), digits));
        let is_whole = version? != 0xff && (version? > 0 || fields.next().is_none());
        let context = Self { trace: trace?, span: span? as u64, flags: flags? as u8 };
        (is_whole && context.trace != 0 && context.span != 0).then_some(context)
    }

    fn of(properties: Properties<'_>) -> Option<Self> {
        Self::parse(properties.get(TRACEPARENT)?)
    }

    fn is_sampled(&self) -> bool {
        self.flags & 1 == 1
    }
}

impl fmt::Display for SpanContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }
}

/// The context among the headers that `get` reads, as names and values. One that is not valid is none.
pub fn context<T: AsRef<str>>(
    get: impl Fn(&str) -> Option<T>,
) -> impl Iterator<Item = (&'static str, String)> {
    let parent = get(TRACEPARENT).and_then(|text| SpanContext::parse(text.as_ref()));
    let is_sound = |state: &String| {
        state.len() <= MAX_STATE_BYTES && state.bytes().all(|it| matches!(it, b' '..=b'~'))
    };
    let state = parent.and_then(|_| get(TRACESTATE)).map(|it| it.as_ref().to_owned());
    let parent = parent.map(|parent| (TRACEPARENT, parent.to_string()));
    parent.into_iter().chain(state.filter(is_sound).map(|state| (TRACESTATE, state)))
}

/// The headers that send a message's context on.
pub fn headers(properties: Properties<'_>) -> impl Iterator<Item = (&'static str, String)> {
    context(move |name| properties.get(name))
}

pub fn is_header(name: &str) -> bool {
    [TRACEPARENT, TRACESTATE].iter().any(|it| it.eq_ignore_ascii_case(name))
}

/// Adds the context that a broker's headers have, which are among `properties` behind `prefix`.
pub fn adopt<N, V>(properties: &mut Vec<(N, V)>, prefix: &str)
where
    N: AsRef<str> + From<&'static str>,
    V: AsRef<str> + From<String>,
{
    let header = |wanted: &str| {
        let is_it = |name: &str| {
            name.strip_prefix(prefix).is_some_and(|it| it.eq_ignore_ascii_case(wanted))
        };
        properties.iter().find(|(name, _)| is_it(name.as_ref())).map(|(_, value)| value)
    };
    let found = Vec::from_iter(context(header));
    properties.extend(found.into_iter().map(|(name, value)| (name.into(), value.into())));
}

/// A message's stay at a node.
pub struct OpenSpan {
    pub context: SpanContext,
    pub parent: u64,
    pub start: Millis,
}

/// The same work gives the same id when it is done again.
fn span_id(message: Id, node: Id, parent: u64) -> u64 {
    (u128::from(message.child(node, parent)) as u64).max(1)
}

impl OpenSpan {
    /// `None` unless the message is of a trace that is sampled.
    pub fn begin(message: &Message<'_>, node: Id, start: Millis) -> Option<Self> {
        let outer = SpanContext::of(message.properties).filter(SpanContext::is_sampled)?;
        let context = SpanContext { span: span_id(message.id, node, outer.span), ..outer };
        Some(Self { context, parent: outer.span, start })
    }

    /// The one that the message carries, if that is of `node`.
    pub fn of(message: &Message<'_>, node: Id) -> Option<Self> {
        let (parent, start) = message.properties.get(SPAN_PROPERTY)?.split_once(' ')?;
        let (parent, start) = (hex(Some(parent), 16)? as u64, start.parse().ok()?);
        let context = SpanContext::of(message.properties)?;
        (context.span == span_id(message.id, node, parent)).then_some(Self {
            context,
            parent,
            start,
        })
    }

    /// The properties with which a message carries it.
    pub fn carried_by(&self, properties: Properties<'_>) -> PropertiesBuf {
        let (context, rest) =
            (self.context.to_string(), format!("{:016x} {}", self.parent, self.start));
        let kept = properties.iter().filter(|(name, _)| *name != LINKS_PROPERTY);
        kept.chain([(TRACEPARENT, &*context), (SPAN_PROPERTY, &*rest)]).collect()
    }
}

/// A build's links with that of a further part, if it has a span and there is room.
pub fn join_links(build: Properties<'_>, part: &Message<'_>) -> Option<String> {
    let (_, start) = part.properties.get(SPAN_PROPERTY)?.split_once(' ')?;
    let (known, new) =
        (build.get(LINKS_PROPERTY).unwrap_or(start), SpanContext::of(part.properties)?);
    (known.split(' ').count() <= MAX_LINKS).then(|| format!("{known} {new}"))
}

/// When a product's first traced part came, and the spans of its parts.
pub fn links(product: Properties<'_>) -> Option<(Millis, Vec<SpanContext>)> {
    let mut words = product.get(LINKS_PROPERTY)?.split(' ');
    Some((words.next()?.parse().ok()?, words.filter_map(SpanContext::parse).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_context_is_taken() {
        let valid = "00-000000000000000000000000000000a1-00000000000000b2-01";
        let taken = |text: &str| SpanContext::parse(text).map(|it| it.to_string());
        assert_eq!(taken(valid).as_deref(), Some(valid));
        assert_eq!(taken(&format!("07{}-more", &valid[2..])).as_deref(), Some(valid));
        for (sound, unsound) in [
            ("a1", "A1"),
            ("a1", "00"),
            ("b2", "00"),
            ("b2", "b"),
            ("-01", "-01-x"),
            ("00-0", "ff-0"),
            ("-01", "-+1"),
        ] {
            assert_eq!(taken(&valid.replacen(sound, unsound, 1)), None, "{unsound}");
        }
    }
}
