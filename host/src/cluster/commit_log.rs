//! The commit log of a partition: each commit of its owner, as the rows that it changed.
//!
//! Every message is written on condition that the writer's last one is still the last, which is
//! the fence. A new owner first writes a claim, so nothing of the old one can come after that.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::jetstream::{RETRY_DELAY, Topic, Unwritten};
use super::reader::Reader;
use super::wire;
use crate::runtime::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    /// A new owner starts here, and a commit that the one before had begun is void.
    Claim,
    /// More of the commit follows.
    Piece,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Head {
    /// With `previous`, it tells a writer whether a message is its own.
    writer: u64,
    previous: u64,
    /// The commits from this number on give every row.
    checkpoint: u64,
    kind: Kind,
}

/// A commit, with what it means to the checkpoint that is being made.
#[derive(Debug, Default)]
pub struct Entry {
    pub rows: Vec<u8>,
    pub begins_checkpoint: bool,
    pub ends_checkpoint: bool,
}

pub struct Writer {
    topic: Topic,
    piece_bytes: usize,
    id: u64,
    last: u64,
    checkpoint: u64,
    next_checkpoint: u64,
}

fn fenced() -> Error {
    Error::conflict("another host has taken it over")
}

fn damaged(topic: &Topic, seq: u64) -> Error {
    Error::failed(format!(
        "the stream {} is damaged, or lacks messages, at number {seq}; have another replica lead it, or restore a backup",
        topic.stream_name
    ))
}

impl Writer {
    /// Fences out every earlier owner. It tries until it has.
    pub async fn claim(topic: Topic, piece_bytes: usize) -> Result<Self, Error> {
        let id = fastrand::u64(..);
        let mut writer =
            Self { topic, piece_bytes, id, last: 0, checkpoint: 1, next_checkpoint: 1 };
        loop {
            if let Some((seq, head)) = writer.read_last().await? {
                (writer.last, writer.checkpoint) = (seq, head.checkpoint);
            }
            match writer.append(Kind::Claim, &[]).await {
                Err(Error::Conflict { .. }) => {}
                claimed => return claimed.map(|()| writer),
            }
        }
    }

    /// The number of its last message.
    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn checkpoint(&self) -> u64 {
        self.checkpoint
    }

    /// Gives `apply` each whole commit from the checkpoint to the claim.
    pub async fn replay(
        &self,
        mut apply: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut reader = Reader::start(self.topic.clone(), self.checkpoint);
        let (mut previous, mut commit) = (self.checkpoint - 1, Vec::new());
        while previous < self.last {
            let read = reader.messages.recv().await.ok_or(Error::Stopped)?;
            let whole = wire::split::<Head>(read.payload).filter(|it| it.0.previous == previous);
            let Some((head, piece)) = whole else {
                // A later owner may have cut it off.
                let is_last = self.read_last().await?.is_some_and(|(seq, _)| seq == self.last);
                return Err(if is_last { damaged(&self.topic, read.seq) } else { fenced() });
            };
            previous = read.seq;
            commit.extend_from_slice(&piece);
            if head.kind == Kind::Last {
                apply(&commit)?;
            }
            if head.kind != Kind::Piece {
                commit.clear();
            }
        }
        Ok(())
    }

    /// Returns once JetStream has all of it. It fails only if the writer is fenced out.
    pub async fn write(&mut self, entry: Entry) -> Result<(), Error> {
        if entry.begins_checkpoint {
            self.next_checkpoint = self.last + 1;
        }
        let mut rows = &entry.rows[..];
        while rows.len() > self.piece_bytes {
            self.append(Kind::Piece, &rows[..self.piece_bytes]).await?;
            rows = &rows[self.piece_bytes..];
        }
        if entry.ends_checkpoint {
            self.checkpoint = self.next_checkpoint;
        }
        self.append(Kind::Last, rows).await
    }

