//! An action does exactly what was shown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::ToSpan;

use super::browser::{Browser, ENTER, ESCAPE, having};
use super::proxy::Proxy;
use super::{Desk, TOKEN};
use crate::support::Nats;
use crate::support::endpoint::Endpoint;
use crate::support::shop::{line, shop};

fn replay_and_drop(desk: &Desk) {
    let Desk { browser, api, .. } = desk;
    api.expire_orders(2500, 1500);
    desk.go("scrap?reason=expired");
    browser.see("Drop 2,500 pieces…");

    browser.fill("search", " a-249");
    browser.press("Drop 2,500 pieces…");
    browser.see("Drop 11 pieces of scrap?");
    browser.see("the reason is expired, and the key or error has a-249.");
    browser.keys(ESCAPE);
    browser.fill("search", "");

    browser.press("Replay…");
    browser.see("the 2,500 chosen, and 1,500 more of the same keys");
    api.place_orders(1500..1501, "payment");
    api.wait_for("orders", "scrap", 4001);
    browser.confirm("Replay 4,000 pieces");
    browser.see("the scrap has changed since the preview");
    browser.press("Go back");
    browser.press("Replay…");
    browser.confirm("Replay 4,001 pieces");
    browser.see("Replayed 4,001 pieces.");
    api.wait_for("orders", "open_builds", 999);
}

fn complete(desk: &Desk) {
    let Desk { browser, api, .. } = desk;
    api.add_line("7", "10.00");
    desk.go("build?conveyor=invoices&key=7");
    browser.press("Complete…");
    browser.see("Complete 7 now?");
    api.add_line("7", "500.00");
    browser.confirm("Complete");
    browser.see("the build has changed since it was shown");
    assert_eq!(api.node("invoices")["open_builds"], 1);
    browser.press("Go back");
    browser.press("Complete…");
    browser.see("Complete 7 now?");
    let product = browser.run("return document.querySelector('textarea').value");
    assert!(product.to_string().contains("510.00"), "{product}");
    browser.confirm("Complete");
    browser.see("The build is completed.");
}

