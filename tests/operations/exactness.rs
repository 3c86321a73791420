//! An operation does what its preview has shown, or nothing, and says truly how it went.

use std::time::Duration;

use millrace::{Error, HaltFilter, NodeState, ScrapAction};
use serde_json::{Value, json};

use super::{after, typed};
use crate::support::endpoint::Endpoint;
use crate::support::shop::{line, shop};
use crate::support::traffic::*;
use crate::support::{Folder, Nats, Simulation};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_replay_and_a_drop_are_held_to_their_previews() {
    let folder = Folder::with_config(&shop(false));
    let host = folder.serve();
    let api = host.socket();
    // Large enough for a replay of several steps.
    api.expire_orders(25_000, 15_000);
    let preview = |line: &str| {
        let said = typed(&folder, &format!("{line} --dry-run")).ok().stdout;
        (after(&said, "it would take").to_owned(), after(&said, "give").replace('`', ""))
    };

    let replay = "host scrap replay --reason expired";
    let (count, stale) = preview(replay);
    assert_eq!(count, "40000 pieces; the filter chooses 25000");
    api.place_orders(15_000..15_001, "payment");
    api.wait_for("orders", "scrap", 40_001);
    assert_says(
        typed(&folder, &format!("{replay} {stale}")).exits(1).stderr,
        "the count is now 40001",
    );
    let (_, fresh) = preview(replay);
    assert_eq!(typed(&folder, &format!("{replay} {fresh}")).ok().lines(), ["40001"]);

    api.wait_for("orders", "open_builds", 9999);
    let cancel = |id| api.post(&format!("/v1/conveyors/orders/cancel?id=A-{id}"), "").is(200);
    cancel(20_000);
    let (_, shown) = preview("host scrap drop --all");
    cancel(20_001);
    assert_eq!(typed(&folder, &format!("host scrap drop --all {shown}")).ok().lines(), ["1"]);
    typed(&folder, &format!("host scrap drop --all {shown}")).exits(1);
    api.post("/v1/scrap/drop?all=true&if_version=x", "").is(400);
    api.post("/v1/scrap/drop?search=%20%60", "").is(400);
    assert_eq!(api.get("/v1/scrap").json_lines()[0]["key"], "A-20001");
}

#[test]
fn a_preview_counts_what_a_replay_would_leave_and_changes_nothing() {
    let mut host =
        Simulation::new("conveyors.c = { ready.count = 1, to = 'out' }\nqueues.out = {}");
    let conveyor = host.host.conveyor("c").unwrap();
    for _ in 0..2 {
        host.wait(conveyor.part().id("k").value("1").place()).unwrap();
        host.settle();
    }
    for (reopen, count) in [(false, 0), (true, 1)] {
        let preview = host.wait(host.host.scrap().preview(ScrapAction::Replay { reopen })).unwrap();
        assert_eq!((preview.chosen, preview.count, preview.left.len()), (1, count, 1 - count));
    }
    assert_eq!((scrap(&mut host).len(), size(&mut host, "out")), (1, 1));
}

#[test]
fn a_build_is_ended_only_in_the_version_that_was_shown() {
    let mut host = Simulation::new(&shop(false));
    let add = |host: &mut Simulation, price| {
        ask(host, |it| {
            it.conveyor("invoices").unwrap().part().id(7).value(line(price)).place().applied()
        });
    };
    let build = |host: &Simulation| host.host.conveyor("invoices").unwrap().command().id(7);
    add(&mut host, "10.00");
    let stale = host.wait(build(&host).peek()).unwrap().unwrap().version;
    add(&mut host, "500.00");
    let shown = build(&host).if_version(&stale);
    assert!(matches!(host.wait(shown.complete("10.00")), Err(Error::Conflict { .. })));
    assert!(matches!(host.wait(shown.cancel()), Err(Error::Conflict { .. })));

    let fresh = host.wait(build(&host).peek()).unwrap().unwrap().version;
    crash(&mut host);
    assert!(host.wait(build(&host).if_version(&fresh).complete("510.00")).unwrap());
    assert_eq!(drain(&mut host, "done"), ["510.00"]);
}

