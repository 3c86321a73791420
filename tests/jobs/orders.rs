use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use parking_lot::Mutex;
use ring::hmac;
use rusqlite::Connection;
use serde_json::json;

use super::{assert_no_scrap, assert_same_in_any_order, example, example_file, money, random};
use crate::calls::server::{Server, ok, status};
use crate::support::{Http, ReservedPort, Running, eventually};

const ORDERS: usize = 120;
/// A token expires by its use, which unlike time is the same on any machine.
const CALLS_PER_TOKEN: usize = 40;

fn pence(sku: usize) -> usize {
    10 + sku * 37 % 990
}

/// The SKU and quantity of each line.
fn lines(order: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..=order % 7).map(move |line| (order * 3 + line % 5, 1 + (order + line) % 9))
}

fn total(order: usize) -> String {
    money(lines(order).map(|(sku, quantity)| pence(sku) * quantity).sum())
}

fn priced(order: usize) -> String {
    let lines = Vec::from_iter(lines(order).map(|(sku, quantity)| {
        let amount = money(pence(sku) * quantity);
        format!(r#"{{"sku":{sku},"quantity":{quantity},"amount":{amount}}}"#)
    }));
    format!(r#"{{"lines":[{}],"total":{}}}"#, lines.join(","), total(order))
}

fn erp() -> Server {
    let calls_left = Mutex::new(Vec::new());
    Server::start(move |call| {
        let mut calls_left = calls_left.lock();
        if call.path == "/token" {
            let login = format!("Basic {}", BASE64_STANDARD.encode("millrace:erp-secret"));
            if call.header("authorization") != login {
                return status(401, "unknown client");
            }
            let token = calls_left.len().to_string();
            calls_left.push(CALLS_PER_TOKEN);
            return ok(
                json!({ "access_token": token, "token_type": "Bearer", "expires_in": 3600 }),
            );
        }
        let token = call.header("authorization").strip_prefix("Bearer ").unwrap();
        match &mut calls_left[token.parse::<usize>().unwrap()] {
            0 => return status(401, "the token has expired"),
            left => *left -= 1,
        }
        match (&call.method, call.path.rsplit_once('/').unwrap()) {
            (&Method::GET, ("/products", sku)) => {
                ok(json!({ "price": money(pence(sku.parse().unwrap())) }))
            }
            (&Method::PUT, ("/orders", id)) => ok(json!({ "document": format!("SO-{id}") })),
            _ => status(400, "no such route"),
        }
    })
}

/// The status, unless the host is down or is killed meanwhile.
fn send(shop: &Http, order: usize, secret: &str) -> Option<u16> {
    let lines = lines(order).map(|(sku, quantity)| json!({ "sku": sku, "quantity": quantity }));
    let body = json!({ "id": order, "lines": Vec::from_iter(lines) }).to_string();
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes());
    let request = (shop.request("POST", "/orders"))
        .header("X-Shopify-Hmac-Sha256", &BASE64_STANDARD.encode(tag))
        .header("X-Shopify-Webhook-Id", &format!("w{order}"));
    Some(request.body(body).try_send().ok()?.status)
}

fn documents(books: &Connection) -> Vec<String> {
    let query = "SELECT order_id || ' ' || document || ' ' || total FROM documents";
    let mut query = books.prepare(query).unwrap();
    query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn each_order_is_put_with_its_exact_total_and_gets_one_row() {
    let (erp, port, mut random) = (erp(), ReservedPort::new(), random());
    let stand_ins =
        [("http://127.0.0.1:8081", &*erp.fill("URL")), ("127.0.0.1:8080", &*port.address())];
    let folder = example("orders", &stand_ins);
    let books = Connection::open(folder.path("books.db")).unwrap();
    books.execute_batch(&example_file("orders", "books.sql")).unwrap();
    let serve = || {
        let secrets = [("SECRET", "shop-secret"), ("ERP_TOKEN", "erp-secret")];
        Running::start(folder.command(&["run"]).envs(secrets)).serving()
    };
    let shop = Http::tcp(port.address().parse().unwrap());

    let mut host = serve();
    assert_eq!(send(&shop, ORDERS, "another secret"), Some(401));
    let sender = std::thread::spawn(move || {
        for order in (0..ORDERS).chain(0..10) {
            eventually("a receipt", || send(&shop, order, "shop-secret").filter(|it| *it == 202));
        }
    });
    // These are fewer calls in all than the orders need.
    let mut calls = 0;
    for _ in 0..8 {
        calls += random.usize(20..70);
        eventually("more calls", || (erp.calls().len() >= calls).then_some(()));
        std::thread::sleep(Duration::from_micros(random.u64(..5000)));
        host.kill();
        host = serve();
    }
    sender.join().unwrap();
    eventually("the rows", || (documents(&books).len() >= ORDERS).then_some(()));
    host.stop().ok();

    let rows = (0..ORDERS).map(|order| format!("{order} SO-{order} {}", total(order)));
    assert_same_in_any_order(documents(&books), rows.collect());
    let mut keys = BTreeMap::<usize, BTreeSet<_>>::new();
    for call in erp.calls().into_iter().filter(|call| call.method == Method::PUT) {
        let order = call.path.strip_prefix("/orders/").unwrap().parse().unwrap();
        assert_eq!(call.body, priced(order));
        keys.entry(order).or_default().insert(call.header("idempotency-key").to_owned());
    }
    assert!(keys.values().all(|keys| keys.len() == 1), "{keys:?}");
    assert_eq!(BTreeSet::from_iter(keys.values()).len(), ORDERS);
    assert_no_scrap(&folder);
}
