//! Parts, static parts, builds and futures.

use std::time::{Duration, SystemTime};

use millrace::message::Reason;
use millrace::{
    BuilderLoader, CommandLoader, Ending, Error, FutureLoader, Keys, PartLoader,
    ResultConsumerLoader, ScrapConsumerLoader, StaticPartLoader,
};

use super::rig::*;
use crate::support::Folder;

#[test]
fn only_the_key_with_all_its_parts_yields_a_product() {
    let mut rig = Rig::new(&[PERSON]);
    rig.put_labels(1, &["first", "last"]);
    rig.put_labels(2, &["first"]);
    rig.put_labels(1, &["year"]);
    assert_eq!(rig.products(), ["1=first,last,year"]);
    assert_eq!(rig.open(), ["2"]);
}

#[test]
fn a_loader_is_immutable_and_sends_nothing_by_itself() {
    let mut rig = Rig::new(&[THREE]);
    let base = rig.part(1, "a");
    let other = base.id(2).value("b").ttl(seconds(1));
    assert_eq!(rig.open(), NOTHING);
    rig.ok(base.place());
    rig.ok(other.place());
    assert_eq!([rig.so_far(1), rig.so_far(2)], ["a", "b"]);
    assert_eq!([rig.time_left(1), rig.time_left(2)], [None, Some(1000)]);
}

#[test]
fn a_ttl_counts_from_sending_unless_a_creation_time_is_given() {
    let mut rig = Rig::new(&[THREE]);
    let (part, made) = (rig.part("", "a").ttl(seconds(10)), rig.now());
    rig.advance(seconds(4));
    rig.ok(part.id(1).place());
    rig.ok(part.id(2).creation_time(made).place());
    rig.ok(part.id(3).expiration_time(made + 5000).place());
    let instant = SystemTime::UNIX_EPOCH + Duration::from_millis(made as u64 + 7000);
    rig.ok(part.id(4).expiration_time(instant).place());
    assert_eq!([1, 2, 3, 4].map(|key| rig.time_left(key).unwrap()), [10_000, 6000, 1000, 3000]);
    assert_eq!(rig.peek(2).created, made);
}

#[test]
fn what_has_already_expired_is_refused_and_changes_nothing() {
    let mut rig = Rig::new(&[THREE]);
    let made = rig.now();
    rig.advance(millis(10));
    let errors = [
        rig.error(rig.part(1, "a").creation_time(made).ttl(millis(1)).place()),
        rig.error(rig.command(1).creation_time(made).ttl(millis(1)).create()),
        rig.error(rig.conveyor.future().id(1).ttl(Duration::ZERO).get()),
    ];
    for error in errors {
        assert!(matches!(&error, Error::Invalid { error } if error.contains("expired")), "{error}");
    }
    assert_eq!([rig.open(), rig.scrap()], [NOTHING; 2]);
}

