//! Reads version 1 of `pgoutput`, as PostgreSQL's "Logical Replication Message Formats" lays it out.

use std::borrow::Cow;

use super::{Lsn, Oid};

#[derive(Clone, Debug, PartialEq)]
pub enum Event<'a> {
    /// `commit` is where the transaction's commit record starts.
    Begin {
        commit: Lsn,
        xid: u32,
    },
    /// `end` is where that record ends.
    Commit {
        end: Lsn,
    },
    /// Comes before a table's first change, and again when its columns may have changed.
    Relation {
        table: Oid,
        columns: Vec<Attribute>,
    },
    /// An insert has no `old`, and a delete no `new`. An update may have both.
    Row {
        op: Op,
        table: Oid,
        old: Option<Old<'a>>,
        new: Option<Tuple<'a>>,
    },
    Truncate {
        tables: Vec<Oid>,
    },
    /// A transaction's origin, or a type's name.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Snapshot,
    Insert,
    Update,
    Delete,
    Truncate,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    pub name: String,
    pub type_oid: Oid,
    /// Whether it is of the replica identity.
    pub identifies: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Old<'a> {
    /// If not, the columns outside the replica identity are NULL.
    pub is_whole: bool,
    pub tuple: Tuple<'a>,
}

pub type Tuple<'a> = Vec<Datum<'a>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    /// The log does not have it, as with a large value that an update left as it was.
    Absent,
    Text(Cow<'a, str>),
}

