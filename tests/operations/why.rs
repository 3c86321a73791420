//! Following one key, and searching the open builds.

use millrace::{BuildSearch, Ending, Holding, KeyState, Limit, Side, Why};

use crate::support::Simulation;
use crate::support::traffic::*;

const PLANT: &str = r#"
    plugins.unruly.path = "@unruly"
    plugins.erp = { path = "@unruly", config.fail_on.value = '{"key":"bad","parts":{"a":[1],"b":[1]}}' }
    queues = { inbox = { to = "clean", on_failure = "scrap" }, outbox.to = "erp" }
    stages.clean = { plugin = "unruly", to = "orders" }
    conveyors.orders = { key = "id", label = "type", ready.labels = ["a", "b"], ttl = "1h", to = "outbox" }
    stages.erp = { plugin = "erp", to = "out" }
    sinks.out.file = "out.txt"
"#;

fn part(key: &str, label: &str) -> String {
    format!(r#"{{"id":"{key}","type":"{label}"}}"#)
}

fn place(host: &mut Simulation, key: &str, labels: &[&str]) {
    for label in labels {
        ask(host, |it| {
            it.conveyor("orders").unwrap().part().id(key).label(label).value("1").place()
        });
    }
    host.settle();
}

fn why(host: &mut Simulation, key: &str) -> Why {
    let conveyor = host.host.conveyor("orders").unwrap();
    host.wait(conveyor.why(key)).unwrap()
}

fn places(why: &Why) -> Vec<(&str, Side, Holding, u64)> {
    why.places.iter().map(|it| (&*it.node, it.side, it.holds, it.count)).collect()
}

#[test]
fn a_key_is_followed_from_before_its_build_to_its_delivery() {
    let mut host = Simulation::new(PLANT);
    assert_eq!(why(&mut host, "7").state, KeyState::Unknown);

    ask(&mut host, |it| it.queue("inbox").mark_error("maintenance"));
    put(&mut host, "inbox", [part("6", "a"), part("7", "a")]);
    let waiting = why(&mut host, "7");
    assert_eq!(waiting.state, KeyState::Waiting);
    assert_eq!(places(&waiting), [("inbox", Side::Before, Holding::Messages, 1)]);
    assert_eq!(waiting.places[0].mend.as_deref(), Some("host queue resolve-error inbox"));

    ask(&mut host, |it| it.queue("inbox").resolve_error());
    host.settle();
    crash(&mut host);
    let open = why(&mut host, "7");
    assert_eq!(open.summary, "its build is open, and lacks `b`");
    let build = open.build.unwrap();
    assert_eq!((build.brief.limit, &*build.ready), (Some(Limit::Ttl), "it has `a` and `b`"));
    assert_eq!(build.seen[0].value.as_ref().unwrap().get(), part("7", "a"));

    ask(&mut host, |it| it.queue("outbox").mark_error("maintenance"));
    put(&mut host, "inbox", [part("7", "b")]);
    let held = why(&mut host, "7");
    assert_eq!((held.ending, held.delivered), (Some(Ending::Completed), false));
    assert_says(&held.summary, "the product waits in the queue `outbox`");

    ask(&mut host, |it| it.queue("outbox").resolve_error());
    host.settle();
    let delivered = why(&mut host, "7");
    assert!(delivered.delivered && delivered.places.is_empty(), "{delivered:?}");
    assert_eq!(host.folder.lines("out.txt").len(), 1);
}

#[test]
fn a_halt_is_laid_at_its_own_key_and_a_skipped_product_is_found_in_scrap() {
    let mut host = Simulation::new(PLANT);
    place(&mut host, "bad", &["a", "b"]);
    place(&mut host, "good", &["a", "b"]);
    assert!(why(&mut host, "good").delivered);
    let halted = why(&mut host, "bad");
    let held = |node| (node, Side::After, Holding::Messages, 1);
    assert_eq!(places(&halted), [held("outbox"), held("erp")]);
    assert_says(halted.places[0].problem.as_ref().unwrap(), "told to error");
    assert_eq!(halted.places[0].mend.as_deref(), Some("host queue resolve-error outbox --key=bad"));

    let skip =
        millrace::runtime::ops::ResolveError { queue: "outbox".into(), key: None, skip: true };
    ask(&mut host, |it| it.handle().send(skip));
    let skipped = why(&mut host, "bad");
    assert_eq!(places(&skipped), [("erp", Side::After, Holding::Scrap, 1)]);
    assert!(!skipped.delivered);
}

#[test]
fn an_incomplete_build_shows_its_scrap_and_the_part_that_never_reached_it() {
    let mut host = Simulation::new(PLANT);
    put(&mut host, "inbox", [part("7", "a"), r#"{"id":"7","type":"b","do":"error"}"#.into()]);
    put(&mut host, "inbox", [r#"{"id":"8","type":"b","do":"error"}"#]);
    host.advance(2 * HOUR);
    let expired = why(&mut host, "7");
    assert_eq!((expired.ending, expired.delivered), (Some(Ending::Incomplete), false));
    let scrap = |node, side| (node, side, Holding::Scrap, 1);
    assert_eq!(places(&expired), [scrap("clean", Side::Before), scrap("orders", Side::Here)]);
    assert_eq!(expired.places[1].scrap.as_ref().unwrap().missing, ["b"]);
}

#[test]
fn a_product_is_not_called_delivered_while_unclaimed_or_inside_another_conveyor() {
    for (rest, says) in [
        ("", "is scrap at `orders`"),
        ("to = 'next'\n[conveyors.next]\nready.count = 2", "is in an open build of `next`"),
        ("to = 'next'\n[conveyors.next]\nready.count = 2\nkey = 'customer'", "a key of its own"),
    ] {
        let mut host = Simulation::new(&format!("[conveyors.orders]\nready.count = 2\n{rest}"));
        place(&mut host, "7", &["a"]);
        let build = host.host.conveyor("orders").unwrap().command().id("7");
        host.wait(build.complete(r#"{"customer":"c"}"#)).unwrap();
        let found = why(&mut host, "7");
        assert!(!found.delivered, "{found:?}");
        assert_says(found.summary, says);
    }
}

#[test]
fn builds_are_paged_oldest_first_whatever_slots_they_have() {
    let mut host = Simulation::new(PLANT);
    let keys = numbers(1..=30);
    keys.iter().for_each(|key| place(&mut host, key, &["a"]));
    keys[..10].iter().for_each(|key| place(&mut host, key, &["b"]));
    numbers(31..=40).iter().for_each(|key| place(&mut host, key, &["b"]));
    let mut all = |mut search: BuildSearch| {
        let mut keys = Vec::new();
        loop {
            let page =
                ask(&mut host, |it| it.conveyor("orders").unwrap().builds(search.clone(), 5));
            assert!(!page.builds.is_empty());
            keys.extend(page.builds.into_iter().map(|build| build.key));
            let Some(next) = page.next else { return (keys, page.matched) };
            search.from = next;
        }
    };
    assert_eq!(all(BuildSearch::default()), (numbers(11..=40), 30));
    let lacking = BuildSearch { missing: Some("a".into()), ..BuildSearch::default() };
    assert_eq!(all(lacking), (numbers(31..=40), 10));
    let nines = BuildSearch { contains: Some("9".into()), ..BuildSearch::default() };
    assert_eq!(all(nines).0, ["19", "29", "39"]);
}
