//! A plugin reaches what `allow` names, and nothing else.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::config::Folder;
use crate::net::http_client::test_server::{RUNTIME, Server, closed_port};

/// A stage that may read `in` and write `out`, which lie beside the file `private`.
fn with_folders() -> (TempDir, Plugin) {
    let root = tempfile::tempdir().unwrap();
    let folder = |name: &str| Folder { name: name.into(), path: root.path().join(name) };
    fs::create_dir(folder("in").path).unwrap();
    fs::write(folder("in/rates").path, "1.25").unwrap();
    fs::write(folder("private").path, "unseen").unwrap();
    let plugin = load_with("reach-local", |spec| {
        spec.allow.read.push(folder("in"));
        spec.allow.write.push(folder("out"));
    });
    (root, plugin)
}

fn with_host(address: SocketAddr, time: Duration) -> Box<dyn Handler> {
    let plugin = load_with("reach", |spec| {
        spec.allow.http.push(address.to_string());
        spec.limits.time = time;
    });
    plugin.stage(&context()).unwrap()
}

const AMPLE: Duration = Duration::from_secs(60);

#[test]
fn nothing_is_granted_by_default() {
    let mut stage = load("reach-local").stage(&context()).unwrap();
    assert_eq!(ask(&mut *stage, "folders").unwrap(), "");
    assert_eq!(ask(&mut *stage, "env").unwrap(), "");
    assert_eq!(stage.max_batch(), usize::MAX);
}

#[test]
fn only_the_variables_named_are_seen() {
    let names = vec!["PATH".into(), "MILLRACE_NOT_SET".into()];
    let plugin = load_with("reach-local", |spec| spec.allow.env = names);
    let mut stage = plugin.stage(&context()).unwrap();
    assert_eq!(ask(&mut *stage, "env").unwrap(), "PATH");
    assert_eq!(ask(&mut *stage, "env PATH").unwrap(), std::env::var("PATH").unwrap());
}

#[test]
fn a_folder_is_written_only_if_that_is_granted() {
    let _runtime = RUNTIME.enter();
    let (root, plugin) = with_folders();
    let mut stage = plugin.stage(&context()).unwrap();
    assert_eq!(ask(&mut *stage, "read in/rates").unwrap(), "1.25");
    for command in ["write in/rates 0", "append in/rates 0", "write in/new 0"] {
        assert_says(ask(&mut *stage, command).unwrap_err(), &["not-permitted"]);
    }
    assert_eq!(fs::read_to_string(root.path().join("in/rates")).unwrap(), "1.25");
    ask(&mut *stage, "write out/result done").unwrap();
    assert_eq!(fs::read_to_string(root.path().join("out/result")).unwrap(), "done");
}

#[test]
fn no_path_or_link_leaves_its_folder() {
    let _runtime = RUNTIME.enter();
    let (root, plugin) = with_folders();
    let mut stage = plugin.stage(&context()).unwrap();
    let private = root.path().join("private");
    for folder in ["in", "out"] {
        let link = |to: &Path, name| symlink(to, root.path().join(folder).join(name)).unwrap();
        link(&private, "absolute");
        link("../private".as_ref(), "relative");
        link("..".as_ref(), "parent");
        for path in
            ["../private", "absolute", "relative", "parent/private", private.to_str().unwrap()]
        {
            for command in [format!("read {folder}/{path}"), format!("write {folder}/{path} x")] {
                assert_says(ask(&mut *stage, &command).unwrap_err(), &["not-permitted"]);
            }
        }
    }
    assert_eq!(fs::read_to_string(private).unwrap(), "unseen");
}

