//! Sources and loopers that one host runs at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use millrace::message::Reason;
use millrace::{NodeState, Setup};
use parking_lot::Mutex;
use serde_json::Value;

use super::rig::{Member, config, join, until};
use crate::support::endpoint::Endpoint;
use crate::support::{Cluster, Folder, Nats, assert_balanced, eventually};

fn status(cluster: &Cluster) -> Value {
    cluster.http(cluster.members.keys().next().unwrap()).get("/v1/status").json()
}

/// The name of the host that runs the shared sources.
fn runner(cluster: &Cluster) -> String {
    let status = status(cluster);
    let mut hosts = status["cluster"]["hosts"].as_array().unwrap().iter();
    hosts.find(|host| host["sources"].is_array()).unwrap()["name"].as_str().unwrap().into()
}

/// Waits until the source has passed `count` messages, and no node holds any.
fn until_drained(cluster: &Cluster, count: u32) {
    eventually("all to be delivered", || {
        let status = status(cluster);
        let nodes = status["nodes"].as_array().unwrap();
        let source = nodes.iter().find(|node| node["name"] == "rows").unwrap();
        (source["books"]["passed"] == count && nodes.iter().all(|it| it["held"] == 0)).then_some(())
    });
}

/// Adds to each host's own copy of the file.
fn append(cluster: &Cluster, text: &str) {
    for member in cluster.members.values() {
        let mut options = std::fs::File::options();
        let file = options.create(true).append(true).open(member.folder.path("rows.jsonl"));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }
}

fn rows(numbers: Range<u32>) -> String {
    numbers.map(|number| format!("{{\"n\":{number}}}\n")).collect()
}

