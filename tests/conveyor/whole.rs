//! No product is short of a part that has become scrap on its way.

use millrace::Error;
use millrace::message::Reason;

use super::rig::*;

const INVOICES: &str = "builder = 'invoice'\nkey = 'No'\nready = 'end-of-file'";
const DIRECT: &str = "[sources.s]\nfile = 'in/*'\nto = 'c'";
const CLEANED: &str = "[sources.s]\nfile = 'in/*'\nto = 'clean'
    [stages.clean]\njq = '.Quantity |= tonumber'\nto = 'c'";
const LAMP: &str = r#"{"No":"1","Quantity":"1","UnitPrice":"500.00"}"#;
const BROKEN_ROW: &str = "No,Item,Quantity,UnitPrice\n1,Mug,1,10.00\n1,Lamp, large,1,500.00\n1,Mat,1,1.00\n2,Mug,1,2.00\n";
const BAD_NUMBER: &str = "No,Quantity,UnitPrice\n1,1,10.00\n1,N/A,500.00\n1,1,1.00\n2,1,2.00\n";

/// A queue and a stage that scraps the value `bad`, before a conveyor with this rule.
fn staged(rule: &str) -> Rig {
    Rig::new(&[
        rule,
        "[queues.q]\non_failure = 'scrap'\nto = 'j'",
        r#"[stages.j]
        jq = 'if . == "bad" then error("no") end'
        to = 'c'"#,
    ])
}

fn send(rig: &mut Rig, key: &str, values: &[&str]) {
    for value in values {
        rig.ok(rig.host.queue("q").key(key).label(value).put(format!("{value:?}")));
    }
}

#[test]
fn a_broken_row_withholds_its_invoice_until_it_is_corrected() {
    for (source, rows, reason) in
        [(DIRECT, BROKEN_ROW, Reason::Malformed), (CLEANED, BAD_NUMBER, Reason::Failed)]
    {
        let mut rig = Rig::with_files(&[INVOICES, source], &[("in/a.csv", rows)]);
        assert_eq!(rig.totals(), ["2=2.00"]);
        let (row, build) = (rig.piece(reason), rig.piece(Reason::Incomplete));
        assert!(build.error.contains(&row.id.to_string()), "{}", build.error);
        assert_eq!((&*build.key, build.contents().count()), ("1", 2));

        rig.crash();
        rig.ok(rig.host.scrap().reason(Reason::Incomplete).replay());
        assert_eq!(rig.totals(), NOTHING, "the rest alone is still incomplete");
        assert_eq!(rig.ok(rig.host.scrap().id(row.id).replay_as(LAMP)), 1);
        rig.crash();
        assert_eq!(rig.totals(), ["1=511.00"]);
        assert_eq!(rig.scrap(), NOTHING);
    }
}

#[test]
fn once_the_piece_is_dropped_the_rest_can_be_replayed() {
    let mut rig = Rig::with_files(&[INVOICES, DIRECT], &[("in/a.csv", BROKEN_ROW)]);
    rig.totals();
    let row = rig.host.scrap().reason(Reason::Malformed);
    assert!(
        matches!(rig.error(row.replay()), Error::Conflict { error } if error.contains("still malformed"))
    );
    rig.ok(row.discard());
    assert_eq!(rig.totals(), NOTHING);
    rig.ok(rig.host.scrap().replay());
    assert_eq!(rig.totals(), ["1=11.00"]);
}

#[test]
fn a_key_with_two_lost_rows_needs_both() {
    let rows = format!("{BAD_NUMBER}1,?,500.00\n");
    let mut rig = Rig::with_files(&[INVOICES, CLEANED], &[("in/a.csv", &rows)]);
    rig.totals();
    for expected in [&[][..], &["1=1011.00"]] {
        let row = rig.piece(Reason::Failed);
        rig.ok(rig.host.scrap().id(row.id).replay_as(LAMP));
        assert_eq!(rig.totals(), expected);
    }
}

#[test]
fn a_broken_object_without_a_key_withholds_its_file_and_a_stray_line_nothing() {
    let line = |key| format!("{{\"No\":{key},\"Quantity\":1,\"UnitPrice\":1}}\n");
    let broken = line(1) + "{\"Quantity\":1,\"Unit\n" + &line(2);
    let stray = line(3) + "exported at noon\n" + &line(4);
    let mut rig =
        Rig::with_files(&[INVOICES, DIRECT], &[("in/a.jsonl", &broken), ("in/b.jsonl", &stray)]);
    assert_eq!(rig.totals(), ["3=1.00", "4=1.00"]);
    assert_eq!(rig.reasons(), [" malformed", " malformed", "1 incomplete", "2 incomplete"]);
    let object = rig.piece(Reason::Malformed);
    rig.ok(rig.host.scrap().id(object.id).replay_as(LAMP));
    assert_eq!(rig.totals(), ["1=501.00", "2=1.00"]);
}