#[test]
fn a_crash_repeats_no_other_messages_effect() {
    let _runtime = RUNTIME.enter();
    let (_root, plugin) = with_folders();
    assert_eq!(plugin.stage(&context()).unwrap().max_batch(), 1);

    let mut spec = plugin.spec().clone();
    spec.config = Secret(r#"{"batch":50}"#.into());
    assert_eq!(PLUGINS.load(&spec).unwrap().stage(&context()).unwrap().max_batch(), 50);
}

#[test]
fn an_instance_that_cannot_restart_blames_no_message() {
    let _runtime = RUNTIME.enter();
    let (root, plugin) = with_folders();
    let mut stage = plugin.stage(&context()).unwrap();
    ask(&mut *stage, "exit").unwrap_err();
    fs::rename(root.path().join("in"), root.path().join("away")).unwrap();
    let out = handle(&mut *stage, &["read in/rates"]).unwrap();
    assert_eq!(out.faults[0].1.kind, FaultKind::Unavailable);
    fs::rename(root.path().join("away"), root.path().join("in")).unwrap();
    assert_eq!(ask(&mut *stage, "read in/rates").unwrap(), "1.25");
}

#[test]
fn instances_share_connections_to_a_listed_host() {
    let server = Server::start();
    let _runtime = RUNTIME.enter();
    let body = "x".repeat(100_000);
    for _ in 0..20 {
        let reply =
            ask(&mut *with_host(server.address, AMPLE), &format!("post {} {body}", server.url("")));
        assert_eq!(reply.unwrap(), format!("200 {body}"));
    }
    let first = server.received().remove(0);
    assert_eq!((first.head.method, first.body), (http::Method::POST, body.into()));
    // A connection returns to the pool a moment after its response ends, so some may be missed.
    let peers: std::collections::HashSet<_> = server.received().iter().map(|r| r.peer).collect();
    assert!(peers.len() < 20, "{peers:?}");
}

#[test]
fn an_unlisted_host_is_never_dialled_and_the_log_says_what_to_add() {
    let (listed, other) = (Server::start(), Server::start());
    let _runtime = RUNTIME.enter();
    let mut stage = with_host(listed.address, AMPLE);
    let lines = logged(|| {
        assert_says(ask(&mut *stage, &format!("get {}", other.url(""))).unwrap_err(), &["denied"]);
    });
    assert_says(&lines[0], &[&format!(r#"add "{}" to `allow.http`"#, other.address), "k0"]);
    ask(&mut *stage, &format!("get http://{}@{}/", listed.address, other.address)).unwrap_err();
    ask(&mut *stage, &format!("get http://localhost:{}/", listed.address.port())).unwrap_err();
    assert!(other.received().is_empty() && listed.received().is_empty());
}

#[test]
fn a_redirect_cannot_leave_the_list() {
    let (listed, other) = (Server::start(), Server::start());
    let _runtime = RUNTIME.enter();
    let url = listed.url(&format!("status=307&location=http://{}/", other.address));
    assert_eq!(ask(&mut *with_host(listed.address, AMPLE), &format!("get {url}")).unwrap(), "307 ");
    assert!(other.received().is_empty());
}

#[test]
fn a_server_that_is_down_or_silent_is_an_error_that_the_plugin_can_answer() {
    let (server, (_socket, closed)) = (Server::start(), closed_port());
    let _runtime = RUNTIME.enter();
    let fault = |address, command: String| {
        let out = handle(&mut *with_host(address, Duration::from_secs(5)), &[&command]).unwrap();
        assert_eq!(out.faults[0].1.kind, FaultKind::Retry);
        out.faults[0].1.error.to_lowercase()
    };
    assert_says(fault(closed, format!("get http://{closed}/")), &["refused"]);
    assert_says(fault(server.address, format!("get {}", server.url("reply=silent"))), &["timeout"]);
    let stalled = format!("post {} half", server.url("reply=stalled"));
    assert_says(fault(server.address, stalled), &["cannot read the response"]);
}

#[test]
fn an_attempt_fails_until_its_server_answers() {
    let server = Server::start();
    let _runtime = RUNTIME.enter();
    let attempt = |query| {
        let plugin = load_with("connect", |spec| {
            spec.allow.http.push(server.address.to_string());
            spec.config = Secret(format!(r#"{{"url":"{}"}}"#, server.url(query)));
        });
        plugin.attempt(&context()).unwrap().attempt(1)
    };
    assert_says(attempt("status=503").unwrap_err(), &["plugin `connect`: the server answered 503"]);
    assert_says(attempt("reply=mirror").unwrap(), &["/path?reply=mirror"]);
}