#[test]
#[ignore = "needs nats-server"]
fn a_file_is_read_once_through_a_kill_and_a_stop_though_each_host_has_its_own_copy() {
    let (answer, taken) = (Arc::new(AtomicU16::new(200)), Arc::new(Mutex::new(String::new())));
    let erp = Endpoint::with_status({
        let (answer, taken) = (answer.clone(), taken.clone());
        move |body, _| {
            let status = answer.load(SeqCst);
            if status == 200 {
                *taken.lock() += &format!("{body}\n");
            }
            status
        }
    });
    let config = erp.fill(
        "sources.rows = { file = 'OWN_FOLDER/*.jsonl', shared = true, to = 'erp' }
        sinks.erp = { http = 'URL', workers = 1 }
        [cluster]\nlease = '4s'\npartitions = 3",
    );
    let mut cluster = Cluster::start(1, 3, &config);
    append(&cluster, &(rows(0..50) + "{\"n\":}\n"));
    until_drained(&cluster, 50);

    answer.store(503, SeqCst);
    append(&cluster, &rows(50..100));
    eventually("a delivery to fail", || (erp.bodies().len() > 50).then_some(()));
    cluster.members.remove(&runner(&cluster));
    answer.store(200, SeqCst);
    append(&cluster, &rows(100..150));
    until_drained(&cluster, 150);

    cluster.members.remove(&runner(&cluster)).unwrap().host.stop().ok();
    append(&cluster, &rows(150..200));
    until_drained(&cluster, 200);
    assert_eq!(*taken.lock(), rows(0..200));
    assert_eq!(BTreeSet::from_iter(erp.deliveries()).len(), 200, "a repeat has the same id");
    let last = cluster.http(&runner(&cluster));
    assert_eq!(last.get("/v1/scrap?node=rows").is(200).json()["reason"], "malformed");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_broken_row_withholds_its_product_and_a_new_name_keeps_the_position() {
    let (nats, exports) = (Nats::start(1), Folder::with_config(""));
    let nodes = |source: &str| {
        format!(
            "sources.{source} = {{ file = '{}', shared = true, to = 'orders' }}
            queues.done.shared = true
            [conveyors.orders]
            shared = true\nkey = 'no'\nready = {{ labels = ['end'] }}\nlabel = 'kind'\nto = 'done'",
            exports.path("*.csv").display()
        )
    };
    let [first, second] = join(&nats, &nodes("old")).await;
    exports.write("a.csv", "no,kind,item\n1,line,Lamp, large\n1,end,\n2,end,\n");
    assert!(second.take("done", 1).await[0].starts_with(r#"{"key":"2""#));
    let incomplete = second.scrap().reason(Reason::Incomplete);
    until("the build to be withheld", async || incomplete.list().await.unwrap().len() == 1).await;
    first.stop().await.unwrap();
    let (_, row) = second.scrap().node("old").list().await.unwrap().remove(0);
    let corrected = r#"{"no":"1","kind":"line","item":"Lamp"}"#;
    second.scrap().id(row.id).replay_as(corrected).await.unwrap();
    let product = second.take("done", 1).await.remove(0);
    assert!(product.contains(corrected) && product.contains(r#""end":"#), "{product}");
    second.stop().await.unwrap();

    let [third] = join(&nats, &nodes("new")).await;
    exports.write("b.csv", "no,kind,item\n3,end,\n");
    assert!(third.take("done", 1).await[0].starts_with(r#"{"key":"3""#));
    assert_eq!(third.node("orders").await.books.duplicates, 0);
    assert_eq!(third.scrap().list().await.unwrap().len(), 0);
}

/// Has a host that ran alone join a cluster, with its store.
async fn enlist(alone: Member, config: &str) -> Member {
    alone.stop().await.unwrap();
    alone.folder.configure(config);
    Member::start(alone.folder).await.unwrap()
}

fn sorted(mut values: Vec<String>) -> Vec<String> {
    values.sort();
    values
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_looper_adopts_its_local_cursor_and_obeys_commands_from_any_host() {
    let (nats, shop) = (Nats::start(1), tempfile::tempdir().unwrap());
    let path = shop.path().join("shop.db");
    let database = rusqlite::Connection::open(&path).unwrap();
    database.execute_batch("create table t(id integer primary key autoincrement)").unwrap();
    let insert = |id: u32| _ = database.execute("insert into t values (?)", [id]).unwrap();
    let row = |id: u32| format!(r#"{{"id":{id}}}"#);
    let nodes = |shared: bool, queue: &str| {
        format!(
            "queues.{queue} = {{ shared = {shared}, remember = '1ms' }}
            [loopers.rows]\nsql = 'sqlite:{}'\ntable = 't'\nidle = '20ms'
            shared = {shared}\nto = '{queue}'",
            path.display()
        )
    };
    insert(1);
    let alone = Member::start(Folder::with_config(&nodes(false, "own"))).await.unwrap();
    assert_eq!(alone.take("own", 1).await, [row(1)]);

    insert(2);
    let first = enlist(alone, &config(&nats, &nodes(true, "all"))).await;
    let [second] = join(&nats, &nodes(true, "all")).await;
    assert_eq!(second.take("all", 1).await, [row(2)]);
    let stopped = second.looper("rows").stop().await.unwrap();
    assert!(stopped.cursor.unwrap().contains('2'));

    insert(3);
    first.stop().await.unwrap();
    let looper = second.looper("rows");
    assert!(!looper.status().await.unwrap().running);
    assert_eq!(second.node("rows").await.state, NodeState::Suspended);
    assert_eq!(second.queue("all").size().await, Ok(0));
    looper.start().await.unwrap();
    assert_eq!(second.take("all", 1).await, [row(3)]);

    second.reload().await.unwrap();
    insert(4);
    assert_eq!(second.take("all", 1).await, [row(4)]);
    assert_eq!(second.node("rows").await.books.passed, 3);
    looper.reset_cursor(None).await.unwrap();
    until("every row again", async || second.node("rows").await.books.passed == 7).await;
    assert_balanced(&second.status().await.unwrap());
}

/// A server for the plugin `poll`, which gives `page` whatever the cursor, or fails if it is empty.
fn server(page: &Arc<Mutex<&'static str>>) -> Endpoint {
    let page = page.clone();
    Endpoint::closed().serve(move |_, _| match *page.lock() {
        "" => (500, String::new()),
        page => (200, page.to_owned()),
    })
}

const POLL: &str =
    r#"plugins.poll = { path = "@poll", config.url = "URL", allow.http = ["ADDRESS"] }"#;

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_task_is_worked_on_once_whichever_host_sees_it_again() {
    let (nats, page) = (Nats::start(1), Arc::new(Mutex::new("a 1")));
    let server = server(&page);
    let nodes = |shared: bool, queue: &str| {
        server.fill(&format!(
            r#"{POLL}
            plugins.upper.path = "@uppercase"
            queues.{queue} = {{ shared = {shared}, remember = "1ms" }}
            [loopers.tasks]
            plugin = "poll"
            task = "upper"
            idle = "20ms"
            shared = {shared}
            to = "{queue}""#
        ))
    };
    let alone = Member::start(Folder::with_config(&nodes(false, "own"))).await.unwrap();
    assert_eq!(alone.take("own", 1).await, ["A 1"]);
    let first = enlist(alone, &config(&nats, &nodes(true, "all"))).await;
    let [second] = join(&nats, &nodes(true, "all")).await;
    *page.lock() = "a 1\nb 2\nc 3";
    assert_eq!(sorted(second.take("all", 2).await), ["B 2", "C 3"]);

    *page.lock() = "";
    until("the other host to know", async || second.node("tasks").await.state == NodeState::Paused)
        .await;
    assert!(second.looper("tasks").status().await.unwrap().error.unwrap().contains("500"));
    first.stop().await.unwrap();
    *page.lock() = "a 1\nb 2\nc 3\nd 4";
    assert_eq!(second.take("all", 1).await, ["D 4"]);
    assert_eq!(second.node("tasks").await.books.passed, 3);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_task_that_fails_is_scrap_in_jetstream_or_ignored_as_its_looper_says() {
    let (nats, server) = (Nats::start(1), server(&Arc::new(Mutex::new(r#"{"do": "error"}"#))));
    let looper = |choice| {
        format!(
            "[loopers.{choice}]\nplugin = 'poll'\ntask = 'unruly'\nshared = true
            on_failure = '{choice}'\nretry.attempts = 1\n"
        )
    };
    let plugins = server.fill(POLL) + "\nplugins.unruly.path = \"@unruly\"\n";
    let nodes = plugins + &looper("scrap") + &looper("ignore");
    let [host] = join(&nats, &nodes).await;
    until("both tasks to fail", async || {
        let nodes = host.status().await.unwrap().nodes;
        let books = BTreeMap::from_iter(nodes.iter().map(|node| (&*node.name, node.books)));
        books.get("scrap/shared").is_some_and(|books| books.scrapped == 1)
            && !books.contains_key("ignore/shared")
            && books["ignore"].passed == 1
    })
    .await;
    let scrap = host.scrap().list().await.unwrap();
    assert_eq!(Vec::from_iter(scrap.iter().map(|(node, _)| node)), ["scrap"]);
}

#[test]
fn a_config_says_whether_an_input_is_shared_unless_that_is_plain() {
    let cluster = "cluster = { nats = 'nats://127.0.0.1', name = 'n' }\n";
    let is_shared = |top: &str, node: &str| {
        let config = format!("{top}queues.q = {{}}\nconveyors.own.ready = 'never'\n{node}");
        let setup = Setup::parse(&config, ".").map_err(|errors| errors.to_string())?;
        Ok::<_, String>(setup.graph().node("n").unwrap().singleton)
    };
    let postgres = "[loopers.n]\nsql = 'postgres://127.0.0.1/shop'\ntable = 't'\n";
    let sqlite = "[loopers.n]\nsql = 'sqlite:shop.db'\ntable = 't'\nto = 'q'\n";
    let file = "[sources.n]\nfile = '*.csv'\nto = 'q'\n";
    let webhook = "[sources.n]\nhttp = '127.0.0.1:0/in'\nto = 'q'\n";
    for (top, node, expected) in [
        (cluster, format!("{postgres}to = 'q'"), Ok(true)),
        (cluster, format!("{postgres}to = 'own'\nshared = false"), Ok(false)),
        (cluster, format!("{postgres}to = 'own'"), Err("or give `n` `shared = false`")),
        ("", format!("{postgres}to = 'q'"), Ok(false)),
        (cluster, sqlite.into(), Err("if every host sees the same input")),
        (cluster, file.into(), Err("if every host sees the same input")),
        (cluster, format!("{file}shared = true"), Ok(true)),
        (cluster, format!("{file}shared = false"), Ok(false)),
        ("", file.into(), Ok(false)),
        ("", format!("{file}shared = true"), Err("the config has no `[cluster]`")),
        (cluster, webhook.into(), Ok(false)),
        (cluster, format!("{webhook}shared = true"), Err("`shared` is only for")),
    ] {
        match (is_shared(top, &node), expected) {
            (Err(error), Err(cause)) => assert!(error.contains(cause), "{error}"),
            (found, expected) => assert_eq!(found, expected.map_err(String::from), "{node}"),
        }
    }
}
