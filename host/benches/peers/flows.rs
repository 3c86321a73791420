//! The pieces of a flow that need no plugin, each beside the plainest flow of its kind.

use std::cell::RefCell;
use std::net::TcpListener;
use std::time::Duration;

use millrace::message::field::members;
use ring::hmac;
use serde_json::value::RawValue;

use crate::api::{self, Api};
use crate::assembly::{lines, part, quantity_and_pence};
use crate::host::{Job, block_on, passed, scratch};
use crate::http::Connection;
use crate::report::{Figure, rate, timed};

const LINES: usize = 300_000;
/// For the rows that make a request or a query for each line.
const CALLS: usize = 80_000;
const WEBHOOKS: usize = 32_000;
const CONNECTIONS: usize = 64;
const TO_FILE: &str = "sinks.out.file = 'out.jsonl'";

/// Compares in any order.
fn assert_same<'a>(found: impl Iterator<Item = &'a str>, expected: &[String]) {
    let mut found = Vec::from_iter(found);
    let mut expected = Vec::from_iter(expected.iter().map(String::as_str));
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
}

fn assert_holds(job: &Job, file: &str, expected: &[String]) {
    assert_same(std::fs::read_to_string(job.path(file)).unwrap().lines(), expected);
}

/// The rate of whole runs of `config`, with `input` in `in.jsonl`.
fn flow(
    name: &'static str,
    count: usize,
    config: &str,
    input: &[String],
    check: impl Fn(&Job),
) -> Figure {
    let input = lines(input);
    rate(name, count, || {
        let job = Job::new(config);
        std::fs::write(job.path("in.jsonl"), &input).unwrap();
        let took = job.run_once();
        check(&job);
        took
    })
}

/// A file through a stage with these `settings`, to a file.
fn stage(name: &'static str, settings: &str, input: &[String], expected: &[String]) -> Figure {
    let config = format!(
        "sources.in = {{ file = 'in.jsonl', to = 'it' }}
        stages.it = {{ {settings}, to = 'out' }}\n{TO_FILE}"
    );
    flow(name, input.len(), &config, input, |job| assert_holds(job, "out.jsonl", expected))
}

