//! Scrap, and looks into shared nodes. They go through this host's own core and then through each
//! partition in turn.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::{FutureExt, try_join_all};

use super::{Answered, Routable, shared};
use crate::cluster::Cluster;
use crate::cluster::calls::Remote;
use crate::cluster::lane::LogLane;
use crate::config::{Kind, Node};
use crate::engine::conveyor::{BuildPage, BuildSearch};
use crate::message::Millis;
use crate::runtime::ops::*;
use crate::runtime::{Error, PROXY_SUFFIX, Pending};

/// A page of builds goes on from a partition, counted from 1, and in the bits below this, from a
/// build in it.
const PARTITION_SHIFT: u32 = 42;

impl Cluster {
    /// Where the chosen scrap can be, in order. 0 is this host, and a partition is its number and 1.
    fn places(&self, filter: &ScrapFilter) -> Vec<u32> {
        let (graph, all) = (self.graph(), 1..=self.spec.partitions);
        let node = filter.node.as_deref().and_then(|name| graph.node(name));
        match (node.map(|node| (&node.kind, node)), &filter.key) {
            (Some((Kind::Source(_) | Kind::Looper(_) | Kind::Retry(_), node)), _)
                if !node.singleton =>
            {
                vec![0]
            }
            (Some((Kind::Conveyor(_), node)), Some(key)) if node.shared => {
                vec![0, self.partition_of(key) + 1]
            }
            _ => [0].into_iter().chain(all).collect(),
        }
    }

    fn at<R: Remote>(&self, place: u32, request: R, repeats: bool) -> Answered<R::Reply> {
        match place.checked_sub(1).map(|number| &self.lanes[number as usize]) {
            Some(lane) if repeats => lane.ask(&request),
            Some(lane) => lane.order(&request),
            None => self.host.send_here(request).boxed(),
        }
    }

    /// The name is checked here first, as a partition has only some of the nodes.
    fn order_everywhere<R: Remote + Clone>(
        self: &Arc<Self>,
        filter: &ScrapFilter,
        request: R,
        plus: fn(R::Reply, R::Reply) -> R::Reply,
    ) -> Pending<R::Reply> {
        let (this, places) = (self.clone(), self.places(filter));
        let own = self.at(0, request.clone(), false);
        let counts =
            Vec::from_iter(places[1..].iter().map(|&it| this.at(it, request.clone(), false)));
        self.answer(async move {
            let own = own.await?;
            Ok(try_join_all(counts).await?.into_iter().fold(own, plus))
        })
    }
}

impl Routable for ListScrap {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<ScrapStep> {
        let (here, places) = (self.from.place(), cluster.places(&self.filter));
        if !places.contains(&here) {
            return Pending::ready(Ok(ScrapStep::default()));
        }
        let after =
            places.into_iter().find(|&place| place > here).map(|it| ScrapCursor::default().at(it));
        let step = cluster.at(here, self, true);
        cluster.answer(async move {
            let step = step.await?;
            Ok(ScrapStep { next: step.next.map(|next| next.at(here)).or(after), ..step })
        })
    }
}

impl Routable for DropScrap {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<usize> {
        cluster.order_everywhere(&self.filter.clone(), self, |a, b| a + b)
    }
}

impl Routable for ReplayScrap {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Replayed> {
        let Self { filter, corrections: Some(mut corrections), reopen, is_dry_run } = self else {
            return cluster.order_everywhere(&self.filter.clone(), self, Replayed::plus);
        };
        // Each place is to be given just the corrections of what it has, and none unless all are found.
        let this = cluster.clone();
        cluster.answer(async move {
            let mut shares = Vec::new();
            for place in this.places(&filter) {
                let (mut found, mut next) = (BTreeSet::new(), Some(ScrapCursor::default()));
                while let Some(from) = next {
                    let list =
                        ListScrap { filter: filter.clone(), from, newest: false, page: None };
                    let step = this.at(place, list, true).await?;
                    found.extend(step.runs.iter().flat_map(ScrapRun::packed).map(|it| it.id));
                    next = step.next;
                }
                let share: Corrections =
                    corrections.extract_if(.., |id, _| found.contains(id)).collect();
                shares.extend((!share.is_empty()).then_some((place, share)));
            }
            if let Some(id) = corrections.keys().next() {
                return Err(Error::not_found(format!("there is no scrap {id}")));
            }
            let replays = shares.into_iter().map(|(place, share)| {
                this.at(
                    place,
                    Self { filter: filter.clone(), corrections: Some(share), reopen, is_dry_run },
                    false,
                )
            });
            Ok(try_join_all(replays).await?.into_iter().fold(Replayed::default(), Replayed::plus))
        })
    }
}

impl Routable for Explain {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Self::Reply> {
        match cluster.has_conveyor(&self.conveyor) {
            true => cluster.answer(cluster.lane_of(&self.key).ask(&self)),
            false => cluster.host.send_here(self),
        }
    }
}

