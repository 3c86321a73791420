//! Finds all that the host has of one key.
//!
//! It goes through the nodes in the order that messages flow, so one that moves meanwhile may be
//! seen twice, but is not overtaken. The core only hands out batches, which are searched here.

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::Conveyor;
use crate::Client;
use crate::engine::conveyor::{BuildPage, BuildSearch, BuildView, Ending, Standing, name_parts};
use crate::engine::settings::ConveyorSettings;
use crate::message::share::{Share, original_key};
use crate::message::{Batch, Reason, SCRAP_PROPERTY, Scrap, ScrapBrief};
use crate::runtime::ops::{
    Diagnose, Explain, ListNeighbours, Neighbour, ReadHeld, SearchBuilds, Side,
};
use crate::runtime::{Error, Handle, NodeKind, Pending, replay_key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyState {
    Open,
    Closed,
    /// It has no build, and parts of it are on their way.
    Waiting,
    /// It has had no build, or that ended longer ago than the conveyor remembers.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Holding {
    Messages,
    /// An open build of another conveyor.
    Build,
    Scrap,
}

/// Something of a key that a node has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Whereabouts {
    pub node: String,
    pub kind: NodeKind,
    pub side: Side,
    pub holds: Holding,
    /// How many messages, parts of the build, or pieces of scrap.
    pub count: u64,
    /// What keeps it there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The command that has it go on, once the cause is put right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mend: Option<String>,
    /// The latest piece.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scrap: Option<ScrapBrief>,
}

/// What has become of a key.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Why {
    pub conveyor: String,
    pub key: String,
    pub state: KeyState,
    /// All this in a sentence.
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<BuildView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// In the order that messages flow.
    pub places: Vec<Whereabouts>,
    /// Its build made a product, and no node after the conveyor has the key any more.
    pub delivered: bool,
}

struct Search<'a> {
    handle: &'a Handle,
    key: &'a str,
    /// Those of the conveyor that is asked, if one is.
    settings: Option<&'a ConveyorSettings>,
}

impl Search<'_> {
    /// The indexes of the messages of the key. A part may have that only in its value as yet.
    fn find(&self, batch: &Batch, side: Side) -> Vec<usize> {
        let field = self.settings.and_then(|it| it.key.as_ref());
        let keyed = batch.keyed_by(field.filter(|_| side == Side::Before));
        let batch = keyed.as_ref().unwrap_or(batch);
        let is_of_split = side != Side::After && self.settings.is_some_and(|it| it.gathers());
        let is_named = side != Side::After && !is_of_split;
        let named = self.settings.filter(|_| is_named).and_then(|it| name_parts(batch, it));
        let messages = named.as_ref().unwrap_or(batch).iter().enumerate();
        let found = messages.filter(|(_, message)| {
            let build = Share::build_of(message).filter(|_| is_of_split);
            build.map_or([message.key; 2], |it| [it, original_key(it)]).contains(&self.key)
                && !message.is_errand()
                && (side != Side::After || message.properties.get(SCRAP_PROPERTY).is_none())
        });
        found.map(|(index, _)| index).collect()
    }

    async fn messages(&self, node: &Neighbour) -> Result<Option<Whereabouts>, Error> {
        let (mut from, mut end, mut first, mut count) = (0, u64::MAX, None, 0);
        while from < end {
            let page = self
                .handle
                .send(ReadHeld { node: node.name.clone(), from, key: self.key.to_owned() })
                .await?;
            let found = self.find(&page.pieces.join(), node.side);
            first = first.or(found.first().map(|&index| page.seqs[index]));
            count += found.len() as u64;
            end = end.min(page.end);
            from = page.seqs.last().map_or(end, |last| last + 1);
        }
        let Some(seq) = first else { return Ok(None) };
        let (problem, mend) = self
            .handle
            .send(Diagnose { node: node.name.clone(), seq, key: self.key.to_owned() })
            .await?;
        Ok(Some(Whereabouts { problem, mend, ..node.holding(Holding::Messages, count) }))
    }

    async fn scrap(&self, node: &Neighbour) -> Result<Option<Whereabouts>, Error> {
        let all = Client::of(self.handle).scrap().node(&node.name);
        let chosen = if node.side == Side::Before { all } else { all.key(self.key) };
        let count = async |(count, latest), (_, scrap): (String, Scrap)| {
            let is_of_key =
                node.side == Side::Here || !self.find(&scrap.messages, node.side).is_empty();
            Ok(if is_of_key { (count + 1, Some(scrap)) } else { (count, latest) })
        };
        let (count, latest) = chosen.stream().try_fold((0, None), count).await?;
        Ok(latest.map(|scrap: Scrap| Whereabouts {
            problem: Some(scrap.error.clone()),
            mend: Some(match scrap.key == self.key {
                _ if scrap.reason == Reason::Malformed => {
                    format!("host scrap replay {} --value CORRECTED", scrap.id)
                }
                true => replay_key(&node.name, self.key),
                false => format!("host scrap replay {}", scrap.id),
            }),
            scrap: Some(scrap.brief(&node.name)),
            ..node.holding(Holding::Scrap, count)
        }))
    }
}

