//! What the dashboard shows is true.

use std::fmt::Write;
use std::time::Duration;

use serde_json::json;

use super::Desk;
use super::browser::{ENTER, having};
use crate::support::endpoint::Endpoint;
use crate::support::shop::shop;

fn row(text: &str, count: &str) -> String {
    format!("//section[@aria-label = 'Causes']{}[td[last()] = '{count}']//a", having("tr", text))
}

#[test]
#[ignore = "needs Chromium"]
fn causes_tell_errors_apart_for_halted_keys_and_for_scrap() {
    let desk = Desk::signed_in(&shop(false));
    let Desk { browser, api, .. } = &desk;
    api.halt(0..50, "period N is closed for K-N");
    api.halt(50..53, "test account N");
    desk.go("node?name=outbox");
    browser.click(&row("period # is closed for #", "50"));
    browser.press("Skip all 50…");
    browser.confirm("Skip");
    browser.see("Skipped 50 messages.");
    browser.follow("Any cause");
    browser.press("Skip all 3…");
    browser.confirm("Skip");
    browser.see("Skipped 3 messages.");

    browser.follow("Show the scrap");
    browser.see("period # is closed for #");
    browser.click(&row("test account #", "3"));
    browser.press("Drop 3 pieces…");
    browser.confirm("Drop 3 pieces");
    browser.see("Dropped 3 pieces.");
    assert_eq!(api.node("erp")["scrap"], 50);
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn a_search_finds_any_halted_key_or_shown_error_and_stays_live() {
    let desk = Desk::signed_in(&shop(false));
    let Desk { browser, api, .. } = &desk;
    api.halt(0..150, "no `account` N");
    browser.keys(&format!("/ k-149 {ENTER}"));
    browser.see("Halted in outbox");
    browser.follow("K-149");
    browser.see("Key K-149");
    browser.follow("Show all");
    browser.follow("Next page");
    browser.see("Key K-19");
    browser.fill("search", &format!("NO ACCOUNT 120{ENTER}"));
    browser.see("Key K-120");

    desk.go("find?text=no account 120");
    browser.see("Halted in outbox");
    api.post("/v1/queues/outbox/resolve-error?key=K-120&skip=true", "").is(200);
    browser.see_no("Halted in outbox");
    browser.click("//section[@aria-label = 'Scrap']//a[. = 'K-120']");
    browser.see("Correct and replay…");
    api.post("/v1/scrap/drop?all=true", "").is(200);
    browser.see("This piece is no longer here.");
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn a_failure_a_backlog_and_a_part_too_many_are_called_what_they_are() {
    let warehouse = Endpoint::closed();
    let desk = Desk::signed_in(&warehouse.fill(&format!(
        r#"plugins.connect = {{ path = "@connect", config.url = "URL", allow.http = "ADDRESS" }}
        retries.warehouse-up = {{ plugin = "connect", delay = "1h" }}
        conveyors.pairs = {{ ready.counts = {{ left = 1, right = 1 }}, to = "done" }}
        {}"#,
        shop(false)
    )));
    let Desk { browser, api, .. } = &desk;
    api.halt(0..7, "still refused");
    browser.see("warehouse-up is failing");
    browser.see("Backlog\n7");

    desk.go("node?name=outbox");
    browser.press("Retry");
    browser.see("1 message failed again: ");
    assert_eq!(browser.run("return document.querySelector('.notice').className"), "notice bad");

    for _ in 0..2 {
        api.post("/v1/conveyors/pairs/parts?id=P&label=left&applied=true", "1").is(200);
    }
    desk.go("builds?name=pairs");
    browser.see("1 left too many");
    browser.click("//td/a[. = 'P']");
    browser.see("lacks right; it has 1 of left too many");
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium, and a queue that grows for a minute"]
fn the_bottleneck_is_marked_and_a_wide_graph_and_a_phone_show_all() {
    let slow = Endpoint::with_status(|_, _| {
        std::thread::sleep(Duration::from_secs(1));
        200
    });
    let mut config =
        slow.fill("queues.intake.to = 'tidy'\nstages.tidy = { jq = '.', to = 'crm' }\n");
    config += &slow.fill("sinks.crm = { http = 'URL', workers = 1 }\nqueues.step-33 = {}\n");
    (1..33).for_each(|it| writeln!(config, "queues.step-{it}.to = 'step-{}'", it + 1).unwrap());
    let desk = Desk::signed_in(&(config + &shop(false)));
    let Desk { browser, api, .. } = &desk;
    let feed = || api.post_lines("/v1/queues/intake/messages", (0..20).map(|it| json!(it)));
    feed();

    let graph = || {
        browser.run(
            "const { scrollWidth, clientWidth, scrollHeight, clientHeight } = document.querySelector('.graph');
            const size = parseFloat(getComputedStyle(document.querySelector('.node')).fontSize);
            return { size, fits: scrollWidth <= clientWidth && scrollHeight <= clientHeight }",
        )
    };
    let size = || graph()["size"].as_f64().unwrap();
    let readable = size();
    assert!(readable >= 12.0 && graph()["fits"] == false, "{}", graph());
    browser.click("//button[@aria-label = 'Zoom in']");
    crate::support::eventually("larger text", || (size() > readable).then_some(()));
    browser.click("//button[@aria-label = 'Fit']");
    crate::support::eventually("the whole graph", || (graph()["fits"] == true).then_some(()));
    for (column, first) in [("Name", "crm"), ("Backlog", "intake")] {
        browser.click(&format!("//th/a[. = '{column}']"));
        let script = "return document.querySelector('tbody a').innerText";
        crate::support::eventually(first, || (browser.run(script) == first).then_some(()));
    }

    crate::support::eventually("the growth", || {
        feed();
        std::thread::sleep(Duration::from_secs(2));
        api.node("intake").get("growing_since").map(drop)
    });
    browser.see("intake is growing");
    browser.see("crm is the bottleneck");
    browser.click(&format!(
        "{}[contains(., 'crm')]",
        having("a[contains(@class, 'node warn')]", "bottleneck")
    ));

    api.expire_orders(1, 0);
    browser.narrow();
    desk.go("scrap");
    browser.see("the build still lacked payment");
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn a_node_shows_its_work_and_its_live_messages_and_a_key_its_way() {
    let erp = Endpoint::with_status(|_, _| 200);
    let desk = Desk::signed_in(&erp.fill(&format!(
        r#"sources.nightly = {{ every = "24h", to = "done" }}
        sources.drop = {{ file = "in/*", to = "done" }}
        stages.price = {{ http = "URL", method = "GET", to = "done" }}
        plugins.total.path = "@running-total"
        queues.sales = {{ key = "id", to = "total" }}
        stages.total = {{ plugin = "total", state = "key", to = "outbox" }}
        {}"#,
        shop(false)
    )));
    let Desk { browser, api, folder, .. } = &desk;
    folder.write("in/broken.xlsx", "no workbook");
    for (node, text) in
        [("nightly", "Next run\nin "), ("price", "an API, for each"), ("drop", "Set aside\n1 file")]
    {
        desk.go(&format!("node?name={node}"));
        browser.see(text);
    }

    desk.go("node?name=erp");
    browser.follow("Watch what it gets");
    browser.see("Watching. Nothing has passed yet.");
    api.post("/v1/queues/outbox/messages", r#"{"id":"K-1","n":9007199254740993}"#).is(200);
    browser.click(&having("summary", "9007199254740993"));
    browser.follow("Follow its key");
    browser.see("Watching. Nothing has passed yet.");
    browser.see("waits here");
    api.halt(1..2, "refused");
    browser
        .click(&format!("//section[@aria-label = 'Where it passes']{}", having("summary", "erp")));
    browser
        .click(&format!("//section[@aria-label = 'Where it is now']{}", having("td", "refused")));

    api.post("/v1/queues/sales/messages", r#"{"id":"S-1","amount":5}"#).is(200);
    desk.go("node?name=total");
    browser.click(&format!("//section[@aria-label = 'State']{}", having("td", "S-1")));
    browser.assert_no_complaints();
}
