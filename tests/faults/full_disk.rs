//! A disk that is nearly full refuses input, and lets everything else go on.

use std::sync::atomic::Ordering::Relaxed;

use millrace::{Client, Error, NodeState};

use super::small_disk::{SmallDisk, TOTAL};
use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

fn start(folder: Folder) -> (Simulation, SmallDisk) {
    let disk = SmallDisk::default();
    (Simulation::on(disk.store(), folder.setup().plan().unwrap(), folder, 0), disk)
}

fn is_full(host: &mut Simulation) -> bool {
    ask(host, Client::status).disk.unwrap().full
}

fn heavy(number: usize, bytes: usize) -> String {
    format!("{number:8}{}", ".".repeat(bytes))
}

/// Puts until it is refused, and returns how many were acknowledged.
fn fill(host: &mut Simulation, bytes: usize) -> usize {
    let mut count = 0;
    loop {
        let put = host.host.queue("q").put(heavy(count, bytes));
        match host.wait(put) {
            Ok(_) => count += 1,
            Err(Error::DiskFull { .. }) => return count,
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn a_queue_that_has_filled_the_disk_drains_and_then_takes_more() {
    let (mut host, _) = start(Folder::with_config("queues.q = {}"));
    for bytes in [20_000, 70_000, 1_500_000, 20_000] {
        let count = fill(&mut host, bytes);
        assert!(count * bytes > TOTAL as usize / 4, "only {count} of {bytes} bytes");
        let expected = Vec::from_iter((0..count).map(|number| heavy(number, bytes)));
        assert!(drain(&mut host, "q") == expected);
        host.advance(SECOND);
        assert!(!is_full(&mut host));
    }
}

#[test]
fn callers_are_refused_and_sources_wait_until_others_free_the_disk() {
    let config = r#"
        sources.lines = { file = "*.txt", to = "read" }
        queues.read = {}
        conveyors.pairs.ready = { count = 2 }
    "#;
    let (mut host, disk) = start(Folder::with_config(config));
    let queue = host.host.queue("q");
    let part = host.host.conveyor("pairs").unwrap().part().id(1).value("a");
    host.wait(queue.idempotency_key("first").put("first")).unwrap();

    disk.0.others.store(TOTAL * 3 / 4, Relaxed);
    host.advance(SECOND);
    host.folder.write("in.txt", "a\nb\n");
    host.advance(60 * SECOND);
    assert!(is_full(&mut host));
    let ready = host.host.ready();
    assert!(matches!(host.wait(ready), Err(Error::DiskFull { .. })));
    assert_eq!(node(&mut host, "lines").state, NodeState::Paused);
    assert_eq!(size(&mut host, "read"), 0);
    assert_says(host.wait(queue.put("second")).unwrap_err(), "free some space");
    assert!(matches!(host.wait(part.place()), Err(Error::DiskFull { .. })));
    let resent = host.wait(queue.idempotency_key("first").put("first"));
    assert_eq!(resent.unwrap().duplicates, 1);
    assert_eq!(drain(&mut host, "q"), ["first"]);

    disk.0.others.store(0, Relaxed);
    host.advance(60 * SECOND);
    assert!(!is_full(&mut host));
    assert_eq!(drain(&mut host, "read"), ["a", "b"]);
    host.wait(part.place()).unwrap();
}

#[test]
fn a_file_larger_than_the_disk_passes_through_a_queue() {
    let folder =
        Folder::with_config("sources.lines = { file = 'in.txt', to = 'q' }\nqueues.q = {}");
    let lines = Vec::from_iter((0..4000).map(|number| heavy(number, 10_000)));
    folder.write("in.txt", lines.join("\n") + "\n");
    let (mut host, _) = start(folder);
    let (mut taken, mut was_full) = (Vec::new(), false);
    for _ in 0..8 {
        host.advance(10 * SECOND);
        was_full |= is_full(&mut host);
        taken.extend(drain(&mut host, "q"));
    }
    assert!(was_full && taken == lines, "{} lines", taken.len());
}
