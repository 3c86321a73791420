//! `host test`.

use std::net::TcpListener;

use super::assert_says;
use crate::support::{Folder, Ran};

const SHOP: &str = r#"
    plugins.invoice.path = "@invoice"
    sources.lines = { file = "in/*.csv", to = "invoices" }
    conveyors.invoices = { key = "InvoiceNo", builder = "invoice", ready = "end-of-input", to = "out" }
    sinks.out.file = "out/{key}.json"

    sources.orders = { file = "orders/*", key = "id", as = "order", to = "pairs" }
    conveyors.pairs = { ready = { labels = ["order", "payment"] }, ttl = "30d", to = "paid" }
    queues.paid = {}
    queues.raw = {}
"#;

pub(super) fn test(config: &str, tests: &str) -> Ran {
    let folder = Folder::with_config(config);
    folder.write("host.test.toml", tests);
    folder.run(&["test"])
}

pub(super) fn steps(config: &str, steps: &str) -> Ran {
    test(config, &format!("[tests.it]\nsteps = [\n{steps}\n]"))
}

#[test]
fn a_file_is_read_as_its_source_would_and_nothing_real_is_touched() {
    let folder = Folder::with_config(SHOP);
    folder.write("in/real.csv", "InvoiceNo,Quantity,UnitPrice\nreal,1,1\n");
    folder.write(
        "sample.csv",
        "\u{feff}InvoiceNo;Quantity;UnitPrice\r\n1;2;1.50\r\n\r\n1;1;4\r\n2;1\r\n",
    );
    folder.write(
        "host.test.toml",
        r#"[tests.totals]
        steps = [
          { feed = "lines", file = "sample.csv" },
          { scrap = [{ node = "lines", reason = "malformed" }] },
          { restart = true },
          { feed = "lines", values = [{ InvoiceNo = 1, Quantity = 1, UnitPrice = 3 }] },
          { expect = "out", values = [] },
          { end = true },
          { expect = "out", keys = [1], values = [{ total = "10.00", lines = 3, invoice = "1" }] },
          { expect = "out", values = [] },
        ]"#,
    );
    let ran = folder.run(&["test"]);
    assert_eq!(ran.stdout, "ok      totals\n1 test, 0 failed\n", "{}", ran.stderr);
    ran.ok();
    assert!(!folder.path("data").exists() && !folder.path("out").exists());
}

