//! TLS on the host's ports, and on its calls.

use millrace::net::tls::Tls;

use crate::support::certificates::write_certificates;
use crate::support::traffic::assert_says;
use crate::support::{Folder, Http, ReservedPort, eventually};

const SERVER: &str = "cert = 'server.pem', key = 'server.key'";
const CLIENT: &str = "ca = 'ca.pem', cert = 'client.pem', key = 'client.key'";

fn with_certificates(config: &str) -> Folder {
    let folder = Folder::with_config(config);
    write_certificates(folder.root());
    folder
}

fn client(folder: &Folder, identifies: bool) -> Tls {
    let identity = identifies.then(|| (folder.path("client.pem"), folder.path("client.key")));
    Tls { ca: Some(folder.path("ca.pem")), identity }
}

fn answers(http: &Http) -> bool {
    http.request("GET", "/healthz").try_send().is_ok()
}

#[test]
fn the_api_takes_a_renewed_certificate_and_keeps_the_old_while_half_is_written() {
    let folder =
        with_certificates(&format!("listen = '127.0.0.1:0'\ntoken = 't'\ntls = {{ {SERVER} }}"));
    let mut host = folder.serve();
    let old = Http::tls(host.address(), &client(&folder, false));
    old.get("/v1/status").is(401);
    old.token(Some("t")).get("/v1/status").is(200);
    assert_says(Http::tcp(host.address()).get("/healthz").is(400).text(), "use https://");
    let url = format!("--url=https://{}", host.address());
    folder.run(&["status", &url, "--token=t", "--tls-ca=ca.pem"]).ok();
    assert_says(folder.run(&["status", &url, "--token=t"]).exits(1).stderr, "--tls-ca");

    let renewed = with_certificates("");
    let new = Http::tls(host.address(), &client(&renewed, false));
    std::fs::copy(renewed.path("server.pem"), folder.path("server.pem")).unwrap();
    assert!(answers(&old) && !answers(&new));
    host.wait_for_stderr("is not the key of the first certificate");
    assert_says(folder.run(&["check"]).exits(2).stderr, "is not the key of");
    std::fs::copy(renewed.path("server.key"), folder.path("server.key")).unwrap();
    assert!(answers(&new) && !answers(&old));
}

#[test]
fn client_ca_lets_in_only_its_certificates_and_the_token_is_still_needed() {
    let config =
        format!("listen = '127.0.0.1:0'\ntoken = 't'\ntls = {{ {SERVER}, client_ca = 'ca.pem' }}");
    let folder = with_certificates(&config);
    let host = folder.serve();
    let foreign = with_certificates("");
    let stranger = Tls { identity: client(&foreign, true).identity, ..client(&folder, false) };
    for refused in [client(&folder, false), stranger] {
        assert!(!answers(&Http::tls(host.address(), &refused)));
    }
    Http::tls(host.address(), &client(&folder, true)).get("/v1/status").is(401);
    let url = format!("--url=https://{}", host.address());
    folder
        .run(&[
            "status",
            &url,
            "--token=t",
            "--tls-ca=ca.pem",
            "--tls-cert=client.pem",
            "--tls-key=client.key",
        ])
        .ok();
}

#[test]
fn beyond_loopback_the_api_needs_tls_or_a_proxy() {
    let check = |config: &str| with_certificates(config).run(&["check"]);
    for address in ["0.0.0.0:8640", "[::]:8640"] {
        assert_says(check(&format!("listen = '{address}'")).exits(2).stderr, "in the clear");
        check(&format!("listen = '{address}'\ntls = 'proxy'")).ok();
        check(&format!("listen = '{address}'\ntls = {{ {SERVER} }}")).ok();
    }
    check("listen = '[::1]:8640'").ok();
}

#[test]
fn a_sinks_tls_is_its_own_and_a_reload_can_give_a_webhook_tls() {
    let port = ReservedPort::new();
    let config = |tls: &str| {
        format!(
            "sources.hook = {{ http = '{0}/in', {tls} to = 'got' }}
             queues = {{ got = {{}}, a.to = 'trusting', b.to = 'unknown', c.to = 'plain' }}
             sinks.trusting = {{ http = 'https://{0}/in', tls = {{ {CLIENT} }} }}
             sinks.unknown = {{ http = 'https://{0}/in', tls.ca = 'ca.pem' }}
             sinks.plain = {{ http = 'https://{0}/in' }}",
            port.address()
        )
    };
    let folder = with_certificates(&config(""));
    let host = folder.serve();
    let plain = Http::tcp(port.address().parse().unwrap());
    plain.post("/in", "before").is(202);
    folder.configure(&config(&format!("tls = {{ {SERVER}, client_ca = 'ca.pem' }},")));
    folder.run(&["reload"]).ok();
    plain.post("/in", "after").is(400);
    for queue in ["a", "b", "c"] {
        folder.run(&["queue", "put", queue, queue]).ok();
    }
    eventually("the sinks to try", || {
        let status: millrace::Status =
            serde_json::from_slice(&host.socket().get("/v1/status").body).unwrap();
        let node = |name| status.nodes.iter().find(|it| it.name == name).unwrap();
        let distrusts = node("plain").problem.as_ref().is_some_and(|it| it.contains("`tls.ca`"));
        (distrusts && node("unknown").errors > 0 && node("trusting").books.passed == 1)
            .then_some(())
    });
    assert_eq!(folder.run(&["queue", "drain", "got"]).lines(), ["before", "a"]);
}

#[test]
fn a_login_has_a_tls_of_its_own() {
    let (login, api) = (ReservedPort::new(), ReservedPort::new());
    let folder = with_certificates(&format!(
        r#"sources.login = {{ http = '{0}/token', tls = {{ {SERVER}, client_ca = 'ca.pem' }}, reply.from = 'issue', to = 'issue' }}
           stages.issue.jq = '{{ access_token: "issued", token_type: "Bearer" }}'
           sources.api = {{ http = '{1}/in', token = 'issued', to = 'got' }}
           auth.it.oauth2 = {{ token_url = 'https://{0}/token', client_id = 'a', client_secret = 'b', tls = {{ {CLIENT} }} }}
           sinks.out = {{ http = 'http://{1}/in', auth = 'it' }}
           queues = {{ q.to = 'out', got = {{}} }}"#,
        login.address(),
        api.address()
    ));
    let _host = folder.serve();
    folder.run(&["queue", "put", "q", "x"]).ok();
    assert_eq!(folder.run(&["queue", "take", "got", "--wait=2m"]).ok().lines(), ["x"]);
}

#[test]
fn tls_that_could_not_hold_is_refused() {
    for (config, why) in [
        (
            "sinks.s = { http = 'http://a.test/', tls = true }".to_owned(),
            "only for an `https://` URL",
        ),
        ("sinks.s = { sql = 'sqlite:a.db', table = 't', tls = true }".to_owned(), "remove `tls`"),
        ("tls = { cert = 'server.key', key = 'server.key' }".to_owned(), "has no certificate"),
        (
            format!(
                "sources.a = {{ http = '127.0.0.1:1/a', tls = {{ {SERVER} }}, to = [] }}
                 sources.b = {{ http = '127.0.0.1:1/b', to = [] }}"
            ),
            "not the same `tls`",
        ),
    ] {
        assert_says(with_certificates(&config).run(&["check"]).exits(2).stderr, why);
    }
}
