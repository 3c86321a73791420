//! Reads a topic as a member of a group, and tells the group of each record that the host has stored.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rdkafka::Message as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::backlog::Backlog;
use super::member::{Member, Offsets, Rebalance};
use super::position::{Log, Loss, Mark, Position};
use super::record::Reader;
use super::settings::SourceSpec;
use crate::connector::SourceCx;
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::engine::rows::{decode, encode};
use crate::message::{Id, Message, Reason, Scrap};

/// How long a poll waits for its first record.
const WAIT: Duration = Duration::from_millis(50);
/// How often a source that waits for the host's commit looks again.
const COMMIT_WAIT: Duration = Duration::from_millis(5);
const PAGE_BYTES: usize = 1 << 20;

pub(super) struct KafkaSource {
    spec: SourceSpec,
    node: String,
    reader: Reader,
    /// Whether it waits for more, or ends when the topic has been read.
    watches: bool,
    /// Of each partition that it has ever had.
    positions: BTreeMap<i32, Position>,
    session: Option<Session>,
    /// The offsets to commit for each page that has yet to be stored.
    unstored: VecDeque<Offsets>,
    backlog: Backlog,
    /// Why the last probe has failed.
    outage: Option<Fault>,
    /// Why the last session has ended, until the next gets its partitions.
    refusal: Option<Fault>,
}

/// One membership of the group.
struct Session {
    member: Member,
    assigned: BTreeMap<i32, Assigned>,
    /// It is to end, so that the next asks the brokers afresh where to go on.
    is_broken: bool,
}

struct Assigned {
    position: Position,
    log: Log,
    /// Whether a fetch has shown that the position is in this log. Until then it is not passed on.
    is_confirmed: bool,
    /// Whether the broker has said that no more follows, and sent no record since.
    is_at_end: bool,
    /// Whether the page is to have its position.
    has_moved: bool,
}

impl KafkaSource {
    /// It connects at its first poll.
    pub fn new(spec: &SourceSpec, cx: &SourceCx) -> Self {
        Self {
            spec: spec.clone(),
            node: cx.node.to_owned(),
            reader: Reader::new(spec, cx),
            watches: cx.watches,
            positions: BTreeMap::new(),
            session: None,
            unstored: VecDeque::new(),
            backlog: Backlog::default(),
            outage: None,
            refusal: None,
        }
    }

    /// With another topic or group in the config, the stored offsets mean nothing.
    fn position_name(&self) -> String {
        format!("{}/{}", self.spec.topic, self.spec.group)
    }

    fn fetch(&mut self, session: &mut Session, poll: Poll) -> Fetched {
        let mut page = Fetched::default();
        let stepped = match session.member.rebalance() {
            Some(Rebalance::Assign(partitions)) => self.assign(session, &partitions, &mut page),
            Some(Rebalance::Revoke(partitions)) => {
                session.assigned.retain(|partition, _| !partitions.contains(partition));
                session.member.revoke(&partitions)
            }
            None => self.read(session, poll.limit, &mut page),
        };
        if let Err(error) = stepped {
            session.is_broken = true;
            // The next session finds out what became of the log, and reports that as scrap.
            let is_no_fault = matches!(
                error.rdkafka_error_code(),
                Some(Code::AutoOffsetReset | Code::LogTruncation | Code::PollExceeded)
            );
            self.refusal = (!is_no_fault).then(|| session.member.fault(&error));
        }
        self.note_positions(session, &mut page);
        self.measure_backlog(session, poll, &mut page);
        page
    }

    fn assign(
        &mut self,
        session: &mut Session,
        partitions: &[i32],
        page: &mut Fetched,
    ) -> KafkaResult<()> {
        let mut offsets = Offsets::new();
        for (partition, log) in session.member.logs(partitions)? {
            let stored = self.positions.get(&partition).copied();
            let (position, loss) = log.resume(stored);
            rewind_group(&session.member, partition, log, position)?;
            offsets.insert(partition, position.first_to_fetch());
            // A new partition's start is stored too, or what retention takes from it would go unnoticed.
            let has_moved = loss.is_some() || (stored.is_none() && log.committed.is_none());
            page.scrap.extend(loss.map(|loss| self.gone(partition, &loss)));
            let is_confirmed = position.last.is_none();
            let assigned = Assigned { position, log, is_confirmed, is_at_end: false, has_moved };
            session.assigned.insert(partition, assigned);
        }
        self.refusal = None;
        session.member.assign(&offsets)
    }

