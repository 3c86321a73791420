//! What nodes cost while they have nothing to do.

use millrace::runtime::Reload;

use crate::support::traffic::*;
use crate::support::{Folder, Simulation, eventually};

const NODES_IN_A_FLOW: u64 = 6;
/// With what they share, a thousand nodes.
const MANY: u64 = 167;

/// Each flow has a node of each kind, and all end in the queue `out`.
fn flows(count: u64, buffer: usize) -> String {
    let flow = |n| {
        format!(
            r#"
            sources.s{n} = {{ file = "in/{n}/*.jsonl", to = "q{n}" }}
            queues.q{n}.to = "t{n}"
            stages.t{n} = {{ decode = "json", buffer = {buffer}, to = "c{n}" }}
            conveyors.c{n} = {{ key = "k", ready.count = 2, ttl = "1h", to = ["o{n}", "out"] }}
            sinks.o{n}.file = "out/{n}.jsonl"
            retries.r{n} = {{ plugin = "login", delay = "1h" }}
            "#
        )
    };
    let shared = r#"
        plugins.login = { path = "@conform-rust", config.greeting = "hello" }
        queues.out = {}
    "#;
    shared.to_owned() + &String::from_iter((0..count).map(flow))
}

fn folder(count: u64) -> Folder {
    let folder = Folder::with_config(&flows(count, 100));
    (0..count).for_each(|n| std::fs::create_dir_all(folder.path(&format!("in/{n}"))).unwrap());
    folder
}

fn simulated(count: u64) -> Simulation {
    let folder = folder(count);
    let mut host = Simulation::start(&folder.setup(), folder, 0);
    host.settle();
    host
}

/// How many times the core polls a node during `work`.
fn polls(host: &mut Simulation, work: impl FnOnce(&mut Simulation)) -> u64 {
    let before = host.nodes_polled();
    work(host);
    host.settle();
    host.nodes_polled() - before
}

#[test]
fn a_message_wakes_as_few_nodes_among_a_thousand_as_among_a_dozen() {
    let [few, many] = [2, MANY].map(|count| {
        let mut host = simulated(count);
        // A conveyor that waits for a part is idle too.
        (0..count).for_each(|n| put(&mut host, &format!("q{n}"), [r#"{"k":1}"#]));
        assert_eq!(polls(&mut host, |host| put(host, "plain", ["a"])), 0);
        let polled = polls(&mut host, |host| put(host, "q1", [r#"{"k":1}"#]));
        assert_eq!((size(&mut host, "out"), host.folder.lines("out/1.jsonl").len()), (1, 1));
        polled
    });
    assert!(few > 0 && many <= 2 * few, "{few} polls among a dozen, and {many} among a thousand");
}

#[test]
fn a_start_and_a_reload_poll_each_node_a_few_times() {
    let mut host = simulated(MANY);
    let (started, nodes) = (host.nodes_polled(), MANY * NODES_IN_A_FLOW);
    host.folder.configure(&flows(MANY, 200));
    let (plan, _) = host.folder.setup().plan().unwrap();
    let reloaded = polls(&mut host, |host| {
        let reload = host.handle().send(Reload(plan));
        host.wait(reload).unwrap();
    });
    assert!(started.max(reloaded) < 12 * nodes, "{started} and {reloaded} polls");
}

#[test]
fn idle_nodes_hold_no_threads_and_still_work() {
    let folder = folder(MANY);
    let host = folder.serve();
    let threads = || std::fs::read_dir(format!("/proc/{}/task", host.id())).unwrap().count();
    // The libraries' own pools have a thread for each processor.
    let most = 12 + 3 * std::thread::available_parallelism().unwrap().get();
    eventually("the threads to end", || (threads() <= most).then_some(()));

    (0..MANY).for_each(|n| folder.write(&format!("in/{n}/a.jsonl"), "{\"k\":1}\n".repeat(2)));
    for n in 0..MANY {
        eventually("a product", || folder.lines(&format!("out/{n}.jsonl")).pop());
    }
    eventually("the threads to end again", || (threads() <= most).then_some(()));
    host.stop().ok();
}

#[test]
fn quiet_folders_are_seldom_listed_and_hold_no_deadline() {
    let source = |n| format!("sources.s{n} = {{ file = 'in/{n}.jsonl', to = 'q' }}\n");
    let rest = r#"
        queues = { q.to = "c", out = {} }
        conveyors.c = { key = "k", ready.count = 2, ttl = "1s", on_timeout = "emit", to = "out" }
    "#;
    let folder = Folder::with_config(&(String::from_iter((0..200).map(source)) + rest));
    std::fs::create_dir(folder.path("in")).unwrap();
    let mut host = Simulation::start(&folder.setup(), folder, 0);
    put(&mut host, "q", [r#"{"k":1}"#]);
    let before = host.jobs_run();
    host.advance(2 * SECOND);
    assert_eq!(size(&mut host, "out"), 1);
    assert!(host.jobs_run() - before < 5, "{} jobs", host.jobs_run() - before);

    // They are still listed, for what is not notified.
    host.advance(4 * SECOND);
    assert!(host.jobs_run() - before >= 200);
}
