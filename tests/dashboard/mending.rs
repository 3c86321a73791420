//! An operator puts things right.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::browser::{ENTER, ESCAPE, having};
use super::{Desk, TOKEN};
use crate::support::endpoint::Endpoint;
use crate::support::eventually;

const HTML: &str = "<img src=x onerror=document.title=1><script>document.title=2</script><b>hi</b>";

#[test]
#[ignore = "needs Chromium"]
fn a_halted_queue_is_found_and_resolved_and_its_scrap_replayed() {
    let has_account = Arc::new(AtomicBool::new(false));
    let erp = Endpoint::closed().serve({
        let has_account = has_account.clone();
        move |body, _| match body {
            _ if body.contains("typo") => (422, format!("cannot read {HTML}")),
            _ if body.contains("acme") && !has_account.load(Ordering::SeqCst) => {
                (422, "there is no such account".into())
            }
            _ => (200, String::new()),
        }
    });
    let config = "queues.outbox = { key = 'customer', to = 'erp' }\nsinks.erp.http = 'URL'";
    let Desk { browser, api, .. } = &Desk::open(&erp.fill(config));
    let put = |value: &str| api.post("/v1/queues/outbox/messages", value).is(200);
    let arrives = |value: &str, times| {
        let count = || erp.bodies().iter().filter(|body| *body == value).count();
        eventually(value, || (count() == times).then_some(()));
    };
    let (first, second) = (r#"{"customer":"acme","n":1}"#, r#"{"customer":"acme","n":2}"#);
    put(first);
    put(second);

    browser.fill("token", &format!("wrong{ENTER}"));
    browser.see("The host refuses this token.");
    browser.fill("token", TOKEN);
    browser.press("Sign in");

    browser.see("outbox is halted");
    browser.keys(&format!("/acme{ENTER}"));
    browser.click("//section[@aria-label = 'Halted in outbox']//a[. = 'acme']");
    browser.see("Failed at erp");
    browser.see("there is no such account");
    browser.see(r#""n": 1"#);
    has_account.store(true, Ordering::SeqCst);
    browser.press("Retry");
    arrives(first, 2);
    arrives(second, 1);
    browser.see("The queue is empty.");
    browser.follow("Show all");

    // The number is one that JavaScript would round.
    let wrong = format!(r#"{{"customer":"<i>x</i>","id":9007199254740993,"typo":"{HTML}"}}"#);
    put(&wrong);
    browser.see("Key <i>x</i>");
    browser.see(&format!("cannot read {HTML}"));
    browser.see(&format!(r#""typo": "{HTML}""#));
    browser.see("9007199254740993");
    let markup =
        browser.run("return document.querySelectorAll('main :is(img, script, b, i)').length");
    assert_eq!(markup, 0);

    browser.press("Skip…");
    browser.see("becomes scrap");
    browser.keys(ENTER);
    browser.see_no("becomes scrap");
    assert_eq!(api.get("/v1/queues/outbox").json()["size"], 1, "a stray Enter must not confirm");
    browser.press("Skip…");
    browser.confirm("Skip");
    browser.see("The queue is empty.");

    browser.click(&having("nav/a", "Scrap"));
    browser.follow("<i>x</i>");
    browser.press("Correct and replay…");
    assert_eq!(browser.run("return document.querySelector('textarea').value"), wrong);
    let right = wrong.replace("typo", "note");
    browser.fill("value", &right);
    browser.confirm("Replay");
    arrives(&right, 1);
    browser.see("No scrap matches.");

    browser.follow("Overview");
    browser.see("Nothing needs attention.");
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn a_stuck_order_is_found_and_ended_in_each_way() {
    let Desk { browser, api, folder, .. } = &Desk::signed_in(
        r#"
        conveyors.orders = { ready.labels = ["order", "payment"], ttl = "1h", to = "paid" }
        sinks.paid.file = "paid.jsonl"
        "#,
    );
    for id in 100..160 {
        let path = format!("/v1/conveyors/orders/parts?id=A-{id}&label=order&applied=true");
        api.post(&path, r#"{"item":"mug"}"#).is(200);
    }
    let product =
        |index: usize| eventually("a product", || folder.lines("paid.jsonl").get(index).cloned());
    let deadline = || {
        let builds = api.get("/v1/conveyors/orders/peek?id=A-107").json();
        builds[0]["deadline"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
    };

    browser.keys(&format!("/A-107{ENTER}"));
    browser.follow("A-107");
    browser.see("lacks payment");
    browser.see(r#"{"item":"mug"}"#);
    let before = deadline();
    browser.press("Extend…");
    browser.click(&having("option", "6 hours"));
    browser.confirm("Extend");
    browser.see("The deadline is extended.");
    assert_eq!(deadline() - before, 6 * 3600);
    browser.press("Add a part…");
    browser.fill("value", "30");
    browser.confirm("Add the part");
    assert!(product(0).contains(r#""payment":[30]"#));
    browser.see("the product has been delivered");

    browser.follow("Builds");
    browser.press("Suspend…");
    browser.confirm("Suspend");
    browser.press("Resume");
    browser.see("The conveyor goes on.");
    browser.see("59, oldest first");
    browser.follow("Next page");
    browser.follow("A-159");
    browser.press("Complete…");
    browser.fill("value", "by hand");
    browser.confirm("Complete");
    browser.see("The value was JSON, and this is not.");
    browser.confirm("Complete");
    assert_eq!(product(1), "by hand");

    for key in ["A-120", "A-121", "A-122"] {
        browser.follow("Builds");
        browser.fill("contains", &format!("{key}{ENTER}"));
        browser.see("1, oldest first");
        browser.follow(key);
        browser.press("Cancel…");
        browser.confirm("Cancel the build");
        browser.see("its parts are scrap");
    }
    browser.follow("1 piece of scrap");
    browser.press("Replay");
    browser.see("Replayed 1 piece.");
    eventually("the replayed build", || {
        (api.get("/v1/conveyors/orders/check?id=A-122").json()["matched"] == 1).then_some(())
    });

    // A drop takes only what the filter chose, and nothing that has come since the question.
    browser.press("Drop 2 pieces…");
    browser.see("deleted for good");
    browser.keys(ESCAPE);
    browser.fill("key", &format!("A-120{ENTER}"));
    browser.press("Drop 1 piece…");
    browser.confirm("Drop 1 piece");
    browser.follow("Show all");
    browser.press("Drop 1 piece…");
    browser.see("deleted for good");
    api.post("/v1/conveyors/orders/cancel?id=A-130", "").is(200);
    browser.confirm("Drop 1 piece");
    browser.see("A-130");
    let left = api.get("/v1/scrap").json_lines();
    assert_eq!(Vec::from_iter(left.iter().map(|it| &it["key"])), ["A-130"]);
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn loopers_are_tuned_and_retries_cancelled_and_started() {
    let warehouse = Endpoint::closed();
    let Desk { browser, api, .. } = &Desk::signed_in(&warehouse.fill(
        r#"
        plugins.sequence = { path = "@sequence", config.last = 3 }
        plugins.connect = { path = "@connect", config.url = "URL", allow.http = "ADDRESS" }
        loopers.numbers = { plugin = "sequence", to = "done" }
        queues.done = {}
        retries.warehouse-up = { plugin = "connect", delay = "1h" }
        sinks.dispatch = { stdout = true, needs = "warehouse-up" }
        "#,
    ));
    let looper = |names: [&str; 3]| {
        let status = api.get("/v1/loopers/numbers").json();
        json!(names.map(|name| &status[name]))
    };

    browser.follow("Loopers");
    browser.follow("numbers");
    browser.fill("workers", &format!("5000{ENTER}"));
    browser.see("workers cannot be 5000");
    browser.fill("workers", "3");
    // What is typed outlasts a refresh that changes its neighbour.
    api.post("/v1/loopers/numbers/cursor?to=7777", "").is(200);
    browser.see("7777");
    browser.fill("idle", &format!("250ms{ENTER}"));
    browser.see("The looper is tuned.");
    assert_eq!(looper(["workers", "idle_ms", "limit"]), json!([3, 250, 100]));
    browser.press("Stop");
    browser.see("suspended");
    browser.press("Move…");
    browser.fill("to", "1");
    browser.confirm("Move the cursor");
    browser.see("The cursor is moved.");
    assert_eq!(looper(["workers", "running", "cursor"]), json!([3, false, "1"]));
    browser.press("Start");
    let has_done = |tasks: u64| (api.get("/v1/queues/done").json()["size"] == tasks).then_some(());
    eventually("two more tasks", || has_done(5));
    browser.press("Reset…");
    browser.confirm("Reset the cursor");
    eventually("all three again", || has_done(8));

    browser.follow("Retries");
    browser.press("Cancel…");
    browser.confirm("Cancel the retry");
    browser.see("The retry is cancelled.");
    browser.follow("Overview");
    browser.see("dispatch is halted");
    let _up = warehouse.serve(|_, _| (200, "ok".into()));
    browser.follow("warehouse-up is halted");
    browser.press("Start");
    browser.see("succeeded");
    browser.follow("Overview");
    browser.see("Nothing needs attention.");
    browser.assert_no_complaints();
}
