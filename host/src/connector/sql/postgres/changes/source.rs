//! Takes a source through its phases: it sets up, reads any snapshots, and then peeks again and again.

use std::time::{Duration, Instant};

use super::catalog::{self, Table};
use super::feed::Feed;
use super::position::{Position, View};
use super::snapshot::{Moment, Scan};
use super::stream::{Peek, Shapes};
use super::values::Formats;
use super::{Lsn, Postgres, unexpected};
use crate::connector::sql::mistake;
use crate::connector::sql::postgres::dialect::Url;
use crate::engine::roles::{Fault, FaultKind, Fetched, Poll, Progress, Source};
use crate::engine::rows;
use crate::message::{Id, Millis};

const POSITION: &str = "changes";

/// How much of the log one peek covers, which bounds the server's temporary file unless one
/// transaction is larger.
const STRETCH: Lsn = 256 << 20;

/// A peek rereads some log, so the rest after it is as long as that took, within these bounds.
const MIN_REST: Duration = Duration::from_millis(50);
const MAX_REST: Duration = Duration::from_secs(5);

const COMMIT_REST: Duration = Duration::from_millis(2);

/// How often the tables are checked, and the slot is moved past log that has none of their changes.
const UPKEEP: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub url: Url,
    pub tables: Vec<String>,
    /// It needs no escape in a string.
    pub slot: String,
}

impl Spec {
    /// Refuses a server or a table that will not do, if the server answers. It changes nothing.
    pub fn check(&self) -> Result<(), Fault> {
        mistake(self.connect()).map(drop)
    }

    fn connect(&self) -> Result<(Postgres, Vec<Table>), Fault> {
        let mut server = self.url.open()?;
        catalog::check_server(&mut server)?;
        let tables = catalog::tables(&mut server, &self.tables, &self.slot)?;
        Ok((server, tables))
    }
}

pub struct ChangeSource {
    spec: Spec,
    node: Id,
    is_keyed: bool,
    position: Position,
    session: Option<(Context, Phase)>,
    /// The place of the page that awaits its acknowledgement, and of the last that got one.
    unacknowledged: Option<Lsn>,
    acknowledged: Lsn,
    /// Whether the slot should be advanced before the next peek, which would have the same rows.
    should_advance: bool,
    next_upkeep: Instant,
    next_ping: Instant,
    stretch: Lsn,
    watches: bool,
    /// If it does not watch: where the log ended when it first looked.
    end: Option<Lsn>,
}

/// What lasts until a fault.
pub struct Context {
    /// For short queries, which cannot wait behind the rows on `reader`.
    pub server: Postgres,
    pub reader: Postgres,
    pub tables: Vec<Table>,
    pub formats: Formats,
    pub shapes: Shapes,
    pub node: Id,
    pub is_keyed: bool,
}

enum Phase {
    Preparing {
        moment: Feed<Moment>,
        since: Instant,
    },
    Scanning(Box<Scan>),
    Idle,
    /// `complete_at` is the time up to which the peek has all, if it goes to the end of the log.
    Peeking {
        peek: Peek,
        since: Instant,
        took: Duration,
        complete_at: Option<Millis>,
    },
}

impl ChangeSource {
    /// It connects at its first poll, and again after a fault.
    pub fn new(spec: &Spec, node: &str, is_keyed: bool, watches: bool) -> Self {
        Self {
            spec: spec.clone(),
            node: Id::of(node),
            is_keyed,
            position: Position::default(),
            session: None,
            unacknowledged: None,
            acknowledged: 0,
            should_advance: true,
            next_upkeep: Instant::now(),
            next_ping: Instant::now() + UPKEEP,
            stretch: STRETCH,
            watches,
            end: None,
        }
    }

