//! What the dashboard shows of a large host, and of one that has gone.

use std::fmt::Write;

use serde_json::json;

use super::Desk;
use super::browser::{Browser, ENTER, having};

const NODES: usize = 200;

/// Queues with long names and random routes, which make cycles of every length.
fn tangle() -> String {
    let mut random = fastrand::Rng::with_seed(7);
    let name = |number: usize| format!("{number}-{}", "long".repeat(number % 40));
    let mut config = "queues.alone = {}\n".to_owned();
    for number in 1..NODES {
        let near = number.saturating_sub(6).max(1)..(number + 12).min(NODES);
        let others = near.filter(|other| *other != number).map(name);
        let to = random.choose_multiple(others, 2);
        writeln!(config, "queues.{}.to = {to:?}", name(number)).unwrap();
    }
    config
}

#[track_caller]
fn assert_laid_out(browser: &Browser) {
    let found = browser.run(
        "const box = (it) => it.getBoundingClientRect();
        const cards = [...document.querySelectorAll('.graph .node')].map(box);
        const canvas = box(document.querySelector('.canvas'));
        const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        const page = document.documentElement;
        return {
            cards: cards.length,
            overlapping: cards.filter((a) => cards.some((b) => a !== b && meet(a, b))).length,
            astray: cards.filter((it) => !meet(it, canvas)).length,
            too_wide: page.scrollWidth > page.clientWidth,
        }",
    );
    assert_eq!(found, json!({ "cards": NODES, "overlapping": 0, "astray": 0, "too_wide": false }));
}

#[test]
#[ignore = "needs Chromium"]
fn a_large_graph_is_drawn_and_any_queue_of_many_is_reached() {
    let Desk { browser, api, .. } = &Desk::signed_in(&tangle());
    assert_laid_out(browser);
    browser.fill("through", &format!("alone{ENTER}"));
    browser.see("1 of 200 nodes");
    browser.follow("Show all");

    for number in 0..120 {
        api.post(&format!("/v1/queues/tenant-{number}/messages"), "one").is(200);
        api.post(&format!("/v1/queues/tenant-{number}/messages"), "and another").is(200);
    }
    api.post("/v1/queues/-/messages?queue=..", b"\xff\x00").is(200);
    browser.follow("Queues");
    browser.see("a search finds the rest");
    browser.fill("match", &format!("..{ENTER}"));
    browser.click("//td/a[. = '..']");
    browser.click(&having("summary", "(not text)"));
    browser.see("ff 00");

    browser.press("Mark in error…");
    browser.fill("reason", &format!("the tenant is moving{ENTER}"));
    browser.see("Marked in error: the tenant is moving");
    browser.narrow();
    browser.follow("Overview");
    browser.see(".. is halted");
    assert_laid_out(browser);
    browser.follow(".. is halted");
    browser.press("Clear the mark");
    browser.see_no("Marked in error");
    assert_eq!(api.get("/v1/queues/-?queue=..").json()["ok"], true);
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn it_says_when_the_host_has_gone_and_goes_on_when_that_is_back() {
    let Desk { browser, api, host, folder } = Desk::signed_in("queues.orders = {}");
    api.post("/v1/queues/orders/messages", "1").is(200);
    browser.see("1 waiting");
    browser.reload();
    browser.see("1 waiting");

    host.kill();
    browser.see("The host is unreachable.");
    let _host = folder.serve();
    api.post("/v1/queues/orders/messages", "2").is(200);
    browser.see("2 waiting");
    browser.see_no("unreachable");

    browser.press("Sign out");
    browser.reload();
    browser.see("Sign in");
    browser.see_no("orders");
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs Chromium"]
fn rates_come_from_the_counters_and_the_hosts_own_clock() {
    let Desk { browser, api, .. } = &Desk::open("queues.a.to = 'b'\nqueues.b = {}");
    let status = api.get("/v1/status").json();
    let rates = browser.run(&format!(
        "return import('./dashboard/lib/trends.js').then(({{ Trends }}) => {{
            const [trends, status] = [new Trends(), {status}];
            for (const [second, received] of [[0, 100], [2, 160], [2.1, 190], [6, 200], [8, 0]]) {{
                const nodes = status.nodes.map((it) => ({{ ...it, books: {{ ...it.books, received }} }}));
                trends.record({{ ...status, nodes, time: new Date(second * 1000).toISOString() }});
            }}
            return ['b', undefined].map((it) => trends.readings('taken', it).map((it) => it.value));
        }})"
    ));
    // A status too soon after the last is passed over, and a counter that starts again gives 0.
    // The host's own rate counts a message once, at the first node.
    assert_eq!(rates, json!([[30, 10, 0], [30, 10, 0]]));
}
