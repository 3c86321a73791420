use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

/// A message's identity. It derives from the message's origin, so it repeats exactly when the
/// work does.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id([u8; 16]);

impl Id {
    /// The id of a name: a node's, a file's, or one that a sender chose.
    pub fn of(name: impl AsRef<[u8]>) -> Self {
        xxh3_128(name.as_ref()).into()
    }

    /// An id for a message whose origin gives it none.
    pub fn random() -> Self {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
        Self(bytes)
    }

    /// A new id, as unique as a random one and much cheaper.
    pub fn fresh() -> Self {
        static PROCESS: LazyLock<Id> = LazyLock::new(Id::random);
        static COUNT: AtomicU64 = AtomicU64::new(0);
        PROCESS.child(Self::default(), COUNT.fetch_add(1, Ordering::Relaxed))
    }

    /// The id of output number `index` that `maker` made from this message.
    #[inline]
    pub fn child(self, maker: Id, index: u64) -> Self {
        let mut bytes = [0; 40];
        bytes[..16].copy_from_slice(&self.0);
        bytes[16..32].copy_from_slice(&maker.0);
        bytes[32..].copy_from_slice(&index.to_le_bytes());
        xxh3_128(&bytes).into()
    }
}

impl From<u128> for Id {
    #[inline]
    fn from(bits: u128) -> Self {
        Self(bits.to_le_bytes())
    }
}

impl From<Id> for u128 {
    #[inline]
    fn from(id: Id) -> Self {
        u128::from_le_bytes(id.0)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from(*self))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match u128::from_str_radix(text, 16) {
            Ok(bits) if text.len() == 32 => Ok(bits.into()),
            _ => Err(format!("`{text}` is not an id: an id is 32 hexadecimal digits")),
        }
    }
}

impl Serialize for Id {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            postcard::fixint::le::serialize(&u128::from(*self), serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            <[u8; 16]>::deserialize(deserializer).map(Self)
        }
    }
}