impl Neighbour {
    fn holding(&self, holds: Holding, count: u64) -> Whereabouts {
        let (node, kind, side) = (self.name.clone(), self.kind, self.side);
        Whereabouts { node, kind, side, holds, count, problem: None, mend: None, scrap: None }
    }

    fn building(&self, build: &BuildView) -> Whereabouts {
        let problem = Some(format!("it is ready when {}", build.ready));
        Whereabouts { problem, ..self.holding(Holding::Build, build.brief.parts.into()) }
    }
}

impl Whereabouts {
    fn in_words(&self) -> String {
        let Self { node, kind, .. } = self;
        match self.holds {
            Holding::Messages => format!("waits in the {kind} `{node}`"),
            Holding::Build => format!("is in an open build of `{node}`"),
            Holding::Scrap => format!("is scrap at `{node}`"),
        }
    }
}

/// Where a product has got to, and whether that is out of the host.
fn fate(places: &[Whereabouts], nodes: &[Neighbour]) -> (String, bool) {
    let is_unclaimed = |scrap: &ScrapBrief| scrap.reason == Reason::Unclaimed;
    let holder = places.iter().find(|place| match place.side {
        Side::Before => false,
        Side::Here => place.scrap.as_ref().is_some_and(is_unclaimed),
        Side::After => true,
    });
    let mut after = nodes.iter().filter(|node| node.side == Side::After && !node.is_hidden);
    let has_own_key = |node: &&Neighbour| node.settings.iter().any(|it| it.key.is_some());
    let gone = "has been delivered or taken";
    if let Some(place) = holder {
        (place.in_words(), false)
    } else if let Some(Neighbour { name, .. }) = after.clone().find(has_own_key) {
        (format!("has gone on to `{name}`, which goes by a key of its own"), false)
    } else if let Some(Neighbour { name, .. }) = after.find(|it| it.kind == NodeKind::Stage) {
        (format!("{gone}, unless a stage such as `{name}` dropped it or changed its key"), true)
    } else {
        (gone.to_owned(), true)
    }
}

