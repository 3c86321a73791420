//! Renaming a node neither repeats nor strands anything.

use crate::support::{Folder, eventually};

fn state_of(folder: &Folder, name: &str) -> String {
    let status = folder.run(&["status", "--json"]).json();
    let node = status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name);
    node.map_or("absent", |node| node["state"].as_str().unwrap()).to_owned()
}

#[test]
fn a_source_with_the_same_input_keeps_its_positions() {
    let config = |name| {
        format!("sources.{name} = {{ file = 'in/*.txt', to = 'out' }}\nsinks.out.file = 'out'")
    };
    let folder = Folder::with_config("");
    folder.write("in/a.txt", "a\n");
    for name in ["app", "shop", "app"] {
        folder.configure(&config(name));
        folder.run(&["run", "--once"]).ok();
    }
    assert_eq!(folder.lines("out"), ["a"]);
}

#[test]
fn the_stage_that_makes_a_sources_copies_follows_it() {
    let folder = Folder::with_config("");
    folder.write("in/a.txt", "a\n");
    for name in ["app", "shop"] {
        folder.configure(&format!(
            "sources.{name} = {{ file = 'in/*', to.all = ['q'] }}\nqueues.q = {{}}"
        ));
        folder.run(&["run", "--once"]).ok();
    }
    assert_eq!(state_of(&folder, "app/all"), "absent");
    assert_ne!(state_of(&folder, "shop/all"), "absent");
}

#[test]
fn a_looper_that_looks_back_takes_no_row_again() {
    let config = |name| {
        format!(
            "loopers.{name} = {{ sql = 'sqlite:db', table = 't', to = 'out' }}\nsinks.out.file = 'out'"
        )
    };
    let folder = Folder::with_config("");
    let database = rusqlite::Connection::open(folder.path("db")).unwrap();
    database.execute_batch("create table t (id integer primary key)").unwrap();
    for name in ["rows", "changes"] {
        database.execute_batch("insert into t values (null)").unwrap();
        folder.configure(&config(name));
        folder.run(&["run", "--once"]).ok();
    }
    assert_eq!(folder.lines("out"), [r#"{"id":1}"#, r#"{"id":2}"#]);
}

#[test]
fn was_takes_over_builds_and_messages_and_what_is_on_its_way() {
    let folder = Folder::with_config(
        "conveyors.pairs = { ready.count = 2, to = ['slow', 'outbox'] }
        sinks.slow = { http = 'http://127.0.0.1:1/' }
        queues.outbox = {}",
    );
    let _host = folder.serve();
    for (key, value) in [("sent", "1"), ("sent", "2"), ("open", "3")] {
        folder.run(&["conveyor", "part", "pairs", "--id", key, value]).ok();
    }
    folder.run(&["queue", "put", "outbox", "first"]).ok();
    let renamed = |was: &str| {
        folder.configure(&format!(
            "conveyors.twos = {{ was = 'pairs', ready.count = 2, to = ['fast', 'erp'] }}
            sinks.fast = {{ was = 'slow', file = 'out' }}
            queues.erp = {{ {was} }}"
        ));
        folder.run(&["reload"]).ok();
    };
    renamed("was = 'outbox'");
    eventually("the delivery", || (folder.lines("out").len() == 1).then_some(()));
    renamed("");
    folder.run(&["conveyor", "part", "twos", "--id", "open", "4"]).ok();
    eventually("the products", || {
        (folder.run(&["queue", "size", "erp"]).stdout == "3\n").then_some(())
    });
    assert!(folder.lines("out")[1].contains("[3,4]"));
    assert_eq!(["pairs", "slow", "outbox"].map(|name| state_of(&folder, name)), ["absent"; 3]);
}

#[test]
fn a_queue_that_has_left_with_messages_shows_as_removed_until_it_is_taken_over() {
    let folder = Folder::with_config("queues.outbox = {}");
    let _host = folder.serve();
    for queue in ["outbox", "made"] {
        folder.run(&["queue", "put", queue, "x"]).ok();
    }
    folder.configure("queues.erp = {}");
    assert!(
        folder.run(&["reload"]).ok().stdout.contains("1 message of the removed queue `outbox`")
    );
    assert_eq!(["outbox", "made"].map(|name| state_of(&folder, name)), ["removed", "running"]);

    folder.run(&["queue", "put", "erp", "y"]).ok();
    folder.configure("queues.erp.was = 'outbox'");
    assert!(folder.run(&["reload"]).exits(2).stderr.contains("it has 1 of its own"));
    assert_eq!(folder.run(&["queue", "take", "erp"]).ok().lines(), ["y"]);
    folder.run(&["reload"]).ok();
    assert_eq!(folder.run(&["queue", "take", "erp"]).ok().lines(), ["x"]);
}

#[test]
fn a_webhook_source_knows_a_resend_under_its_new_name() {
    let folder = Folder::with_config("");
    let port = crate::support::ReservedPort::new();
    for name in ["hooks", "shop"] {
        folder.configure(&format!(
            "sources.{name} = {{ http = '{}/in', dedupe.field = 'id', to = 'q' }}\nqueues.q = {{}}",
            port.address()
        ));
        let host = folder.serve();
        crate::support::Http::tcp(port.address().parse().unwrap())
            .post("/in", r#"{"id":1}"#)
            .is(202);
        host.stop();
    }
    assert_eq!(folder.run(&["queue", "size", "q"]).stdout, "1\n");
}
