//! `host test` of flows that call, query, fail and reply.

use std::net::TcpListener;

use super::assert_says;
use super::scripts::{steps, test};
use crate::support::Folder;

const ENRICH: &str = r#"
    queues.done = {}
    queues.review = {}
    [stages.enrich]
    http = "http://127.0.0.1:9/products/{.sku}?full=1"
    method = "GET"
    into = "product"
    status = { 404 = "unknown" }
    success = ".price"
    timeout = "5s"
    retry = { attempts = 3, delay = "1s" }
    to = { default = "done", unknown = "review" }
"#;

const LOOKUP: &str = r#"
    queues.done = {}
    queues.review = {}
    [stages.customer]
    sql = "sqlite:crm.db"
    query = "select country from customer where id = :customer.id"
    into = "found"
    cache = "10m"
    workers = 4
    to = { default = "done", missing = "review" }
"#;

#[track_caller]
fn passes(config: &str, script: &str) {
    let ran = steps(config, script);
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn a_stubbed_answer_goes_through_the_stages_own_settings() {
    passes(
        ENRICH,
        r#"{ answer = "enrich", status = 404 },
        { answer = "enrich", method = "GET", url = "/products/a%2F1?*", body = { price = 2 } },
        { answer = "enrich", url = "/products/free*", body = { price = false } },
        { answer = "enrich", url = "*/form?full=1", body = "price=3", headers.Content-Type = "application/x-www-form-urlencoded" },
        { feed = "enrich", values = [{ sku = "a/1" }, { sku = "b" }, { sku = "free" }, { sku = "form" }] },
        { expect = "done", values = [{ sku = "a/1", product.price = 2 }, { sku = "form", product.price = "3" }] },
        { expect = "review", values = [{ sku = "b" }] },
        { scrap = [{ node = "enrich", error = "`success` is not true" }] },
        { expect = "enrich", order = "any", requests = [{}, { url = "/products/a%2F1?full=1" }, {}, { method = "GET" }] },
        { expect = "enrich", requests = [] },"#,
    );
}

#[test]
fn answers_come_in_turn_and_retries_follow_the_clock() {
    passes(
        ENRICH,
        r#"{ answer = "enrich", status = 500, times = 1 },
        { answer = "enrich", status = 429, headers.Retry-After = 60, times = 1 },
        { answer = "enrich", after = "never", times = 1 },
        { answer = "enrich", after = "2s", body = { price = 1 } },
        { feed = "enrich", values = [{ sku = "a" }] },
        { advance = "60s" },
        { expect = "enrich", requests = [{}, {}] },
        { advance = "5s" },
        { expect = "enrich", requests = [{}] },
        { expect = "done", values = [] },
        { advance = "1m" },
        { expect = "done", values = [{ sku = "a", product.price = 1 }] },
        { feed = "enrich", values = [{ sku = "b" }] },
        { advance = "1s" },
        { restart = true },
        { advance = "1999ms" },
        { expect = "done", values = [] },
        { advance = "1ms" },
        { expect = "done", values = [{ sku = "b", product.price = 1 }] },
        { expect = "enrich", requests = [{}, { url = "*/b?*" }, { url = "*/b?*" }] },"#,
    );
}

#[test]
fn slow_calls_go_as_many_at_once_as_there_are_workers() {
    let ones = |count: usize| "1,".repeat(count);
    passes(
        r#"stages.call = { http = "http://127.0.0.1:9/", method = "GET", workers = 10, to = "out" }
        sinks.out.file = "out.jsonl""#,
        &format!(
            r#"{{ answer = "call", after = "1s", body = 1 }}, {{ feed = "call", values = [{}] }},
            {{ advance = "9s" }}, {{ expect = "out", values = [{}] }},
            {{ advance = "1s" }}, {{ expect = "out", values = [{}] }},"#,
            ones(100),
            ones(90),
            ones(10),
        ),
    );
}

#[test]
fn a_calls_cache_goes_by_the_fake_clock() {
    let feed = r#"{ feed = "enrich", values = [{ sku = "a" }] },"#;
    passes(
        &format!("{ENRICH}\ncache = '10m'"),
        &format!(
            r#"{{ answer = "enrich", body = {{ price = 1 }} }}, {feed} {{ advance = "599s" }}, {feed}
            {{ expect = "enrich", requests = [{{}}] }}, {{ advance = "1s" }}, {feed}
            {{ expect = "enrich", requests = [{{}}] }},"#
        ),
    );
}

#[test]
fn rows_are_chosen_by_parameters_and_no_database_is_opened() {
    let folder = Folder::with_config(LOOKUP);
    let script = r#"steps = [
      { answer = "customer", rows = [] },
      { answer = "customer", parameters.customer.id = 7, rows = [{ country = "NO" }, { country = "SE" }] },
      { feed = "customer", values = [{ customer.id = 7 }, { customer.id = "7" }, { customer.id = 7 }] },
      { expect = "done", values = [{ customer.id = 7, found.country = "NO" }, { customer.id = 7, found.country = "NO" }] },
      { expect = "review", values = [{ customer.id = "7" }] },
      { expect = "customer", requests = [{ parameters."customer.id" = 7 }, {}] },
      { advance = "10m" },
      { fail = "customer", kind = "down" },
      { feed = "customer", values = [{ customer.id = 7 }] },
      { advance = "1h" },
      { expect = "done", values = [] },
      { recover = "customer" },
      { advance = "1m" },
      { expect = "done", keys = [""] },
      { expect = "customer", requests = [{}] },
    ]"#;
    folder.write("host.test.toml", format!("[tests.first]\n{script}\n[tests.again]\n{script}"));
    let ran = folder.run(&["test"]);
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    assert!(!folder.path("crm.db").exists());
}

