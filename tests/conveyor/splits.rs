//! `split`, `all`, and the conveyor that gathers them.

use millrace::Error;
use millrace::message::Reason;
use serde_json::{Value, json};

use super::rig::*;
use crate::support::endpoint::Endpoint;
use crate::support::{Folder, Simulation};

const GATHER: &str = "ready = 'split'";
const STRICT: &str = "ttl = '2s'\ndeadline = 'strict'\non_timeout = 'emit'";
/// Drops 0, doubles 2, fails on 13, and routes 404 and 410 away.
const WORK: &str = r#"[stages.work]
    jq = 'if . == 0 then empty elif . == 2 then 20, 21 elif . == 13 then error("unlucky") end'
    route = 'if . == 404 then "review" elif . == 410 then "gone" elif . == 7 then "slow" else "default" end'
    to = { default = 'c', review = 'review', gone = [], slow = 'slow' }
    [queues.review]
    [queues.slow]
    to = 'c'"#;

/// Orders in the queue `q` are split, and each line passes `work`.
fn lines(settings: &str) -> Rig {
    let split =
        "[queues.q]\non_failure = 'scrap'\nto = 's'\n[stages.s]\nsplit = '.lines'\nto = 'work'";
    Rig::new(&[GATHER, settings, split, WORK])
}

fn send(rig: &mut Rig, key: &str, lines: Value) {
    rig.ok(rig.host.queue("q").key(key).put(json!({ "lines": lines }).to_string()));
}

fn products(rig: &mut Rig) -> Vec<Value> {
    let value = |it: &String| serde_json::from_str(it.split_once('=').unwrap().1).unwrap();
    rig.products().iter().map(value).collect()
}

fn parts(rig: &mut Rig) -> Vec<Value> {
    products(rig).iter().map(|product| product["parts"]["part"].clone()).collect()
}

fn reasons(rig: &mut Rig) -> Vec<Reason> {
    let mut reasons = Vec::from_iter(rig.scraps().iter().map(|it| it.reason));
    reasons.sort();
    reasons
}

/// Keeps the element 7 on its way.
fn hold_sevens(rig: &mut Rig) {
    rig.ok(rig.host.queue("slow").mark_error("held"));
}

fn release_sevens(rig: &mut Rig) {
    rig.ok(rig.host.queue("slow").resolve_error());
}