    fn read(&self, session: &mut Session, limit: usize, page: &mut Fetched) -> KafkaResult<()> {
        let Session { member, assigned, .. } = session;
        let mut timeout = WAIT;
        while page.batch.len() + page.scrap.len() < limit && page.batch.bytes() < PAGE_BYTES {
            let record = match member.poll(std::mem::take(&mut timeout)) {
                Some(Ok(record)) => record,
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    if let Some(it) = assigned.get_mut(&partition) {
                        (it.is_at_end, it.is_confirmed, it.has_moved) = (true, true, true);
                    }
                    continue;
                }
                Some(Err(error)) if is_passing(&error) => continue,
                Some(Err(error)) => return Err(error),
                None => {
                    page.progress = Progress::Paused(Duration::ZERO);
                    break;
                }
            };
            let partition = record.partition();
            let Some(it) = assigned.get_mut(&partition) else { continue };
            let mark = Mark { offset: record.offset(), timestamp: record.timestamp().to_millis() };
            if mark.offset >= it.position.next {
                self.reader.read(&record, page);
                it.position = Position { next: mark.offset + 1, last: Some(mark) };
            } else if !it.is_confirmed && it.position.last != Some(mark) {
                let position = it.log.start_over(it.position);
                rewind_group(member, partition, it.log, position)?;
                member.seek(partition, position.next)?;
                page.scrap.push(self.gone(partition, &Loss::Replaced(it.position.next)));
                it.position = position;
            }
            (it.is_at_end, it.is_confirmed, it.has_moved) = (false, true, true);
        }
        if page.progress != Progress::More {
            // Otherwise the marker that ends a transaction would count as unread.
            for (partition, next) in member.positions() {
                let is_behind = |it: &&mut Assigned| it.is_confirmed && it.position.next < next;
                if let Some(it) = assigned.get_mut(&partition).filter(is_behind) {
                    (it.position.next, it.has_moved) = (next, true);
                }
            }
        }
        Ok(())
    }

    fn note_positions(&mut self, session: &mut Session, page: &mut Fetched) {
        let mut offsets = Offsets::new();
        for (&partition, it) in &mut session.assigned {
            if std::mem::take(&mut it.has_moved) {
                self.positions.insert(partition, it.position);
                offsets.insert(partition, it.position.next);
            }
        }
        if !offsets.is_empty() {
            page.positions.push((self.position_name(), Some(encode(&self.positions))));
            page.awaits_ack = true;
            self.unstored.push_back(offsets);
        }
    }

    fn measure_backlog(&mut self, session: &mut Session, poll: Poll, page: &mut Fetched) {
        match session.member.poll_probe(poll.now, session.assigned.keys().copied()) {
            Some(Ok(probe)) => {
                self.outage = None;
                self.backlog.handle_ends(&probe.ends, probe.time);
                for (partition, offset) in probe.committed {
                    self.backlog.handle_read(partition, offset);
                }
            }
            Some(Err(fault)) => self.outage = Some(fault),
            None => {}
        }
        for (&partition, it) in session.assigned.iter().filter(|(_, it)| it.is_confirmed) {
            self.backlog.handle_read(partition, it.position.next);
            if it.is_at_end && page.progress != Progress::More {
                self.backlog.handle_drained(partition);
            }
        }
        (page.read_up_to, page.lag) = (self.backlog.read_up_to(), self.backlog.lag());
        if !self.watches && page.read_up_to.is_some() {
            page.progress = Progress::Ended;
        }
    }

    fn gone(&self, partition: i32, loss: &Loss) -> Scrap {
        let place = format!("partition {partition} of `{}`", self.spec.topic);
        let error = match loss {
            Loss::Removed(offsets) => format!(
                "Kafka removed the offsets {} to {} from {place} unread; have them sent again, and \
                 raise the topic's retention",
                offsets.start,
                offsets.end - 1
            ),
            Loss::Replaced(next) => format!(
                "{place} was made again or cut short, so the source starts over; if it had records \
                 from offset {next} on, have them sent again"
            ),
        };
        Scrap::of(Message { id: Id::fresh(), ..Message::default() }, Reason::Gone, error)
    }
}

/// An offset from a log that is no more must go first, or after a crash it would be the greater.
fn rewind_group(member: &Member, partition: i32, log: Log, to: Position) -> KafkaResult<()> {
    if log.committed > Some(to.next) { member.rewind(partition, to.next) } else { Ok(()) }
}

/// Whether the client recovers by itself and skips nothing. A probe says if the trouble lasts.
fn is_passing(error: &KafkaError) -> bool {
    matches!(
        error,
        KafkaError::MessageConsumption(
            Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::Resolve
                | Code::SSL
                | Code::Authentication
                | Code::OperationTimedOut
        )
    )
}

impl Source for KafkaSource {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.iter().find(|(name, _)| *name == self.position_name());
        let positions = stored.map(|(_, bytes)| decode(bytes)).transpose();
        self.positions = positions.map_err(Fault::failed)?.unwrap_or_default();
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        if let Some(session) = &mut self.session {
            session.is_broken |= session.member.has_lapsed();
            // The next owner of a partition goes on from what is committed as it is given up.
            let gives_up = session.is_broken || session.member.rebalance().is_some();
            if gives_up && !self.unstored.is_empty() {
                let progress = Progress::Paused(COMMIT_WAIT);
                return Ok(Fetched { progress, ..Fetched::default() });
            } else if session.is_broken {
                self.close();
            }
        }
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session {
                member: Member::join(&self.spec, &self.node)?,
                assigned: BTreeMap::new(),
                is_broken: false,
            },
        };
        let page = self.fetch(&mut session, poll);
        self.session = Some(session);
        match self.outage.as_ref().or(self.refusal.as_ref()) {
            Some(fault) if !page.awaits_ack && page.progress != Progress::Ended => {
                Err(fault.clone())
            }
            _ => Ok(page),
        }
    }

    /// If the group does not hear of it, the stored positions still keep this host from repeating.
    fn acknowledge(&mut self) {
        if let Some((offsets, session)) = self.unstored.pop_front().zip(self.session.as_ref()) {
            _ = session.member.store(&offsets);
        }
    }

    fn close(&mut self) {
        if let Some(session) = self.session.take() {
            session.member.leave();
        }
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.close();
    }
}
