//! What the runtime asks about the input of a source or a looper.

use super::{Input, Kind, Node, SourceSpec, Tasks};
use crate::connector::Database;
use crate::engine::roles::Fault;
use crate::engine::settings::Memory;
use crate::message::Id;

impl Node {
    fn input(&self) -> Option<&Input> {
        if let Kind::Source(source) = &self.kind { Some(&source.input) } else { None }
    }

    pub fn reads_stdin(&self) -> bool {
        matches!(self.input(), Some(Input::Stdin(_)))
    }

    /// The patterns of the files that it reads, as the config has them.
    pub fn globs(&self) -> &[String] {
        if let Some(Input::Files { globs, .. }) = self.input() { globs } else { &[] }
    }

    /// Whether it says how far it has read, so that deadlines downstream wait for it.
    pub fn holds_deadlines(&self) -> bool {
        self.input().is_some_and(|input| !matches!(input, Input::Plugin(_)))
    }

    /// Whether its messages already have the key of the conveyor that it feeds.
    pub fn gives_conveyor_key(&self) -> bool {
        let Kind::Source(SourceSpec { input, naming, .. }) = &self.kind else { return false };
        naming.conveyor_key.is_some()
            && (matches!(input, Input::Files { .. } | Input::Stdin(_))
                || (matches!(input, Input::Http(_)) && naming.key.is_none()))
    }

    /// How long a source or a looper keeps ids, if its input can send one again.
    pub fn remember(&self) -> Option<Memory> {
        match (&self.kind, self.input()) {
            (Kind::Looper(looper), _) => Some(looper.remember),
            (_, Some(Input::Nats(spec))) => Some(spec.remember),
            (_, Some(Input::Http(spec))) => Some(spec.remember),
            _ => None,
        }
    }

    /// A job that asks the input whether `cursor` fits it, if the input can say. It blocks.
    pub fn cursor_check(
        &self,
        cursor: &str,
    ) -> Option<impl FnOnce() -> Result<(), Fault> + Send + use<>> {
        let Kind::Looper(looper) = &self.kind else { return None };
        let Tasks::Sql(spec) = &looper.tasks else { return None };
        let (spec, cursor) = (spec.clone(), cursor.to_owned());
        Some(move || spec.check_cursor(&cursor))
    }

    /// Identifies what it reads, if it keeps a position in that. The store has this id.
    pub fn input_id(&self) -> Option<Id> {
        let words = match &self.kind {
            Kind::Source(source) => match &source.input {
                Input::Files { base, globs, .. } => {
                    globs.iter().map(|glob| base.join(glob).display().to_string()).collect()
                }
                Input::Nats(spec) => {
                    let servers =
                        spec.nats.servers.iter().map(|it| format!("{}:{}", it.host(), it.port()));
                    let place =
                        [&spec.stream, &spec.subject].map(|it| it.clone().unwrap_or_default());
                    servers.chain(place).collect()
                }
                Input::Http(spec) => vec![spec.address.to_string(), spec.path.clone()],
                Input::Plugin(name) => vec![name.clone()],
                Input::Stdin(_) => return None,
            },
            Kind::Looper(looper) => match &looper.tasks {
                Tasks::Plugin(name) => vec![name.clone()],
                Tasks::Sql(spec) => match &spec.database {
                    Database::Sqlite(path) => vec![path.display().to_string(), spec.table.clone()],
                    // The login is left out, as its hash would be stored and a rotation would change it.
                    Database::Postgres(url) => {
                        let place = url.0.rsplit('@').next().and_then(|it| it.split('?').next());
                        vec![place.unwrap_or_default().to_owned(), spec.table.clone()]
                    }
                },
            },
            _ => return None,
        };
        Some(Id::of(words.join("\0")))
    }
}
