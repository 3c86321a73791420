//! A graph with all five engines, and the customer who keeps it busy.
//!
//! A looper counts. The customer replies to each number through a queue and an unruly stage, and a
//! conveyor adds each number to its reply. The sums go through a queue to sinks that need a retry.

use std::collections::BTreeSet;
use std::io;

use millrace::{NodeStatus, Status};
use serde_json::{Value, json};

use crate::support::endpoint::Endpoint;
use crate::support::{Folder, Http, assert_balanced, eventually};

/// What the unruly stage takes for good behaviour.
pub const HARMLESS: [&str; 3] = ["", "flaky:1", "shout:20"];

/// The most replies in a request.
const REPLIES: u64 = 50;

pub struct Design {
    /// Numbers a second.
    pub rate: u32,
    pub remember: String,
    /// More settings for the conveyor.
    pub pairs: &'static str,
    /// The sinks: `ledger`, and `files` if it is wanted.
    pub sinks: &'static [&'static str],
    /// What the reply to a number tells the unruly stage to do.
    pub command: fn(u64) -> &'static str,
}

pub struct Plant {
    pub folder: Folder,
    command: fn(u64) -> &'static str,
    /// The replies up to this number are acknowledged.
    replied: u64,
    /// Those up to this one were sent, and must be sent again if they are not.
    sent: u64,
    pub resends: u64,
    _warehouse: Endpoint,
}

pub fn status(http: &Http) -> io::Result<Status> {
    Ok(serde_json::from_slice(&http.request("GET", "/v1/status").try_send()?.body)?)
}

pub fn node<'a>(status: &'a Status, name: &str) -> &'a NodeStatus {
    status.nodes.iter().find(|node| node.name == name).unwrap()
}

impl Plant {
    pub fn new(Design { rate, remember, pairs, sinks, command }: Design) -> Self {
        let warehouse = Endpoint::with_status(|_, times| if times % 4 == 1 { 503 } else { 200 });
        let config = format!(
            r#"
            [plugins]
            sequence = {{ path = "@sequence", config.last = 1_000_000_000 }}
            echo.path = "@echo"
            tally.path = "@tally"
            connect = {{ path = "@connect", config.url = "URL", allow.http = "ADDRESS" }}
            [plugins.unruly]
            path = "@unruly"
            config.leak = 1024
            limits = {{ memory = "16MiB", time = "500ms" }}

            [retries.warehouse]
            plugin = "connect"
            delay = "10ms"
            [loopers.numbers]
            plugin = "sequence"
            task = "echo"
            workers = 2
            buffer = 100
            rate = "{rate}/s"
            remember = {remember}
            as = "number"
            to = "pairs"
            [queues.replies]
            key = "to"
            as = "reply"
            workers = 2
            on_failure = "scrap"
            remember = {remember}
            to = "unruly"
            [stages.unruly]
            plugin = "unruly"
            retry = {{ attempts = "forever", delay = "5ms", max_delay = "20ms" }}
            to = "pairs"
            [conveyors.pairs]
            builder = "tally"
            ready.labels = ["number", "reply"]
            remember = {remember}
            to = "sums"
            {pairs}
            [queues.sums]
            remember = {remember}
            to = {sinks:?}
            [sinks]
            ledger = {{ file = "ledger.jsonl", needs = "warehouse" }}
            "#
        );
        let files = if sinks.contains(&"files") { "files.file = 'files/{key}.{id}'" } else { "" };
        let folder = Folder::with_config(&warehouse.fill(&(config + files)));
        Self { folder, command, replied: 0, sent: 0, resends: 0, _warehouse: warehouse }
    }

    /// Sends the request that had no answer again, or else replies to the next numbers. Returns
    /// whether there was anything to send.
    pub fn reply(&mut self, http: &Http) -> io::Result<bool> {
        if self.sent == self.replied {
            let counted = node(&status(http)?, "numbers").books.passed;
            self.sent = counted.clamp(self.replied, self.replied + REPLIES);
        } else {
            self.resends += 1;
        }
        if self.sent == self.replied {
            return Ok(false);
        }
        let line = |n| format!("{}\n", json!({ "to": n, "n": 2 * n, "do": (self.command)(n) }));
        http.request("POST", "/v1/queues/replies/messages")
            .header("Content-Type", "application/x-ndjson")
            .header("Idempotency-Key", &self.replied.to_string())
            .body((self.replied + 1..=self.sent).map(line).collect::<String>())
            .try_send()?
            .is(200);
        self.replied = self.sent;
        Ok(true)
    }

    /// The numbers whose reply is acknowledged, and does or does not get past the unruly stage.
    pub fn numbers(&self, harmless: bool) -> BTreeSet<u64> {
        (1..=self.replied).filter(|&n| HARMLESS.contains(&(self.command)(n)) == harmless).collect()
    }

    /// Ends the counting, lets all that is under way arrive, and checks the books and the ledger.
    pub fn finish(&mut self, http: &Http) -> Status {
        eventually("the looper to pass each number that has a reply", || {
            (node(&status(http).unwrap(), "numbers").books.passed >= self.sent).then_some(())
        });
        http.post("/v1/loopers/numbers/stop", "").is(200);
        let status = eventually("every message to arrive", || {
            let has_replied = self.reply(http).unwrap();
            let status = status(http).unwrap();
            let is_empty = |name| node(&status, name).held == 0;
            let pairs = node(&status, "pairs");
            let is_still = ["replies", "unruly", "sums", "ledger"].into_iter().all(is_empty)
                && pairs.open_builds == Some(pairs.held as usize);
            (is_still && !has_replied).then_some(status)
        });
        assert_balanced(&status);
        assert_eq!(node(&status, "replies").books.passed, self.replied);

        let mut wanted = self.numbers(true);
        for line in self.folder.lines("ledger.jsonl") {
            let sum: Value = serde_json::from_str(&line).unwrap();
            let number: u64 = sum["key"].as_str().unwrap().parse().unwrap();
            assert!(wanted.remove(&number), "{line} is doubled, or its build is not finished");
            assert_eq!(sum, json!({ "key": number.to_string(), "parts": 2, "sum": 3 * number }));
        }
        assert!(wanted.is_empty(), "these are lost: {wanted:?}");
        status
    }
}