#[test]
fn without_a_builder_the_parts_are_collected_by_the_key_and_label_in_them() {
    let mut rig = Rig::new(&["key = 'to.id'\nlabel = 'type'\nready = { count = 3 }"]);
    let parts = [r#"{"to":{"id":7},"type":"a"}"#, r#"{"to":{"id":"007"}}"#, r#"{"to":{"id":"7"}}"#];
    rig.put("", &parts);
    rig.put(7, &["text"]);
    let (first, last) = (parts[0], parts[2]);
    assert_eq!(
        rig.products(),
        [format!(r#"7={{"key":"7","parts":{{"a":[{first}],"part":[{last},"text"]}}}}"#)]
    );
    assert_eq!(rig.open(), ["007"]);
}

#[test]
fn a_part_without_a_key_is_refused_to_a_caller_and_is_scrap_from_a_node() {
    let source = "key = 'id'\n[sources.in]\nfile = 'in.jsonl'\nto = 'c'";
    let mut rig = Rig::with_files(&[THREE, source], &[("in.jsonl", "{\"id\":null}\n")]);
    let error = rig.error(rig.conveyor.part().place_all([r#"{"id":1}"#, "{}"])).to_string();
    assert!(error.starts_with("part 2: the part's `id` is missing"), "{error}");
    rig.advance(seconds(5));
    assert_eq!(rig.scrap(), [r#" no-key {"id":null}"#]);
    assert_eq!(rig.open(), NOTHING);
}

#[test]
fn a_receipt_means_stored_and_can_be_awaited_until_applied() {
    let mut rig = Rig::new(&[THREE]);
    rig.suspend();
    rig.ok(rig.part(1, "a").place());
    let mut applied = Box::pin(rig.part(1, "b").place().applied());
    assert!(rig.run(&mut applied).is_none());
    rig.resume();
    rig.ok(applied);
    assert_eq!(reason(rig.error(rig.part(1, "refuse").place().applied())), Reason::Refused);
    assert_eq!(rig.so_far(1), "a,b");
}

#[test]
fn foreach_reaches_the_open_builds_that_are_chosen_and_opens_none() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = 'never' # 'tally' chooses even keys"]);
    let part = rig.part(99, "");
    rig.ok(part.value("nobody").foreach().place().applied());
    [1, 2, 12].into_iter().for_each(|key| rig.put(key, &["x"]));
    rig.ok(part.value("all").foreach().place());
    rig.ok(part.value("glob").foreach_in(Keys::glob("1*")).place());
    rig.ok(part.value("even").foreach_in(Keys::plugin("tally")).place());
    rig.ok(part.value("short").foreach_in(Keys::filter(|key| key.len() == 1)).place());
    rig.ok(part.value("one").foreach().id(1).place().applied());
    rig.crash();
    let expected = ["x,all,glob,short,one", "x,all,even,short", "x,all,glob,even"];
    assert_eq!([1, 2, 12].map(|key| rig.so_far(key)), expected);
    assert_eq!(rig.open().len(), 3);
}

#[test]
fn a_foreach_part_can_finish_some_builds_and_not_others() {
    let mut rig = Rig::new(&[THREE]);
    rig.put(1, &["a", "b"]);
    rig.put(2, &["a"]);
    rig.ok(rig.part("", "z").foreach().place());
    assert_eq!(rig.products(), ["1=a,b,z"]);
    assert_eq!(rig.so_far(2), "a,z");
}

#[test]
fn a_filter_that_fails_costs_only_its_own_part() {
    let mut rig =
        Rig::new(&[THREE, "# 'tally' fails on a key that is no number, 'audit' is no filter"]);
    rig.put("x", &["a"]);
    let part = rig.part("", "b");
    for keys in [Keys::plugin("tally"), Keys::filter(|_| panic!("the filter is broken"))] {
        assert_eq!(
            reason(rig.error(part.foreach_in(keys.clone()).place().applied())),
            Reason::Failed
        );
        rig.error(rig.conveyor.command().foreach_in(keys).cancel());
    }
    for keys in [Keys::plugin("audit"), Keys::plugin("absent"), Keys::glob("[")] {
        assert!(matches!(rig.error(part.foreach_in(keys).place()), Error::Invalid { .. }));
    }
    assert_eq!(rig.scrap(), [" failed b"; 2]);
    assert_eq!(rig.so_far("x"), "a");
}

#[test]
fn a_waiting_part_whose_closure_dies_with_the_process_is_scrap() {
    let mut rig = Rig::new(&[THREE]);
    rig.put(1, &["a"]);
    rig.suspend();
    rig.ok(rig.part("", "b").foreach_in(Keys::filter(|_| true)).place());
    rig.crash();
    rig.resume();
    assert_eq!(rig.scrap(), [" failed b"]);
}

#[test]
fn a_build_keeps_the_static_parts_that_it_opened_with() {
    let mut rig = Rig::new(&[THREE]);
    rig.put(0, &["a"]);
    rig.put_static("rate", "old");
    rig.put(1, &["a"]);
    rig.put_static("rate", "new");
    rig.crash();
    rig.put(2, &["a"]);
    rig.ok(rig.conveyor.static_part().label("rate").delete().place());
    rig.ok(rig.conveyor.static_part().label("absent").delete().place().applied());
    rig.crash();
    (0..4).for_each(|key| rig.put(key, &["b"]));
    assert_eq!(rig.products(), ["1=old,a,b", "2=new,a,b"]);
    assert_eq!([rig.so_far(0), rig.so_far(3)], ["a,b", "b"]);
}

#[test]
fn a_static_part_that_fails_scraps_the_part_that_met_it() {
    let mut rig = Rig::new(&[THREE]);
    rig.put_static("rate", "error");
    rig.put(1, &["a"]);
    assert_eq!(rig.scrap(), ["1 failed a"]);
    rig.put_static("rate", "mended");
    rig.ok(rig.host.scrap().replay());
    assert_eq!(rig.so_far(1), "mended,a");
}

#[test]
fn the_properties_of_every_message_reach_the_product() {
    let mut rig = Rig::new(&[THREE]);
    rig.ok(rig.conveyor.static_part().value("s").property("static", "1").place());
    let product = rig.conveyor.build().id(1).property("create", "2").create_future();
    rig.ok(rig.part(1, "a").property("part", "early").place());
    drop(rig.conveyor.future().id(1).property("future", "3").get());
    rig.ok(rig.conveyor.result_consumer().foreach().property("family", "4").set());
    rig.ok(rig.part(1, "b").property("part", "5").place());
    let properties = rig.ok(product).properties;
    assert_eq!(properties.into_values().collect::<Vec<_>>(), ["2", "4", "3", "5", "1"]);
}

#[test]
fn priority_orders_waiting_parts_only_where_the_config_says() {
    for (order, expected) in [("'priority'", "1=c,b,d,a"), ("'fifo'", "1=a,b,c,d")] {
        let mut rig =
            Rig::new(&["builder = 'unruly'\nready = { count = 4 }", &format!("order = {order}")]);
        rig.suspend();
        for (value, priority) in [("a", -1), ("b", 0), ("c", 9), ("d", 0)] {
            rig.ok(rig.part(1, value).priority(priority).place());
        }
        rig.crash();
        rig.resume();
        assert_eq!(rig.products(), [expected]);
    }
}

#[test]
fn priority_lets_an_open_build_finish_first() {
    let mut rig = Rig::new(&[THREE, "order = 'priority'"]);
    rig.put(1, &["a", "b"]);
    rig.suspend();
    rig.put(2, &["a", "b", "c"]);
    rig.ok(rig.part(1, "c").priority(1).place());
    rig.resume();
    assert_eq!(rig.products(), ["1=a,b,c", "2=a,b,c"]);
}

#[test]
fn static_parts_builds_and_futures_take_their_turn_by_priority() {
    let mut rig = Rig::new(&[THREE, "order = 'priority'"]);
    rig.suspend();
    let rate = rig.conveyor.static_part().label("b");
    rig.ok(rate.value("x").priority(-1).place());
    rig.put(1, &["a"]);
    rig.put(2, &["a"]);
    rig.ok(rate.value("y").priority(1).place());
    drop(rig.conveyor.future().id(3).priority(2).get());
    rig.ok(rig.conveyor.build().id(4).priority(3).create());
    rig.ok(rig.conveyor.result_consumer().id(5).priority(4).set());
    rig.resume();
    assert_eq!(rig.open(), ["5", "4", "3", "1", "2"]);
    assert_eq!([1, 2, 3].map(|key| rig.so_far(key)), ["y,a", "y,a", ""]);
}

#[test]
fn created_builds_resolve_their_futures_with_a_product_or_their_expiry() {
    let mut rig = Rig::new(&[PERSON]);
    let [one, two] =
        [1, 2].map(|key| rig.conveyor.build().id(key).ttl(millis(100)).create_future());
    rig.put_labels(1, &["first", "last", "year"]);
    rig.put_labels(2, &["first"]);
    rig.advance(millis(100));
    assert_eq!(text(&rig.ok(one).value), "first,last,year");
    assert_eq!(reason(rig.error(two)), Reason::Expired);
}

#[test]
fn creating_an_open_build_changes_nothing_and_its_future_resolves() {
    let mut rig = Rig::new(&[THREE, "# 'tally'"]);
    rig.put(1, &["a"]);
    let before = rig.peek(1);
    let again = rig.conveyor.build().id(1).supplier("tally").ttl(seconds(1)).property("a", "b");
    rig.ok(again.create());
    let product = again.create_future();
    assert!(rig.ok(rig.command(1).ttl(seconds(1)).create_with("tally")));
    assert_eq!(rig.peek(1), before);
    rig.put(1, &["b", "c"]);
    assert_eq!(text(&rig.ok(product).value), "a,b,c");
}

#[test]
fn any_number_of_futures_get_one_product() {
    let mut rig = Rig::new(&[THREE]);
    let early = rig.conveyor.future().id(1).ttl(seconds(9)).get();
    rig.put(1, &["a", "b"]);
    let later = rig.conveyor.future().id(1).ttl(seconds(1)).get();
    assert_eq!(rig.time_left(1), Some(9000));
    let last = rig.ok(rig.part(1, "c").place_for_product());
    assert_eq!([rig.ok(early), rig.ok(later)], [last.clone(), last]);
    assert_eq!(rig.products(), ["1=a,b,c"]);
}

#[test]
fn a_future_on_a_closed_key_says_how_its_build_ended() {
    let mut rig = Rig::new(&[THREE, "ttl = '1s'\nlate = 'reopen'"]);
    rig.put(1, &["a", "b", "c"]);
    rig.put(2, &["error"]);
    rig.put(3, &["a"]);
    rig.ok(rig.command(3).cancel());
    rig.put(4, &["a"]);
    rig.advance(seconds(1));
    rig.crash();
    for (key, expected) in
        (1..).zip([Ending::Completed, Ending::Failed, Ending::Cancelled, Ending::Expired])
    {
        let error = rig.error(rig.conveyor.future().id(key).get());
        assert!(matches!(error, Error::Closed { ending, .. } if ending == expected), "{error:?}");
    }
    assert_eq!(rig.open(), NOTHING);
}

#[test]
fn a_future_that_a_crash_cuts_off_says_stopped_and_its_build_stays() {
    let mut rig = Rig::new(&[THREE]);
    let product = rig.conveyor.future().id(1).get();
    rig.settle();
    rig.crash();
    assert_eq!(rig.error(product), Error::Stopped);
    assert_eq!(rig.open(), ["1"]);
}

#[test]
fn a_resend_is_counted_and_changes_nothing_even_after_the_build_and_a_crash() {
    let mut rig = Rig::new(&[THREE, "late = 'reopen'"]);
    let send = |rig: &mut Rig, id: &str| {
        let accepted = rig.ok(rig.part(1, "same").idempotency_key(id).place());
        (accepted.accepted, accepted.duplicates)
    };
    assert_eq!(
        ["100", "101", "100", "102"].map(|id| send(&mut rig, id)),
        [(1, 0), (1, 0), (0, 1), (1, 0)]
    );
    rig.crash();
    assert_eq!(send(&mut rig, "101"), (0, 1));
    assert_eq!(rig.products(), ["1=same,same,same"]);
    assert_eq!([rig.open(), rig.scrap()], [NOTHING; 2]);
    assert_eq!(rig.node("c").books.duplicates, 2);
    rig.advance(seconds(24 * 3600));
    assert_eq!(send(&mut rig, "101"), (1, 0));
}

#[test]
fn a_resent_request_adds_only_its_new_parts_and_still_gets_the_product() {
    let mut rig = Rig::new(&[THREE]);
    let parts = rig.part(1, "a").idempotency_key("request");
    rig.ok(parts.place());
    let product = parts.place_for_product();
    let accepted = rig.ok(parts.place_all(["a", "b", "c"]));
    assert_eq!((accepted.accepted, accepted.duplicates), (2, 1));
    assert_eq!(text(&rig.ok(product).value), "a,b,c");
}

#[tokio::test]
async fn loaders_are_found_by_name_and_lazily_before_the_conveyor_exists() {
    const NAME: &str = "found-by-name";
    let folder =
        Folder::with_config(&format!("[queues.out]\n[conveyors.{NAME}]\nready = {{ count = 2 }}"));
    let (part, statics) = (PartLoader::lazy_supplier(NAME), StaticPartLoader::lazy_supplier(NAME));
    let (build, future) = (BuilderLoader::lazy_supplier(NAME), FutureLoader::lazy_supplier(NAME));
    let command = CommandLoader::lazy_supplier(NAME);
    let results = ResultConsumerLoader::lazy_supplier(NAME);
    let scraps = ScrapConsumerLoader::lazy_supplier(NAME);
    for key in ["in the first host", "in the second"] {
        assert!(matches!(part.get().err(), Some(Error::NotFound { .. })));
        assert!(PartLoader::by_conveyor_name(NAME).is_err());
        let host = folder.setup().start().await.unwrap();
        statics.get().unwrap().value("s").place().await.unwrap();
        results.get().unwrap().first("out").set().await.unwrap();
        scraps.get().unwrap().first("out").set().await.unwrap();
        build.get().unwrap().id(key).create().applied().await.unwrap();
        assert!(command.get().unwrap().id(key).check().await.unwrap());
        let product = future.get().unwrap().id(key).get();
        PartLoader::by_conveyor_name(NAME).unwrap().id(key).value("a").place().await.unwrap();
        assert!(text(&product.await.unwrap().value).contains(r#"["s","a"]"#));
        assert!(host.conveyor("absent").err().unwrap().to_string().contains(NAME));
        host.stop().await.unwrap();
    }
}

#[tokio::test]
async fn callers_on_real_threads_each_get_their_product_and_the_real_clock_ends_a_build() {
    let folder = Folder::with_config(&config(&[THREE]));
    let host = folder.setup().start().await.unwrap();
    let conveyor = host.conveyor("c").unwrap();
    let caller = async |key: u32| {
        let part = conveyor.part().id(key);
        part.place_all(["a", "b"]).applied().await.unwrap();
        assert!(conveyor.command().id(key).check().await.unwrap());
        part.value(key.to_string()).place_for_product().await.unwrap().value
    };
    let products = futures_util::future::join_all((0..100).map(caller)).await;
    assert!((0..).zip(products).all(|(key, it)| text(&it) == format!("a,b,{key}")));
    let error = conveyor.future().id("never").ttl(millis(20)).get().await.unwrap_err();
    assert_eq!(reason(error), Reason::Expired);
    host.stop().await.unwrap();
}
