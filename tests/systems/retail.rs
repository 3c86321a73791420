//! Totals invoices whose lines come through a source, while the host and the server are killed.

use std::time::Duration;

use crate::conformance::{node, scrap};
use crate::support::invoices::Invoices;
use crate::support::{Folder, eventually};

const ROUNDS: usize = 6;

/// A system that holds lines for a source.
pub trait Carrier {
    const TABLE: &str = "sources";

    /// The node's own settings, as the inside of an inline table.
    fn settings(&self) -> String;

    /// Each line is a JSON object of [`Invoices`]. The host may or may not be running.
    fn send(&mut self, lines: &[String]);

    /// Stops the server and starts it again, with its data.
    fn restart(&mut self);
}

pub fn through<C: Carrier>(carrier: &mut C) {
    let (invoices, mut random) = (Invoices::load(), fastrand::Rng::with_seed(1));
    let folder = Folder::with_config(&format!(
        "plugins.invoice.path = \"@invoice\"
         sinks.out.file = 'out.jsonl'
         {}.in = {{ {}, to = 'invoices' }}
         [conveyors.invoices]
         key = 'InvoiceNo'
         builder = 'invoice'
         ready.count_from = 'Lines'
         to = 'out'",
        C::TABLE,
        carrier.settings()
    ));
    let share = invoices.lines.len().div_ceil(ROUNDS);
    for (round, lines) in invoices.lines.chunks(share).enumerate() {
        let host = folder.serve();
        let received = || node(&host, "invoices")["books"]["received"].as_u64().unwrap();
        let before = received();
        carrier.send(lines);
        if round == ROUNDS / 2 {
            carrier.restart();
        }
        // The kill comes while lines flow, at a moment that no signal could aim at.
        let sent = (round * share + lines.len()) as u64;
        eventually("a line", || (received() > before || before == sent).then_some(()));
        std::thread::sleep(Duration::from_millis(random.u64(..20)));
        host.kill();
    }
    let host = folder.serve();
    eventually("every invoice", || {
        (folder.lines("out.jsonl").len() >= invoices.count()).then_some(())
    });
    let conveyor = node(&host, "invoices");
    assert_eq!(conveyor["books"]["received"], invoices.lines.len(), "{conveyor}");
    assert_eq!(scrap(&folder), [""; 0]);
    let products = (0..).zip(folder.lines("out.jsonl"));
    invoices.check(&Vec::from_iter(products.map(|(at, product)| (format!("{at}"), product))));
}