impl Routable for SearchBuilds {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<BuildPage> {
        if !cluster.has_conveyor(&self.conveyor) {
            return cluster.host.send_here(self);
        }
        let cluster = cluster.clone();
        cluster.clone().answer(async move {
            let ask = |lane: &Arc<LogLane>, since, from| {
                let search = BuildSearch { from, ..self.search.clone() };
                lane.ask(&SearchShare { whole: Self { search, ..self.clone() }, since })
            };
            let serial = self.search.from % (1 << PARTITION_SHIFT);
            let home = ((self.search.from >> PARTITION_SHIFT) as usize).checked_sub(1);
            let since = match home.and_then(|it| cluster.lanes.get(it)) {
                Some(lane) => ask(lane, None, serial).await?.since,
                None => Millis::MIN,
            };
            // Builds of one time are in the order of their partitions.
            let shares = cluster.lanes.iter().enumerate().map(|(number, lane)| {
                let from = match Some(number).cmp(&home) {
                    Ordering::Less => u64::MAX,
                    Ordering::Equal => serial,
                    Ordering::Greater => 0,
                };
                ask(lane, Some(since), from)
            });
            let (mut all, mut matched) = (Vec::new(), 0);
            for (number, share) in (1_u64..).zip(try_join_all(Vec::from_iter(shares)).await?) {
                matched += share.matched;
                let builds = share.builds.into_iter();
                all.extend(
                    builds.map(|(time, serial, it)| (time, number << PARTITION_SHIFT | serial, it)),
                );
            }
            all.sort_by_key(|&(time, place, _)| (time, place));
            let next = all.get(self.max).map(|it| it.1);
            Ok(BuildPage {
                builds: all.into_iter().take(self.max).map(|it| it.2).collect(),
                matched,
                next,
            })
        })
    }
}

impl Routable for ListHeld {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Vec<Held>> {
        if let Some(lane) = cluster.queue_lane(&self.node) {
            return cluster.answer(lane.ask(&self));
        } else if !cluster.has_conveyor(&self.node) && !self.node.ends_with(PROXY_SUFFIX) {
            return cluster.host.send_here(self);
        }
        let max = self.max;
        cluster.ask_all(
            |lane| lane.ask(&self),
            move |all| all.into_iter().flatten().take(max).collect(),
        )
    }
}

impl Routable for ListNeighbours {
    /// A product is in its partition's proxy for a node until some host has finished with it.
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Vec<Neighbour>> {
        let (graph, name) = (cluster.graph(), &self.conveyor);
        let Some(here) = shared(&graph, name).filter(|_| cluster.has_conveyor(name)) else {
            return cluster.host.send_here(self);
        };
        let (upstream, mut after) = (graph.upstream_of(name), graph.reached_from(name, |_| true));
        let is_before = |node: &&Node| upstream.contains(&*node.name) && !after.contains(node);
        let mut before = Vec::from_iter(graph.nodes.iter().filter(is_before));
        after.retain(|node| node.name != *name);
        // A node has more ancestors than any that sends to it.
        for nodes in [&mut before, &mut after] {
            nodes.sort_by_cached_key(|node| graph.upstream_of(&node.name).len());
        }
        let mut all = Vec::from_iter(before.into_iter().map(|it| Neighbour::of(it, Side::Before)));
        all.push(Neighbour::of(here, Side::Here));
        for own in after.into_iter().map(|node| Neighbour::of(node, Side::After)) {
            let name = own.name.clone() + PROXY_SUFFIX;
            let proxy = Neighbour { name, is_hidden: true, settings: None, ..own.clone() };
            all.extend([proxy, own]);
        }
        Pending::ready(Ok(all))
    }
}

impl Cluster {
    /// Asks the core in which `node` would have messages of `key`.
    fn look_for<R: Remote>(&self, node: &str, key: &str, request: R) -> Pending<R::Reply> {
        let is_keyed = self.has_conveyor(node) || node.ends_with(PROXY_SUFFIX);
        match self.queue_lane(node).or(is_keyed.then(|| self.lane_of(key))) {
            Some(lane) => self.answer(lane.ask(&request)),
            None => self.host.send_here(request),
        }
    }
}

impl Routable for ReadHeld {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<HeldPage> {
        cluster.look_for(&self.node, &self.key, self.clone())
    }
}

impl Routable for Diagnose {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Self::Reply> {
        cluster.look_for(&self.node, &self.key, self.clone())
    }
}

impl Routable for OpenTap {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Tapping> {
        match shared(&cluster.graph(), &self.node) {
            Some(node) => Pending::ready(Err(Error::invalid(format!(
                "`{}` is shared, so its messages pass on other hosts; tap a node before or after it",
                node.name
            )))),
            None => cluster.host.send_here(self),
        }
    }
}
