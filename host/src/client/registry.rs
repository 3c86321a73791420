//! Finds a conveyor by its name alone, among the hosts of this process.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Client, Conveyor};
use crate::runtime::Error;

static HOSTS: Mutex<Vec<Client>> = Mutex::new(Vec::new());

pub(super) fn add(client: &Client) {
    let mut hosts = HOSTS.lock();
    hosts.retain(|host| !host.handle.has_ended());
    hosts.push(client.clone());
}

impl Conveyor {
    /// The conveyor of this name in the latest running host that has one.
    pub fn by_name(name: &str) -> Result<Self, Error> {
        let found = HOSTS
            .lock()
            .iter()
            .rev()
            .filter(|host| !host.handle.has_ended())
            .find_map(|host| host.conveyor(name).ok());
        found.ok_or_else(|| Error::not_found(format!("no running host has a conveyor `{name}`")))
    }
}

/// Supplies a loader of a conveyor that need not exist yet.
#[derive(Clone)]
pub struct Lazy<L> {
    name: Arc<str>,
    found: Arc<Mutex<Option<Conveyor>>>,
    loader: fn(&Conveyor) -> L,
}

impl<L> Lazy<L> {
    pub(super) fn new(name: &str, loader: fn(&Conveyor) -> L) -> Self {
        Self { name: name.into(), found: Arc::default(), loader }
    }

    /// It fails while no running host has the conveyor. Once found, the conveyor is kept until its
    /// host stops.
    pub fn get(&self) -> Result<L, Error> {
        let mut found = self.found.lock();
        let running = found.take().filter(|conveyor| !conveyor.handle.has_ended());
        Ok((self.loader)(found.insert(running.map_or_else(|| Conveyor::by_name(&self.name), Ok)?)))
    }
}