#[test]
fn a_call_with_no_stub_fails_the_test_with_a_stub_that_mends_it() {
    for (config, feed, stub) in [
        (
            ENRICH.replace("success", "#"),
            r#"{ feed = "enrich", values = [{ sku = "a" }] }, { scrap = [] }"#,
            r#"{ answer = "enrich", url = "/products/a?full=1", status = 200, body = {} },"#,
        ),
        (
            LOOKUP.to_owned(),
            r#"{ feed = "customer", values = [{ customer.id = 7 }] }, { scrap = [] }"#,
            r#"{ answer = "customer", parameters.customer.id = 7, rows = [] },"#,
        ),
    ] {
        assert_says(&steps(&config, feed).exits(1).stdout, &[":3: no stub answers this", stub]);
        passes(&config, &format!("{stub} {feed}"));
    }
}

#[test]
fn no_server_is_reached_no_token_is_fetched_and_no_secret_is_shown() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let config = format!(
        r#"auth.shop.oauth2 = {{ token_url = "http://{address}/token", client_id = "id", client_secret = "s" }}
        stages.row = {{ sql = "postgres://me@{address}/db", query = "select 1", to = "call" }}
        stages.call = {{ http = "${{HOOK}}?api_key=plain-one", method = "POST", auth = "shop", to = "erp" }}
        sinks.erp = {{ http = "http://{address}/T0123456789abcdefg", auth = "shop", headers.X-Shop = "${{SHOP}}" }}"#
    );
    let start = r#"{ answer = "row", rows = [{ a = 1 }] }, { answer = "call", body = "b", times = 1 },
        { feed = "row", values = [{}] }"#;
    let ran = test(
        &config,
        &format!(
            r#"env = {{ HOOK = "http://{address}/hidden-in-path", SHOP = "sh0p" }}
            tests.right.steps = [{start},
              {{ expect = "call", requests = [{{ headers.Authorization = "Bearer test", body.a = 1 }}] }},
              {{ expect = "erp", requests = [{{ headers = {{ X-Shop = "${{SHOP}}", Idempotency-Key = "*" }} }}] }},
            ]
            tests.unanswered.steps = [{start}, {{ feed = "row", values = [{{}}] }}, {{ scrap = [] }}]
            tests.wrong.steps = [{start},
              {{ expect = "erp", requests = [{{ headers = {{ X-Shop = "x", Authorization = "x" }} }}] }},
            ]"#
        ),
    );
    let stdout = ran.exits(1).stdout;
    assert_says(
        &stdout,
        &[
            "ok      right",
            r#"{ method = "POST", url = "/***?api_key=***", body = '{"a":1}' }"#,
            r#"+{ method = "POST", url = "/***", headers.authorization = "***", headers.x-shop = "***", body = "b" }"#,
        ],
    );
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn an_http_sink_takes_everything_until_it_has_a_stub() {
    let config = r#"[sinks.erp]
        http = "http://127.0.0.1:9/orders/{.id}"
        method = "PUT"
        body = "{ total }"
        success = ".ok""#;
    let order = "values = [{ id = 1, total = 5 }]";
    passes(config, r#"{ feed = "erp", values = ["a"] }, { expect = "erp", values = ["a"] }"#);
    let script = format!(
        r#"{{ feed = "erp", {order} }}, {{ expect = "erp", {order} }},
        {{ expect = "erp", requests = [{{ method = "PUT", url = "/orders/1", body.total = 5 }}] }}"#
    );
    passes(config, &script);
    for (right, wrong) in
        [("PUT", "POST"), ("/orders/1", "/orders"), ("y.total = 5", "y.total = 6")]
    {
        assert_says(&steps(config, &script.replace(right, wrong)).exits(1).stdout, &["+++ made"]);
    }
    passes(
        config,
        &format!(
            r#"{{ answer = "erp", body.ok = false }}, {{ feed = "erp", {order} }},
            {{ scrap = [{{ error = "success" }}] }}, {{ expect = "erp", values = [] }}"#
        ),
    );
}

#[test]
fn a_batch_waits_for_the_fake_clock_and_is_halved_when_refused() {
    let config =
        r#"sinks.bulk = { http = "http://127.0.0.1:9/", batch = { count = 3, time = "5s" } }"#;
    passes(
        config,
        r#"{ feed = "bulk", values = [1, 2] },
        { advance = "4999ms" },
        { expect = "bulk", values = [] },
        { advance = "1ms" },
        { expect = "bulk", values = [1, 2] },"#,
    );
    passes(
        config,
        r#"{ answer = "bulk" },
        { answer = "bulk", status = 400, times = 2 },
        { feed = "bulk", values = [1, 2, 3] },
        { advance = "1m" },
        { expect = "bulk", requests = [{ body = [1, 2, 3] }, { body = [1] }, { body = [2, 3] }] },
        { expect = "bulk", values = [2, 3] },
        { scrap = [{ error = "400" }] },"#,
    );
}

#[test]
fn every_kind_of_sink_can_fail_retry_and_be_down() {
    for sink in [
        "stdout = true",
        "file = 'out.jsonl'",
        "file = 'out/{key}.json'",
        "sql = 'sqlite:out.db'\ntable = 't'",
        "http = 'http://127.0.0.1:9/'",
    ] {
        passes(
            &format!("[sinks.out]\n{sink}\nretry = {{ attempts = 3, delay = '1s' }}"),
            r#"{ fail = "out", kind = "permanent", times = 1 },
            { feed = "out", values = [1, 2] },
            { scrap = [{ node = "out", reason = "failed" }] },
            { expect = "out", values = [2] },
            { fail = "out", kind = "temporary", times = 2 },
            { feed = "out", values = [3] },
            { expect = "out", values = [] },
            { advance = "3s" },
            { expect = "out", values = [3] },
            { fail = "out", kind = "temporary", key = "bad" },
            { feed = "out", key = "bad", values = [4] },
            { feed = "out", key = "good", values = [5] },
            { advance = "1m" },
            { scrap = [{ key = "bad" }] },
            { expect = "out", values = [5] },
            { fail = "out", kind = "down" },
            { feed = "out", values = [6, 7] },
            { restart = true },
            { advance = "1h" },
            { expect = "out", values = [] },
            { recover = "out" },
            { advance = "1m" },
            { expect = "out", values = [6, 7], order = "any" },"#,
        );
    }
}

#[test]
fn a_feed_is_taken_apart_loses_its_repeats_and_has_properties() {
    for input in ["file = 'in/*'", "http = '127.0.0.1:0/in'"] {
        let folder = Folder::with_config(&format!(
            r#"sources.in = {{ {input}, each = "events", dedupe.field = "id", key = "user", to = "tag" }}
            stages.tag = {{ jq = "[.id, $properties.region]", to = "out" }}
            queues.out = {{}}"#
        ));
        folder.write("more.jsonl", r#"{"events":[{"id":2,"user":"b"},{"id":3,"user":"c"}]}"#);
        folder.write(
            "host.test.toml",
            r#"tests.it.steps = [
              { feed = "in", properties.region = "eu", values = [{ events = [{ id = 1, user = "a" }, { id = 2, user = "b" }] }] },
              { restart = true },
              { feed = "in", file = "more.jsonl", properties.region = "us" },
              { expect = "out", keys = ["a", "b", "c"], values = [[1, "eu"], [2, "eu"], [3, "us"]] },
            ]"#,
        );
        let ran = folder.run(&["test"]);
        assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn a_webhook_replies_with_an_output_or_says_why_not() {
    passes(
        r#"sources.quote = { http = "127.0.0.1:0/q", dedupe.field = "id", reply = { from = "price", within = "2s" }, to = "price" }
        stages.price = { http = "http://127.0.0.1:9/{.id}", method = "GET", workers = 4, to = [] }"#,
        r#"{ answer = "price", url = "/1", body.price = 10 },
        { answer = "price", url = "/2", status = 400 },
        { answer = "price", url = "/3", after = "2001ms", body = {} },
        { feed = "quote", values = [{ id = 1 }, { id = 2 }, { id = 1 }, { id = 3 }] },
        { expect = "quote", replies = [
          { status = 200, body.price = 10, headers.Content-Type = "application/json" }, { status = 502 }, { status = 202 },
        ] },
        { advance = "1m" },
        { expect = "quote", replies = [{ status = 504 }] },
        { scrap = [{ node = "price" }] },"#,
    );
}

#[test]
fn a_strict_deadline_goes_on_without_a_service_that_does_not_answer() {
    passes(
        r#"sources.quote = { http = "127.0.0.1:0/q", reply = { from = "best", within = "2s" }, to.all = ["a", "b"] }
        stages.a = { http = "http://127.0.0.1:9/a", method = "GET", to = "offers" }
        stages.b = { http = "http://127.0.0.1:9/b", method = "GET", to = "offers" }
        conveyors.offers = { ready = "split", ttl = "1500ms", deadline = "strict", on_timeout = "emit", to = "best" }
        stages.best = { jq = ".parts", to = "log" }
        sinks.log.file = "log.jsonl""#,
        r#"{ answer = "a", after = "1s", body = 1 },
        { answer = "b", after = "never" },
        { feed = "quote", values = [{}] },
        { advance = "1499ms" },
        { expect = "quote", replies = [] },
        { advance = "1ms" },
        { expect = "log", values = [{ a = [1] }] },
        { expect = "quote", replies = [{ status = 200, body.a = [1], headers.Millrace-Timed-Out = "ttl" }] },"#,
    );
}

#[test]
fn a_splits_build_is_known_by_the_originals_key() {
    passes(
        r#"stages.lines = { split = ".lines", to = "price" }
        stages.price = { jq = ". + 1", to = "gather" }
        conveyors.gather = { ready = "split", to = "out" }
        queues.out = {}"#,
        r#"{ feed = "lines", key = "A1", values = [{ lines = [1, "x"] }] },
        { scrap = [{ node = "price" }, { node = "gather", reason = "incomplete", key = "A1" }] },"#,
    );
}

#[test]
fn a_mistake_in_a_stub_has_its_fix() {
    let config = format!("{LOOKUP}\n[sinks.erp]\nhttp = 'http://127.0.0.1:9/'");
    for (step, fix) in [
        ("answer = 'done', status = 200", "an `http` or `sql` stage"),
        ("answer = 'erp', url = 'http://127.0.0.1:9/'", "only the path and the query"),
        ("answer = 'erp', status = 99", "from 200 to 599"),
        ("answer = 'erp', rows = []", "`rows`"),
        ("answer = 'erp', headers.'a b' = 'c'", "no space or colon"),
        ("answer = 'customer'", "write `rows = []`"),
        ("answer = 'customer', rows = [1]", "not a row"),
        ("answer = 'customer', rows = [], parameters.customer.di = 1", "`customer.id`"),
        ("fail = 'erp'", "kind = "),
        ("fail = 'customer', kind = 'down', key = 1", "only for a sink"),
        ("expect = 'erp', replies = []", "a source that has a `reply`"),
        ("expect = 'erp', requests = [{ bdy = 1 }]", "`body`?"),
    ] {
        let ran = steps(&config, &format!("{{ {step} }}, {{ scrap = [] }}"));
        assert_says(&ran.exits(2).stderr, &["host.test.toml:3:", fix]);
    }
}
