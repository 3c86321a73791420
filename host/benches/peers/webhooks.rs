//! Single webhooks into a queue, under `wrk`.

use std::net::TcpListener;

use crate::assembly::part;
use crate::host::{Job, passed};
use crate::queues::rpush;
use crate::report::rate;
use crate::wrk::{self, SCALE};

pub fn rates() {
    for (callers, requests, target, [theirs, ours]) in [
        (1, 10_000, 1.3, ["Redis RPUSH, one client", "Webhooks, one caller"]),
        (8, 50_000, 1.3, ["Redis RPUSH, 8 clients", "Webhooks, 8 callers"]),
        (64, 200_000, 1.0, ["Redis RPUSH, 64 clients", "Webhooks, 64 callers"]),
    ] {
        let redis = rpush(theirs, requests, 1, &format!("-c {callers}"));
        let run = || {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let job = Job::new(&format!(
                "sources.in = {{ http = '{address}/in', to = 'q' }}\nqueues.q = {{}}"
            ));
            let script = job.path("post.lua");
            let post = format!("wrk.method = 'POST'\nwrk.body = '{}'", part(0, 0));
            std::fs::write(&script, post).unwrap();
            let _server = job.serve();
            let load = wrk::load(&format!("http://{address}/in"), callers, Some(&script));
            assert!(passed(&job.status(), "in") >= load.answered);
            load.time
        };
        rate(ours, SCALE, run).against(redis, target);
    }
}
