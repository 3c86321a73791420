//! Invoice lines to feed a host, and what must come of them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::Folder;

/// Lines as JSON. Each has `Lines`, the number that its invoice has in all, and a `Row` of its own.
pub struct Invoices {
    pub lines: Vec<String>,
    /// The count of lines and the total, in millionths, of each invoice.
    expected: BTreeMap<String, (u64, i64)>,
}

fn millionths(number: &Value) -> i64 {
    let text = number.as_str().unwrap();
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{whole}{fraction:0<6}").parse().unwrap()
}

impl Invoices {
    /// Made up, unless `INVOICES` names a folder of CSV files with the same columns.
    pub fn load() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut lines = match std::env::var("INVOICES") {
            Ok(folder) => read(&folder),
            Err(_) => make(&mut random),
        };
        let mut expected = BTreeMap::<_, (u64, i64)>::new();
        let number = |line: &Value| line["InvoiceNo"].as_str().unwrap().to_owned();
        for line in &lines {
            let (count, total) = expected.entry(number(line)).or_default();
            *count += 1;
            *total += millionths(&line["Quantity"]) / 1_000_000 * millionths(&line["UnitPrice"]);
        }
        for (row, line) in (1u64..).zip(&mut lines) {
            line["Lines"] = expected[&number(line)].0.into();
            line["Row"] = row.into();
        }
        // Scattered, so that at any moment many builds are open and some are ending.
        let spread = lines.len() / 8;
        let scatter = |(at, line): (usize, &Value)| (at + random.usize(..spread), line.to_string());
        let mut lines = Vec::from_iter(lines.iter().enumerate().map(scatter));
        lines.sort();
        Self { lines: lines.into_iter().map(|(_, line)| line).collect(), expected }
    }

    pub fn count(&self) -> usize {
        self.expected.len()
    }

    /// Each invoice has come with its total, always under one id and with the same bytes.
    pub fn check(&self, deliveries: &[(String, String)]) {
        let (mut first, mut owners) = (BTreeMap::new(), BTreeMap::new());
        for delivery @ (id, body) in deliveries {
            let product: Value = serde_json::from_str(body).unwrap();
            let number = product["invoice"].as_str().unwrap().to_owned();
            let found = (product["lines"].as_u64().unwrap(), millionths(&product["total"]));
            assert_eq!(found, self.expected[&number], "{body}");
            assert_eq!(*owners.entry(id).or_insert(body), body, "two products have one id");
            assert_eq!(*first.entry(number).or_insert(delivery), delivery, "a repeat differs");
        }
        assert_eq!(first.len(), self.count());
    }
}

fn make(random: &mut fastrand::Rng) -> Vec<Value> {
    let mut lines = Vec::new();
    for number in 0..1200 {
        for _ in 0..random.usize(1..20) {
            lines.push(json!({
                "InvoiceNo": number.to_string(),
                "Quantity": random.i32(-2..12).to_string(),
                "UnitPrice": format!("{}.{:02}", random.u32(..9), random.u32(..100)),
            }));
        }
    }
    lines
}

fn read(folder: &str) -> Vec<Value> {
    let glob = std::path::absolute(folder).unwrap().join("*.csv");
    let config = format!("sources.in = {{ file = {glob:?}, to = 'out' }}\nsinks.out.stdout = true");
    let rows = Folder::with_config(&config).run(&["run", "--once"]).ok();
    rows.lines().into_iter().map(|row| serde_json::from_str(row).unwrap()).collect()
}