impl Datum<'_> {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// `None` unless `message` is exactly one message.
pub fn parse(message: &[u8]) -> Option<Event<'_>> {
    let mut input = Input(message);
    input.event().filter(|_| input.0.is_empty())
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn event(&mut self) -> Option<Event<'a>> {
        Some(match self.byte()? {
            b'B' => {
                let (commit, _time) = (self.long()?, self.long()?);
                Event::Begin { commit, xid: self.int()? }
            }
            b'C' => {
                let (_flags, _commit) = (self.byte()?, self.long()?);
                let (end, _time) = (self.long()?, self.long()?);
                Event::Commit { end }
            }
            b'R' => {
                let (table, _schema, _name) = (self.int()?, self.string()?, self.string()?);
                let (_identity, count) = (self.byte()?, self.short()?);
                let columns = (0..count).map(|_| self.attribute()).collect::<Option<_>>()?;
                Event::Relation { table, columns }
            }
            b'I' => Event::Row {
                op: Op::Insert,
                table: self.int()?,
                old: None,
                new: Some(self.after()?),
            },
            b'U' => {
                let table = self.int()?;
                let old = if self.0.starts_with(b"N") { None } else { Some(self.before()?) };
                Event::Row { op: Op::Update, table, old, new: Some(self.after()?) }
            }
            b'D' => Event::Row {
                op: Op::Delete,
                table: self.int()?,
                old: Some(self.before()?),
                new: None,
            },
            b'T' => {
                let (count, _options) = (self.int()?, self.byte()?);
                Event::Truncate { tables: (0..count).map(|_| self.int()).collect::<Option<_>>()? }
            }
            b'O' => (self.long()?, self.string()?, Event::Other).2,
            b'Y' => (self.int()?, self.string()?, self.string()?, Event::Other).3,
            _ => return None,
        })
    }

    fn attribute(&mut self) -> Option<Attribute> {
        let (flags, name) = (self.byte()?, self.string()?);
        let (type_oid, _modifier) = (self.int()?, self.int()?);
        Some(Attribute {
            name: str::from_utf8(name).ok()?.into(),
            type_oid,
            identifies: flags & 1 != 0,
        })
    }

    fn before(&mut self) -> Option<Old<'a>> {
        let tag = self.byte().filter(|tag| b"KO".contains(tag))?;
        Some(Old { is_whole: tag == b'O', tuple: self.tuple()? })
    }

    fn after(&mut self) -> Option<Tuple<'a>> {
        self.byte().filter(|tag| *tag == b'N').and_then(|_| self.tuple())
    }

    fn tuple(&mut self) -> Option<Tuple<'a>> {
        let count = usize::from(self.short()?);
        let mut tuple = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            tuple.push(match self.byte()? {
                b'n' => Datum::Null,
                b'u' => Datum::Absent,
                b't' => {
                    let length = self.int()? as usize;
                    Datum::Text(str::from_utf8(self.0.split_off(..length)?).ok()?.into())
                }
                _ => return None,
            });
        }
        Some(tuple)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = memchr::memchr(0, self.0)?;
        self.0.split_off(..=length).map(|string| &string[..length])
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn short(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn int(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Makes a random message, and says what it means.
    struct Writer {
        rng: Rng,
        bytes: Vec<u8>,
    }

    impl Writer {
        fn noise<const N: usize>(&mut self) -> [u8; N] {
            let bytes = std::array::from_fn(|_| self.rng.u8(..));
            self.bytes.extend(bytes);
            bytes
        }

        fn int(&mut self) -> u32 {
            u32::from_be_bytes(self.noise())
        }

        fn long(&mut self) -> u64 {
            u64::from_be_bytes(self.noise())
        }

        fn tag(&mut self, tags: &[u8]) -> u8 {
            let tag = tags[self.rng.usize(..tags.len())];
            self.bytes.push(tag);
            tag
        }

        fn text(&mut self) -> String {
            (0..self.rng.usize(..6)).map(|_| self.rng.char('\u{1}'..'\u{900}')).collect()
        }

        fn string(&mut self) -> String {
            let text = self.text();
            self.bytes.extend(text.bytes().chain([0]));
            text
        }

        fn list<T>(&mut self, item: impl Fn(&mut Self) -> T) -> Vec<T> {
            let count = self.rng.u16(..5);
            self.bytes.extend(count.to_be_bytes());
            (0..count).map(|_| item(self)).collect()
        }

        fn tuple(&mut self) -> Tuple<'static> {
            self.list(|it| match it.tag(b"nut") {
                b'n' => Datum::Null,
                b'u' => Datum::Absent,
                _ => {
                    let text = it.text();
                    it.bytes
                        .extend((text.len() as u32).to_be_bytes().into_iter().chain(text.bytes()));
                    Datum::Text(text.into())
                }
            })
        }

        fn row(&mut self, op: Op) -> Event<'static> {
            let table = self.int();
            let has_old = op == Op::Delete || (op == Op::Update && self.rng.bool());
            let old =
                has_old.then(|| Old { is_whole: self.tag(b"KO") == b'O', tuple: self.tuple() });
            let new = (op != Op::Delete).then(|| (self.tag(b"N"), self.tuple()).1);
            Event::Row { op, table, old, new }
        }

        fn event(&mut self) -> Event<'static> {
            match self.tag(b"BCRIUDTOY") {
                b'B' => Event::Begin { commit: self.long(), xid: (self.long(), self.int()).1 },
                b'C' => Event::Commit { end: (self.noise::<9>(), self.long(), self.long()).1 },
                b'R' => Event::Relation {
                    table: (self.int(), self.string(), self.string(), self.tag(b"dnfi")).0,
                    columns: self.list(|it| Attribute {
                        identifies: it.tag(&[0, 1]) == 1,
                        name: it.string(),
                        type_oid: (it.int(), it.int()).0,
                    }),
                },
                b'I' => self.row(Op::Insert),
                b'U' => self.row(Op::Update),
                b'D' => self.row(Op::Delete),
                b'T' => {
                    let count = self.rng.u32(..4);
                    self.bytes.extend(count.to_be_bytes());
                    self.tag(&[0, 1, 2, 3]);
                    Event::Truncate { tables: (0..count).map(|_| self.int()).collect() }
                }
                b'O' => (self.long(), self.string(), Event::Other).2,
                _ => (self.int(), self.string(), self.string(), Event::Other).3,
            }
        }
    }

    #[test]
    fn a_message_reads_back_whole_or_not_at_all_and_damage_never_panics() {
        for seed in 0..5000 {
            let mut writer = Writer { rng: Rng::with_seed(seed), bytes: Vec::new() };
            let event = writer.event();
            let Writer { mut rng, mut bytes } = writer;
            assert_eq!(parse(&bytes), Some(event), "seed {seed}");
            assert!((0..bytes.len()).all(|end| parse(&bytes[..end]).is_none()), "seed {seed}");
            assert_eq!(parse(&[&bytes[..], &[rng.u8(..)]].concat()), None, "seed {seed}");
            for _ in 0..20 {
                let at = rng.usize(..bytes.len());
                bytes[at] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
                parse(&bytes);
            }
        }
    }
}
