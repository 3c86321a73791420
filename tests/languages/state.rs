//! A stage's durable state. Each SDK has a guest, `state-LANGUAGE`, that obeys its messages.

use millrace::message::Reason;
use millrace::{Setup, StageState};
use serde_json::{Value, json};

use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

macro_rules! in_language {
    ($($language:ident [$needs:meta] $guest:literal)*) => {$(
        #[test]
        #[$needs]
        fn $language() {
            super::load($guest, "{}");
            conforms($guest);
        }
    )*};
}

in_language! {
    rust [cfg(test)] "state-rust"
    python [ignore = "needs `make plugins-all`"] "state-py"
    js [ignore = "needs `make plugins-all`"] "state-js"
    c [ignore = "needs `make plugins-all`"] "state-c"
}

/// The queue `in`, the stage `work` with these settings, and the queue `out`.
fn config(settings: &str) -> String {
    format!(
        "plugins.guest.path = \"@state-rust\"
         queues = {{ in = {{ to = 'work', on_failure = 'scrap' }}, out = {{}} }}
         [stages.work]\nplugin = 'guest'\nto = 'out'\n{settings}"
    )
}

/// Puts keyed commands, and takes what has come of them.
#[track_caller]
fn obey(host: &mut Simulation, commands: &[(&str, &str)]) -> Vec<String> {
    put(host, "in", commands.iter().copied());
    drain(host, "out")
}

/// Each entry as `key/name=value`, in order.
fn entries(host: &mut Simulation, state: StageState) -> Vec<String> {
    let entries = host.wait(state.list()).unwrap().into_iter();
    let mut lines =
        Vec::from_iter(entries.map(|it| format!("{}/{}={}", it.key, it.name, text(&it.bytes()))));
    lines.sort();
    lines
}

fn all(host: &mut Simulation, stage: &str) -> Vec<String> {
    let state = host.host.state(stage);
    entries(host, state)
}

fn names(host: &mut Simulation) -> u64 {
    ask(host, |it| it.state("work").page(None)).names
}

fn conforms(guest: &str) {
    let settings = "state = 'key'\nretry = { attempts = 2, delay = '1s' }";
    let host = &mut Simulation::new(&config(settings).replace("state-rust", guest));
    let counts = [("a", "add n"), ("b", "add n"), ("a", "add n;add é;get n;get m")];
    assert_eq!(obey(host, &counts), ["1", "1", "2", "1", "2", "none"]);
    let raw = [("b", "set n é;get n;set m ;get m"), ("b", "get m;delete n;delete x;get n")];
    assert_eq!(obey(host, &raw), ["é", "", "", "none"]);

    let failing =
        ["add n;fail", "add n", "delete n;bug", "add n", "add n;fill big 1048577", "add n"];
    let at_once = obey(host, &failing.map(|it| ("a", it)));
    // A trap is tried again, where an exception is final.
    host.advance(2 * SECOND);
    assert_eq!([at_once, drain(host, "out")].concat(), ["3", "4", "5"]);
    let [failed, trapped, large] = &scrap(host)[..] else { panic!("three fail") };
    assert_says(&failed.2, "told to fail");
    assert_eq!(trapped.0, "delete n;bug");
    assert_says(&large.2, "at most 1 MiB, and `big`");

    let retried = [("a", "add n;retry"), ("a", "add n"), ("c", "keep t 5000;get t")];
    assert_eq!(obey(host, &retried), ["true"]);
    crash(host);
    host.advance(2 * SECOND);
    assert_eq!(obey(host, &[("c", "get t")]), ["6", "true"]);
    host.skip(3 * SECOND);
    assert_eq!(obey(host, &[("c", "get t")]), ["none"]);
    assert_eq!(all(host, "work"), ["a/n=6", "a/é=1", "b/m="]);
    host.assert_balanced();
}

#[test]
fn failures_in_large_batches_leave_no_gap_and_no_key_overtakes_itself() {
    for (seed, settings) in
        (0..).zip(["state = 'stage'", "state = 'key'", "state = 'key'\nworkers = 3"])
    {
        let host = &mut seeded(&config(settings), seed);
        let command = |number: usize| match number % 41 {
            3 | 4 => "add n;fail",
            9 => "fail",
            20 if number > 1000 => "add n;bug",
            _ => "add n",
        };
        let commands = Vec::from_iter((0..1200).map(|it| (format!("k{}", it % 5), command(it))));
        ask(host, |it| it.queue("in").put_all(commands.clone()));
        crash_at_random(host, seed, 4, 40);
        host.advance(HOUR);
        let out = ask(host, |it| it.queue("out").take_many(2000)).unwrap();
        for key in ["k0", "k1", "k2", "k3", "k4"] {
            let in_scope = |other: &str| other == key || settings.contains("stage");
            let count = commands.iter().filter(|it| in_scope(&it.0) && it.1 == "add n").count();
            let got = out.iter().filter(|it| in_scope(it.key)).map(|it| text(it.value));
            assert_eq!(Vec::from_iter(got), numbers(1..=count), "{settings}");
        }
        host.assert_balanced();
    }
}

