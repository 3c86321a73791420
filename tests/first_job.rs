//! The main job, from files through a builder to a file.

use std::time::Duration;

use millrace::End;

use crate::support::{Folder, Simulation};

const INVOICES: &str = r#"
    plugins.invoice.path = "@invoice"
    sources.lines = { file = "in/*.csv", to = "invoices" }
    conveyors.invoices = { key = "InvoiceNo", builder = "invoice", to = "out" }
    sinks.out.file = "out.jsonl"
"#;

/// Two files, across which each invoice has ten lines of 2.50.
fn with_order_lines(invoices: usize) -> Folder {
    let folder = Folder::with_config(INVOICES);
    for name in ["in/a.csv", "in/b.csv"] {
        let rows: String =
            (0..invoices * 5).map(|row| format!("{},2,1.25\n", row % invoices)).collect();
        folder.write(name, format!("InvoiceNo,Quantity,UnitPrice\n{rows}"));
    }
    folder
}

fn expected(invoices: usize) -> Vec<String> {
    (0..invoices)
        .map(|key| format!(r#"{{"invoice":"{key}","lines":10,"total":"25.00"}}"#))
        .collect()
}

#[tokio::test]
async fn a_second_run_does_not_read_finished_files_again() {
    let folder = with_order_lines(2000);
    for read in [20_000, 0] {
        let summary = folder.setup().once().start().await.unwrap().ended().await.unwrap();
        assert_eq!(summary.end, End::Exhausted);
        assert_eq!(
            summary.nodes.iter().find(|node| node.name == "lines").unwrap().books.received,
            read
        );
        assert_eq!(folder.lines("out.jsonl"), expected(2000));
    }
}

#[test]
fn crashes_at_any_step_leave_each_invoice_once() {
    for seed in 0..8 {
        let folder = with_order_lines(500);
        let mut host = Simulation::start(&folder.setup().once(), folder, seed);
        let mut random = fastrand::Rng::with_seed(seed);
        for most_steps in 4.. {
            for _ in 0..random.usize(..most_steps * 3) {
                host.step();
                host.skip(Duration::from_millis(20));
            }
            if host.summary().is_some() {
                break;
            }
            host.crash(Duration::ZERO).unwrap();
        }
        assert_eq!(host.summary().unwrap().end, End::Exhausted);
        assert_eq!(host.folder.lines("out.jsonl"), expected(500), "seed {seed}");
    }
}

#[test]
fn the_books_balance_while_it_watches() {
    let folder = with_order_lines(10);
    let mut host = Simulation::start(&folder.setup(), folder, 0);
    host.advance(Duration::from_secs(10));
    assert_eq!(host.folder.lines("out.jsonl"), expected(10));
    host.assert_balanced();
}
