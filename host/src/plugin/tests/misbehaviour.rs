//! Whatever a plugin does wrong, it costs only the message that it did it on.

use std::time::Duration;

use super::super::log::MAX_LINES_PER_MESSAGE;
use super::*;

fn limited(name: &str, change: impl FnOnce(&mut Limits)) -> Box<dyn Handler> {
    load_with(name, |spec| change(&mut spec.limits)).stage(&context()).unwrap()
}

/// Puts `bad` fifth among ten messages, repeats the batch singly after its crash as an engine does,
/// checks that the other nine come through, and returns the error of the fifth.
#[track_caller]
fn cost_of(stage: &mut dyn Handler, good: (&str, &str), bad: &str) -> String {
    let mut ten = [good.0; 10];
    ten[4] = bad;
    handle(stage, &ten).expect_err("the batch crashes");
    let mut results = ten.map(|value| ask(stage, value)).to_vec();
    let error = results.remove(4).unwrap_err();
    assert_eq!(results, vec![Ok(good.1.to_owned()); 9]);
    error
}

const ECHOED: (&str, &str) = ("fine", "fine");
const SLEPT: (&str, &str) = ("sleep 0", "ok");

#[test]
fn an_error_fails_one_message_of_a_batch_under_the_plugins_name() {
    let out = handle(&mut *limited("unruly", |_| ()), &["a", "error", "b"]).unwrap();
    assert_eq!(values(&out), ["a", "b"]);
    assert_eq!(out.faults, [(1, Fault::failed("plugin `unruly`: told to error"))]);
}

#[test]
fn a_panic_gives_its_message_place_and_stack() {
    let error = cost_of(&mut *limited("unruly", |_| ()), ECHOED, "panic");
    assert_says(error, &["plugin `unruly` panicked: told to panic", "lib.rs:", "(in ", "obey"]);
}

#[test]
fn spinning_and_sleeping_end_at_the_time_limit() {
    for (name, good, bad) in [("unruly", ECHOED, "spin"), ("reach-local", SLEPT, "sleep 9999999")] {
        let mut stage = limited(name, |limits| limits.time = Duration::from_secs(1));
        assert_says(cost_of(&mut *stage, good, bad), &[name, "`limits.time` of 1s"]);
    }
}

#[test]
fn endless_recursion_overflows_only_the_guests_stack() {
    let error = cost_of(&mut *limited("unruly", |_| ()), ECHOED, "recurse");
    assert_says(error, &["overflowed its stack", "(in unruly::recurse)"]);
}

#[test]
fn hoarding_and_flooding_end_at_the_memory_limit() {
    let mut stage = limited("unruly", |limits| limits.memory = 16 << 20);
    for bad in ["hoard", "flood"] {
        assert_says(cost_of(&mut *stage, ECHOED, bad), &["`limits.memory` of 16.0 MiB"]);
    }
}

#[test]
fn a_flood_that_fits_the_guest_is_refused_for_its_size() {
    let mut stage =
        limited("unruly", |limits| *limits = Limits { memory: 2 << 30, time: Duration::MAX });
    assert_says(ask(&mut *stage, "flood:257").unwrap_err(), &["plugin `unruly`", "256 MiB"]);
    assert_eq!(ask(&mut *stage, "fine").unwrap(), "fine");
}

#[test]
fn exit_ends_only_the_instance() {
    let mut stage = limited("reach-local", |_| ());
    assert_says(cost_of(&mut *stage, SLEPT, "exit"), &["called exit with status 1"]);
    assert_says(cost_of(&mut *stage, SLEPT, "exit 0"), &["called exit with status 0"]);
}

#[test]
fn a_reply_that_breaks_a_rule_is_named_for_the_rule() {
    let mut stage = limited("raw", |_| ());
    for (bad, rule) in [
        ("bad-span", "outside its buffer"),
        ("wrapping-span", "outside its buffer"),
        ("bad-properties", "outside its buffer"),
        ("bad-utf8", "a key is not UTF-8"),
        ("bad-parent", "message 1 of a batch of 1"),
        ("bad-failure", "message 1 of a batch of 1"),
    ] {
        assert_says(cost_of(&mut *stage, ECHOED, bad), &["plugin `raw` gave a bad reply", rule]);
    }
    assert_says(handle(&mut *stage, &["a", "bad-order"]).unwrap_err(), &["order of their parents"]);
}

#[test]
fn a_flood_of_log_lines_is_counted_and_its_message_goes_on() {
    let mut stage = limited("unruly", |_| ());
    let lines = logged(|| {
        let out = handle(&mut *stage, &["shout:5000", "shout:1"]).unwrap();
        assert_eq!(values(&out).len(), 2);
    });
    assert_eq!(lines.len(), MAX_LINES_PER_MESSAGE + 2);
    assert_says(&lines[MAX_LINES_PER_MESSAGE], &[r#"plugin="unruly" node="here" key="k1""#]);
    assert_says(lines.last().unwrap(), &["4900 more lines"]);
}

#[test]
fn standard_error_is_logged_with_the_key_and_explains_a_trap() {
    let mut stage = limited("reach-local", |_| ());
    let lines = logged(|| {
        let error = ask(&mut *stage, "crash no rates").unwrap_err();
        assert_says(error, &["plugin `reach-local` trapped", "after writing: no rates"]);
    });
    assert_eq!(lines, [r#"WARN no rates plugin="reach-local" node="here" key="k0""#]);
}

#[test]
fn a_leak_of_a_gigabyte_under_a_small_cap_fails_no_message() {
    let plugin = load_with("unruly", |spec| {
        spec.config = Secret(r#"{"leak":1024}"#.into());
        spec.limits.memory = 64 << 20;
    });
    let mut stage = plugin.stage(&context()).unwrap();
    let thousand = batch(&["fine"; 1000]);
    let mut reused_crashes = 0;
    for _ in 0..1000 {
        let mut run = || stage.handle(&thousand, &mut Handled::new(Id::of("here")));
        if let Err(crash) = run() {
            assert!(crash.reused, "{crash}");
            reused_crashes += 1;
            run().unwrap();
        }
    }
    assert!((15..=17).contains(&reused_crashes), "{reused_crashes}");
}

#[test]
fn a_crash_on_a_fresh_instance_is_the_messages_own() {
    let mut stage = limited("unruly", |limits| limits.memory = 16 << 20);
    ask(&mut *stage, "fine").unwrap();
    let reused = [(); 2].map(|()| handle(&mut *stage, &["hoard"]).unwrap_err().reused);
    assert_eq!(reused, [true, false]);
}

#[test]
fn reloads_leave_no_instance_behind() {
    let plugins = Plugins::with_cache(PLUGINS.cache.clone());
    let first = plugins.load(&spec("echo")).unwrap();
    let holders = std::sync::Arc::strong_count(&first.code);
    for _ in 0..500 {
        let mut stage = plugins.load(first.spec()).unwrap().stage(&context()).unwrap();
        assert_eq!(ask(&mut *stage, "fine").unwrap(), "fine");
    }
    assert_eq!(std::sync::Arc::strong_count(&first.code), holders);
}

#[test]
fn a_bad_start_is_reported_as_such() {
    for (config, why) in [
        (r#"{"refuse_start":true}"#, "refused to start: told to refuse"),
        (r#"{"laek":1}"#, "unknown field `laek`"),
        (r#"{"on_start":"panic"}"#, "while starting, plugin `unruly` panicked"),
    ] {
        assert_says(configured("unruly", config).stage(&context()).err().unwrap(), &[why]);
    }
}