#[test]
fn an_extension_holds_against_each_limit_and_never_shortens_one() {
    for limits in
        ["idle = '10m'", "ttl = '10m'", "ttl = '10m', postpone = true", "ttl = '2h', idle = '10m'"]
    {
        let mut host =
            Simulation::new(&format!("conveyors.c = {{ ready.count = 99, {limits}, to = [] }}"));
        let build = |host: &Simulation| host.host.conveyor("c").unwrap().command().id(7);
        let add = |host: &mut Simulation| {
            ask(host, |it| it.conveyor("c").unwrap().part().id(7).value("1").place().applied());
        };
        let is_open_after = |host: &mut Simulation, minutes| {
            host.advance(minutes * MINUTE);
            host.wait(build(host).check()).unwrap()
        };
        add(&mut host);
        for minutes in [60, 20] {
            assert!(host.wait(build(&host).ttl(minutes * MINUTE).extend()).unwrap());
        }
        add(&mut host);
        let memento = host.wait(build(&host).memento()).unwrap().unwrap();
        host.wait(build(&host).restore(memento)).unwrap();
        crash(&mut host);
        assert!(is_open_after(&mut host, 59), "{limits}");
        if limits.contains("2h") {
            add(&mut host);
            assert!(is_open_after(&mut host, 9), "its own ttl is longer");
        }
        assert!(!is_open_after(&mut host, 2), "{limits}");
    }
}