#[test]
fn a_key_keeps_its_order_whichever_queue_its_messages_come_from() {
    let settings = "state = 'key'\nworkers = 2\nretry = { attempts = 2, delay = '1s' }";
    let config = config(settings).replace("out = {}", "out = {}, other.to = 'work'");
    let host = &mut Simulation::new(&config);
    put(host, "in", [("a", "add n;retry")]);
    put(host, "other", [("a", "add n"), ("b", "set n 7;add n")]);
    assert_eq!(drain(host, "out"), ["8"]);
    ask(host, |it| it.queue("other").mark_error("a drill"));
    host.advance(2 * SECOND);
    assert_eq!(all(host, "work"), ["b/n=8"]);
    ask(host, |it| it.queue("other").resolve_error());
    assert_eq!(drain(host, "out"), ["1"]);
}

#[test]
fn a_message_that_has_changed_state_is_not_recalled_to_its_queue() {
    let config = config("state = 'key'").replace("to = 'out'", "to = 'stuck'")
        + "\n[stages.stuck]\nplugin = 'guest'\nstate = 'key'\nretry.delay = '1h'\nto = 'out'";
    let mut host = Simulation::new(&config);
    put(&mut host, "in", [("a", "set n retry;get n"), ("b", "set n retry")]);
    put(&mut host, "in", [("b", "get n"), ("b", "get n;get n")]);
    crash(&mut host);
    assert_eq!(drain(&mut host, "in"), ["get n", "get n;get n"]);
    assert_eq!((take(&mut host, "in"), size(&mut host, "in")), (None, 1));

    // Nor once the node that it waits at has left the config, or without a running host.
    let mut host = reconfigured(host, &self::config("state = 'key'"));
    assert_eq!((drain(&mut host, "out").len(), size(&mut host, "in")), (0, 1));
    let folder = { host }.folder;
    folder.run(&["queue", "take", "in"]).exits(4);
}

#[test]
fn a_full_state_makes_messages_wait_until_names_expire_or_are_cleared() {
    let host = &mut Simulation::new(&config("state = 'stage'\nmax_state = '1KiB'"));
    assert_eq!(
        obey(host, &["fill a 800;keep t 60000", "add n", "add n"].map(|it| ("", it))),
        ["1", "2"]
    );
    assert_eq!(obey(host, &[("", "add m")]), NOTHING);
    assert_says(node(host, "work").problem.unwrap(), "`max_state` of 1.0 KiB");
    host.advance(150 * SECOND);
    assert_eq!((drain(host, "out"), names(host)), (vec!["1".to_owned()], 3));

    assert_eq!(obey(host, &[("", "fill b 50;add n")]), NOTHING);
    assert_eq!(ask(host, |it| it.state("work").name("a").clear()), 1);
    host.advance(150 * SECOND);
    assert_eq!((drain(host, "out"), scrap(host)), (vec!["3".to_owned()], vec![]));
}

#[test]
fn what_breaks_a_rule_fails_and_changes_nothing() {
    let host = &mut Simulation::new(&config("state = 'key'"));
    let (long, much) =
        (format!("add n;get {}", "x".repeat(1025)), ["fill a 1000000"; 17].join(";"));
    assert_eq!(obey(host, &[("", "add n"), ("a", &long), ("a", &much)]), NOTHING);
    let errors = ["it has no key", "at most 1 KiB", "at most 16 MiB"];
    let scrap = scrap(host);
    assert_eq!((scrap.len(), names(host)), (3, 0));
    for ((_, reason, error), expected) in scrap.into_iter().zip(errors) {
        assert_eq!(reason, Reason::Failed);
        assert_says(error, expected);
    }
}

#[test]
fn many_names_are_listed_swept_and_cleared_a_page_at_a_time() {
    for data in ["", "data = false\n"] {
        let host = &mut Simulation::new(&(data.to_owned() + &config("state = 'key'")));
        put(host, "in", (0..1300).map(|it| (format!("k{it}"), "set a 1;keep t 1000")));
        assert_eq!((all(host, "work").len(), names(host)), (2600, 2600));
        assert_eq!(ask(host, |it| it.state("work").key("k7").clear()), 2);
        host.advance(3 * SECOND);
        assert_eq!((all(host, "work").len(), names(host)), (1299, 1299));

        assert_eq!(ask(host, |it| it.state("work").clear()), 1299);
        assert_eq!(obey(host, &[("k8", "add a")]), ["1"]);
        host.advance(SECOND);
        let page = ask(host, |it| it.state("work").page(None));
        assert_eq!((page.names, page.entries.len(), page.next), (1, 1, None));
    }
}

#[test]
fn a_clear_is_not_undone_by_work_that_was_under_way() {
    let host = &mut Simulation::new(&config("state = 'stage'"));
    for steps in 0..12 {
        assert_eq!(obey(host, &[("", "set n 100")]), NOTHING);
        drop(host.host.queue("in").put("add n"));
        (0..steps).for_each(|_| _ = host.step());
        ask(host, |it| it.state("work").clear());
        let (out, state) = (drain(host, "out"), all(host, "work"));
        assert!(
            (out == ["1"] && state == ["/n=1"]) || (out == ["101"] && state.is_empty()),
            "{out:?} {state:?}"
        );
    }
}