    fn connect(&mut self, position: &mut Position) -> Result<(Context, Phase), Fault> {
        let (Spec { url, slot, .. }, (server, tables)) = (&self.spec, self.spec.connect()?);
        let (node, is_keyed, (formats, shapes)) = (self.node, self.is_keyed, Default::default());
        let mut cx =
            Context { server, reader: url.open()?, tables, formats, shapes, node, is_keyed };
        position.adopt_slot(slot);
        let has_slot = catalog::slot(&mut cx.server, position)?.is_some();
        position.adopt_tables(&cx.tables)?;
        // A slot cannot decode what is older than its publication.
        if cx.tables.iter().any(|table| table.entry.is_none()) {
            catalog::publish(&mut cx.server, slot, &cx.tables)?;
            self.check_tables(&mut cx, position)?;
        }
        self.should_advance = true;
        let unread = Vec::from_iter(cx.tables.iter().filter(|table| !position.follows(table)));
        if unread.is_empty() {
            return Ok((cx, Phase::Idle));
        }
        let moment = Moment::take(&cx, (!has_slot).then_some(slot), &unread);
        Ok((cx, Phase::Preparing { moment, since: Instant::now() }))
    }

    fn check_tables(&self, cx: &mut Context, position: &mut Position) -> Result<(), Fault> {
        let Spec { tables, slot, .. } = &self.spec;
        cx.tables = catalog::tables(&mut cx.server, tables, slot)?;
        position.adopt_tables(&cx.tables)?;
        cx.tables.iter().find(|table| table.entry.is_none()).map_or(Ok(()), |Table { name, .. }| {
            Err(Fault::failed(format_args!(
                "the publication `{slot}` does not have `{name}` under its own name; name a \
                 partitioned table or its partitions but not both, and set `publish_via_partition_root`"
            )))
        })
    }

    fn step(
        &mut self,
        cx: &mut Context,
        phase: &mut Phase,
        position: &mut Position,
        poll: Poll,
    ) -> Result<Fetched, Fault> {
        if Instant::now() >= self.next_ping {
            // Rows may be long in coming, so only the other connection can tell that the server is lost.
            cx.server.run("SELECT")?;
            self.next_ping = Instant::now() + UPKEEP;
        }
        match phase {
            Phase::Preparing { moment, .. } => {
                if let Some(moment) = moment.take(1, |_| 0)?.pop() {
                    let (view, start) = moment.read()?;
                    if position.lsn == 0 {
                        position.reach(start);
                    }
                    // The tables are locked now, so this is how the snapshot has them.
                    self.check_tables(cx, position)?;
                    *phase = next_scan(cx, position, view)?;
                }
                Ok(Fetched::default())
            }
            Phase::Scanning(scan) => {
                let page = scan.next_page(cx, position, poll.limit)?;
                if scan.has_ended() {
                    *phase = next_scan(cx, position, scan.view.clone())?;
                }
                Ok(page)
            }
            Phase::Idle => self.look(cx, phase, position, poll.now),
            Phase::Peeking { peek, since, took, complete_at } => {
                let was_waiting = !peek.has_answered;
                let mut page = peek.next_page(cx, position, poll.limit)?;
                if was_waiting {
                    *took = since.elapsed();
                }
                if peek.has_ended() {
                    self.should_advance = peek.has_rows || complete_at.is_none();
                    // Each stretch within one huge transaction would decode it from its start.
                    let is_within = !peek.has_rows && complete_at.is_none();
                    self.stretch = if is_within { self.stretch.saturating_mul(2) } else { STRETCH };
                    page.read_up_to = *complete_at;
                    if self.watches && complete_at.is_some() {
                        page.progress = Progress::Paused((*took).clamp(MIN_REST, MAX_REST));
                    }
                    *phase = Phase::Idle;
                }
                Ok(page)
            }
        }
    }

