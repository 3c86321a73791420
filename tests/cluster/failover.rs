//! Hosts and servers die, freeze and join while a shared conveyor works.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::endpoint::Endpoint;
use crate::support::invoices::Invoices;
use crate::support::{Cluster, Http, eventually};

const WORKERS: usize = 4;
const PARTS: &str = "/v1/conveyors/invoices/parts";

fn config(erp: &Endpoint, lease: Duration) -> String {
    erp.fill(&format!(
        r#"
        plugins.invoice.path = "@invoice"
        sinks.erp = {{ http = "URL", workers = {WORKERS}, timeout = "5m" }}

        [conveyors.invoices]
        shared = true
        key = "InvoiceNo"
        builder = "invoice"
        ready = {{ count_from = "Lines" }}
        to = "erp"

        [cluster]
        lease = "{lease:?}"
        "#
    ))
}

#[track_caller]
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

fn distinct(erp: &Endpoint) -> usize {
    BTreeSet::from_iter(erp.bodies()).len()
}

/// As a careful sender does: under one key, to one host after another, until one says yes.
fn send(hosts: &[Http], first: usize, name: &str, lines: &[String]) {
    let mut hosts = hosts.iter().cycle().skip(first);
    until("a host to take the parts", || {
        let request = hosts.next().unwrap().request("POST", PARTS).body(lines.join("\n"));
        let request = request.header("Content-Type", "application/x-ndjson");
        let reply = request.header("Idempotency-Key", name).try_send();
        reply.is_ok_and(|reply| {
            assert!(!(400..500).contains(&reply.status), "{}", reply.text());
            reply.status < 300
        })
    });
}

/// Feeds `lines` through every host, and has `fault` happen in the midst of that.
fn feed(cluster: &mut Cluster, phase: &str, lines: &[String], fault: impl FnOnce(&mut Cluster)) {
    let hosts = Vec::from_iter(cluster.members.keys().map(|name| cluster.http(name)));
    let (requests, next) = (Vec::from_iter(lines.chunks(lines.len() / 60)), AtomicUsize::new(0));
    let sender = |host| loop {
        let number = next.fetch_add(1, SeqCst);
        let Some(lines) = requests.get(number) else { break };
        send(&hosts, host, &format!("{phase} {number}"), lines);
        std::thread::sleep(Duration::from_millis(40));
    };
    std::thread::scope(|scope| {
        (0..hosts.len()).for_each(|host| _ = scope.spawn(move || sender(host)));
        until("the feed to be under way", || next.load(SeqCst) > 10);
        fault(cluster);
    });
}

/// Holds up the answers of an endpoint, so that hosts are caught with deliveries in flight.
#[derive(Default)]
struct Gate {
    is_closed: AtomicBool,
    held: AtomicUsize,
}

impl Gate {
    fn pass(&self) {
        self.held.fetch_add(1, SeqCst);
        until("the gate to open", || !self.is_closed.load(SeqCst));
        self.held.fetch_sub(1, SeqCst);
    }

    /// Runs `fault` once each of three hosts waits for an answer.
    fn catch(&self, fault: impl FnOnce()) {
        until("deliveries from every host", || self.held.load(SeqCst) > 2 * WORKERS);
        fault();
        self.is_closed.store(false, SeqCst);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn every_invoice_arrives_while_hosts_and_a_server_fail() {
    let (invoices, gate) = (Invoices::load(), Arc::new(Gate::default()));
    let erp = Endpoint::with_status({
        let gate = gate.clone();
        move |_, _| {
            gate.pass();
            200
        }
    });
    let mut cluster = Cluster::start(3, 3, &config(&erp, Duration::from_secs(4)));
    let phases = Vec::from_iter(invoices.lines.chunks(invoices.lines.len().div_ceil(6)));

    feed(&mut cluster, "calm", phases[0], |_| {});
    gate.is_closed.store(true, SeqCst);
    feed(&mut cluster, "kill", phases[1], |cluster| {
        gate.catch(|| drop(cluster.members.remove("host-1")));
    });
    feed(&mut cluster, "join", phases[2], |cluster| cluster.grow(1));
    gate.is_closed.store(true, SeqCst);
    feed(&mut cluster, "freeze", phases[3], |cluster| {
        let frozen = &cluster.members["host-2"].host;
        gate.catch(|| frozen.signal(Signal::STOP));
        cluster.settle(&["host-3", "host-4"]);
        frozen.signal(Signal::CONT);
    });
    // Writes time out, and are made again while the first tries are still on their way.
    feed(&mut cluster, "stall", phases[4], |cluster| {
        (1..3).for_each(|server| cluster.nats.freeze(server));
        std::thread::sleep(Duration::from_secs(4));
        (1..3).for_each(|server| cluster.nats.thaw(server));
    });
    feed(&mut cluster, "server", phases[5], |cluster| cluster.nats.kill(0));

    until("every invoice", || distinct(&erp) >= invoices.count());
    cluster.settle(&["host-2", "host-3", "host-4"]);
    until("the conveyor to be empty", || {
        let status = cluster.http("host-2").get("/v1/status").json();
        status["nodes"].as_array().unwrap().iter().all(|node| node["held"] == 0)
    });
    let deliveries = erp.deliveries();
    invoices.check(&deliveries);
    assert!(deliveries.len() > invoices.count(), "nothing was repeated");
    assert_eq!(cluster.http("host-3").get("/v1/scrap").is(200).text(), "");
    println!("{} invoices, {} repeats", invoices.count(), deliveries.len() - invoices.count());
}

#[test]
#[ignore = "needs nats-server"]
fn a_dead_hosts_partitions_work_again_within_twice_the_lease() {
    const LEASE: Duration = Duration::from_secs(10);
    const BUILDS: usize = 100;
    let erp = Endpoint::with_status(|_, _| 200);
    let mut cluster = Cluster::start(3, 3, &config(&erp, LEASE));
    let line = |key| format!(r#"{{"InvoiceNo":{key},"Quantity":1,"UnitPrice":2,"Lines":2}}"#);
    let lines = Vec::from_iter((0..BUILDS).map(line));
    send(&[cluster.http("host-1")], 0, "first", &lines);

    let began = Instant::now();
    cluster.members.remove("host-1");
    send(&[cluster.http("host-2")], 0, "second", &lines);
    until("every invoice", || distinct(&erp) == BUILDS);
    cluster.settle(&["host-2", "host-3"]);
    let took = began.elapsed();
    println!("working again after {took:.1?}, with a lease of {LEASE:?}");
    assert!(took < 2 * LEASE, "{took:?}");
    assert!(erp.bodies().iter().all(|body| body.ends_with(r#""lines":2,"total":"4.00"}"#)));
}
