//! MySQL and MariaDB, through the real binary. The connector's own tests have the finer points.

#[allow(dead_code, reason = "the connector's own tests use the rest")]
mod server;

use std::ops::RangeInclusive;

use crate::conformance::{Outside, SECRET, Sink, Source, sink_suite, source_suite};
use crate::support::ReservedPort;
use crate::support::process::{Process, installed, output_of};
use crate::systems::retail::{self, Carrier};
use server::{Flavor, Server};

struct Numbers(Server);

impl Outside for Numbers {
    fn start() -> Self {
        assert_eq!(server::PASSWORD, SECRET);
        let server = Server::start(Flavor::Mariadb);
        server.run("CREATE TABLE numbers (id serial PRIMARY KEY, n integer NOT NULL, note text)");
        Self(server)
    }

    fn settings(&self) -> String {
        format!("sql = '{}', table = 'numbers'", self.0.url().replace("mysql:", "mariadb:"))
    }

    fn go_down(&mut self) {
        self.0.crash();
    }

    fn come_up(&mut self) {
        self.0.restart();
    }
}

impl Source for Numbers {
    const TABLE: &str = "loopers";

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        let rows = Vec::from_iter(numbers.map(|number| format!("({number})"))).join(", ");
        self.0.run(&format!("INSERT INTO numbers (n) VALUES {rows}"));
    }

    /// The rows are written again as they were, where the looper looks back at them.
    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        self.0.run("REPLACE INTO numbers SELECT * FROM numbers");
    }

    /// MariaDB stores half of a surrogate pair, which is not UTF-8.
    fn offer_poison(&mut self) {
        self.0.run("INSERT INTO numbers (n, note) VALUES (0, x'eda080')");
    }
}

impl Sink for Numbers {
    fn poison(&self) -> String {
        r#"{"n": null}"#.into()
    }

    fn delivered(&self) -> Vec<u64> {
        self.0.column("SELECT n FROM numbers").iter().map(|it| it.parse().unwrap()).collect()
    }
}

source_suite!(#[ignore = "installs and starts MariaDB"] looper: Numbers);
sink_suite!(#[ignore = "installs and starts MariaDB"] sink: Numbers);

struct Lines(Server);

impl Carrier for Lines {
    const TABLE: &str = "loopers";

    fn settings(&self) -> String {
        format!("sql = '{}', table = 'sales', idle = '20ms'", self.0.url())
    }

    fn send(&mut self, lines: &[String]) {
        let rows = lines.iter().map(|line| {
            let line: serde_json::Value = serde_json::from_str(line).unwrap();
            let cells =
                ["InvoiceNo", "Quantity", "UnitPrice", "Lines"].map(|it| line[it].to_string());
            format!("(NULL, {})", cells.join(", ").replace('"', "'"))
        });
        self.0.run(&format!("INSERT INTO sales VALUES {}", Vec::from_iter(rows).join(", ")));
    }

    fn restart(&mut self) {
        self.0.restart();
    }
}

#[test]
#[ignore = "installs and starts MySQL"]
fn invoices_come_out_right_through_kills_and_a_crash_of_the_server() {
    let server = Server::start(Flavor::Mysql);
    server.run(
        r#"CREATE TABLE sales (id serial PRIMARY KEY, InvoiceNo varchar(16), Quantity integer,
               UnitPrice decimal(12, 3), "Lines" integer)"#,
    );
    retail::through(&mut Lines(server));
}