    /// Has the position stored, so that the slot can follow, or begins a peek if there is more log.
    fn look(
        &mut self,
        cx: &mut Context,
        phase: &mut Phase,
        position: &mut Position,
        now: Millis,
    ) -> Result<Fetched, Fault> {
        if self.unacknowledged.is_some() {
            return Ok(Fetched { progress: Progress::Paused(COMMIT_REST), ..Fetched::default() });
        }
        if Instant::now() >= self.next_upkeep {
            self.check_tables(cx, position)?;
            (self.should_advance, self.next_upkeep) = (true, Instant::now() + UPKEEP);
        }
        if (std::mem::take(&mut self.should_advance) || !self.watches)
            && position.lsn > self.acknowledged
        {
            // An empty page asks, as the host would remember the ids of one with messages.
            self.unacknowledged = Some(position.lsn);
            return Ok(Fetched { awaits_ack: true, ..Fetched::default() });
        }
        let slot = catalog::slot(&mut cx.server, position)?.ok_or_else(unexpected)?;
        let end = if self.watches { slot.flushed } else { *self.end.get_or_insert(slot.flushed) };
        let stored = Some(self.acknowledged).filter(|lsn| *lsn > slot.confirmed);
        if stored.is_none() && end <= position.lsn {
            let progress = if self.watches { Progress::Paused(MIN_REST) } else { Progress::Ended };
            return Ok(Fetched { progress, read_up_to: Some(now), ..Fetched::default() });
        }
        let up_to = end.min(position.lsn.saturating_add(self.stretch));
        *phase = Phase::Peeking {
            peek: Peek::start(cx, position, stored, up_to),
            since: Instant::now(),
            took: Duration::ZERO,
            complete_at: (up_to == end).then_some(now),
        };
        Ok(Fetched::default())
    }

    /// After a fault, all starts again from the position of the last page.
    fn fetch(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        let mut position = self.position.clone();
        let (mut cx, mut phase) =
            self.session.take().map_or_else(|| self.connect(&mut position), Ok)?;
        let mut page = self.step(&mut cx, &mut phase, &mut position, poll)?;
        // A position that has passed over nothing new is not worth a commit.
        if page.awaits_ack || !page.batch.is_empty() || !page.scrap.is_empty() {
            page.positions.push((POSITION.to_owned(), Some(rows::encode(&position))));
        }
        let is_held = matches!(&phase, Phase::Preparing { since, .. } if since.elapsed() > UPKEEP);
        (self.position, self.session) = (position, Some((cx, phase)));
        match is_held {
            true => Err(Fault::unavailable(
                "the snapshot waits for the server's open transactions to end; `pg_stat_activity` lists them",
            )),
            false => Ok(page),
        }
    }
}

/// Begins the snapshot of the next table that needs one, or ends the transaction.
fn next_scan(cx: &mut Context, position: &Position, view: View) -> Result<Phase, Fault> {
    match cx.tables.iter().find(|table| !position.follows(table)).cloned() {
        Some(table) => Ok(Phase::Scanning(Box::new(Scan::start(cx, position, table, view)?))),
        None => cx.reader.run("END").map(|()| Phase::Idle),
    }
}

impl Source for ChangeSource {
    /// It asks nothing of the server, as a host of a cluster opens it before it has the true position.
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.iter().find(|(name, _)| name == POSITION);
        let stored = stored.map(|(_, bytes)| postcard::from_bytes(bytes)).transpose();
        let stored = stored.map_err(|_| Fault::failed("its stored position is damaged"))?;
        self.position = stored.unwrap_or_default();
        (self.session, self.unacknowledged, self.acknowledged) = (None, None, 0);
        Ok(())
    }

    /// While it watches, no fault ends it: the rest of the host goes on, and its status says why.
    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        self.fetch(poll).map_err(|fault| match self.watches {
            true => Fault { kind: FaultKind::Unavailable, ..fault },
            false => fault,
        })
    }

    fn acknowledge(&mut self) {
        self.acknowledged = self.unacknowledged.take().unwrap_or(self.acknowledged);
    }
}
