//! Every way to say when a build is ready.

use super::rig::*;

/// How many of the parts, each its own label and value, a build takes before it is ready.
fn ready_after(rule: &str, parts: &[&str]) -> Option<usize> {
    let mut rig = Rig::new(&["builder = 'unruly'", &format!("ready = {rule}")]);
    rig.put_labels("at once", parts);
    for part in parts {
        rig.put_labels("crashing", &[part]);
        rig.settle();
        rig.crash();
    }
    let lengths: Vec<_> = rig.products().iter().map(|product| product.split(',').count()).collect();
    assert!(lengths.is_empty() || lengths == [lengths[0]; 2], "{rule}: {lengths:?}");
    lengths.first().copied()
}

#[test]
fn each_rule_is_met_at_the_same_part_in_one_batch_or_across_crashes() {
    for (rule, expected) in [
        ("'always'", Some(1)),
        ("'never'", None),
        ("{ count = 2 }", Some(2)),
        ("{ count = 5 }", None),
        ("{ labels = ['a', 'c'] }", Some(2)),
        ("{ labels = ['a', 'b'] }", None),
        ("{ end_label = 'x' }", Some(4)),
        ("{ counts = { a = 1, c = 2 } }", Some(3)),
        ("{ counts = { a = 1 }, labels = ['c'] }", Some(2)),
        ("{ counts = { c = 1, x = 1 } }", None),
        ("{ any = [{ labels = ['e'] }, { labels = ['c'] }] }", Some(2)),
        ("{ all = [{ count = 3 }, { not = { labels = ['x'] } }] }", Some(3)),
        ("{ all = [{ count = 4 }, { not = { labels = ['x'] } }] }", None),
        ("{ plugin = 'unruly' }", Some(2)),
        ("{ plugin = 'unruly', end_label = 'x' }", Some(4)),
        ("{ not = { plugin = 'unruly' } }", Some(1)),
    ] {
        assert_eq!(ready_after(rule, &["a", "c", "c", "x"]), expected, "{rule}");
    }
}

#[test]
fn a_count_is_read_from_the_latest_part_that_has_one() {
    let rule = "{ count_from = 'of' }";
    assert_eq!(ready_after(rule, &["a", r#"{"of":3}"#, "c", "d"]), Some(3));
    assert_eq!(ready_after(rule, &[r#"{"of":9}"#, r#"{"of":"2"}"#, "c"]), Some(2));
    assert_eq!(ready_after(rule, &["a", "b"]), None);
}

#[test]
fn the_builders_word_ends_a_build_between_two_parts_of_one_batch() {
    let plugin = "[plugins.tally]\npath = \"@tally\"\nconfig = { target = 10 }";
    let mut rig = Rig::new(&["builder = 'tally'\nlate = 'reopen'", plugin]);
    rig.put(1, &["4", "6", "1", "9", "3"]);
    assert_eq!(rig.products(), [r#"1={"key":"1","parts":2,"sum":10}"#; 2]);
    assert_eq!(rig.so_far(1), r#"{"key":"1","parts":1,"sum":3}"#);
}

#[test]
fn a_predicate_reads_the_product_so_far() {
    let mut rig = Rig::new(&["ready = { plugin = 'paid' }"]);
    let (order, payment) = (r#"{"total":10}"#, r#"{"amount":5}"#);
    let parts = [
        ("1", "payment", payment),
        ("1", "order", order),
        ("2", "order", order),
        ("3", "order", "{}"),
    ];
    rig.ok(rig.conveyor.part().place_all(parts));
    rig.crash();
    rig.ok(rig.part("", payment).label("payment").foreach().place());
    assert_eq!(rig.products().len(), 1);
    assert_eq!(rig.open(), ["2"]);
    assert_eq!(rig.scrap(), ["3 failed {}"]);
}

#[test]
fn a_build_without_a_product_yet_fails_only_if_the_predicate_wants_one() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = { plugin = 'paid' }"]);
    let unpaid = r#"{"parts":{"order":[{"total":1}]}}"#;
    rig.ok(rig.part(1, unpaid).label("order").place());
    rig.ok(rig.part(2, "build:error").label("payment").place());
    rig.ok(rig.part(3, "build:error").label("order").place());
    assert_eq!(rig.open(), ["1", "2"]);
    assert_eq!(rig.scrap(), ["3 failed build:error"]);
}

#[test]
fn a_predicate_that_fails_or_traps_costs_only_that_build() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = { plugin = 'unruly' }"]);
    let parts = [("1", "a"), ("panic", "a"), ("error", "a"), ("1", "b")];
    rig.ok(rig.conveyor.part().place_all(parts));
    assert_eq!(rig.products(), ["1=a,b"]);
    assert_eq!(rig.scrap(), ["panic trapped a", "error failed a"]);
}

#[test]
fn the_end_of_input_comes_once_every_source_has_been_read() {
    let settings = "key = 'id'\nready = { all = ['end-of-input', { labels = ['a'] }] }";
    let sources = "[sources.a]\nfile = 'a.csv'\nas = 'a'\nto = 'c'\n\
                   [sources.b]\nfile = 'b.csv'\nas = 'b'\nto = 'slow'\n[queues.slow]\nto = 'c'";
    let mut rig = Rig::with_files(
        &[settings, sources],
        &[("a.csv", "id,n\n1,a\n"), ("b.csv", "id,n\n1,b\n2,b\n")],
    );
    rig.ok(rig.host.queue("slow").mark_error("held up"));
    rig.advance(seconds(10));
    rig.crash();
    assert_eq!(rig.products(), NOTHING);
    rig.ok(rig.host.queue("slow").resolve_error());
    rig.advance(seconds(10));
    let expected = r#"1={"key":"1","parts":{"a":[{"id":"1","n":"a"}],"b":[{"id":"1","n":"b"}]}}"#;
    assert_eq!(rig.products(), [expected]);
    assert_eq!(rig.open(), ["2"]);
}
