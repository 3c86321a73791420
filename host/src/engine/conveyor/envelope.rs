//! What a loader asks of a conveyor, beyond adding a part to a build.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::losses::{Loss, MadeWhole};
use crate::engine::chain::Chain;
use crate::message::Millis;

/// The envelope with which version 1 of the store marks a product that has yet to get the key of
/// the conveyor that it waits at. It decodes as an ordinary part's.
pub(super) const FORWARDED: &str = "{}";

/// It travels as JSON in [`Message::envelope`](crate::message::Message::envelope), so that it
/// waits, and is stored, in order with the parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Envelope {
    #[serde(rename = "errand", skip_serializing_if = "is_default")]
    pub op: ControlOp,
    /// With `order = "priority"`, higher goes first.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub timing: Timing,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Envelope {
    /// Empty for an ordinary part.
    pub fn encode(&self) -> String {
        if is_default(self) {
            String::new()
        } else {
            serde_json::to_string(self).expect("it is plain data")
        }
    }

    pub fn decode(text: &str) -> Result<Self, serde_json::Error> {
        if text.is_empty() { Ok(Self::default()) } else { serde_json::from_str(text) }
    }

    /// Whether it has a closure, which its encoded form lacks.
    pub fn has_closure(&self) -> bool {
        let in_chain = |chain: &Chain| chain.iter().any(|step| step.callback.is_some());
        matches!(self.op.selector(), Some(Selector::Closure(_)))
            || matches!(&self.op, ControlOp::Consumers { chain: Some(chain), .. } if in_chain(chain))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ControlOp {
    /// Add it to the build of its key.
    #[default]
    Part,
    /// Add it to each chosen build that is open.
    Each(Selector),
    /// Give it to every new build, in place of any static part with its label.
    SetStatic,
    DeleteStatic,
    /// Open the build of its key, even if the key is closed.
    Create {
        builder: Option<String>,
    },
    /// Open the build of its key, unless the key is closed. It is how a future asks for a product.
    Await,
    /// Change the consumers of the build of its key, or of each chosen build. `None` is the
    /// config's `to`.
    Consumers {
        chain: Option<Chain>,
        each: Option<Selector>,
    },
    /// Let its key open again, ahead of scrap that is being replayed.
    Reopen,
    /// The same, unless its key has given a product.
    Release,
    /// Open the build of its key with what a scrapped build had of its own, ahead of its parts.
    Rebuild {
        builder: Option<String>,
        chain: Option<Chain>,
    },
    /// Take note of a piece of scrap elsewhere that has a part of its key.
    Loss(Loss),
    /// Ask for the next step of a replay of `incomplete` builds, now that the last is through.
    MadeWhole(MadeWhole),
}

impl ControlOp {
    pub fn selector(&self) -> Option<&Selector> {
        match self {
            Self::Each(selector) => Some(selector),
            Self::Consumers { each, .. } => each.as_ref(),
            _ => None,
        }
    }

    /// Whether it is about the build of the message's key.
    pub fn needs_key(&self) -> bool {
        match self {
            Self::SetStatic | Self::DeleteStatic | Self::MadeWhole(_) => false,
            Self::Loss(loss) => loss.file.is_none(),
            _ => self.selector().is_none(),
        }
    }
}

/// A test of keys, written in Rust.
#[derive(Clone)]
pub struct KeyTest(pub Arc<dyn Fn(&str) -> bool + Send + Sync>);

impl PartialEq for KeyTest {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for KeyTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(closure)")
    }
}

/// Chooses among the open builds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Selector {
    All,
    Glob(String),
    /// A key-filter plugin, by name.
    Plugin(String),
    /// `None` once it has been through the store.
    Closure(#[serde(skip)] Option<KeyTest>),
}

impl Selector {
    /// `*` matches any text, a `/` included.
    pub fn glob(pattern: &str) -> Result<globset::GlobMatcher, String> {
        let glob = globset::GlobBuilder::new(pattern).backslash_escape(true).build();
        glob.map(|glob| glob.compile_matcher()).map_err(|error| error.to_string())
    }
}

/// When a build was created, and when it expires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timing {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Millis>,
    /// Counted from `created`, or else from when the message was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Millis>,
    /// It comes before `ttl`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Millis>,
}

impl Timing {
    pub fn deadline(&self, sent: Millis) -> Option<Millis> {
        self.expires.or_else(|| Some(self.created.unwrap_or(sent).saturating_add(self.ttl?)))
    }
}