#[test]
fn a_part_is_checked_without_a_trace_in_the_build() {
    let mut host = Simulation::new(&format!(
        "conveyors.pairs = {{ ready.counts = {{ left = 1, right = 1 }}, to = 'done' }}\n{}",
        shop(false)
    ));
    let [invoices, pairs] = ["invoices", "pairs"].map(|it| host.host.conveyor(it).unwrap());
    host.wait(invoices.part().id(7).value(line("1.00")).place().applied()).unwrap();
    let build = invoices.command().id(7);
    assert_says(host.wait(build.check_part("", "{")).unwrap_err(), "would fail the build");
    for _ in 0..2 {
        assert!(host.wait(build.check_part("", line("500.00"))).unwrap());
        host.wait(invoices.part().id(7).value(line("2.00")).place().applied()).unwrap();
    }
    assert_says(drain(&mut host, "done").concat(), r#""lines":3,"total":"5.00""#);
    assert!(!host.wait(build.check_part("", line("1.00"))).unwrap());

    host.wait(pairs.part().id(7).label("left").value("1").place().applied()).unwrap();
    assert_says(host.wait(pairs.command().id(7).check_part("left", "1")).unwrap_err(), "too many");
    host.wait(pairs.part().id(7).label("left").value("1").place().applied()).unwrap();
    assert_says(
        host.wait(pairs.why("7")).unwrap().summary,
        "lacks `right`; it has 1 of `left` too many",
    );
    assert_eq!(scrap(&mut host), []);
}

#[test]
fn halts_are_grouped_searched_and_resolved_as_they_were_shown() {
    let folder = Folder::with_config(&shop(false));
    let host = folder.serve();
    let api = host.socket();
    let halts = |query: &str| api.get(&format!("/v1/queues/outbox/halts?{query}")).is(200).json();
    let resolve =
        |options: &str| typed(&folder, &format!("host queue resolve-error outbox {options}"));
    api.halt(0..2, "test account N");
    let two =
        after(&typed(&folder, "host queue halts outbox").ok().stdout, "of version").to_owned();
    api.halt(2..302, "period `N` is closed");
    assert_eq!(api.get("/v1/status").json()["backlog"], 302, "each counts once");

    let causes = halts("")["causes"].take();
    assert_eq!([&causes[0]["count"], &causes[1]["count"]], [300, 2]);
    assert_says(&causes[0]["cause"], "period `#` is closed");
    assert_eq!(halts("search=%20PERIOD%20301%20is")["halts"][0]["failure"]["key"], "K-301");
    assert_eq!(halts("from=290&max=10")["next"], 300);
    assert_says(resolve("--search k-301").ok().stdout, "0 delivered, 1 failed again");

    api.post("/v1/queues/outbox/mark-error", "audit").is(200);
    assert_says(
        resolve(&format!("--skip --if-version {two}")).ok().stdout,
        "2 messages, now scrap at `erp`",
    );
    assert_says(resolve(&format!("--if-version {two}")).exits(1).stderr, "has changed");
    resolve("--mark other").exits(1);
    resolve("--skip").ok();
    assert_eq!((&halts("")["mark"], &api.node("erp")["scrap"]), (&json!("audit"), &json!(302)));
    resolve("--mark audit").ok();
    assert_eq!(api.node("outbox")["state"], "running");

    let summary = typed(&folder, "host scrap summary --json").ok().json();
    assert_eq!([&summary[0]["count"], &summary[1]["count"]], [300, 2]);
    let cause = summary[1]["cause"].as_str().unwrap();
    assert_eq!(folder.run(&["scrap", "drop", "--cause", cause]).ok().lines(), ["2"]);
}

#[test]
fn errors_that_all_differ_make_a_bounded_summary() {
    let mut host = Simulation::new(
        "queues.in = { to = 's', on_failure = 'scrap' }\nstages.s = { jq = 'error', to = [] }",
    );
    put(&mut host, "in", (1..=150).map(|length| format!("\"{}\"", "x".repeat(length))));
    host.settle();
    let summary = host.wait(host.host.scrap().summary()).unwrap();
    let last = summary.last().unwrap();
    assert_eq!((summary.len(), &last.cause, last.count), (101, &None, 50));
}

#[test]
fn a_retry_that_is_sent_twice_does_not_take_the_keys_next_message() {
    let erp =
        Endpoint::with_status(|body, times| if body == "first" && times > 1 { 200 } else { 422 });
    let folder = Folder::with_config(&erp.fill("queues.outbox.to = 'erp'\nsinks.erp.http = 'URL'"));
    let host = folder.serve();
    let api = host.socket();
    for value in ["first", "second"] {
        api.post("/v1/queues/outbox/messages?key=k", value).is(200);
    }
    api.wait_for("outbox", "halted", 1);
    let version = api.get("/v1/queues/outbox/halts?key=k").json()["version"].take();
    let retry =
        format!("/v1/queues/outbox/resolve-error?key=k&if_version={}", version.as_str().unwrap());
    assert_eq!(
        api.post(&retry, "").json(),
        json!({ "count": 1, "retried": { "delivered": 1, "failed": 0 } })
    );
    api.wait_for("outbox", "halted", 1);
    api.post(&retry, "").is(409);
    assert_eq!(erp.bodies(), ["first", "first", "second"]);
}

#[test]
fn a_failing_retry_is_not_running_and_a_key_is_found_in_any_node() {
    let mut host = Simulation::new(&Endpoint::closed().fill(&format!(
        r#"plugins.connect = {{ path = "@connect", config.url = "URL", allow.http = "ADDRESS" }}
        retries.up = {{ plugin = "connect", delay = "1h" }}
        {}"#,
        shop(false)
    )));
    put(&mut host, "outbox", [r#"{"id":"k","error":"no"}"#]);
    ask(&mut host, |it| {
        it.conveyor("orders").unwrap().part().id("k").label("order").value("1").place()
    });
    host.settle();
    assert_eq!(node(&mut host, "up").state, NodeState::Paused);
    let client = millrace::Client::clone(&host.host);
    let mut places =
        Vec::from_iter(host.wait(client.locate("k")).unwrap().into_iter().map(|it| it.node));
    places.sort();
    assert_eq!(places, ["erp", "orders", "outbox"]);
    let halts = client.queue("outbox").halts(HaltFilter::default());
    assert_eq!(host.wait(halts.retry()).unwrap().retried.unwrap().failed, 1);
}

#[test]
fn only_a_queue_that_keeps_growing_says_so_and_names_its_bottleneck() {
    let mut host = Simulation::new(&Endpoint::closed().fill(
        "queues = { intake.to = 'tidy', parked = {} }
        stages.tidy = { jq = '.', to = 'crm' }
        sinks.crm.http = 'URL'",
    ));
    put(&mut host, "parked", numbers(1..=100));
    for step in 0..30 {
        assert_eq!(node(&mut host, "intake").growing_since.is_some(), step > 6, "{step}");
        put(&mut host, "intake", numbers(1..=10));
        host.settle();
        host.advance(MINUTE / 6);
    }
    assert_eq!(node(&mut host, "intake").bottleneck.as_deref(), Some("crm"));
    assert_eq!(node(&mut host, "parked").growing_since, None);
    host.advance(3 * MINUTE);
    assert_eq!(node(&mut host, "intake").growing_since, None);
}

#[test]
#[ignore = "needs nats-server"]
fn shared_builds_are_paged_oldest_first_and_no_partition_works_without_jetstream() {
    let mut nats = Nats::start(1);
    let folder = Folder::with_config(&format!(
        "{}[cluster]\n{}\nname = 'shop'\npartitions = 4",
        shop(true),
        nats.toml()
    ));
    let host = folder.serve();
    let api = host.socket();
    for id in 0..8 {
        api.post(&format!("/v1/conveyors/orders/parts?id=A-{id}&label=order&applied=true"), "1")
            .is(200);
    }
    // These have one creation time.
    api.place_orders(8..40, "order");
    api.wait_for("orders", "open_builds", 40);
    let (mut keys, mut from) = (Vec::new(), json!(0));
    while !from.is_null() {
        let mut page = api.get(&format!("/v1/conveyors/orders/builds?max=3&from={from}")).json();
        keys.extend(
            page["builds"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["key"].as_str().unwrap()[2..].parse::<usize>().unwrap()),
        );
        from = page.get_mut("next").map_or(Value::Null, Value::take);
    }
    keys[8..].sort();
    assert_eq!(keys, Vec::from_iter(0..40));

    nats.kill(0);
    let cluster = crate::support::eventually("the outage", || {
        Some(api.get("/v1/status").json()["cluster"].take()).filter(|it| it["problem"].is_string())
    });
    assert!(
        cluster["partitions"].as_array().unwrap().iter().all(|it| it["state"] == "unreachable")
    );
}
