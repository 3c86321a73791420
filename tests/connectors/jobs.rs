//! The jobs under `docs/examples`, with the real binary, undisturbed and killed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::api::Api;
use super::database::Database;
use super::{address_of, assert_has, lines, node, scrap, sign, until};
use crate::support::{Folder, Http, Running, eventually, root};

fn example_file(path: &str) -> String {
    std::fs::read_to_string(root().join("docs/examples").join(path)).unwrap()
}

/// An example's config, with each text in `changes` replaced.
fn example(path: &str, changes: &[(&str, &str)]) -> Folder {
    let config = changes.iter().fold(example_file(path), |config, (old, new)| {
        assert_has(&config, old);
        config.replace(old, new)
    });
    Folder::with_config(&config)
}

fn documents(folder: &Folder) -> Vec<Value> {
    let files = std::fs::read_dir(folder.path("out/invoices")).into_iter().flatten();
    let paths = files.map(|file| file.unwrap().path());
    let whole = paths.filter(|path| path.extension().is_some_and(|it| it == "json"));
    whole.map(|path| super::json(&std::fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn the_sample_order_lines_become_invoices_however_they_were_saved() {
    let sample = example_file("invoices/in/monday.csv");
    for text in [sample.clone(), sample.replace("InvoiceNo", "invoice no")] {
        let folder = example("invoices/host.toml", &[]);
        folder.write("in/monday.csv", text);
        folder.run(&["run", "--once"]).ok();
        assert_eq!(folder.lines("out/cancellations.csv")[1..], ["C7003,Table lamp,-1,39.00"]);
        let invoice = super::json(&folder.lines("out/invoices/7001.json")[0]);
        assert_eq!(
            (&invoice["invoice"], &invoice["lines"][1]["UnitPrice"]),
            (&json!("7001"), &json!("3.20"))
        );
        assert_eq!(documents(&folder).len(), 3);
    }
}

#[test]
fn watched_order_lines_are_used_once_across_kills() {
    const INVOICES: usize = 300;
    let folder = example("invoices/host.toml", &[]);
    let host = folder.serve();
    for file in 0..2 {
        let row = |row: usize| {
            let sign = if (row % INVOICES).is_multiple_of(10) { "C" } else { "" };
            format!("{sign}{},item {file}.{row},1,2.50\n", row % INVOICES)
        };
        let rows: String = (0..INVOICES * 50).map(row).collect();
        folder.write(
            &format!("new/{file}.csv"),
            format!("InvoiceNo,Item,Quantity,UnitPrice\n{rows}"),
        );
    }
    std::fs::rename(folder.path("new"), folder.path("in")).unwrap();
    lines(&folder, "out/cancellations.csv", 2);
    host.kill();
    let host = folder.serve();
    until("a document", || !documents(&folder).is_empty());
    host.kill();
    folder.run(&["run", "--once"]).ok();

    let cancellations = folder.lines("out/cancellations.csv");
    assert_eq!((cancellations.len(), BTreeSet::from_iter(&cancellations).len()), (3001, 3001));
    let documents = documents(&folder);
    assert_eq!(documents.len(), 270);
    for document in documents {
        let lines = document["lines"].as_array().unwrap();
        assert!(lines.iter().all(|line| line["InvoiceNo"] == document["invoice"]));
        let items = BTreeSet::from_iter(lines.iter().map(|line| line["Item"].to_string()));
        assert_eq!((lines.len(), items.len()), (100, 100));
    }
}

/// The webhook job, on a port that stays its own across kills.
struct Shop {
    folder: Folder,
    port: TcpSocket,
}

impl Shop {
    fn new(erp: &Api) -> Self {
        let port = TcpSocket::new_v4().unwrap();
        port.set_reuseaddr(true).unwrap();
        port.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let [own, erp] = [port.local_addr().unwrap(), erp.address].map(|it| it.to_string());
        let changes = [("127.0.0.1:8080", &*own), ("127.0.0.1:8081", &erp), ("15m", "20s")];
        Self { folder: example("webhooks/host.toml", &changes), port }
    }

    fn serve(&self) -> Running {
        let mut command = self.folder.command(&["run"]);
        command.envs([("SHOP_TOKEN", "shop"), ("PAYMENTS_SECRET", "pay"), ("ERP_TOKEN", "erp")]);
        Running::start(&mut command).serving()
    }

    /// Sends until there is an answer, as a webhook's sender does.
    fn send(&self, kind: &str, order: usize) {
        let body = json!({ "event_id": format!("{kind}-{order}"), "order_id": order }).to_string();
        let http = Http::tcp(self.port.local_addr().unwrap());
        let reply = eventually("an answer", || {
            let request = http.request("POST", &format!("/{kind}")).body(&body);
            let request = match kind {
                "orders" => request.header("Authorization", "Bearer shop"),
                _ => request.header("X-Signature", &hex::encode(sign("pay", &body))),
            };
            request.try_send().ok()
        });
        reply.is(202);
    }
}

fn orders_and_payments_are_joined(kills: bool) {
    const UNPAID: usize = 20;
    let mut api = Api::down();
    let shop = Shop::new(&api);
    let mut host = shop.serve();

    let next = AtomicUsize::new(0);
    let send_orders = || {
        while let order @ ..1000 = next.fetch_add(1, Ordering::Relaxed) {
            let mut events = vec!["orders"];
            events.extend((order >= UNPAID).then_some("payments"));
            events.extend_from_within(..if order % 10 == 0 { events.len() } else { 0 });
            fastrand::Rng::with_seed(order as u64).shuffle(&mut events);
            events.into_iter().for_each(|kind| shop.send(kind, order));
        }
    };
    host = std::thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(send_orders));
        for sent in [300, 600].into_iter().filter(|_| kills) {
            until("orders", || next.load(Ordering::Relaxed) >= sent);
            host.kill();
            host = shop.serve();
        }
        host
    });
    let folder = &shop.folder;
    until("the sink to pause", || node(folder, "erp")["state"] == "paused");
    api.serve(|_| 200);
    if kills {
        api.await_taken(200);
        host.kill();
        host = shop.serve();
    }
    until("builds to expire", || node(folder, "paid")["open_builds"] == 0);
    until("the outbox to empty", || node(folder, "outbox")["held"] == 0);

    let mut taken = api.taken();
    taken.sort_by_key(|product| product["key"].as_str().unwrap().parse::<usize>().unwrap());
    let product = |order: usize| {
        let event = |kind| json!([{ "event_id": format!("{kind}-{order}"), "order_id": order }]);
        let parts = json!({ "order": event("orders"), "payment": event("payments") });
        json!({ "key": order.to_string(), "parts": parts })
    };
    assert_eq!(taken, Vec::from_iter((UNPAID..1000).map(product)));
    assert!(api.deliveries().iter().all(|it| it.headers["authorization"] == "Bearer erp"));
    if !kills {
        assert_eq!(api.deliveries().len(), 980);
        assert_eq!(node(folder, "orders")["books"]["duplicates"], 100);
        assert_eq!(node(folder, "payments")["books"]["duplicates"], 98);
    }

    shop.send("payments", 7);
    let scrap = eventually("late scrap", || Some(scrap(folder)).filter(|it| it.len() > UNPAID));
    let (late, expired) = scrap.split_last().unwrap();
    assert_eq!(
        (&late["reason"], &late["key"], expired.len()),
        (&json!("late"), &json!("7"), UNPAID)
    );
    for piece in expired {
        assert_eq!((&piece["reason"], &piece["missing"]), (&json!("expired"), &json!(["payment"])));
    }
    folder.run(&["scrap", "replay", "--node", "paid", "--key", "7"]).ok();
    assert_eq!(api.await_taken(981)[980], product(7));
    host.stop().ok();
}

