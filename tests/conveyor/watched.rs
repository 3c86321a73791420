//! A host whose disk and builders are watched, and whose disk can be made to fail.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use millrace::config::Node;
use millrace::engine::conveyor::Toolbox;
use millrace::engine::pipeline::Capabilities;
use millrace::engine::roles::{
    Answer, Builder, Crash, Decision, Events, Handler, KeyFilter, Predicate, Products, Role, Source,
};
use millrace::message::{Id, Millis};
use millrace::plugin::Context;
use millrace::runtime::{Attempter, WorkerFactory};
use millrace::store::Store;
use parking_lot::Mutex;
use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

use super::rig::{Rig, config};
use crate::support::{Folder, Simulation};

/// Where a commit fails: before any of it is on the disk, or after all of it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failing {
    Write,
    Sync,
}

#[derive(Debug, Default)]
pub struct Watched {
    disk: InMemoryBackend,
    written: AtomicUsize,
    events: AtomicUsize,
    /// The switch of the latest opening of the disk. One that has failed stays so.
    failing: Mutex<Arc<Mutex<Option<Failing>>>>,
}

impl Watched {
    pub fn start(settings: &[&str]) -> (Rig, Arc<Self>) {
        let watched = Arc::new(Self::default());
        (watched.start_again(settings), watched)
    }

    /// Another host on the same disk.
    pub fn start_again(self: &Arc<Self>, settings: &[&str]) -> Rig {
        let failing = Arc::<Mutex<_>>::default();
        *self.failing.lock() = failing.clone();
        let store = Store::on_backend(Opening(self.clone(), failing)).unwrap();
        let folder = Folder::with_config(&config(settings));
        let (mut plan, options) = folder.setup().plan().unwrap();
        plan.factory = Arc::new(Counted(plan.factory, self.clone()));
        Rig::of(Simulation::on(store, (plan, options), folder, 0))
    }

    pub fn fail(&self, failing: Failing) {
        *self.failing.lock().lock() = Some(failing);
    }

    pub fn bytes_written(&self) -> usize {
        self.written.load(Relaxed)
    }

    pub fn file_size(&self) -> u64 {
        self.disk.len().unwrap()
    }

    /// How many events builders have been given, replays included.
    pub fn events(&self) -> usize {
        self.events.load(Relaxed)
    }
}

#[derive(Debug)]
struct Opening(Arc<Watched>, Arc<Mutex<Option<Failing>>>);

impl Opening {
    fn check(&self, doing: Failing) -> io::Result<()> {
        if *self.1.lock() == Some(doing) {
            Err(io::Error::other("the disk is broken"))
        } else {
            Ok(())
        }
    }
}

impl StorageBackend for Opening {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.disk.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.disk.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.disk.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.check(Failing::Sync)?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.check(Failing::Write)?;
        self.0.written.fetch_add(data.len(), Relaxed);
        self.0.disk.write(offset, data)
    }
}

/// The real thing, which counts the events that its builders get.
struct Counted<T>(T, Arc<Watched>);

/// Methods that only pass the call on.
macro_rules! pass_on {
    ($(fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $answer:ty;)*) => {$(
        fn $name(&self $(, $argument: $type)*) -> $answer {
            self.0.$name($($argument),*)
        }
    )*};
    ($(fn $name:ident(&mut self $(, $argument:ident: $type:ty)*) -> $answer:ty;)*) => {$(
        fn $name(&mut self $(, $argument: $type)*) -> $answer {
            self.0.$name($($argument),*)
        }
    )*};
}

impl WorkerFactory for Counted<Arc<dyn WorkerFactory>> {
    fn toolbox(&self, context: &Context) -> Box<dyn Toolbox> {
        Box::new(Counted(self.0.toolbox(context), self.1.clone()))
    }

    pass_on! {
        fn capabilities(&self, node: &Node) -> Capabilities;
        fn source(&self, node: &Node, context: &Context) -> Result<Box<dyn Source>, String>;
        fn handler(&self, node: &Node, context: &Context) -> Result<Box<dyn Handler>, String>;
        fn check_role(&self, plugin: &str, role: Role) -> Result<(), String>;
        fn attempter(&self, node: &Node, context: &Context) -> Result<Attempter, String>;
    }
}

impl Toolbox for Counted<Box<dyn Toolbox>> {
    fn builder(&mut self, name: &str) -> Result<Box<dyn Builder>, String> {
        Ok(Box::new(Counted(self.0.builder(name)?, self.1.clone())))
    }

    pass_on! {
        fn predicate(&mut self, name: &str) -> Result<Box<dyn Predicate>, String>;
        fn key_filter(&mut self, name: &str) -> Result<Box<dyn KeyFilter>, String>;
    }
}

impl Builder for Counted<Box<dyn Builder>> {
    fn apply(&mut self, events: &dyn Events) -> Result<Vec<Answer>, Crash> {
        self.1.events.fetch_add(events.count(), Relaxed);
        self.0.apply(events)
    }

    pass_on! {
        fn has_timeout_hook(&self) -> bool;
        fn instances(&self) -> usize;
        fn lacks_memory(&self) -> bool;
        fn snapshot_version(&self) -> Option<Id>;
    }

    pass_on! {
        fn build(&mut self, builds: &[u32], keep: bool) -> Result<Products, Crash>;
        fn discard(&mut self, builds: &[u32]) -> Result<(), Crash>;
        fn on_timeout(&mut self, builds: &[u32], now: Millis) -> Result<Vec<Decision>, Crash>;
        fn evict(&mut self, held: &mut dyn Iterator<Item = (u32, u64)>) -> Result<Vec<u32>, Crash>;
        fn save(&mut self, build: u32) -> Result<Option<Vec<u8>>, Crash>;
        fn load(&mut self, build: u32, key: &str, state: &[u8]) -> Result<bool, Crash>;
    }
}
