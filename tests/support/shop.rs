//! A flow in which each mishap of an operator's day can be brought about.

use serde_json::{Value, json};

use super::{Http, eventually};

/// With `shared`, its conveyors and its queue are those of a cluster.
pub fn shop(shared: bool) -> String {
    format!(
        r#"plugins.invoice.path = "@invoice"
        conveyors.orders = {{ shared = {shared}, key = "id", label = "type", ready.labels = ["order", "payment"], ttl = "1h", idle = "30m", to = "done" }}
        conveyors.invoices = {{ shared = {shared}, builder = "invoice", ready.count = 3, to = "done" }}
        queues.outbox = {{ shared = {shared}, key = "id", to = "erp" }}
        stages.erp = {{ jq = 'if .error then error(.error) else . end', to = "done" }}
        queues.done = {{}}
        "#
    )
}

pub fn line(price: &str) -> String {
    format!(r#"{{"Quantity":1,"UnitPrice":{price}}}"#)
}

impl Http {
    pub fn post_lines(&self, path: &str, values: impl Iterator<Item = Value>) {
        let lines = String::from_iter(values.map(|it| format!("{it}\n")));
        self.request("POST", path)
            .header("Content-Type", "application/x-ndjson")
            .body(lines)
            .send()
            .is(200);
    }

    pub fn node(&self, name: &str) -> Value {
        let status = self.get("/v1/status").is(200).json();
        status["nodes"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, node: &str, figure: &str, value: usize) {
        eventually(figure, || (self.node(node)[figure] == value).then_some(()));
    }

    pub fn place_orders(&self, ids: std::ops::Range<usize>, label: &str) {
        let parts = ids.map(|id| json!({ "id": format!("A-{id}"), "type": label }));
        self.post_lines("/v1/conveyors/orders/parts", parts);
    }

    /// Has orders expire, and the payments of the first `late` come afterwards.
    pub fn expire_orders(&self, count: usize, late: usize) {
        self.place_orders(0..count, "order");
        self.wait_for("orders", "open_builds", count);
        self.post("/v1/conveyors/orders/timeout?all=true", "").is(200);
        self.wait_for("orders", "scrap", count);
        self.place_orders(0..late, "payment");
        self.wait_for("orders", "scrap", count + late);
    }

    /// Halts the keys `K-N` of `outbox`. An `N` in the error is that number.
    pub fn halt(&self, ids: std::ops::Range<usize>, error: &str) {
        let halted = self.node("outbox")["halted"].as_u64().unwrap() as usize + ids.len();
        let message = |id: usize| json!({ "id": format!("K-{id}"), "error": error.replace('N', &id.to_string()) });
        self.post_lines("/v1/queues/outbox/messages", ids.map(message));
        self.wait_for("outbox", "halted", halted);
    }

    pub fn add_line(&self, invoice: &str, price: &str) {
        self.post(&format!("/v1/conveyors/invoices/parts?id={invoice}&applied=true"), line(price))
            .is(200);
    }

    pub fn deadline_of(&self, order: &str) -> jiff::Timestamp {
        let builds = self.get(&format!("/v1/conveyors/orders/peek?id={order}")).json();
        builds[0]["deadline"].as_str().unwrap().parse().unwrap()
    }
}
