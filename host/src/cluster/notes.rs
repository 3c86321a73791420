//! Carries notes straight from host to host, outside any log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Cluster;
use super::membership::HostId;
use super::wire::{self, Note, Piece};
use crate::engine::rows::{decode, encode};

const MAX_NOTES: usize = 1024;
/// How long the first pieces of some notes wait for the rest.
const UNFINISHED: Duration = Duration::from_secs(60);

pub type Outbox = mpsc::UnboundedSender<(HostId, Note)>;

impl Cluster {
    pub(super) fn tell(&self, host: HostId, note: Note) {
        if host == self.id {
            self.handle_note(host, note);
        } else {
            _ = self.outbox.send((host, note));
        }
    }

    fn handle_note(&self, sender: HostId, note: Note) {
        match note {
            Note::Answer { partition, id, outcome } => {
                if let Some(lane) = self.lanes.get(partition as usize) {
                    lane.handle_answer(id, outcome);
                }
            }
            Note::AskReport { id } => self.tell(sender, Note::Report { id, json: self.report() }),
            Note::Report { id, json } => self.handle_report(id, &json),
            Note::MembershipChanged => self.membership_changed.notify_one(),
        }
    }
}

/// Sends each host all that has gathered for it as one.
pub async fn send(cluster: Arc<Cluster>, mut outbox: mpsc::UnboundedReceiver<(HostId, Note)>) {
    let (jetstream, mut gathered, mut number) = (&cluster.jetstream, Vec::new(), 0);
    while outbox.recv_many(&mut gathered, MAX_NOTES).await > 0 {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        gathered.drain(..).for_each(|(host, note)| by_host.entry(host).or_default().push(note));
        for (host, notes) in by_host {
            let (whole, size) = (encode(&notes), jetstream.piece_bytes());
            for (index, piece) in Piece::cut((cluster.id, &mut number, 0), &whole, size).enumerate()
            {
                if index > 0 {
                    _ = jetstream.client.flush().await;
                }
                _ = jetstream.client.publish(jetstream.address_of(host), piece).await;
            }
        }
    }
}

pub async fn receive(cluster: Arc<Cluster>, mut inbox: Subscriber) {
    // For each sender, the pieces so far, the number of the next, and when the latest came.
    let mut unfinished = BTreeMap::<HostId, (Vec<u8>, u64, Instant)>::new();
    while let Some(message) = inbox.next().await {
        let Some((head, piece)) = wire::split::<Piece>(message.payload) else { continue };
        unfinished.retain(|_, (.., came)| came.elapsed() < UNFINISHED);
        let mut whole = match unfinished.remove(&head.sender) {
            _ if head.index == 0 => Vec::new(),
            Some((earlier, next, _)) if next == head.number => earlier,
            _ => continue,
        };
        whole.extend_from_slice(&piece);
        if !head.is_last {
            unfinished.insert(head.sender, (whole, head.number.wrapping_add(1), Instant::now()));
        } else if let Ok(notes) = decode::<Vec<Note>>(&whole) {
            notes.into_iter().for_each(|note| cluster.handle_note(head.sender, note));
        }
    }
}
