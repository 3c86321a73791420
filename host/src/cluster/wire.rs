//! What hosts send each other, and how what is too large for one message goes in pieces.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::membership::HostId;
use crate::engine::backlog::Pieces;
use crate::message::{Batch, Millis};

/// Names an answer that a host awaits from one partition.
pub type CallId = u64;

/// A request, as [`super::calls`] encodes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    pub body: Bytes,
}

/// All that a host had for a partition at one moment.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Input {
    /// Each with the ids of its answers, or 0 for one that is not wanted.
    pub calls: Vec<(Call, Vec<CallId>)>,
    /// The answers that it has had, or no longer wants.
    pub finished: Vec<CallId>,
    /// The answers that it has awaited for a while.
    pub awaited: Vec<CallId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Done(Bytes),
    /// An error, as JSON.
    Failed(String),
    /// An earlier owner took the call, and may or may not have carried it out.
    Lost,
    /// It was not carried out, as it had waited for an owner, and its caller may have gone.
    Stale,
}

/// What goes straight to a host. Any of it may be lost.
#[derive(Debug, Serialize, Deserialize)]
pub enum Note {
    Answer { partition: u32, id: CallId, outcome: Outcome },
    AskReport { id: u64 },
    Report { id: u64, json: Bytes },
    MembershipChanged,
}

/// The head of each message that carries an [`Input`] or some [`Note`]s.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub sender: HostId,
    /// It rises with each message, so a repeat is known however late it comes.
    pub number: u64,
    pub index: usize,
    pub is_last: bool,
    pub time: Millis,
}

impl Piece {
    /// The messages that carry `whole`, numbered from `number` on.
    pub fn cut<'a>(
        (sender, number, time): (HostId, &'a mut u64, Millis),
        whole: &'a [u8],
        size: usize,
    ) -> impl Iterator<Item = Bytes> + 'a {
        whole.chunks(size).enumerate().map(move |(index, bytes)| {
            *number += 1;
            let is_last = (index + 1) * size >= whole.len();
            join(&Self { sender, number: *number, index, is_last, time }, bytes)
        })
    }
}

pub fn join(head: &impl Serialize, body: &[u8]) -> Bytes {
    let message = postcard::to_extend(head, Vec::with_capacity(64 + body.len()));
    let mut message = message.expect("it is plain data");
    message.extend_from_slice(body);
    message.into()
}

pub fn split<Head: DeserializeOwned>(message: Bytes) -> Option<(Head, Bytes)> {
    let (head, body) = postcard::take_from_bytes(&message).ok()?;
    Some((head, message.slice_ref(body)))
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(<&[u8]>::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Pieces {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.join().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Pieces {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Batch::deserialize(deserializer).map(Self::from)
    }
}
