//! Accounts with limits, and consumers that others have made or paused.

use async_nats::jetstream::AckKind;
use serde_json::Value;

use super::*;

/// Calls the API for what the client has no types for.
fn call(nats: &Nats, subject: &str, body: Value) {
    let answer: Value = block_on(nats.jetstream().request(subject.to_owned(), &body)).unwrap();
    assert_eq!(answer["error"], Value::Null);
}

#[test]
#[ignore = "needs nats-server"]
fn an_account_can_limit_acknowledgements_and_require_a_size() {
    let limits = "jetstream { max_ack_pending: 7, max_bytes_required: true }";
    let account = format!("accounts {{ A {{ {limits}, users: [{{ user: a, password: a }}] }} }}");
    let nats = Nats::with(1, &format!("{account}\nno_auth_user: a"));
    let stream = nats.add_stream("in", Config { max_bytes: 1 << 20, ..Config::default() });
    let stdin = "[sources.lines]\nstdin = true\nto = 'out'";
    let folder = Folder::with_config(&(source(&nats, TO_FILE) + &sink(&nats, "in.a") + stdin));
    let mut host = folder.serve();
    host.write(numbers(0..50).join("\n") + "\n");
    assert_eq!(lines(&folder, "out.txt", 50), numbers(0..50));
    assert_eq!(progress(&stream).unwrap().config.max_ack_pending, 7);
}

#[test]
#[ignore = "needs nats-server"]
fn a_user_who_may_not_ask_about_the_stream_still_reads_it() {
    let allowed = r#"["$JS.API.STREAM.NAMES", "$JS.API.CONSUMER.>", "$JS.ACK.>"]"#;
    let reader = format!("{{ user: r, password: r, permissions: {{ publish: {allowed} }} }}");
    let users = format!("authorization {{ users: [{{ user: a, password: a }}, {reader}] }}");
    let nats = Nats::with(1, &format!("{users}\nno_auth_user: a"));
    nats.add_stream("in", Config::default());
    publish(&nats, &numbers(0..3));
    let login = format!("user = 'r'\npassword = 'r'\n{TO_FILE}");
    let folder = Folder::with_config(&source(&nats, &login));
    assert_has(folder.run(&["run", "--once"]).ok().stderr, "`$JS.API.STREAM.INFO.in`");
    assert_eq!(folder.lines("out.txt"), numbers(0..3));
}

#[test]
#[ignore = "needs nats-server"]
fn a_consumer_can_have_several_filters() {
    let nats = Nats::recent(1);
    nats.add_stream("in", Config::default());
    for (name, filters) in [("test", &["in.a", "in.c"][..]), ("one", &["in.>"])] {
        let config =
            json!({ "durable_name": name, "ack_policy": "explicit", "filter_subjects": filters });
        let subject = format!("CONSUMER.CREATE.in.{name}");
        call(&nats, &subject, json!({ "stream_name": "in", "config": config }));
    }
    for subject in ["in.a", "in.b", "in.c"] {
        publish_on(&nats, subject, &[subject.to_owned()]);
    }
    let config = source(&nats, TO_FILE);
    let folder = Folder::with_config(&config);
    assert_has(folder.run(&["run", "--once"]).exits(1).stderr, "reads `in.a` and `in.c`, not");
    folder.configure(&config.replace("subject = 'in.>'", "stream = 'in'"));
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out.txt"), ["in.a", "in.c"]);
    folder.configure(&config.replace("'test'", "'one'"));
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out.txt"), ["in.a", "in.c", "in.b"]);
}

/// The second part of a pair is published while the server holds messages back, until `release`.
/// The pair must outlast its `ttl`, which a build that waits on no source shows to have passed.
fn assert_pair_waits<Held>(nats: &Nats, hold: impl FnOnce() -> Held, release: impl FnOnce(Held)) {
    let nodes = "key = 'k'\nto = 'pairs'\n[queues]\ndone = {}\nticks = {}\n[conveyors]\n\
                 pairs = { ready = { count = 2 }, ttl = '5s', on_timeout = 'emit', to = 'done' }\n\
                 clock = { ready = { count = 2 }, ttl = '6s', on_timeout = 'emit', to = 'ticks' }";
    let folder = Folder::with_config(&source(nats, nodes));
    let take = |queue| folder.run(&["queue", "take", queue, "--wait", "2m"]).ok().json();
    let part = [r#"{"k":1}"#.to_owned()];
    publish(nats, &part);
    let host = folder.serve();
    until("the first part", || node(&folder, "pairs")["books"]["received"] == 1);
    host.stop();
    let held = hold();
    publish(nats, &part);
    let host = folder.serve();
    host.socket().request("POST", "/v1/conveyors/clock/parts?id=1").body("1").send().is(200);
    take("ticks");
    release(held);
    assert_eq!(take("done")["parts"]["part"], json!([{ "k": 1 }, { "k": 1 }]));

    publish(nats, &[r#"{"k":2}"#.to_owned()]);
    assert_eq!(take("done")["parts"]["part"], json!([{ "k": 2 }]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_deadline_waits_while_the_consumer_is_paused() {
    let nats = Nats::recent(1);
    nats.add_stream("in", Config::default());
    let pause = |body| call(&nats, "CONSUMER.PAUSE.in.test", body);
    let until = json!({ "pause_until": "2200-01-01T00:00:00Z" });
    assert_pair_waits(&nats, || pause(until), |()| pause(json!({})));
}

#[test]
#[ignore = "needs nats-server"]
fn a_deadline_waits_while_messages_are_pending_behind_another_readers() {
    let nats = Nats::start(1);
    let stream = nats.add_stream("in", Config::default());
    let config = consumer::pull::Config {
        durable_name: Some("test".into()),
        filter_subject: "in.>".into(),
        max_ack_pending: 1,
        ack_wait: std::time::Duration::from_secs(1),
        ..Default::default()
    };
    let other = block_on(stream.create_consumer(config)).unwrap();
    let hold = || {
        publish(&nats, &[r#"{"k":0}"#.to_owned()]);
        block_on(async {
            let mut messages = other.batch().max_messages(1).messages().await.unwrap();
            let message = messages.next().await.unwrap().unwrap();
            // This puts its redelivery off for good.
            let delay = AckKind::Nak(Some(std::time::Duration::from_secs(3600)));
            message.ack_with(delay).await.unwrap();
            message
        })
    };
    assert_pair_waits(&nats, hold, |message| block_on(message.double_ack()).unwrap());
}
