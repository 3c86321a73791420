//! What others ask about a node's connector.

use super::{Kind, Logic, Node, StageSpec};
use crate::connector::{Asks, ConveyorKey, CursorCheck, HttpSourceSpec, Input, Resource};
use crate::engine::settings::Memory;
use crate::message::Id;

impl Kind {
    /// What a source or a looper reads.
    pub fn input(&self) -> Option<&Input> {
        match self {
            Self::Source(source) => Some(&source.input),
            Self::Looper(looper) => Some(&looper.input),
            _ => None,
        }
    }
}

impl Node {
    pub fn input(&self) -> Option<&Input> {
        self.kind.input()
    }

    /// What the connector of a source, a looper, a stage or a sink uses.
    pub fn resources(&self) -> Vec<Resource<'_>> {
        match &self.kind {
            Kind::Sink(sink) => sink.destination.resources(),
            Kind::Stage(StageSpec { logic: Logic::Connector(stage), .. }) => stage.resources(),
            kind => kind.input().map(|input| input.resources()).unwrap_or_default(),
        }
    }

    /// What a stage asks about each message.
    pub fn stage_asks(&self) -> Option<Asks<'_>> {
        let Kind::Stage(StageSpec { logic: Logic::Connector(stage), .. }) = &self.kind else {
            return None;
        };
        stage.asks()
    }

    /// The type of a stage that asks something.
    pub fn calls(&self) -> Option<&'static str> {
        self.stage_asks().map(|asks| if matches!(asks, Asks::Server) { "http" } else { "sql" })
    }

    pub fn http_source(&self) -> Option<&HttpSourceSpec> {
        self.input()?.downcast()
    }

    pub fn reads_stdin(&self) -> bool {
        self.resources().contains(&Resource::Stdin)
    }

    pub fn reads_files(&self) -> bool {
        self.resources().iter().any(|resource| matches!(resource, Resource::ReadFiles { .. }))
    }

    /// The patterns of the files that it reads, as the config has them.
    pub fn globs(&self) -> &[String] {
        let globs = self.resources().into_iter().find_map(|resource| match resource {
            Resource::ReadFiles { globs, .. } => Some(globs),
            _ => None,
        });
        globs.unwrap_or_default()
    }

    /// What it listens to, if it is a source whose input has no end.
    pub fn endless(&self) -> Option<&'static str> {
        self.input()?.caps().endless
    }

    /// Whether it says how far it has read, so that deadlines downstream wait for it.
    pub fn holds_deadlines(&self) -> bool {
        self.input().is_some_and(|input| input.caps().holds_deadlines)
    }

    /// Whether its messages already have the key of the conveyor that it feeds.
    pub fn gives_conveyor_key(&self) -> bool {
        let Some((input, naming)) = self.input().zip(self.naming()) else { return false };
        naming.conveyor_key.is_some()
            && match input.caps().conveyor_key {
                ConveyorKey::Read => true,
                ConveyorKey::ReadUnlessOwnKey => naming.key.is_none(),
                ConveyorKey::Unread => false,
            }
    }

    /// How long a source or a looper keeps ids, if its input can send one again.
    pub fn remember(&self) -> Option<Memory> {
        let deduping = self.naming().filter(|naming| naming.dedupe.is_some());
        deduping.map(|naming| naming.remember).or(self.input()?.caps().remember)
    }

    /// Whether the ids of a source's messages come from a field, so that any may have been seen.
    pub fn dedupes(&self) -> bool {
        self.naming().is_some_and(|naming| naming.dedupe.is_some())
    }

    /// A job that asks the input whether `cursor` fits it, if the input can say. It blocks.
    pub fn cursor_check(&self, cursor: &str) -> Option<CursorCheck> {
        self.input()?.cursor_check(cursor)
    }

    /// Identifies what it reads, if it keeps a position in that. The store has this id.
    pub fn input_id(&self) -> Option<Id> {
        Some(Id::of(self.input()?.identity()?.join("\0")))
    }
}
