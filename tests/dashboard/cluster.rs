//! The dashboard of one host of a cluster.

use super::Desk;
use super::browser::{ENTER, having};
use crate::support::endpoint::Endpoint;
use crate::support::{Folder, Nats};

#[test]
#[ignore = "needs Chromium and nats-server"]
fn any_host_shows_the_cluster_and_mends_its_shared_nodes() {
    let mut nats = Nats::start(1);
    let erp = Endpoint::with_status(|_, times| if times == 1 { 422 } else { 200 });
    let config = |host: &str| {
        erp.fill(&format!(
            "conveyors.orders = {{ shared = true, ready.count = 2, to = 'outbox' }}
            queues.outbox = {{ shared = true, to = 'erp' }}
            sinks.erp.http = 'URL'
            [cluster]
            {}
            name = 'shop'
            host = '{host}'
            partitions = 4",
            nats.toml()
        ))
    };
    let folder = Folder::with_config(&config("south"));
    let south = folder.serve();
    let Desk { browser, .. } = &Desk::signed_in(&config("north"));

    browser.follow("Cluster");
    browser.see("north (this host)");
    browser.click(&format!("{}[td[3] = '2']", having("tr", "south")));
    browser.see("4 of 4 working");

    for id in [1, 9, 8, 7, 6, 5] {
        south
            .socket()
            .post(&format!("/v1/conveyors/orders/parts?id=A-{id}&applied=true"), "mug")
            .is(200);
    }
    browser.follow("Builds");
    browser.see("6, oldest first");
    let keys = browser
        .run("return [...document.querySelectorAll('td .key')].map((it) => it.innerText).join()");
    assert_eq!(keys, "A-1,A-9,A-8,A-7,A-6,A-5");
    browser.follow("A-1");
    browser.press("Add a part…");
    browser.fill("value", "saucer");
    browser.confirm("Add the part");
    browser.see("Its build was completed");
    browser.follow("Overview");
    browser.follow("outbox is halted");
    browser.see("422");
    browser.see("saucer");
    browser.press("Skip…");
    browser.confirm("Skip");
    browser.see("The queue is empty.");

    browser.click(&having("nav/a", "Scrap"));
    browser.follow("A-1");
    browser.press("Replay");
    browser.see("Replayed 1 piece.");
    browser.keys(&format!("/A-1{ENTER}"));
    browser.see("Its build was completed");

    browser.follow("Overview");
    browser.see("Nothing needs attention.");
    nats.kill(0);
    browser.follow("JetStream is unreachable");
    browser.see("0 of 4 working");
    browser.assert_no_complaints();
}
