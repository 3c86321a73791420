//! A message's place in a split.
//!
//! A split divides a span of numbers among the original and its elements, and a stage divides an
//! element's span among its outputs. So the spans give the order of the split, and the split is
//! complete once they cover the whole, whatever became of each element on its way.

use std::fmt::Write;
use std::ops::Range;

use super::{Id, Message, Properties, PropertiesBuf};

/// The property that holds a [`Share`].
pub const SPLIT_PROPERTY: &str = "millrace.split";
/// On the original of a split: the share that it has in an enclosing one.
pub const OUTER_SPLIT_PROPERTY: &str = "millrace.split.outer";

/// On the original of a split: its own label, which its product gets.
pub const LABEL_PROPERTY: &str = "millrace.label";

/// A share is written as its kind's letter, the ends of its span in hexadecimal, and then its build.
const HEAD_BYTES: usize = 1 + 2 * 16;

pub type Span = Range<u64>;
pub const WHOLE: Span = 0..u64::MAX;

/// What a message is to the conveyor that gathers it. The letters are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ShareKind {
    Original = b'o',
    Element = b'e',
    /// It only says that an element was dropped on purpose.
    Dropped = b'd',
    /// It only says that an element was routed elsewhere.
    Diverted = b'x',
}

impl ShareKind {
    /// The label of such a part. An element keeps its own.
    pub fn label(self) -> &'static str {
        match self {
            Self::Original => "original",
            Self::Element => "",
            Self::Dropped => "dropped",
            Self::Diverted => "diverted",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share<'a> {
    pub kind: ShareKind,
    pub span: Span,
    /// The key of its build, from [`build_key`].
    pub build: &'a str,
}

impl<'a> Share<'a> {
    pub fn of(message: &Message<'a>) -> Option<Self> {
        Self::parse(message.properties.get(SPLIT_PROPERTY)?)
    }

    /// The `build` of a message's share, which is quicker to read alone.
    pub fn build_of(message: &Message<'a>) -> Option<&'a str> {
        message.properties.get(SPLIT_PROPERTY)?.get(HEAD_BYTES..)
    }

    /// The share that the original of a split has in an enclosing one.
    pub fn outer_of(message: &Message<'a>) -> Option<Self> {
        Self::parse(message.properties.get(OUTER_SPLIT_PROPERTY)?)
    }

    fn parse(text: &'a str) -> Option<Self> {
        use ShareKind::{Diverted, Dropped, Element, Original};
        let letter = *text.as_bytes().first()?;
        let kind =
            [Element, Original, Dropped, Diverted].into_iter().find(|it| *it as u8 == letter)?;
        let number = |at: usize| u64::from_str_radix(text.get(at..at + 16)?, 16).ok();
        let span = Some(number(1)?..number(17)?).filter(|span| !span.is_empty())?;
        Some(Self { kind, span, build: text.get(HEAD_BYTES..)? })
    }

    /// Part `index` of `count` equal ones. `None` if the span is too short to divide so.
    pub fn part(&self, kind: ShareKind, index: u64, count: u64) -> Option<Self> {
        let width = Some((self.span.end - self.span.start) / count).filter(|width| *width > 0)?;
        let start = self.span.start + index * width;
        let end = if index + 1 == count { self.span.end } else { start + width };
        Some(Self { kind, span: start..end, build: self.build })
    }

    /// `properties` with this share in place of any other, written into `buffer`.
    pub fn stamp<'b>(
        &self,
        properties: Properties<'_>,
        buffer: &'b mut PropertiesBuf,
    ) -> Properties<'b> {
        buffer.assign(properties, SPLIT_PROPERTY, HEAD_BYTES + self.build.len(), |out| {
            let mut digits = [0; 32];
            let span = u128::from(self.span.start) << 64 | u128::from(self.span.end);
            hex::encode_to_slice(span.to_be_bytes(), &mut digits).expect("the sizes agree");
            out.push(char::from(self.kind as u8));
            out.push_str(str::from_utf8(&digits).expect("digits are text"));
            out.push_str(self.build);
        });
        buffer.view()
    }
}

/// Writes the key of a split's build. With the split's id in it, equal keys do not collide.
pub fn build_key(key: &str, split: Id, out: &mut String) {
    out.clear();
    write!(out, "{key}#{split}").expect("a string takes any write");
}

/// The key of the original, given that of its build.
pub fn original_key(build: &str) -> &str {
    build.rsplit_once('#').filter(|(_, id)| id.len() == 32).map_or(build, |(key, _)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_their_share_and_survive_as_a_property() {
        let whole = Share { kind: ShareKind::Original, span: WHOLE, build: "a#b" };
        let parts = Vec::from_iter((0..7).filter_map(|it| whole.part(ShareKind::Element, it, 7)));
        assert_eq!((parts[0].span.start, parts[6].span.end), (WHOLE.start, WHOLE.end));
        assert!(parts.windows(2).all(|pair| pair[0].span.end == pair[1].span.start));
        assert_eq!(Share { span: 4..6, ..whole }.part(ShareKind::Element, 0, 3), None);

        let own = PropertiesBuf::from_iter([("a", "1"), (SPLIT_PROPERTY, "old"), ("z", "2")]);
        let mut buffer = PropertiesBuf::default();
        let properties = parts[3].stamp(own.view(), &mut buffer);
        assert_eq!(Vec::from_iter(properties.iter().map(|it| it.0)), ["a", SPLIT_PROPERTY, "z"]);
        assert_eq!(Share::of(&Message { properties, ..Message::default() }).as_ref(), parts.get(3));
    }
}
