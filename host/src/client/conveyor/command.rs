use std::collections::BTreeMap;

use futures_util::TryFutureExt;

use super::{Draft, Keys, Listing};
use crate::engine::conveyor::{Action, Commanded, Memento, Peek, Target};
use crate::message::Id;
use crate::runtime::Pending;
use crate::runtime::ops::Command;

impl Draft {
    pub(crate) fn command(&self, action: Action) -> Pending<Commanded> {
        self.command_at(self.target(), action)
    }

    pub(super) fn command_at(&self, target: Target, action: Action) -> Pending<Commanded> {
        let (conveyor, if_version) = (self.conveyor.name.to_string(), self.if_version.clone());
        self.conveyor.handle.send(Command { conveyor, id: Id::fresh(), target, action, if_version })
    }
}

/// The commands that are the same for one build and for many. `$matched` makes their answer.
macro_rules! shared_commands {
    ($loader:ident, $answer:ty, $matched:expr) => {
        impl $loader {
            fn act(&self, action: Action) -> answer!($answer) {
                self.draft.command(action).map_ok(|answer| $matched(answer.matched))
            }

            /// Makes scrap of the build, and fails its futures.
            pub fn cancel(&self) -> answer!($answer) {
                self.act(Action::Cancel)
            }

            /// Has the build's time run out now: its timeout hook runs, and then `on_timeout`.
            pub fn timeout(&self) -> answer!($answer) {
                self.act(Action::Timeout)
            }

            /// Gives the build this loader's deadline and creation time. With neither, it has no
            /// deadline any more.
            pub fn reschedule(&self) -> answer!($answer) {
                self.act(Action::Reschedule(self.draft.timing))
            }

            /// Has no limit end the build before this loader's deadline. It never shortens.
            pub fn extend(&self) -> answer!($answer) {
                self.act(Action::Extend(self.draft.timing))
            }

            /// Makes scrap of the build with this error, which its futures get too.
            pub fn complete_exceptionally(&self, error: &str) -> answer!($answer) {
                self.act(Action::Fail(error.to_owned()))
            }

            pub fn add_property(&self, name: &str, value: &str) -> answer!($answer) {
                self.add_properties(BTreeMap::from([(name.to_owned(), value.to_owned())]))
            }

            pub fn add_properties(&self, properties: BTreeMap<String, String>) -> answer!($answer) {
                self.act(Action::AddProperties(properties))
            }

            /// Shows `consumer` the build as it stands.
            pub fn peek_with<F: FnMut(Peek)>(&self, consumer: F) -> answer!($answer, F) {
                let listing = Listing::start(&self.draft, Action::Peek);
                listing.feed(|step| step.peeks, consumer).map_ok($matched)
            }

            /// Gives `consumer` the build's key.
            pub fn peek_id<F: FnMut(String)>(&self, consumer: F) -> answer!($answer, F) {
                let listing = Listing::start(&self.draft, Action::Ids);
                listing.feed(|step| step.keys, consumer).map_ok($matched)
            }

            /// Gives `consumer` a copy of the build.
            pub fn memento_with<F: FnMut(Memento)>(&self, consumer: F) -> answer!($answer, F) {
                let listing = Listing::start(&self.draft, Action::Memento);
                listing.feed(|step| step.mementos, consumer).map_ok($matched)
            }

            /// Aims at the build of this key.
            #[must_use]
            pub fn id(&self, key: impl std::fmt::Display) -> CommandLoader {
                CommandLoader { draft: self.with(|it| it.draft.aim(&key.to_string(), None)).draft }
            }

            /// Aims at every open build, in place of any id.
            #[must_use]
            pub fn foreach(&self) -> MultiKeyCommandLoader {
                self.foreach_in(Keys::all())
            }

            /// Aims at the open builds that `keys` chooses, in place of any id.
            #[must_use]
            pub fn foreach_in(&self, keys: Keys) -> MultiKeyCommandLoader {
                MultiKeyCommandLoader {
                    draft: self.with(|it| it.draft.aim("", Some(keys.0))).draft,
                }
            }
        }
    };
}

/// Sends a command about one build, ahead of the parts that wait. `false` or `None` means that the
/// key has no open build.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let config = "data = false\n[conveyors.orders]\nready = { labels = ['order', 'payment'] }";
/// # let host = millrace::Setup::parse(config, ".")?.start().await?;
/// # let conveyor = host.conveyor("orders")?;
/// conveyor.part().id(7).label("order").value("{}").place().await?;
/// let build = conveyor.command().id(7);
/// assert_eq!(build.peek().await?.unwrap().missing, ["payment"]);
/// assert!(build.cancel().await?);
/// assert!(!build.check().await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct CommandLoader {
    pub(super) draft: Draft,
}

