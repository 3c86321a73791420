//! When a conveyor acts on its deadlines, on the ends of files, and on the end of input.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Work, give_turn, has_capacity_for_products};
use crate::engine::backlog::NEVER;
use crate::engine::conveyor::{HeldKeys, Report};
use crate::engine::looper::Listing;
use crate::engine::rows::{NodeId, Stored};
use crate::engine::settings::Ready;
use crate::message::Millis;
use crate::runtime::core::context::NodeContext;
use crate::runtime::core::node::Node;
use crate::runtime::core::topology::{Holdback, Holds};
use crate::runtime::exec::action::JobPriority;
use crate::runtime::ops::status::Overview;

/// A deadline that is held for less than this is only waiting for the flow, and is not reported.
const NOTABLE_DELAY: Millis = 1000;

#[derive(Default)]
pub(super) struct Ticks {
    is_out: bool,
    /// The inflow whose end it is acting on.
    ending: Option<u64>,
    holds: Holds,
    /// What the last tick was given.
    held_keys: Arc<HeldKeys>,
    /// Where those keys wait, and what holds a deadline that is past for all keys.
    holders: (Option<NodeId>, Option<NodeId>),
    /// The listing that it acts on once the parts before that are in. A newer one would never be
    /// reached under a steady load.
    awaited: Option<Listing>,
    acted_on: Option<ActedOn>,
}

/// The last listing that was acted on.
pub(super) struct ActedOn {
    listing: Listing,
    /// The messages that the conveyor had received by then.
    received: u64,
    /// Some build was too new for it, or was held.
    is_behind: bool,
}

impl Ticks {
    pub fn is_busy(&self) -> bool {
        self.is_out || self.ending.is_some()
    }
}

/// What has yet to be given to a turn, of all that sources have read.
fn unapplied(cx: &mut NodeContext<'_>) -> Stored<Holdback> {
    let mut holds = std::mem::take(&mut cx.node.conveyor_driver().ticks.holds);
    let mut found = cx.look_upstream(&mut holds)?;
    let driver = cx.node.conveyor_driver();
    driver.ticks.holds = holds;
    found.hold(driver.inbox.watermark_from(driver.cursor, cx.rows)?, cx.id);
    Ok(found)
}

/// What the sources of files upstream all say, if that can make another build ready.
fn new_listing(cx: &NodeContext<'_>) -> Option<Listing> {
    let node = &*cx.node;
    let driver = node.driver.conveyor()?;
    if driver.stats.open == 0 || !driver.settings.ready.mentions(&Ready::EndOfFile) {
        return None;
    }
    let sources = node.upstream.iter().map(|&id| &cx.nodes()[id]);
    let mut all = Listing { time: NEVER, unfinished: BTreeSet::new() };
    for source in sources.filter(|it| it.spec.as_ref().is_some_and(|it| it.reads_files())) {
        let listing = source.driver.source()?.puller.listing()?;
        all.time = all.time.min(listing.time);
        all.unfinished.extend(listing.unfinished.iter().cloned());
    }
    let is_new = driver.ticks.acted_on.as_ref().is_none_or(|last| {
        last.listing.unfinished != all.unfinished
            || last.received != node.ledger.books.received
            || (last.is_behind && last.listing.time != all.time)
    });
    is_new.then_some(all)
}

