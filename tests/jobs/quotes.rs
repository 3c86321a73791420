use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{example, random};
use crate::calls::server::{Server, ok, status};
use crate::support::{Http, ReservedPort, eventually};

const CALLERS: usize = 8;
const QUOTES_EACH: usize = 9;

/// Whether the carrier has a price for the town, which is a number.
fn answers(carrier: &str, town: usize) -> bool {
    !matches!((carrier, town % QUOTES_EACH), ("rail", 2 | 7) | ("road", 4))
}

fn price(carrier: &str, town: usize) -> Value {
    json!(format!("{carrier} to {town}"))
}

/// Where it has no price, `rail` fails and `road` answers after the request's limit.
fn carriers() -> Server {
    Server::start(|call| {
        let (carrier, town) = (&call.path[1..], call.number("to").unwrap());
        if !answers(carrier, town) {
            if carrier == "rail" {
                return status(500, "no trains");
            }
            std::thread::sleep(Duration::from_secs(4));
        }
        ok(json!({ "price": price(carrier, town) }))
    })
}

/// Asks until an answer has every price that there is. A busy machine can make any carrier late, so
/// an answer may lack one, but it must then say so.
fn quote(client: &Http, town: usize) {
    let carriers = ["air", "rail", "road"].into_iter().filter(|it| answers(it, town));
    let expected = Map::from_iter(carriers.map(|it| (it.to_owned(), price(it, town))));
    eventually("a whole quote", || {
        let reply = client.request("GET", &format!("/quote?to={town}")).try_send().ok()?;
        let reply = Some(reply).filter(|reply| reply.status != 504)?.is(200);
        let answer = reply.json();
        let prices = answer["prices"].as_object().unwrap();
        assert_eq!(answer["to"], town.to_string());
        assert!(prices.iter().all(|(it, price)| expected.get(it) == Some(price)), "{answer}");
        assert_eq!(reply.header("millrace-timed-out").is_some(), prices.len() < 3, "{answer}");
        (*prices == expected).then_some(())
    });
}

#[test]
fn each_caller_gets_its_own_prices_from_the_carriers_that_answered() {
    let (carriers, port, mut random) = (carriers(), ReservedPort::new(), random());
    let (url, address) = (carriers.fill("URL"), port.address());
    let stand_ins = [
        ("http://127.0.0.1:8081", &*url),
        ("http://127.0.0.1:8082", &*url),
        ("127.0.0.1:8080", &*address),
    ];
    let folder = example("quotes", &stand_ins);
    let (client, answered) = (&Http::tcp(address.parse().unwrap()), &AtomicUsize::new(0));

    let mut host = folder.serve();
    let host = std::thread::scope(|scope| {
        for caller in 0..CALLERS {
            scope.spawn(move || {
                for town in caller * QUOTES_EACH..(caller + 1) * QUOTES_EACH {
                    quote(client, town);
                    answered.fetch_add(1, Ordering::SeqCst);
                }
            });
        }
        let mut due = 0;
        for _ in 0..5 {
            due += random.usize(5..14);
            eventually("more answers", || (answered.load(Ordering::SeqCst) >= due).then_some(()));
            host.kill();
            host = folder.serve();
        }
        host
    });
    host.stop().ok();
}