#[test]
fn webhooks_are_joined_and_delivered_once_the_api_is_up() {
    orders_and_payments_are_joined(false);
}

#[test]
fn webhooks_are_joined_and_delivered_across_kills() {
    orders_and_payments_are_joined(true);
}

fn changed_rows_are_delivered_in_order(database: &Database, kills: bool) {
    const ROWS: u64 = 400;
    const REJECTED: u64 = 46;
    let customer = |id: u64| format!("c{}", id % 20);
    database.run(&example_file("changes/shop.sql"));
    let row = |id| format!("({id}, '{}', '2020-01-01 00:00:{:02}')", customer(id), id / 7);
    let rows = Vec::from_iter((1..=ROWS).map(row)).join(",");
    database.run(&format!(
        "DELETE FROM orders; INSERT INTO orders (id, customer, updated_at) VALUES {rows}"
    ));
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let api = Api::up(move |row| match row["id"] == REJECTED && !mended.load(Ordering::SeqCst) {
        true => 422,
        false => 200,
    });
    let (url, crm) = (database.url(), api.address.to_string());
    let changes = [("sqlite:shop.db", &*url), ("127.0.0.1:8082", &crm), ("20/s", "200/s")];
    let folder = example("changes/host.toml", &changes);
    let assert_taken = |ids: &dyn Fn(&u64) -> bool| {
        let by_customer = |ids: Vec<u64>| {
            let mut lists = BTreeMap::<_, Vec<_>>::new();
            ids.into_iter().for_each(|id| lists.entry(customer(id)).or_default().push(id));
            lists
        };
        let expected = Vec::from_iter((1..=ROWS).filter(ids));
        let taken = api.await_taken(expected.len());
        let taken = taken.iter().map(|row| row["id"].as_u64().unwrap()).collect();
        assert_eq!(by_customer(taken), by_customer(expected));
    };

    let began = Instant::now();
    let mut host = folder.serve();
    for taken in [30, 200].into_iter().filter(|_| kills) {
        api.await_taken(taken);
        host.kill();
        host = folder.serve();
    }
    assert_taken(&|id| *id < REJECTED || customer(*id) != customer(REJECTED));
    let took = api.deliveries().last().unwrap().at - began;
    assert!(took > Duration::from_millis(1500), "it passed its rate, in {took:?}");
    let halted = eventually("a halt", || {
        folder.run(&["queue", "status", "outbox", "--json"]).json().get("halted").cloned()
    });
    assert_eq!((halted.as_array().unwrap().len(), &halted[0]["key"]), (1, &json!("c6")));
    assert_has(&halted[0]["error"], "the API says 422");

    is_mended.store(true, Ordering::SeqCst);
    folder.run(&["queue", "resolve-error", "outbox", "--key", "c6"]).ok();
    assert_taken(&|_| true);
    database
        .run("UPDATE orders SET note = 'Gift', updated_at = '2020-01-02 00:00:00' WHERE id = 3");
    let changed = &api.await_taken(ROWS as usize + 1)[ROWS as usize];
    assert_eq!((&changed["id"], &changed["note"]), (&json!(3), &json!("Gift")));
    host.stop().ok();
    assert!(kills || api.deliveries().len() as u64 == ROWS + 2);
}