impl Why {
    fn new(
        (conveyor, key): (&str, &str),
        standing: Standing,
        places: Vec<Whereabouts>,
        nodes: &[Neighbour],
    ) -> Self {
        let earlier = || places.iter().filter(|place| place.side != Side::After);
        let (mut build, mut ending, mut delivered) = (None, None, false);
        let (state, summary) = match standing {
            Standing::Open(open) => {
                let wants = match build.insert(*open) {
                    open if open.brief.missing.is_empty() => {
                        format!("is ready when {}", open.ready)
                    }
                    open => format!("lacks `{}`", open.brief.missing.join("`, `")),
                };
                let surplus = build.iter().flat_map(|it| &it.brief.surplus);
                let surplus =
                    String::from_iter(surplus.map(|(label, count)| match (&**label, count) {
                        ("", 1) => "; it has 1 part too many".to_owned(),
                        ("", _) => format!("; it has {count} parts too many"),
                        _ => format!("; it has {count} of `{label}` too many"),
                    }));
                let deadline =
                    build.as_ref().and_then(|it| it.brief.deadline.as_ref()?.parse().ok());
                let is_past =
                    |now| deadline.is_some_and(|it: jiff::Timestamp| it.as_millisecond() <= now);
                let here = nodes.iter().find(|node| node.side == Side::Here);
                let held =
                    here.and_then(|node| node.overdue.as_ref()).filter(|(now, _)| is_past(*now));
                let held = held
                    .map(|(_, why)| format!("; its deadline is past, but {why}"))
                    .unwrap_or_default();
                (KeyState::Open, format!("its build is open, and {wants}{surplus}{held}"))
            }
            Standing::Closed(how) => {
                let mut summary = format!("its build {}", ending.insert(how));
                if how.has_product() {
                    let whither;
                    (whither, delivered) = fate(&places, nodes);
                    summary += &format!("; the product {whither}");
                    let is_other_split =
                        |it: &ScrapBrief| it.key != key && original_key(&it.key) == key;
                    if earlier().any(|it| it.scrap.as_ref().is_some_and(is_other_split)) {
                        summary += "; another split of the key is scrap";
                    }
                } else if earlier().any(|it| it.side == Side::Here && it.holds == Holding::Scrap) {
                    summary += ", and its parts are scrap";
                }
                (KeyState::Closed, summary)
            }
            Standing::Unknown => {
                let waiting = earlier().find(|place| place.holds == Holding::Messages);
                match (waiting, places.first()) {
                    (Some(it), _) => (
                        KeyState::Waiting,
                        format!("it has no build yet; a part {}", it.in_words()),
                    ),
                    (_, Some(it)) => (
                        KeyState::Unknown,
                        format!("it has no build; some of it {}", it.in_words()),
                    ),
                    _ => {
                        let cause =
                            "no part has come, or its build ended longer ago than `remember`";
                        (KeyState::Unknown, format!("the host has nothing of it: {cause}"))
                    }
                }
            }
        };
        let (conveyor, key) = (conveyor.to_owned(), key.to_owned());
        Self { conveyor, key, state, summary, build, ending, places, delivered }
    }
}

impl Conveyor {
    /// What has become of a key: its build, or how that ended, and each node that has its parts,
    /// its product or its scrap. It reads all that waits before and after the conveyor.
    pub async fn why(&self, key: &str) -> Result<Why, Error> {
        if key.is_empty() {
            return Err(Error::invalid("the question needs the key of a build; give it an id"));
        }
        let nodes = self.handle.send(ListNeighbours { conveyor: self.name.to_string() }).await?;
        let here = nodes.iter().find(|node| node.side == Side::Here);
        let settings = here.and_then(|node| node.settings.as_ref());
        let search = Search { handle: &self.handle, key, settings };
        let (mut standing, mut places) = (Standing::Unknown, Vec::new());
        for node in &nodes {
            places.extend(search.messages(node).await?);
            if node.settings.is_some() {
                let explain = Explain { conveyor: node.name.clone(), key: key.to_owned() };
                match self.handle.send(explain).await? {
                    own if node.side == Side::Here => standing = own,
                    Standing::Open(build) => places.push(node.building(&build)),
                    _ => {}
                }
            }
            if !node.is_hidden {
                places.extend(search.scrap(node).await?);
            }
        }
        Ok(Why::new((&self.name, key), standing, places, &nodes))
    }

    /// The oldest `max` open builds that `search` chooses, without their parts.
    pub fn builds(&self, search: BuildSearch, max: usize) -> Pending<BuildPage> {
        self.handle.send(SearchBuilds { conveyor: self.name.to_string(), search, max })
    }
}

impl Client {
    /// Each node of the config that has messages, a build or scrap of a key. It reads all that waits.
    pub async fn locate(&self, key: &str) -> Result<Vec<Whereabouts>, Error> {
        if key.is_empty() {
            return Err(Error::invalid("give the `key` to look for"));
        }
        let (graph, mut places) = (self.handle.graph(), Vec::new());
        for node in &Vec::from_iter(graph.flow().map(|node| Neighbour::of(node, Side::Here))) {
            let search = Search { handle: &self.handle, key, settings: node.settings.as_ref() };
            places.extend(search.messages(node).await?);
            let explain = Explain { conveyor: node.name.clone(), key: key.to_owned() };
            if node.settings.is_some()
                && let Standing::Open(build) = self.handle.send(explain).await?
            {
                places.push(node.building(&build));
            }
            places.extend(search.scrap(node).await?);
        }
        Ok(places)
    }
}