loader!(CommandLoader = command: timing);
shared_commands!(CommandLoader, bool, |matched: usize| matched > 0);

impl CommandLoader {
    /// Opens the build, even of a closed key. One that is open is left as it is.
    pub fn create(&self) -> answer!(bool) {
        self.act(Action::Create { builder: None, timing: self.draft.timing })
    }

    /// The same, with this builder plugin of the config in place of the conveyor's.
    pub fn create_with(&self, plugin: &str) -> answer!(bool) {
        self.act(Action::Create { builder: Some(plugin.to_owned()), timing: self.draft.timing })
    }

    /// Has a command fail with [`Conflict`](crate::Error::Conflict) unless the build is still as a
    /// [`peek`](Self::peek) of this version showed it.
    #[must_use]
    pub fn if_version(&self, version: &str) -> Self {
        self.with(|it| it.draft.if_version = Some(version.to_owned()))
    }

    /// Fails if the builder would not take this part, or it would be one too many. It adds nothing.
    pub fn check_part<V: Into<Vec<u8>>>(&self, label: &str, value: V) -> answer!(bool, V) {
        self.act(Action::CheckPart { label: label.to_owned(), value: value.into() })
    }

    /// Whether the build is open.
    pub fn check(&self) -> answer!(bool) {
        self.act(Action::Check)
    }

    /// Ends the build with this product, ready or not.
    pub fn complete<V: Into<Vec<u8>>>(&self, product: V) -> answer!(bool, V) {
        self.act(Action::Complete(product.into()))
    }

    /// The build as it stands, with its product so far.
    pub fn peek(&self) -> answer!(Option<Peek>) {
        self.draft.command(Action::Peek).map_ok(|mut answer| answer.peeks.pop())
    }

    /// A copy of the build that restores on any host.
    pub fn memento(&self) -> answer!(Option<Memento>) {
        self.draft.command(Action::Memento).map_ok(|mut answer| answer.mementos.pop())
    }

    /// Puts a copy back, under this loader's id or else its own, in place of any open build.
    pub fn restore(&self, memento: Memento) -> answer!(bool) {
        let aimed =
            if self.draft.template.key.is_empty() { self.id(&memento.key) } else { self.clone() };
        aimed.act(Action::Restore(Box::new(memento)))
    }

    /// See [`Conveyor::suspend`](crate::Conveyor::suspend).
    pub fn suspend(&self) -> Pending<bool> {
        self.draft.conveyor.suspend()
    }

    /// See [`Conveyor::resume`](crate::Conveyor::resume).
    pub fn resume(&self) -> Pending<bool> {
        self.draft.conveyor.resume()
    }
}

/// Sends a command about many builds. A number in its answer is how many it found.
///
/// ```
/// # async fn example(conveyor: millrace::Conveyor) -> Result<(), millrace::Error> {
/// let cancelled = conveyor.command().foreach_in(millrace::Keys::glob("test-*")).cancel().await?;
/// # Ok(()) }
/// ```
///
/// It has no `create` or `check`, which are about one key:
///
/// ```compile_fail,E0599
/// # async fn example(conveyor: millrace::Conveyor) {
/// conveyor.command().foreach().create().await;
/// # }
/// ```
///
/// ```compile_fail,E0599
/// # async fn example(conveyor: millrace::Conveyor) {
/// conveyor.command().foreach().check().await;
/// # }
/// ```
#[derive(Clone)]
pub struct MultiKeyCommandLoader {
    draft: Draft,
}

loader!(MultiKeyCommandLoader: timing);
shared_commands!(MultiKeyCommandLoader, usize, std::convert::identity);

impl MultiKeyCommandLoader {
    /// The builds as they stand, oldest first. [`peek_with`](Self::peek_with) holds a few at a time.
    pub fn peek(&self) -> answer!(Vec<Peek>) {
        self.draft.command(Action::Peek).map_ok(|answer| answer.peeks)
    }

    /// Their keys, oldest first.
    pub fn ids(&self) -> answer!(Vec<String>) {
        self.draft.command(Action::Ids).map_ok(|answer| answer.keys)
    }

    /// A copy of each, oldest first. [`memento_with`](Self::memento_with) holds a few at a time.
    pub fn memento(&self) -> answer!(Vec<Memento>) {
        self.draft.command(Action::Memento).map_ok(|answer| answer.mementos)
    }
}