fn skip_all(desk: &Desk) {
    let Desk { browser, api, .. } = desk;
    api.halt(0..2, "refused");
    desk.go("node?name=outbox");
    browser.press("Skip all 2…");
    browser.see("Skip 2 failed messages of outbox?");
    api.halt(2..102, "refused");
    api.post("/v1/queues/outbox/mark-error", "the audit runs").is(200);
    api.post("/v1/queues/outbox/messages", r#"{"id":"held"}"#).is(200);
    browser.confirm("Skip");
    browser.see("Skipped 2 messages.");
    browser.see("100 deliveries have failed for good");
    let queue = api.get("/v1/queues/outbox").json();
    assert_eq!((&queue["size"], &queue["error"]), (&101.into(), &"the audit runs".into()));
    browser.click("//section[@aria-label = 'Scrap after this queue']//a[. = '2 pieces']");
    browser.see("K-1");
}

fn extend(desk: &Desk) {
    let Desk { browser, api, .. } = desk;
    api.place_orders(9000..9001, "order");
    desk.go("build?conveyor=orders&key=A-9000");
    browser.press("Extend…");
    let idle = api.deadline_of("A-9000");
    browser.click(&having("option", "6 hours"));
    browser.confirm("Extend");
    browser.see("The deadline is extended.");
    assert_eq!(api.deadline_of("A-9000"), idle + 6.hours());

    browser.press("Extend…");
    api.post("/v1/conveyors/orders/extend?id=A-9000&ttl=7d", "").is(200);
    let colleagues = api.deadline_of("A-9000");
    browser.confirm("Extend");
    browser.see_no("Give it another");
    assert_eq!(api.deadline_of("A-9000"), colleagues);
}

fn add_part(desk: &Desk, proxy: &Proxy) {
    let Desk { browser, api, .. } = desk;
    let parts = || api.get("/v1/conveyors/invoices/why?id=8").json()["build"]["parts"].take();
    api.add_line("8", "1.00");
    desk.go("build?conveyor=invoices&key=8");
    browser.press("Add a part…");
    browser.fill("value", r#"{"Quantity":1,"#);
    browser.confirm("Add the part");
    browser.see("The last part is JSON, and this is not.");
    browser.confirm("Add the part");
    browser.see("would fail the build");

    proxy.lose_answer_to("/parts?");
    browser.fill("value", &line("2.00"));
    browser.confirm("Add the part");
    browser.see("may or may not have taken effect");
    browser.confirm("Add the part");
    browser.see("The part had arrived already, and its build is open");
    assert_eq!(parts(), 2);

    browser.press("Add a part…");
    browser.fill("value", &line("4.00"));
    api.add_line("8", "3.00");
    browser.confirm("Add the part");
    browser.see("has no open build 8; its last was completed");
    assert_eq!(api.node("invoices")["scrap"], 0);
    browser.press("Go back");
}

fn in_chromium(story: fn(&Desk)) {
    let desk = Desk::signed_in(&shop(false));
    story(&desk);
    desk.browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn a_replay_gives_its_true_count_first_and_a_drop_names_its_filter() {
    in_chromium(replay_and_drop);
}

#[test]
#[ignore = "needs Chromium"]
fn complete_is_refused_once_another_part_has_come() {
    in_chromium(complete);
}

#[test]
#[ignore = "needs Chromium"]
fn skip_all_takes_those_that_were_shown_and_leaves_the_mark() {
    in_chromium(skip_all);
}

#[test]
#[ignore = "needs Chromium"]
fn extend_holds_against_idle_and_never_shortens() {
    in_chromium(extend);
}

#[test]
#[ignore = "needs Chromium"]
fn a_part_is_checked_first_and_added_once() {
    let desk = Desk::open(&shop(false));
    add_part(&desk, &desk.proxied());
    desk.browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Firefox and nats-server"]
fn all_that_holds_in_firefox_under_a_proxys_path_and_for_shared_nodes() {
    let nats = Nats::start(1);
    let config = format!("{}[cluster]\n{}\nname = 'shop'\npartitions = 4", shop(true), nats.toml());
    let desk = Desk::open_in(Browser::firefox(), &config);
    let proxy = desk.proxied();
    [replay_and_drop, complete, skip_all, extend].iter().for_each(|story| story(&desk));
    add_part(&desk, &proxy);
}

#[test]
#[ignore = "needs Chromium"]
fn a_second_click_does_not_press_the_button_that_has_taken_the_firsts_place() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let erp = Endpoint::with_status({
        let is_mended = is_mended.clone();
        move |_, _| if is_mended.load(Ordering::SeqCst) { 200 } else { 422 }
    });
    let desk = Desk::signed_in(&erp.fill(
        r#"plugins.sequence = { path = "@sequence", config.last = 3 }
        loopers.numbers = { plugin = "sequence", to = "done" }
        queues = { done = {}, outbox = { key = "id", to = "erp" } }
        sinks.erp.http = "URL""#,
    ));
    let Desk { browser, api, .. } = &desk;
    api.wait_for("done", "backlog", 3);
    desk.go("node?name=numbers");
    browser.press_twice("Stop", Duration::from_millis(400));
    browser.see("The looper is stopped");
    browser.press("Move…");
    browser.see("Go on after");
    assert_eq!(browser.run("return document.querySelector('[name=to]').value"), "3");
    assert_eq!(api.get("/v1/loopers/numbers").json()["running"], false);

    api.halt(0..3, "refused");
    is_mended.store(true, Ordering::SeqCst);
    desk.go("node?name=outbox");
    browser.press_twice("Retry", Duration::from_millis(700));
    browser.see("1 message went through.");
    browser.see("2 deliveries have failed for good");
    assert_eq!(erp.bodies().len(), 4);
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn the_read_token_sees_every_page_and_no_action() {
    let desk = Desk::open(&format!(
        r#"tokens = {{ read = "look", metrics = "count" }}
        plugins.sequence = {{ path = "@sequence", config.last = 3 }}
        loopers.numbers = {{ plugin = "sequence", to = "done" }}
        {}"#,
        shop(false)
    ));
    let Desk { browser, api, .. } = &desk;
    api.expire_orders(1, 0);
    api.add_line("7", "1.00");
    api.halt(0..2, "refused");
    let piece = api.get("/v1/scrap/page").json()["scrap"][0]["id"].as_str().unwrap().to_owned();
    let pages = [
        ("scrap", "A-0"),
        (&*format!("piece?id={piece}"), "Missing"),
        ("builds?name=invoices", "1, oldest first"),
        ("build?conveyor=invoices&key=7", "Ready when"),
        ("node?name=outbox", "Key K-1"),
        ("node?name=numbers", "Workers"),
    ];
    let count = || {
        let script = "return [...document.querySelectorAll('main button')].filter((it) => it.innerText != 'Search').length";
        Vec::from_iter(pages.iter().map(|(page, text)| {
            desk.go(page);
            browser.see(text);
            browser.run(script).as_u64().unwrap()
        }))
    };

    browser.fill("token", &format!("count{ENTER}"));
    browser.see("token does not allow this");
    desk.sign_in("look");
    assert_eq!(count(), [0; 6]);
    desk.go("");
    browser.press("Sign out");
    desk.sign_in(TOKEN);
    assert!(!count().contains(&0));
}
