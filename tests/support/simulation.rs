use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use millrace::runtime::{Options, Plan, Stepper};
use millrace::store::Store;
use millrace::{Client, Setup};

use super::{Folder, assert_balanced};

/// When the fake clock starts: in 2033, so that files written just now have long settled.
const START: i64 = 2_000_000_000_000;

/// A host on a fake clock, with real plugins and a real store. It has a [`Stepper`]'s methods.
pub struct Simulation {
    stepper: Stepper,
    /// The Rust API. Pass its futures to `wait` or `run`.
    pub host: Client,
    pub folder: Folder,
}

impl Simulation {
    pub fn new(config: &str) -> Self {
        let folder = Folder::with_config(config);
        Self::start(&folder.setup(), folder, 0)
    }

    /// `seed` fixes the order in which workers and commits take their turns.
    pub fn start(setup: &Setup, folder: Folder, seed: u64) -> Self {
        let store = setup
            .graph()
            .data
            .as_ref()
            .map_or_else(Store::in_memory, |data| Store::open(data).unwrap());
        Self::on(store, setup.plan().unwrap(), folder, seed)
    }

    /// On a store and with staff that the test has made.
    pub fn on(
        store: Arc<Store>,
        (plan, options): (Plan, Options),
        folder: Folder,
        seed: u64,
    ) -> Self {
        let stepper = Stepper::start(plan, store, options, START, seed).unwrap();
        Self { host: Client::of(stepper.handle()), stepper, folder }
    }

    /// The value of a future that needs no time to pass.
    #[track_caller]
    pub fn wait<T>(&mut self, future: impl Future<Output = T>) -> T {
        self.run(future).expect("the host came to rest without answering")
    }

    pub fn assert_balanced(&mut self) {
        self.settle();
        let status = self.host.status();
        assert_balanced(&self.wait(status).unwrap());
    }
}

impl Deref for Simulation {
    type Target = Stepper;

    fn deref(&self) -> &Stepper {
        &self.stepper
    }
}

impl DerefMut for Simulation {
    fn deref_mut(&mut self) -> &mut Stepper {
        &mut self.stepper
    }
}