/// Gives a turn to deadlines or to an end, if any is due.
pub(super) fn tick(cx: &mut NodeContext<'_>) -> Stored<()> {
    let conveyor_driver = cx.node.conveyor_driver();
    if conveyor_driver.ticks.is_out {
        return Ok(());
    }
    let stats = conveyor_driver.stats;
    let may_end = conveyor_driver.heeds_end && !stats.flushing && conveyor_driver.inbox.is_empty();
    let ends = may_end.then(|| cx.nodes().end_of_input(cx.id)).flatten();
    let awaited = cx.node.conveyor_driver().ticks.awaited.take().or_else(|| new_listing(cx));
    if stats.next_deadline > cx.now {
        cx.pass.wake_at(stats.next_deadline);
        if ends.is_none() && awaited.is_none() && !stats.flushing && stats.overdue == 0 {
            cx.node.conveyor_driver().ticks.holders = (None, None);
            return Ok(());
        }
    }
    if !has_capacity_for_products(cx) {
        cx.node.conveyor_driver().ticks.awaited = awaited;
        return Ok(());
    }

    let mut held = unapplied(cx)?;
    let is_in = |it: &Listing| held.watermark > it.time || held.watermark == NEVER;
    let (listing, awaited) = match awaited {
        Some(listing) if is_in(&listing) && !stats.flushing => (Some(listing), None),
        awaited => (None, awaited),
    };
    for &source in &cx.node.upstream {
        if let Some(driver) = cx.nodes()[source].driver.source() {
            held.hold(driver.puller.watermark(), source);
        }
    }
    if cx.node.conveyor_driver().settings.is_strict {
        held = Holdback::default();
    }
    let watermark = held.watermark.min(cx.input_time());
    let is_due = stats.next_deadline <= watermark;

    let node = &mut *cx.node;
    let (received, ticks) = (node.ledger.books.received, &mut node.conveyor_driver().ticks);
    (ticks.awaited, ticks.ending) = (awaited, ticks.ending.or(ends));
    ticks.holders = (held.keys_at, held.by.filter(|_| !is_due));
    let frees_keys = stats.overdue > 0 && !Arc::ptr_eq(&ticks.held_keys, &held.keys);
    if !(is_due || frees_keys || ends.is_some() || listing.is_some() || stats.flushing) {
        // What is held back is looked at again when something upstream moves.
        return Ok(());
    }
    (ticks.is_out, ticks.held_keys) = (true, held.keys.clone());
    give_turn(cx, JobPriority::Normal, move |conveyor, turn, _| {
        let mut acted_on = None;
        if let Some(listing) = listing {
            let is_behind = conveyor.handle_listing(&listing, &held.keys, turn)?;
            acted_on = Some(ActedOn { listing, received, is_behind });
        }
        if ends.is_some() {
            conveyor.handle_end(turn)?;
        }
        conveyor.handle_tick(watermark, &held.keys, turn).map(|()| Work::Tick(acted_on))
    });
    Ok(())
}

pub(super) fn handle_done(node: &mut Node, acted_on: Option<ActedOn>, report: &Report) {
    let ticks = &mut node.conveyor_driver().ticks;
    (ticks.is_out, ticks.acted_on) = (false, acted_on.or(ticks.acted_on.take()));
    if let Some(inflow) = ticks.ending.take_if(|_| !report.stats.flushing) {
        node.ledger.ended_at = inflow;
    }
}

impl Overview<'_> {
    /// What keeps a conveyor from ending builds whose deadlines are past.
    pub fn why_overdue(&self, node: &Node) -> Option<String> {
        let driver = node.driver.conveyor()?;
        let (keys_at, all_by) = driver.ticks.holders;
        let is_late = driver.stats.next_deadline < self.now - NOTABLE_DELAY;
        let all_by = all_by.filter(|&by| is_late && by != node.id);
        let holder = all_by.or(keys_at.filter(|_| driver.stats.overdue > 0));
        // A reload may have removed it since.
        let holder = &self.nodes[holder.filter(|it| node.upstream.contains(it))?];
        let (kind, name) = (holder.shown_kind(), holder.shown_name());
        // Two conveyors on a cycle could each be the other's holder.
        let problem = holder.driver.conveyor().is_none().then(|| self.state_of(holder).1).flatten();
        let cause = problem.map(|it| format!(": {it}")).unwrap_or_default();
        Some(match all_by {
            None => format!(
                "the deadlines of keys with messages at the {kind} `{name}` wait for those{cause}"
            ),
            Some(_) if holder.driver.source().is_some() => {
                format!("deadlines wait for the {kind} `{name}` to catch up{cause}")
            }
            Some(_) => format!(
                "deadlines wait for messages at the {kind} `{name}` that may be of any key{cause}"
            ),
        })
    }
}
