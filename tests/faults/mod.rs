//! Bad disks, damaged stores, misbehaving plugins, input past the limits, and old files.

mod commands;
mod damage;
mod fixtures;
mod full_disk;
mod halts;
mod limits;
mod log;
mod outages;
mod plugins;
mod small_disk;

use serde_json::Value;

use crate::support::{Folder, Ran};

impl Folder {
    /// Runs a command line that has no quotes.
    #[track_caller]
    fn line(&self, line: &str) -> Ran {
        self.run(&Vec::from_iter(line.split(' ')))
    }

    fn store_bytes(&self) -> Vec<u8> {
        std::fs::read(self.path("data/store.redb")).unwrap()
    }

    fn log_bytes(&self) -> Option<Vec<u8>> {
        std::fs::read(self.path("data/store.wal")).ok()
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
