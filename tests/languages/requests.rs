//! Outbound HTTP: Python's client, and JavaScript's `fetch`.

use std::sync::mpsc;
use std::time::Duration;

use millrace::engine::roles::{FaultKind, Handled, Handler};
use millrace::plugin::{Context, Plugins};
use parking_lot::Mutex;

use super::conformance::{handle, values};
use super::{assert_says, load_granted, spec};
use crate::support::endpoint::Endpoint;

fn stage(name: &str, granted: &[&Endpoint]) -> Box<dyn Handler> {
    let hosts = granted.iter().map(|it| it.fill("ADDRESS")).collect();
    load_granted(name, r#"{"greeting":"hi"}"#, hosts).stage(&Context::default()).unwrap()
}

fn send(stage: &mut dyn Handler, server: &Endpoint, command: &str) -> Handled {
    handle(stage, &[server.fill(command)])
}

/// Whether the body is written before or after the request fails is a race, so each is repeated.
fn a_post_is_answered_or_its_failure_is_caught(name: &str) {
    let up = Endpoint::closed().serve(|body, _| (201, format!("é{}", body.len())));
    let (down, other) = (Endpoint::closed(), Endpoint::with_status(|_, _| 200));
    let mut stage = stage(name, &[&up, &down]);
    for size in [5, 300_000] {
        let answered = format!("201 {} é{size}", format!("é{size}").len());
        for (server, expected) in [(&down, "caught"), (&other, "caught"), (&up, &*answered)] {
            for _ in 0..10 {
                let out = send(&mut *stage, server, &format!("post URL {size}"));
                assert_eq!(values(&out.outputs[0].batch), [expected]);
            }
        }
    }
    assert!(other.bodies().is_empty());
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn python_posts() {
    a_post_is_answered_or_its_failure_is_caught("http-py");
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn javascript_posts() {
    a_post_is_answered_or_its_failure_is_caught("web-js");
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn python_raises_the_kind_of_error_that_fits() {
    let statuses = [200, 429, 500, 422];
    let up = Endpoint::with_status(move |_, times| statuses[times - 1]);
    let (_hold, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let silent = Endpoint::with_status(move |_, _| held.lock().recv().map_or(500, |()| 200));
    let busy = Endpoint::closed().retry_after(7).serve(|_, _| (503, String::new()));
    let (down, other) = (Endpoint::closed(), Endpoint::closed());
    let mut stage = stage("http-py", &[&up, &silent, &busy, &down]);

    let out = send(&mut *stage, &up, "check URL");
    assert_eq!(values(&out.outputs[0].batch), [r#"{"total":"1.50","due":"2030-01-02"}"#]);
    let cases = [
        (&up, "check URL", FaultKind::Unavailable, "answered 429"),
        (&up, "check URL", FaultKind::Retry, "answered 500"),
        (&up, "check URL", FaultKind::Failed, "answered 422: {\"total\""),
        (&silent, "hurry URL", FaultKind::Retry, "timed out"),
        (&down, "check URL?secret", FaultKind::Unavailable, "refused"),
        (&other, "check URL?secret", FaultKind::Failed, "to `allow.http`"),
        (&up, "check ftp://ADDRESS/", FaultKind::Failed, "must begin with `https://`"),
    ];
    for (server, command, kind, says) in cases {
        let (_, fault) = send(&mut *stage, server, command).faults.remove(0);
        assert!(fault.kind == kind && !fault.error.contains("secret"), "{fault:?}");
        assert_says(&fault.error, &[says]);
    }
    let (_, fault) = send(&mut *stage, &busy, "check URL").faults.remove(0);
    assert_eq!(fault.delay, Some(Duration::from_secs(7)));

    let refused = Plugins::new().load(&spec("http-py", "{}", Vec::new())).unwrap_err();
    assert_says(&refused.to_string(), &["is granted no hosts"]);
}