#[test]
fn a_replayed_part_gets_in_though_the_end_label_came_before_it() {
    let mut rig = staged("builder = 'unruly'\nready = { end_label = 'end' }");
    send(&mut rig, "k", &["a", "bad", "end"]);
    assert_eq!(rig.products(), NOTHING);
    assert_eq!(rig.reasons(), ["k failed", "k incomplete"]);
    let piece = rig.piece(Reason::Failed);
    rig.ok(rig.host.scrap().id(piece.id).replay_as("\"b\""));
    let [product] = &rig.products()[..] else { panic!("{:?}", rig.scrap()) };
    assert!(["a", "b", "end"].iter().all(|part| product[2..].contains(part)), "{product}");
}

#[test]
fn only_an_exact_count_or_reopening_gives_a_product_beside_a_loss() {
    let emits = "ttl = '1s'\non_timeout = 'emit'";
    for (rule, gives) in [
        ("ready = { count = 2 }", true),
        ("ready = { counts = { a = 1, b = 1 } }", true),
        ("ready = { labels = ['a', 'b'] }", false),
        ("ready = { any = [{ count = 5 }, { end_label = 'b' }] }", false),
        ("ready = { count = 5 }\nttl = '1s'", false),
        (emits, false),
        (&format!("{emits}\nlate = 'reopen'"), true),
    ] {
        let mut rig = staged(rule);
        send(&mut rig, "k", &["a", "bad", "b"]);
        rig.advance(seconds(2));
        assert_eq!(rig.products().len(), usize::from(gives), "{rule}");
        assert_eq!(rig.reasons().contains(&"k incomplete".into()), !gives, "{rule}");
    }
}

#[test]
fn a_withheld_product_withholds_the_one_that_it_is_part_of() {
    let mut rig = Rig::with_files(
        &[
            "key = 'Day'\nready = 'end-of-input'",
            "[sources.s]\nfile = 'in/*'\nto = 'first'",
            "[conveyors.first]\nkey = 'No'\nready = 'end-of-input'\nto = 'day'",
            "[stages.day]\njq = '{ Day: .parts.part[0].Day, lines: .parts.part | length }'\nto = 'c'",
        ],
        &[("in/a.csv", "Day,No,Item\nmon,1,Mug\nmon,1,Lamp, large\nmon,2,Mat\n")],
    );
    rig.advance(seconds(3));
    assert_eq!(rig.products(), NOTHING);
    let row = rig.piece(Reason::Malformed);
    rig.ok(rig.host.scrap().id(row.id).replay_as(r#"{"Day":"mon","No":"1"}"#));
    rig.advance(seconds(3));
    assert_eq!(
        rig.products(),
        [r#"mon={"key":"mon","parts":{"part":[{"Day":"mon","lines":1},{"Day":"mon","lines":2}]}}"#]
    );
}

#[test]
fn a_late_part_makes_a_second_product_only_on_request() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = 'always'"]);
    rig.put("k", &["a"]);
    rig.put("k", &["b"]);
    assert_eq!(rig.products(), ["k=a"]);
    let left = rig.ok(rig.host.scrap().replay_with(None, false));
    assert!(left.count == 0 && left.reasons().any(|why| why.contains("`--reopen`")), "{left:?}");
    assert_eq!((rig.products().len(), rig.scrap()), (0, vec!["k late b".into()]));
    assert_eq!(rig.ok(rig.host.scrap().replay_with(None, true)).count, 1);
    assert_eq!(rig.products(), ["k=b"]);
}

#[test]
fn a_corrected_value_has_a_new_id_and_an_unchanged_one_keeps_its_own() {
    let mut rig = staged("ready = 'never'");
    send(&mut rig, "k", &["bad"]);
    let id_of = |rig: &mut Rig| rig.piece(Reason::Failed).messages.get(0).id;
    let first = id_of(&mut rig);
    for (value, is_same) in [("\"bad\"", true), (" \"bad\"", false)] {
        let piece = rig.piece(Reason::Failed);
        rig.ok(rig.host.scrap().id(piece.id).replay_as(value));
        assert_eq!(id_of(&mut rig) == first, is_same);
    }
}

#[test]
fn a_product_that_only_a_future_waits_for_outlasts_a_crash() {
    for (pause, kept) in [(0, &["k unclaimed a"][..]), (1, &[])] {
        let config = with_plugins("[conveyors.c]\nbuilder = 'unruly'\nready = 'always'");
        let mut rig = Rig::of(crate::support::Simulation::new(&config));
        assert_eq!(rig.ok(rig.part("k", "a").place_for_product()).value, b"a");
        assert_eq!(rig.scrap(), NOTHING);
        rig.advance(seconds(pause));
        rig.crash();
        assert_eq!(rig.scrap(), kept);
    }
}

#[test]
fn a_part_that_waits_ahead_of_a_replay_is_not_left_out_after_a_crash() {
    let mut rig = staged("builder = 'unruly'\nready = { end_label = 'end' }");
    send(&mut rig, "k", &["bad", "end"]);
    rig.settle();
    rig.suspend();
    rig.put("k", &["b"]);
    let piece = rig.piece(Reason::Failed);
    rig.ok(rig.host.scrap().id(piece.id).replay_as("\"a\""));
    rig.crash();
    rig.resume();
    assert_eq!(rig.products(), [r#"k=b,"end","a""#]);
}