/// Each of `parts`, with the field `item` added.
fn with_item(parts: &[String], id_of: fn(usize) -> usize) -> Vec<String> {
    let add = |(key, part): (usize, &String)| {
        format!(r#"{},"item":{}}}"#, &part[..part.len() - 1], api::item(id_of(key)))
    };
    parts.iter().enumerate().map(add).collect()
}

fn quantity(key: usize) -> usize {
    quantity_and_pence(key, 0).0
}

fn calls(api: &Api, parts: &[String], jq: Figure) {
    let get = |path: &str, workers: usize| {
        let url = format!("http://{}/{path}", api.address);
        format!("http = '{url}', method = 'GET', into = 'item', workers = {workers}")
    };
    let (few, enriched) = (&parts[..CALLS], with_item(&parts[..CALLS], |key| key));
    let wrk = api.under_wrk("`wrk` with 64 connections", "/items/1", CONNECTIONS).show();
    let settings = get("items/{.InvoiceNo}", CONNECTIONS);
    stage("An `http` stage with 64 workers", &settings, few, &enriched).against(wrk, 0.5);

    let possible = Figure { name: "10,000/s", per_second: 500.0 / api::DELAY.as_secs_f64() };
    let settings = get("slow/{.InvoiceNo}", 500);
    stage("The same with 500 workers and 50 ms of delay", &settings, few, &enriched)
        .against(possible, 0.9);

    api.take_calls();
    let settings = get("items/{.Quantity}", CONNECTIONS) + ", cache = '10m'";
    stage("An `http` stage with `cache`", &settings, parts, &with_item(parts, quantity))
        .against(jq, None);
    assert_eq!(api.take_calls(), 12 * crate::report::RUNS, "one call for each quantity in a run");
}

fn batches(api: &Api, parts: &[String]) {
    let config = |settings: &str| {
        format!(
            "sources.in = {{ file = 'in.jsonl', to = 'out' }}
            sinks.out = {{ http = 'http://{}/events', workers = 8{settings} }}",
            api.address
        )
    };
    let few = &parts[..CALLS / 2];
    let single = flow("An HTTP sink with 8 workers", few.len(), &config(""), few, |_| {
        assert_same(api.take_posted().iter().map(String::as_str), few)
    });
    let batched = config(", batch = { count = 100 }");
    flow("The same with a `batch` of 100", parts.len(), &batched, parts, |_| {
        let bodies = api.take_posted();
        let lists = bodies.iter().map(|it| serde_json::from_str::<Vec<&RawValue>>(it).unwrap());
        assert_same(lists.flatten().map(RawValue::get), parts)
    })
    .against(single.show(), None);
}

fn lookups(parts: &[String], jq: Figure) {
    let folder = scratch();
    let path = folder.path().join("items.db");
    let rows = Vec::from_iter((0..CALLS).map(|id| format!("({id}, 'Enamel mug')"))).join(",");
    let statements = format!(
        "CREATE TABLE items (id integer PRIMARY KEY, name text); INSERT INTO items VALUES {rows}"
    );
    rusqlite::Connection::open(&path).unwrap().execute_batch(&statements).unwrap();
    let query = "select id, name from items where id = :InvoiceNo";
    let settings = format!("sql = 'sqlite:{}', query = '{query}', into = 'item'", path.display());
    let few = &parts[..CALLS];
    stage("A `sql` stage on SQLite", &settings, few, &with_item(few, |key| key)).against(jq, None);
}

fn reshaping(parts: &[String], jq: Figure) {
    let amounts = Vec::from_iter((0..parts.len()).map(|key| {
        let (quantity, pence) = quantity_and_pence(key, 0);
        let amount = quantity * pence;
        format!(r#"["{key}",{}.{:02}]"#, amount / 100, amount % 100)
    }));
    // The second stage shows the key that the first has set.
    let config = format!(
        "sources.in = {{ file = 'in.jsonl', to = 'key' }}
        stages.key = {{ set_key = '.InvoiceNo', to = 'amount' }}
        stages.amount = {{ jq = '[$key, (.UnitPrice | decimal) * .Quantity]', to = 'out' }}\n{TO_FILE}"
    );
    let check = |job: &Job| assert_holds(job, "out.jsonl", &amounts);
    flow("`set_key`, then `decimal` in a second stage", parts.len(), &config, parts, check)
        .against(jq, None);

    let each_field = |part: &String, write: fn(&str, &str) -> String| {
        let fields = members(part.as_bytes()).unwrap();
        Vec::from_iter(fields.iter().map(|(name, json)| write(name, json.trim_matches('"'))))
    };
    let form = |part| each_field(part, |name, text| format!("{name}={text}")).join("&");
    let forms = Vec::from_iter(parts.iter().map(|part| form(part).replace(' ', "+")));
    stage("`encode` as a form", "encode = 'form'", parts, &forms).against(jq, None);

    let object = |part| each_field(part, |name, text| format!(r#""{name}":"{text}""#)).join(",");
    let objects = Vec::from_iter(parts.iter().map(|part| format!("{{{}}}", object(part))));
    let config = format!(
        "sources.in = {{ file = 'in.jsonl', format = 'lines', to = 'it' }}
        stages.it = {{ decode = 'form', to = 'out' }}\n{TO_FILE}"
    );
    let check = |job: &Job| assert_holds(job, "out.jsonl", &objects);
    flow("`decode` of a form", parts.len(), &config, &forms, check).against(jq, None);
}

/// Rates are in lines.
fn orders(copy: Figure) {
    let of_order = |key| Vec::from_iter((0..10).map(|line| part(key, line)));
    let keys = 0..LINES / 10;
    let parts = Vec::from_iter(keys.clone().flat_map(of_order));
    let order = |key| format!(r#"{{"InvoiceNo":"{key}","lines":[{}]}}"#, of_order(key).join(","));
    let orders = Vec::from_iter(keys.clone().map(order));
    let product = |key, original: &str| {
        format!(r#"{{"key":"{key}",{original}"parts":{{"part":[{}]}}}}"#, of_order(key).join(","))
    };
    let run = |name, nodes: &str, input: &[String], expected: &[String]| {
        let config = format!("sources.in.file = 'in.jsonl'\n{nodes}\n{TO_FILE}");
        flow(name, LINES, &config, input, |job| assert_holds(job, "out.jsonl", expected))
    };

    let nodes = "sources.in.each = 'lines'\nsources.in.to = 'out'";
    run("`each` of ten lines an order", nodes, &orders, &parts).against(copy, None);

    let nodes = "sources.in.key = 'InvoiceNo'\nsources.in.to = 'gather'
        conveyors.gather = { ready = { count = 10 }, to = 'out' }";
    let products = Vec::from_iter(keys.clone().map(|key| product(key, "")));
    let plain = run("Assembly of ten lines an order", nodes, &parts, &products).show();

    let nodes = "sources.in.key = 'InvoiceNo'\nsources.in.to = 'lines'
        stages.lines = { split = '.lines', to = 'gather' }
        conveyors.gather = { ready = 'split', to = 'out' }";
    let original = |key| format!(r#""original":{},"#, order(key));
    let products = Vec::from_iter(keys.map(|key| product(key, &original(key))));
    run("Splitting and gathering the same lines", nodes, &orders, &products).against(plain, 0.5);
}

fn sources_and_sinks(api: &Api, parts: &[String], copy: Figure) {
    let holds_all = |job: &Job| assert_holds(job, "out.jsonl", parts);
    let config = format!(
        "sources.in = {{ file = 'in.jsonl', dedupe.field = 'InvoiceNo', to = 'out' }}\n{TO_FILE}"
    );
    let repeating = [parts, &parts[..LINES / 10]].concat();
    flow("`dedupe`, with a tenth sent again", repeating.len(), &config, &repeating, holds_all)
        .against(copy, None);

    let config = format!(
        "loopers.in = {{ http = 'http://{}/pages', each = 'data', next.query = 'page', \
        key = 'InvoiceNo', cursor = 'InvoiceNo', to = 'out' }}\n{TO_FILE}",
        api.address
    );
    flow("An HTTP looper, in pages of 1,000", LINES, &config, &[], holds_all).against(copy, None);

    let config = "sources.in = { file = 'in.jsonl', to = 'out' }
        sinks.out = { file = 'out/{.Quantity}.jsonl', append = true }";
    flow("Appending to 12 files by a template", LINES, config, parts, |job| {
        for wanted in 1..=12 {
            let own = (0..LINES).filter(|key| quantity(*key) == wanted);
            let own = Vec::from_iter(own.map(|key| parts[key].clone()));
            assert_holds(job, &format!("out/{wanted}.jsonl"), &own);
        }
    })
    .against(copy, None);

    let to_two = |name, to: &str| {
        let config = format!(
            "sources.in = {{ file = 'in.jsonl', to = {to} }}
            sinks.copy.file = 'copy.jsonl'\n{TO_FILE}"
        );
        flow(name, LINES, &config, parts, |job| {
            holds_all(job);
            assert_holds(job, "copy.jsonl", parts);
        })
    };
    let chain = to_two("A chain of two files", "['out', 'copy']").show();
    to_two("`all` to two files", "{ all = ['out', 'copy'] }").against(chain, None);
}

/// Posts `parts` with their `headers` to a source with these `settings`, whose flow copies them to
/// a file. `check` gets each part and its answer.
fn webhooks(
    name: &'static str,
    settings: &str,
    parts: &[String],
    headers: impl Fn(usize, &str) -> String,
    check: impl Fn(&str, &str),
) -> Figure {
    let requests = Vec::from_iter(parts.iter().enumerate().map(|(at, it)| (headers(at, it), it)));
    rate(name, parts.len(), || {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let job = Job::new(&format!(
            "sources.in = {{ http = '{address}/in', to = 'it'{settings} }}
            stages.it = {{ jq = '.', to = 'out' }}\n{TO_FILE}"
        ));
        let _server = job.serve();
        let unsent = RefCell::new(requests.iter());
        let sender = async || {
            let mut connection = Connection::to(address).await;
            while let Some((headers, part)) = { unsent.borrow_mut().next() } {
                connection.post("/in", headers, part.as_bytes()).await;
                check(part, str::from_utf8(&connection.body).unwrap());
            }
        };
        let senders = futures_util::future::join_all((0..CONNECTIONS).map(|_| sender()));
        let took = timed(|| drop(block_on(senders)));
        while passed(&job.status(), "out") < parts.len() {
            std::thread::sleep(Duration::from_millis(10));
        }
        assert_holds(&job, "out.jsonl", parts);
        took
    })
}

fn requests(parts: &[String]) {
    let is_accepted = |_: &str, answer: &str| assert!(answer.starts_with(r#"{"accepted":1,"#));
    let no_headers = |_, _: &str| String::new();
    let plain = webhooks("Webhooks from 64 senders", "", parts, no_headers, is_accepted).show();

    let key = hmac::Key::new(hmac::HMAC_SHA256, b"secret");
    let sign = |id, body: &str| {
        let signature = hex::encode(hmac::sign(&key, body.as_bytes()));
        format!("X-Hub-Signature-256: sha256={signature}\r\nX-GitHub-Delivery: {id}\r\n")
    };
    let settings = ", hmac = { scheme = 'github', secret = 'secret' }";
    webhooks("The same, signed and with ids", settings, parts, sign, is_accepted)
        .against(plain, None);

    let settings = ", reply = { from = 'it', within = '30s' }";
    let is_echo = |part: &str, answer: &str| assert_eq!(answer, part);
    webhooks("The same, with a `reply`", settings, parts, no_headers, is_echo).against(plain, None);
}

pub fn rates() {
    let parts = Vec::from_iter((0..LINES).map(|key| part(key, 0)));
    let api = Api::start(&parts);
    let config = format!("sources.in = {{ file = 'in.jsonl', to = 'out' }}\n{TO_FILE}");
    let holds_all = |job: &Job| assert_holds(job, "out.jsonl", &parts);
    let copy = flow("A file to a file", LINES, &config, &parts, holds_all).show();
    let jq = stage("A `jq` stage that changes nothing", "jq = '.'", &parts, &parts).show();
    calls(&api, &parts, jq);
    batches(&api, &parts);
    lookups(&parts, jq);
    reshaping(&parts, jq);
    orders(copy);
    sources_and_sinks(&api, &parts, copy);
    requests(&parts[..WEBHOOKS]);
}
