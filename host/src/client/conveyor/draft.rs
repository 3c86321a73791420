//! What every loader gathers, and the methods that several share.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Conveyor, Receipt};
use crate::client::item::{Item, Template};
use crate::config::Kind;
use crate::engine::conveyor::{ControlOp, Envelope, KeyTest, Product, Selector, Target, Timing};
use crate::message::{Millis, millis};
use crate::runtime::ops::PlaceParts;
use crate::runtime::{Pending, Reply, channel};

/// A moment: a [`SystemTime`], or milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub(super) Millis);

impl From<i64> for Time {
    fn from(epoch_millis: i64) -> Self {
        Self(epoch_millis)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(
            time.duration_since(SystemTime::UNIX_EPOCH)
                .map_or_else(|before| -millis(before.duration()), millis),
        )
    }
}

/// Chooses among the open builds, by key.
#[derive(Clone, Debug)]
pub struct Keys(pub(super) Selector);

impl Keys {
    pub fn all() -> Self {
        Self(Selector::All)
    }

    /// Those that match a glob such as `eu-*`.
    pub fn glob(pattern: &str) -> Self {
        Self(Selector::Glob(pattern.to_owned()))
    }

    /// Those that a key-filter plugin of the config accepts.
    pub fn plugin(name: &str) -> Self {
        Self(Selector::Plugin(name.to_owned()))
    }

    /// Those that pass a test. If the process ends before a part's turn, the part becomes scrap.
    pub fn filter(test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self(Selector::Closure(Some(KeyTest(Arc::new(test)))))
    }
}

#[derive(Clone)]
pub(crate) struct Draft {
    pub conveyor: Conveyor,
    pub template: Template,
    /// With this, the template has no key.
    pub each: Option<Selector>,
    pub priority: i64,
    pub timing: Timing,
    /// As in [`PlaceParts`].
    pub is_remote: bool,
    /// The version that a command's build must have.
    pub if_version: Option<String>,
}

impl Draft {
    pub fn new(conveyor: &Conveyor) -> Self {
        Self {
            conveyor: conveyor.clone(),
            template: Template::default(),
            each: None,
            priority: 0,
            timing: Timing::default(),
            is_remote: false,
            if_version: None,
        }
    }

    pub fn aim(&mut self, key: &str, each: Option<Selector>) {
        (self.template.key, self.each) = (key.into(), each);
    }

    pub fn target(&self) -> Target {
        self.each.clone().map_or_else(|| Target::Key(self.template.key.to_string()), Target::Each)
    }

    pub fn place(
        &self,
        op: ControlOp,
        items: impl IntoIterator<Item: Item>,
        product: Reply<Product>,
    ) -> Receipt {
        let Conveyor { handle, name } = &self.conveyor;
        let graph = handle.graph();
        let fields = match (graph.node(name).map(|node| &node.kind), &op) {
            (Some(Kind::Conveyor(settings)), ControlOp::Part) => {
                [settings.key.as_ref(), settings.label.as_ref()]
            }
            _ => [None, None],
        };
        let envelope = Envelope { op, priority: self.priority, timing: self.timing };
        match self.template.offer(name, &envelope.encode(), fields, items) {
            Ok(offer) => Receipt::of(|applied| {
                let (conveyor, is_remote) = (name.to_string(), self.is_remote);
                handle.send(PlaceParts { conveyor, offer, envelope, applied, product, is_remote })
            }),
            Err(error) => {
                product.send(Err(error.clone()));
                Receipt::refused(error)
            }
        }
    }

    pub fn place_for_product(&self, op: ControlOp) -> Pending<Product> {
        let (reply, product) = channel();
        drop(self.place(op, [""], reply));
        product
    }
}

/// Gives a loader, which has a `draft`, the named methods. `$make` is the conveyor's accessor.
macro_rules! loader {
    ($loader:ident = $make:ident: $($method:ident),*) => {
        impl $loader {
            /// This loader of a conveyor of any running host.
            pub fn by_conveyor_name(name: &str) -> Result<Self, $crate::Error> {
                $crate::Conveyor::by_name(name).map(|conveyor| conveyor.$make())
            }

            /// Supplies this loader of a conveyor that need not exist yet.
            pub fn lazy_supplier(name: &str) -> $crate::Lazy<Self> {
                $crate::Lazy::new(name, $crate::Conveyor::$make)
            }
        }
        loader!($loader: $($method),*);
    };
    ($loader:ident: $($method:ident),*) => {
        impl $loader {
            fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
                let mut copy = self.clone();
                change(&mut copy);
                copy
            }

            $(loader!(@$method);)*
        }
    };
    (@id) => {
        /// Aims at the build of this key, in place of any `foreach`.
        #[must_use]
        pub fn id(&self, key: impl std::fmt::Display) -> Self {
            self.with(|it| it.draft.aim(&key.to_string(), None))
        }
    };
    (@foreach) => {
        /// Aims at every open build, in place of any id.
        #[must_use]
        pub fn foreach(&self) -> Self {
            self.foreach_in($crate::Keys::all())
        }

        /// Aims at the open builds that `keys` chooses, in place of any id.
        #[must_use]
        pub fn foreach_in(&self, keys: $crate::Keys) -> Self {
            self.with(|it| it.draft.aim("", Some(keys.0)))
        }
    };
    (@content) => {
        #[must_use]
        pub fn label(&self, label: &str) -> Self {
            self.with(|it| it.draft.template.label = label.into())
        }

        #[must_use]
        pub fn value(&self, value: impl AsRef<[u8]>) -> Self {
            self.with(|it| it.value = value.as_ref().into())
        }
    };
    (@timing) => {
        /// Sets the deadline this long after the creation time, or else after the sending.
        #[must_use]
        pub fn ttl(&self, ttl: std::time::Duration) -> Self {
            self.with(|it| (it.draft.timing.ttl, it.draft.timing.expires) = (Some($crate::message::millis(ttl)), None))
        }

        /// Sets the deadline. One that is past is refused.
        #[must_use]
        pub fn expiration_time(&self, time: impl Into<$crate::Time>) -> Self {
            self.with(|it| (it.draft.timing.ttl, it.draft.timing.expires) = (None, Some(time.into().0)))
        }

        /// Sets when the build counts as created, which is when its TTL counts from.
        #[must_use]
        pub fn creation_time(&self, time: impl Into<$crate::Time>) -> Self {
            self.with(|it| it.draft.timing.created = Some(time.into().0))
        }
    };
    (@priority) => {
        /// Higher goes first, on a conveyor with `order = "priority"`. The default is 0.
        #[must_use]
        pub fn priority(&self, priority: i64) -> Self {
            self.with(|it| it.draft.priority = priority)
        }
    };
    (@property) => {
        /// Adds a property to the build, and so to its product.
        #[must_use]
        pub fn property(&self, name: &str, value: &str) -> Self {
            self.with(|it| it.draft.template.add_property(name, value))
        }
    };
    (@idempotency_key) => {
        /// Makes a resend harmless: what was stored under this key before is only counted.
        #[must_use]
        pub fn idempotency_key(&self, key: impl AsRef<[u8]>) -> Self {
            self.idempotency_key_from(key, 0)
        }

        /// The same, for one of several requests that share a key. Messages are known by the key
        /// and their number, and `first` is the number of this request's first.
        #[must_use]
        pub fn idempotency_key_from(&self, key: impl AsRef<[u8]>, first: u64) -> Self {
            self.with(|it| it.draft.template.identity = Some(($crate::message::Id::of(key), first)))
        }
    };
}
