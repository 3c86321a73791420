//! The four invoice samples agree, byte for byte.

use std::fmt::Write;

use millrace::engine::roles::Role;
use serde_json::json;

use super::load;
use crate::support::Folder;

const SAMPLES: [&str; 3] = ["invoice-py", "invoice-js", "invoice-c"];

/// As JSON. Some are not numbers.
const AWKWARD: &str = r#"0 -0.0 0e-5 1e2 1.5E-1 0.1 1e9 "1e-12" "+7" ".5" "5." "-.25" "007" "1e+3"
    "1_0" "2,55" "" "." "-" "1e" "1.2.3" "NaN" "0x10" null true [1] {"a":1}"#;

/// Where each language's own decimals end differently. C's are written to end as Rust's do.
const EXTREME: &str = r#"9007199254740993 1e20 1e-20 1e28 1e29 "1e-28" "79228162514264337593543950335"
    "79228162514264337593543950336" "0.0000000000000000000000000001"
    "0.00000000000000000000000000010" "٣""#;

/// An invoice for each pair of awkward numbers, and many ordinary ones whose lines are scattered.
fn lines(name: &str) -> String {
    let extreme = if name == "invoice-c" { EXTREME } else { "" };
    let numbers = Vec::from_iter([AWKWARD, extreme].into_iter().flat_map(str::split_whitespace));
    let mut text = String::new();
    let mut line = |key: &str, quantity: &str, price: &str| {
        let key = json!(key);
        writeln!(text, r#"{{"No":{key},"Quantity":{quantity},"UnitPrice":{price}}}"#).unwrap();
    };
    for quantity in &numbers {
        for price in &numbers {
            let key = format!("{quantity}\t×\\/\u{1}{price}");
            line(&key, quantity, price);
            line(&key, "-1", r#"" 0.50 ""#);
        }
    }
    line("past a float", "9007199254740993", "1.000000001");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10_000 {
        let price = format!("\"{}.{}\"", random.u32(..50), random.u32(..1000));
        line(&random.u32(..700).to_string(), &format!("\"{}\"", random.i32(-5..40)), &price);
    }
    text
}

fn folder_for(name: &str) -> Folder {
    assert_eq!(load(name, "{}").roles(), [Role::Builder]);
    Folder::with_config(&format!(
        r#"
        plugins.invoice.path = "@{name}"
        sources.lines = {{ stdin = true, to = "invoices" }}
        conveyors.invoices = {{ key = "No", builder = "invoice", to = "out" }}
        sinks.out.file = "out.jsonl"
        "#
    ))
}

fn invoices(name: &str, lines: &str) -> Vec<String> {
    let folder = folder_for(name);
    folder.run_with(&["run", "--once"], lines).exits(3);
    sorted(&folder)
}

fn sorted(folder: &Folder) -> Vec<String> {
    let mut invoices = folder.lines("out.jsonl");
    invoices.sort();
    invoices
}

#[track_caller]
fn assert_same(name: &str, found: &[String], expected: &[String]) {
    let differing = found.iter().zip(expected).find(|(found, expected)| found != expected);
    assert_eq!((differing, found.len()), (None, expected.len()), "{name}");
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn each_language_totals_and_rejects_what_rust_does() {
    for name in SAMPLES {
        let lines = lines(name);
        let expected = invoices("invoice", &lines);
        assert!(expected.len() > 850);
        assert_same(name, &invoices(name, &lines), &expected);
    }
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn each_language_rebuilds_its_invoices_after_a_kill() {
    for name in SAMPLES {
        let lines = lines(name);
        let expected = invoices("invoice", &lines);
        let lines: Vec<_> = lines.split_inclusive('\n').collect();
        let (before, after) = lines.split_at(lines.len() / 2);
        let folder = folder_for(name);
        let host = folder.serve();
        let post = host.socket().request("POST", "/v1/conveyors/invoices/parts");
        let post = post.header("Content-Type", "application/x-ndjson").body(before.concat());
        assert_eq!(post.send().status / 100, 2);
        host.kill();
        folder.run_with(&["run", "--once"], after.concat());
        assert_same(name, &sorted(&folder), &expected);
    }
}