#[test]
fn a_product_has_the_original_and_all_that_came_of_it_in_the_order_of_the_split() {
    let mut rig = lines("");
    hold_sevens(&mut rig);
    send(&mut rig, "k", json!([7, 0, 2, 410, 5]));
    send(&mut rig, "k", json!([]));
    assert_eq!(rig.products(), [r#"k={"key":"k","original":{"lines":[]},"parts":{}}"#]);
    let conveyor = rig.conveyor.clone();
    let why = rig.ok(conveyor.why("k"));
    assert!(why.summary.contains("its 5 elements"), "{}", why.summary);
    assert!(why.places.iter().any(|place| place.node == "slow"), "{:?}", why.places);
    assert!(matches!(rig.error(rig.host.queue("slow").take()), Error::Conflict { .. }));
    rig.crash();
    release_sevens(&mut rig);
    let original = json!({ "lines": [7, 0, 2, 410, 5] });
    let parts = json!({ "part": [7, 20, 21, 5] });
    assert_eq!(products(&mut rig), [json!({ "key": "k", "original": original, "parts": parts })]);
    assert_eq!((rig.open(), rig.scrap()), Default::default());
}

#[test]
fn a_product_has_the_key_label_and_properties_of_the_original_alone() {
    let mut rig = Rig::new(&[
        GATHER,
        "[queues.q]\nto = 'mark'",
        "[stages.mark]\nset_label = '\"order\"'\nset_properties = { shop = '\"a\"' }\nto = 's'",
        "[stages.s]\nsplit = '.lines'\nset_key = '.'\nset_properties = { shop = '.', n = '.' }\nto = 'c'",
    ]);
    send(&mut rig, "k", json!(["x", "y"]));
    rig.settle();
    let batch = rig.ok(rig.host.queue("out").take_many(9)).unwrap();
    let product = batch.get(0);
    assert_eq!((batch.len(), product.key, product.label), (1, "k", "order"));
    assert_eq!(Vec::from_iter(product.properties.iter()), [("shop", "a")]);
}

#[test]
fn a_scrapped_element_makes_one_incomplete_build_and_keeps_its_place_when_corrected() {
    let mut rig = lines("");
    send(&mut rig, "k", json!([1, 13, 3, 13, 5]));
    assert_eq!(reasons(&mut rig), [Reason::Failed, Reason::Failed, Reason::Incomplete]);
    rig.ok(rig.host.scrap().reason(Reason::Incomplete).replay());
    for (correction, expected) in [("2", vec![]), ("4", vec![json!([1, 20, 21, 3, 4, 5])])] {
        assert_eq!(rig.products(), NOTHING);
        rig.crash();
        let piece = rig.piece(Reason::Failed);
        rig.ok(rig.host.scrap().id(piece.id).replay_as(correction));
        assert_eq!(parts(&mut rig), expected);
    }
    assert_eq!(rig.scrap(), NOTHING);
}

#[test]
fn once_a_scrapped_element_is_dropped_the_rest_can_be_replayed() {
    let mut rig = lines("");
    send(&mut rig, "k", json!([1, 13, 3]));
    rig.settle();
    rig.ok(rig.host.scrap().reason(Reason::Failed).discard());
    assert_eq!(rig.products(), NOTHING);
    rig.crash();
    rig.ok(rig.host.scrap().replay());
    assert_eq!(parts(&mut rig), [json!([1, 3])]);
}

#[test]
fn an_element_whose_build_was_dropped_opens_no_other() {
    let mut rig = lines("remember = '1s'");
    send(&mut rig, "k", json!([1, 13]));
    rig.settle();
    rig.ok(rig.host.scrap().reason(Reason::Incomplete).discard());
    rig.advance(seconds(5));
    let piece = rig.piece(Reason::Failed);
    rig.ok(rig.host.scrap().id(piece.id).replay_as("3"));
    assert_eq!((reasons(&mut rig), rig.open()), (vec![Reason::Late], Vec::new()));
}

#[test]
fn behind_a_queue_the_elements_of_one_key_are_worked_on_at_once_if_they_keep_no_order() {
    let together = std::sync::Barrier::new(4);
    let api = Endpoint::closed().serve(move |body, _| {
        together.wait();
        (200, body.to_owned())
    });
    let folder = Folder::with_config(&api.fill(
        "sources.in = { stdin = true, key = 'id', to = 'q' }
         queues.q.to = 's'
         stages.s = { split = '.lines', to = 'call' }
         stages.call = { http = 'URL', method = 'POST', workers = 4, order = 'none', to = 'c' }
         conveyors.c = { ready = 'split', to = 'out' }
         sinks.out.stdout = true",
    ));
    let ran = folder.run_with(&["run", "--once"], r#"{"id":1,"lines":[1,2,3,4]}"#).ok();
    assert_eq!(ran.json()["parts"], json!({ "part": [1, 2, 3, 4] }));
}

#[test]
fn an_element_that_is_routed_elsewhere_makes_the_build_incomplete_until_that_is_replayed() {
    let mut rig = lines("");
    send(&mut rig, "k", json!([1, 404, 3]));
    assert_eq!((rig.products().len(), rig.take("review")), (0, vec!["k=404".to_owned()]));
    let build = rig.piece(Reason::Incomplete);
    assert!(build.error.contains("routed"));
    let labels = Vec::from_iter(build.contents().map(|part| part.label));
    assert_eq!(labels, ["original", "dropped", "part", "part"]);
    rig.ok(rig.host.scrap().replay());
    assert_eq!(parts(&mut rig), [json!([1, 3])]);
}

#[test]
fn a_deadline_waits_for_an_element_that_is_stuck_unless_it_is_strict() {
    for (settings, early) in [("ttl = '2s'", vec![]), (STRICT, vec![json!([1])])] {
        let mut rig = lines(settings);
        hold_sevens(&mut rig);
        send(&mut rig, "k", json!([1, 7]));
        rig.advance(seconds(3));
        assert_eq!(parts(&mut rig), early);
        release_sevens(&mut rig);
        assert_eq!(rig.products().len(), 1 - early.len());
        assert_eq!((rig.node("c").books.ignored, rig.scrap().len()), (early.len() as u64, 0));
    }
}

#[test]
fn a_strict_conveyor_emits_what_it_has_as_soon_as_nothing_more_can_come() {
    let mut rig = lines(STRICT);
    send(&mut rig, "k", json!([1, 13, 404]));
    let [product] = &products(&mut rig)[..] else { panic!("{:?}", rig.scrap()) };
    assert_eq!((&product["parts"]["part"], &product["timed_out"]), (&json!([1]), &json!(true)));
    assert_eq!(reasons(&mut rig), [Reason::Failed]);
}

const NESTED: &str = "[queues.q]\non_failure = 'scrap'\nto = { all = ['boxes', 'count', 'audit'] }
    [queues.audit]
    [stages.count]\njq = '.lines | length'\nto = 'c'
    [stages.boxes]\nsplit = '.lines'\nto = 'work'
    [stages.work]\njq = 'if . == 13 then error(\"unlucky\") end'\nto = 'inner'
    [conveyors.inner]\nready = 'split'\nto = 'flat'
    [stages.flat]\njq = '.parts[]'\nto = 'c'";

#[test]
fn splits_nest_and_a_correction_deep_inside_brings_every_build_through() {
    let mut rig = Rig::new(&[GATHER, NESTED]);
    send(&mut rig, "k", json!([1, 13, 3]));
    assert_eq!(reasons(&mut rig), [Reason::Failed, Reason::Incomplete, Reason::Incomplete]);
    rig.crash();
    let piece = rig.piece(Reason::Failed);
    rig.ok(rig.host.scrap().id(piece.id).replay_as("2"));
    assert_eq!(products(&mut rig)[0]["parts"], json!({ "boxes": [[1, 2, 3]], "count": [3] }));
    assert_eq!((rig.take("audit").len(), rig.scrap().len()), (1, 0));
}

#[test]
fn a_builder_gets_the_original_and_then_the_elements_in_order() {
    let mut rig = lines("builder = 'unruly'");
    hold_sevens(&mut rig);
    send(&mut rig, "k", json!([7, 0, 2]));
    rig.settle();
    release_sevens(&mut rig);
    assert_eq!(rig.products(), [r#"k={"lines":[7,0,2]},7,20,21"#]);
}

#[test]
fn a_branch_that_is_down_does_not_starve_the_others() {
    let mut rig = Rig::new(&[
        "[queues.q]\nto = { all = ['down', 'out'] }",
        "[sinks.down]\nfile = 'taken/{key}'",
    ]);
    rig.folder.write("taken", "a file, where the sink wants a folder");
    (0..50).for_each(|number| send(&mut rig, &number.to_string(), json!([])));
    assert_eq!(rig.products().len(), 50);
}

#[test]
fn a_service_that_stays_down_never_stops_the_answers_of_the_others() {
    let down = Endpoint::closed();
    let mut rig = Rig::new(&[
        GATHER,
        STRICT,
        "[queues.q]\nto = { all = ['down', 'up'] }\n[stages.up]\njq = '1'\nto = 'c'",
        &down.fill("[stages.down]\nhttp = 'URL'\nmethod = 'GET'\nbuffer = 4\nto = 'c'"),
    ]);
    for number in 0..20 {
        send(&mut rig, &number.to_string(), json!([]));
        rig.advance(seconds(3));
        assert_eq!(products(&mut rig)[0]["parts"], json!({ "up": [1] }), "request {number}");
    }
    assert_eq!(rig.scraps().len() as u64 + rig.node("down").held, 20);
    assert!(rig.piece(Reason::Expired).error.contains("no answer"));
}

#[test]
fn every_order_is_gathered_whole_and_once_whenever_the_host_dies() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let config = config(&[
            GATHER,
            "[queues.q]\nto = 's'\n[stages.s]\nsplit = '.lines'\nto = 'work'",
            WORK,
        ]);
        let folder = Folder::with_config(&config);
        let mut rig = Rig::of(Simulation::start(&folder.setup(), folder, seed));
        let mut expected = Vec::new();
        for _ in 0..12 {
            let count = random.usize(1..6);
            let lines = Vec::from_iter((0..count).map(|_| [1, 2, 7, 9][random.usize(..4)]));
            let outputs =
                lines.iter().flat_map(|&it| if it == 2 { vec![20, 21] } else { vec![it] });
            expected.push(json!(Vec::from_iter(outputs)).to_string());
            send(&mut rig, "same", json!(lines));
            (0..random.usize(..30)).for_each(|_| _ = rig.step());
            if random.usize(..4) == 0 {
                rig.crash();
            }
        }
        let mut gathered = Vec::from_iter(parts(&mut rig).iter().map(Value::to_string));
        gathered.sort();
        expected.sort();
        assert_eq!((gathered, rig.scrap()), (expected, Vec::new()), "seed {seed}");
    }
}