    async fn append(&mut self, kind: Kind, piece: &[u8]) -> Result<(), Error> {
        let head = Head { writer: self.id, previous: self.last, checkpoint: self.checkpoint, kind };
        let message: Bytes = wire::join(&head, piece);
        let mut has_warned = false;
        self.last = loop {
            match self.topic.append(message.clone(), Some(self.last)).await {
                Ok(seq) => break seq,
                // A try whose answer was lost may be what has overtaken this one.
                Err(Unwritten::Overtaken) => match self.read_last().await? {
                    Some((seq, last)) if last == head => break seq,
                    Some((seq, _)) if seq == self.last => {}
                    _ => return Err(fenced()),
                },
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    let stream = &self.topic.stream_name;
                    tracing::warn!(stream, "cannot write, and will try again: {error}");
                }
                Err(_) => {}
            }
            sleep(RETRY_DELAY).await;
        };
        Ok(())
    }

    async fn read_last(&self) -> Result<Option<(u64, Head)>, Error> {
        loop {
            match self.topic.last().await {
                Ok(None) => return Ok(None),
                Ok(Some((seq, payload))) => {
                    let whole = wire::split::<Head>(payload).filter(|it| it.0.checkpoint > 0);
                    return Ok(Some((seq, whole.ok_or_else(|| damaged(&self.topic, seq))?.0)));
                }
                Err(_) => sleep(RETRY_DELAY).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::jetstream::JetStream;
    use crate::net::nats_server::Nats;

    async fn open(nats: &Nats) -> Topic {
        let text = format!("[cluster]\n{}\nname = 'test'\npartitions = 1", nats.toml());
        let spec = crate::Setup::parse(&text, ".").unwrap().graph().cluster.clone().unwrap();
        JetStream::open(&spec).await.unwrap().logs.remove(0).commits
    }

    fn entry(rows: &str) -> Entry {
        Entry { rows: rows.into(), ..Entry::default() }
    }

    async fn commits(writer: &Writer) -> Result<Vec<String>, Error> {
        let mut all = Vec::new();
        let keep = |commit: &[u8]| {
            all.push(String::from_utf8(commit.into()).unwrap());
            Ok(())
        };
        writer.replay(keep).await.map(|()| all)
    }

    #[tokio::test]
    #[ignore = "needs nats-server"]
    async fn a_claim_fences_out_the_old_owner_and_voids_its_half_written_commit() {
        let nats = Nats::start(1);
        let topic = open(&nats).await;
        let mut old = Writer::claim(topic.clone(), 4).await.unwrap();
        old.write(entry("in three pieces")).await.unwrap();
        old.append(Kind::Piece, b"half").await.unwrap();

        let mut new = Writer::claim(topic.clone(), 4).await.unwrap();
        assert_eq!(old.append(Kind::Last, b"done").await, Err(fenced()));
        new.write(entry("new")).await.unwrap();
        assert_eq!(old.write(entry("old")).await, Err(fenced()));
        let third = Writer::claim(topic, 4).await.unwrap();
        assert_eq!(commits(&third).await.unwrap(), ["in three pieces", "new"]);
    }

    #[tokio::test]
    #[ignore = "needs nats-server"]
    async fn a_write_whose_answer_was_lost_is_there_once_and_a_missing_one_is_noticed() {
        let nats = Nats::start(1);
        let topic = open(&nats).await;
        let mut writer = Writer::claim(topic.clone(), 100).await.unwrap();
        let before = writer.last;
        writer.write(entry("once")).await.unwrap();
        writer.last = before;
        writer.write(entry("once")).await.unwrap();
        let next = Writer::claim(topic.clone(), 100).await.unwrap();
        assert_eq!(commits(&next).await.unwrap(), ["once"]);

        topic.stream.delete_message(writer.last).await.unwrap();
        assert_eq!(commits(&next).await, Err(damaged(&topic, next.last)));
    }
}
