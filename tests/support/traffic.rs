//! Puts text into a simulated host, and reads what comes of it.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::TryStreamExt;
use millrace::message::{Batch, Reason};
use millrace::{Client, Error, Item, NodeStatus};

use super::{Folder, Simulation};

pub const NOTHING: [&str; 0] = [];
pub const MILLI: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

pub fn texts(batch: &Batch) -> Vec<String> {
    batch.iter().map(|message| text(message.value)).collect()
}

pub fn numbers(range: RangeInclusive<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// Makes a call that must succeed without time passing.
#[track_caller]
pub fn ask<T, F: Future<Output = Result<T, Error>>>(
    host: &mut Simulation,
    call: impl FnOnce(&Client) -> F,
) -> T {
    host.wait(call(&host.host)).unwrap()
}

/// Puts messages, and lets them go as far as they can.
#[track_caller]
pub fn put(host: &mut Simulation, queue: &str, messages: impl IntoIterator<Item: Item>) {
    ask(host, |it| it.queue(queue).put_all(messages));
    host.settle();
}

#[track_caller]
pub fn take(host: &mut Simulation, queue: &str) -> Option<String> {
    ask(host, |it| it.queue(queue).take()).map(|message| text(message.value()))
}

#[track_caller]
pub fn size(host: &mut Simulation, queue: &str) -> u64 {
    ask(host, |it| it.queue(queue).size())
}

/// Lets the host come to rest, and takes all that a queue then holds.
#[track_caller]
pub fn drain(host: &mut Simulation, queue: &str) -> Vec<String> {
    host.settle();
    let batches: Vec<_> = ask(host, |it| it.queue(queue).drain().try_collect());
    batches.iter().flat_map(|batch| texts(batch)).collect()
}

#[track_caller]
pub fn node(host: &mut Simulation, name: &str) -> NodeStatus {
    ask(host, Client::status).nodes.into_iter().find(|node| node.name == name).unwrap()
}

/// The first value, reason and error of each piece of scrap.
pub fn scrap(host: &mut Simulation) -> Vec<(String, Reason, String)> {
    let all = host.host.scrap();
    let pieces = host.wait(all.list()).unwrap().into_iter();
    pieces.map(|(_, it)| (text(it.messages.get(0).value), it.reason, it.error)).collect()
}

/// Takes that many steps with the clock running, and says whether the last found work.
pub fn steps(host: &mut Simulation, count: usize) -> bool {
    (0..count).fold(true, |_, _| {
        host.skip(20 * MILLI);
        host.step()
    })
}

/// Crashes it, and lets it come to rest again.
pub fn crash(host: &mut Simulation) {
    host.crash(Duration::ZERO).unwrap();
    host.settle();
}

/// Crashes it again and again, each time after fewer than `most` steps.
pub fn crash_at_random(host: &mut Simulation, seed: u64, crashes: usize, most: usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..crashes {
        steps(host, random.usize(..most));
        host.crash(Duration::ZERO).unwrap();
    }
}

pub fn seeded(config: &str, seed: u64) -> Simulation {
    let folder = Folder::with_config(config);
    Simulation::start(&folder.setup(), folder, seed)
}

/// A host that ends with its input, which is these lines as `in.txt`.
pub fn once(config: &str, lines: &[impl AsRef<str>], seed: u64) -> Simulation {
    let folder = Folder::with_config(config);
    folder.write("in.txt", lines.iter().map(|it| format!("{}\n", it.as_ref())).collect::<String>());
    Simulation::start(&folder.setup().once(), folder, seed)
}

/// Crashes it, and starts another config on its store.
pub fn reconfigured(host: Simulation, config: &str) -> Simulation {
    let folder = { host }.folder;
    folder.configure(config);
    Simulation::start(&folder.setup(), folder, 0)
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