#[test]
fn changed_sqlite_rows_are_delivered_and_a_rejected_one_halts_its_customer() {
    changed_rows_are_delivered_in_order(&Database::sqlite(), false);
}

#[test]
fn changed_sqlite_rows_are_delivered_in_order_across_kills() {
    changed_rows_are_delivered_in_order(&Database::sqlite(), true);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn changed_postgres_rows_are_delivered_in_order_also_across_kills() {
    for kills in [false, true] {
        changed_rows_are_delivered_in_order(&Database::postgres(), kills);
    }
}

#[test]
fn the_stand_in_for_an_api_rejects_the_sample_row_that_its_guide_says() {
    let database = Database::sqlite();
    database.run(&example_file("changes/shop.sql"));
    let stand_in = example("changes/crm.toml", &[(":8082", ":0")]);
    let mut crm = stand_in.serve();
    let (url, address) = (database.url(), address_of(&crm, "orders").to_string());
    let folder =
        example("changes/host.toml", &[("sqlite:shop.db", &url), ("127.0.0.1:8082", &address)]);
    folder.run(&["run", "--once"]).exits(5);
    until("three rows", || crm.stdout().lines().count() == 3);
    let _host = folder.serve();
    folder.run(&["queue", "resolve-error", "outbox", "--key", "birch", "--skip"]).ok();
    crm.wait_for_stdout(r#""id":4"#);
}