#[test]
fn deadlines_follow_the_fake_clock_and_count_downtime() {
    let ran = steps(
        SHOP,
        r#"{ feed = "orders", values = [{ id = 1 }, { id = 2 }] },
        { advance = "29d" },
        { scrap = [] },
        { feed = "pairs", key = 2, label = "payment", values = ["cash"] },
        { expect = "paid", values = ['{"parts":{"payment":["cash"],"order":[{"id":2.0}]},"key":"2"}'] },
        { feed = "pairs", key = 2, values = ["again"] },
        { restart = "1d" },
        { scrap = [{}, { reason = "expired", key = 1, missing = ["payment"] }] },"#,
    );
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[test]
fn a_failure_shows_its_line_a_diff_and_where_messages_wait() {
    let ran = test(
        SHOP,
        r#"[tests.wrong]
        steps = [
          { feed = "orders", values = [{ id = 1 }] },
          { feed = "raw", values = [{ b = 1, a = 2 }, "same"] },
          { expect = "raw", values = [{ a = 2, b = 3 }, "same"] },
        ]
        [tests."starts afresh"]
        steps = [{ advance = "60d" }, { scrap = [] }]"#,
    );
    let expected = r#"FAILED  wrong
  host.test.toml:5: `raw` got something other than expected
  --- expected
  +++ arrived
  @@ -1,2 +1,2 @@
  -{"a": 2, "b": 3}
  +{"a": 2, "b": 1}
   text "same"
  the conveyor `pairs` still holds 1 part

ok      starts afresh
2 tests, 1 failed
"#;
    assert_eq!(ran.exits(1).stdout, expected);
}

#[test]
fn values_that_differ_only_slightly_do_not_pass() {
    for (fed, expected) in [
        ("'[12345678901234567890123]'", "'[12345678901234567890124]'"),
        ("'[100]'", "'[1]'"),
        (r#"'"1"'"#, "1"),
        (r#"'"a"'"#, "'a'"),
        ("'a '", "'a'"),
        ("'a', 'b'", "'b', 'a'"),
        ("'a', 'a'", "'a'"),
    ] {
        let script = format!(
            "{{ feed = 'q', values = [{fed}] }}, {{ expect = 'q', values = [{expected}] }}"
        );
        steps("queues.q = {}", &script).exits(1);
    }
}

#[test]
fn scrap_that_is_unexpected_or_different_fails_the_test() {
    let expire = r#"{ feed = "orders", values = [{ id = 1 }] }, { advance = "31d" },"#;
    let unexpected = steps(SHOP, &format!(r#"{expire} {{ expect = "paid", values = [] }}"#));
    assert_says(&unexpected.exits(1).stdout, &["no step expects this scrap", "key `1` (expired)"]);
    let other = steps(SHOP, &format!(r#"{expire} {{ scrap = [{{ missing = ["order"] }}] }}"#));
    assert_says(
        &other.exits(1).stdout,
        &[r#"-{ missing = ["order"] }"#, r#"+{ node = "pairs", reason = "expired", key = "1""#],
    );
}

#[test]
fn every_mistake_in_the_file_has_its_place_and_its_fix() {
    let ran = steps(
        SHOP,
        r#"{ feed = "order", values = [1] },
{ feed = "orders", values = [1], lable = "x" },
{ expct = "out", values = [] },
{ expect = "pairs", values = [] },
{ expect = "out" },
{ advance = 5 },
{ feed = "lines", file = "none.csv" },
{ scrap = [{ reason = "expird" }] },"#,
    );
    let places = [(3, 10), (4, 34), (5, 3), (6, 12), (7, 1), (8, 13), (9, 26), (10, 23)];
    let stderr = ran.exits(2).stderr;
    for (line, column) in places {
        assert_says(&stderr, &[&format!("host.test.toml:{line}:{column}")]);
    }
    assert_says(&stderr, &["`orders`?", "`label`?", "`expect`?", "`expired`?"]);
    assert_says(&steps(SHOP, "{ advance = '1s' }").exits(2).stderr, &["expects nothing"]);
    assert_says(&test(SHOP, "").exits(2).stderr, &["no tests"]);
    assert_says(&Folder::with_config(SHOP).run(&["test"]).exits(2).stderr, &["no test file"]);
}

#[test]
fn only_chooses_tests_by_name_and_a_file_saved_on_windows_reads_the_same() {
    let folder = Folder::with_config("queues.q = {}");
    let tests = "\u{feff}[tests.good]\r\nsteps = [{ scrap = [] }]\r\n\r\n\
                 [[tests.bad.steps]]\r\nscrap = [{}]\r\n";
    folder.write("host.test.toml", tests);
    assert_says(&folder.run(&["test"]).exits(1).stdout, &["host.test.toml:5:"]);
    folder.run(&["test", "--only", "goo"]).ok();
    folder.run(&["test", "--only", "neither"]).exits(2);
}

#[test]
fn no_plugin_source_or_sink_reaches_outside() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let folder = Folder::with_config(&format!(
        r#"plugins.reach = {{ path = "@reach", allow = {{ http = ["{address}"], write = ["kept"] }} }}
        plugins.connect = {{ path = "@connect", config.url = "http://{address}", allow.http = ["{address}"] }}
        plugins.sequence = {{ path = "@sequence", config.last = 3 }}
        retries.up.plugin = "connect"
        sources.hook = {{ http = "{address}/hook", token = "${{HOOK_TOKEN}}", to = "act" }}
        loopers.tasks = {{ plugin = "sequence", to = "act" }}
        stages.act = {{ plugin = "reach", needs = "up", retry.attempts = 2, to = "erp" }}
        sinks.erp.http = "http://{address}/erp""#
    ));
    folder.write("kept/a", "real");
    folder.write(
        "host.test.toml",
        format!(
            r#"env.HOOK_TOKEN = "a-token-for-the-test"
            retries.up = "yes"
            tests.it.steps = [
              {{ feed = "hook", values = ["write kept/a fake", "read kept/a", "needs"] }},
              {{ expect = "erp", values = ["ok", "fake", {{ up = "yes" }}] }},
              {{ feed = "tasks", values = ["get http://{address}/"] }},
              {{ advance = "365d" }},
              {{ scrap = [{{ node = "act", reason = "failed" }}] }},
              {{ expect = "erp", values = [] }},
            ]"#
        ),
    );
    let ran = folder.run(&["test"]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert_says(&ran.stderr, &["a test sends nothing"]);
    assert_eq!(folder.lines("kept/a"), ["real"]);
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn a_plugin_that_does_not_start_is_a_mistake_in_the_config() {
    let config = r#"plugins.p = { path = "@unruly", config.refuse_start = true }
        conveyors.c = { builder = "p", ttl = "1s" }"#;
    assert_says(&steps(config, "{ scrap = [] }").exits(2).stderr, &["told to refuse to start"]);
}
