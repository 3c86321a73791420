use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Batch, Id, Malformed, Message, MessageView, Millis, rfc3339};

/// Why something could not go on. The store keeps the position of the case, so add new ones last.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// A build's time ran out.
    Expired,
    /// A part came for a key that is closed.
    Late,
    /// A command cancelled the build.
    Cancelled,
    /// A plugin, a sink or a command said that it failed.
    Failed,
    /// The builder refused a part, and kept the build.
    Refused,
    /// A plugin trapped, or ran out of time or memory.
    Trapped,
    /// A part had no key.
    NoKey,
    /// A source could not read it.
    Malformed,
    /// It would have passed a limit of the conveyor.
    Limit,
    /// No node or caller was there to take it.
    Unclaimed,
    /// A host without a store stopped while holding it.
    Stopped,
    /// A build lacks a part that is scrap elsewhere.
    Incomplete,
    /// A file cannot be read, and is set aside until it is mended.
    Unreadable,
    /// A build had these parts from a file that has since been rewritten.
    Superseded,
    /// Input was removed before a source could read it.
    Gone,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Late => "late",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Trapped => "trapped",
            Self::NoKey => "no-key",
            Self::Malformed => "malformed",
            Self::Limit => "limit",
            Self::Unclaimed => "unclaimed",
            Self::Stopped => "stopped",
            Self::Incomplete => "incomplete",
            Self::Unreadable => "unreadable",
            Self::Superseded => "superseded",
            Self::Gone => "gone",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What could not go on: one message, or a build with all its parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scrap {
    pub id: Id,
    pub time: Millis,
    pub key: String,
    pub reason: Reason,
    pub error: String,
    /// The labels that a build was still waiting for.
    pub missing: Vec<String>,
    /// Whether its key stays closed for as long as it exists.
    pub holds_key: bool,
    /// The nodes that a replay sends it through, if not just the node that scrapped it.
    pub onward: Vec<String>,
    /// A build's parts are followed by a control operation, if its replay needs one.
    pub messages: Batch,
}

type Details = (Reason, String, Vec<String>, bool, Vec<String>);

impl Scrap {
    /// The scrap of one message. The node that stores it gives it its id.
    pub fn of(message: Message<'_>, reason: Reason, error: impl Into<String>) -> Self {
        Self {
            id: message.id,
            time: message.time,
            key: message.key.to_owned(),
            reason,
            error: error.into(),
            missing: Vec::new(),
            holds_key: false,
            onward: Vec::new(),
            messages: [message].into_iter().collect(),
        }
    }

    /// Its messages, less the control operations.
    pub fn contents(&self) -> impl Iterator<Item = Message<'_>> {
        self.messages.iter().filter(|message| !message.is_errand())
    }

    /// Whether what could not go on was itself a report of scrap.
    pub fn is_of_report(&self) -> bool {
        self.messages.iter().any(|message| message.properties.get(super::SCRAP_PROPERTY).is_some())
    }

    /// The file that it stands for, if that cannot be read.
    pub fn file_set_aside(&self) -> Option<&str> {
        self.messages.iter().next().filter(|_| self.reason == Reason::Unreadable).map(|it| it.file)
    }

    pub fn without_messages(&self) -> Self {
        let (key, error) = (self.key.clone(), self.error.clone());
        let (missing, onward) = (self.missing.clone(), self.onward.clone());
        Self { key, error, missing, onward, messages: Batch::new(), ..*self }
    }

    /// Appends it as one message, which is how scrap is stored.
    pub fn pack(&self, batch: &mut Batch) {
        let label = self.reason.as_str();
        let head =
            Message { id: self.id, time: self.time, key: &self.key, label, ..Message::default() };
        batch.push_with(head, |value| {
            let details = (self.reason, &self.error, &self.missing, self.holds_key, &self.onward);
            postcard::to_io(&details, &mut *value).expect("a vector takes any write");
            self.messages.encode(value);
        });
    }

    pub fn unpack(packed: Message<'_>) -> Result<Self, Malformed> {
        let (details, rest) = postcard::take_from_bytes::<Details>(packed.value)?;
        let (reason, error, missing, holds_key, onward) = details;
        Ok(Self {
            id: packed.id,
            time: packed.time,
            key: packed.key.to_owned(),
            reason,
            error,
            missing,
            holds_key,
            onward,
            messages: Batch::decode(rest)?,
        })
    }

    /// The reason and the error of a packed piece, at no cost for its messages.
    pub fn cause_of(packed: Message<'_>) -> Result<(Reason, &str), Malformed> {
        Ok(postcard::take_from_bytes(packed.value)?.0)
    }

    /// Whether a packed piece holds its key closed, likewise.
    pub fn is_holding(packed: Message<'_>) -> Result<bool, Malformed> {
        let ((.., holds_key), _): ((Reason, &str, Vec<&str>, bool), _) =
            postcard::take_from_bytes(packed.value)?;
        Ok(holds_key)
    }

    pub fn brief(&self, node: &str) -> ScrapBrief {
        let ScrapView { id, node, key, reason, error, time, missing, .. } =
            self.without_messages().view(node);
        let messages = self.contents().count();
        ScrapBrief { id, node, key, reason, error, time, missing, messages }
    }

    pub fn view(&self, node: &str) -> ScrapView {
        ScrapView {
            id: self.id,
            node: node.to_owned(),
            key: self.key.clone(),
            reason: self.reason,
            error: self.error.clone(),
            time: rfc3339(self.time),
            missing: self.missing.clone(),
            messages: self.contents().map(MessageView::from).collect(),
            more: None,
        }
    }
}

/// Scrap as its consumers and `host scrap` show it.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ScrapView {
    #[schema(value_type = String)]
    pub id: Id,
    pub node: String,
    pub key: String,
    pub reason: Reason,
    pub error: String,
    pub time: String,
    /// The labels that a build was still waiting for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    pub messages: Vec<MessageView>,
    /// How many further messages it has, if only the first were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub more: Option<usize>,
}

/// Scrap with only a count of its messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ScrapBrief {
    #[schema(value_type = String)]
    pub id: Id,
    pub node: String,
    pub key: String,
    pub reason: Reason,
    pub error: String,
    pub time: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    pub messages: usize,
}