#[test]
fn state_follows_a_rename_also_a_late_one_and_is_never_dropped_for_another() {
    let named =
        |name: &str, more: &str| config(&format!("state = 'stage'\n{more}")).replace("work", name);
    let mut host = Simulation::new(&named("first", ""));
    assert_eq!(obey(&mut host, &[("", "add n")]), ["1"]);
    let mut host = reconfigured(host, &named("second", ""));
    host.settle();
    let mut host = reconfigured(host, &named("second", "was = 'first'"));
    assert_eq!(obey(&mut host, &[("", "add n")]), ["2"]);
    let mut host = reconfigured(host, &named("third", ""));
    assert_eq!(obey(&mut host, &[("", "add n")]), ["1"]);
    assert_eq!(all(&mut host, "second"), ["/n=2"]);

    let folder = { host }.folder;
    folder.configure(&named("third", "was = 'second'"));
    assert_says(folder.run(&["run", "--once"]).exits(2).stderr, "it has state of its own");
    folder.configure("queues.second = {}");
    assert_says(
        folder.run(&["run", "--once"]).exits(2).stderr,
        "a stage of that name that has state",
    );
}

#[test]
fn a_config_that_could_not_keep_the_promise_is_refused() {
    let shared = "state = 'key'\n[cluster]\nnats = 'nats://127.0.0.1:1'\nname = 'c'";
    for (text, error) in [
        (config("state = 'stage'\nworkers = 2"), "can have only one worker"),
        (config("state = 'key'\norder = 'none'"), "decides its order"),
        (config("max_state = '1MiB'"), "only for a stage with `state`"),
        (
            config("state = 'key'").replace("plugin = 'guest'", "jq = '.'"),
            "only for a stage with a `plugin`",
        ),
        (config("state = 'key'").replace("state-rust", "count"), "has a `finish` hook"),
        (
            config(shared).replace("on_failure", "shared = true, on_failure"),
            "its state is one host's",
        ),
    ] {
        let errors = Setup::load(Folder::with_config(&text).path("host.toml")).err().expect(error);
        assert_says(errors, error);
    }
    for text in [config(""), config("").replace("stages", "sinks").replace("to = 'out'", "")] {
        let refusal = Folder::with_config(&text).run(&["check"]).exits(2).stderr;
        assert_says(refusal, "give the stage `state = \"key\"`");
    }
}

#[test]
fn an_operator_reads_clears_exports_and_backs_it_up() {
    let folder = Folder::with_config(&config("state = 'key'"));
    let host = |line: &str| folder.run(&Vec::from_iter(line.split(' ')));
    for (key, command) in [("a", "add n;set s text"), ("b", "add n;keep t 86400000")] {
        folder.run(&["queue", "put", "in", "--key", key, command]).ok();
    }
    host("run --once").ok();
    assert_eq!(host("state get work s --key a").ok().stdout, "text\n");
    host("state get work s --key b").exits(4);
    assert_eq!(host("state list work --key a --name n").ok().stdout, "a  n  1\n");
    assert_eq!(host("state size work").ok().stdout, "4 names in 274 B\n");
    assert_says(host("state size wrok").stderr, "there is no stage `wrok`");
    assert_says(host("store check").ok().stdout, "4 names of state");

    let running = folder.serve();
    host("store backup copy").ok();
    assert_says(host("state clear work").exits(2).stderr, "say what to clear");
    assert_eq!(host("state clear work --key b").ok().stdout, "cleared 2 names\n");
    let page = running.socket().get("/v1/stages/work/state?key=a&name=n").is(200).json();
    assert_eq!(page["entries"], json!([{ "key": "a", "name": "n", "value": 1 }]));
    running.stop().ok();

    let exported = |options: &str| {
        let export = host(&format!("store export{options}")).ok();
        let lines = export.stdout.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
        Vec::from_iter(lines.filter(|line| line["type"] == "state"))
    };
    let line = json!({ "type": "state", "node": "work", "key": "a", "name": "s", "value": "text" });
    assert!(exported("").contains(&line));
    assert_eq!(host("state clear work --all --json").ok().json(), json!({ "cleared": 2 }));
    assert_eq!((exported("").len(), exported(" --data copy").len()), (0, 4));
    assert_says(host("state list work --key b --name t --data copy").ok().stdout, "true  (until 2");
}

#[test]
fn host_test_has_state_that_outlasts_a_restart_and_goes_by_its_clock() {
    let folder = Folder::with_config(&config("state = 'key'"));
    let test = "[tests.counts]\nsteps = [
        { feed = 'in', key = 'a', values = ['add n;keep t 60000'] }, { restart = true },
        { feed = 'in', key = 'a', values = ['add n;get t'] }, { advance = '1m' },
        { feed = 'in', key = 'a', values = ['get t'] },
        { expect = 'out', values = ['1', '2', 'true', 'none'] },\n]";
    folder.write("host.test.toml", test);
    assert_says(folder.run(&["test"]).ok().stdout, "0 failed");
}
