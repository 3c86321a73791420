//! A marker is in every secret, and must be found nowhere.

use millrace::net::tls::Tls;

use super::PARENT;
use crate::support::certificates::write_certificates;
use crate::support::endpoint::Endpoint;
use crate::support::{Folder, Http, ReservedPort, Running, eventually};

const MARKER: &str = "m4rk3rm4rk3r";

/// Nothing answers at `DOWN`, and `ECHO` refuses each request with the secret in its answer.
const FLOW: &str = r#"
    [auth]
    bearer.bearer = "${file:secret}"
    basic.basic = { user = "${SECRET}", password = "MARKER" }
    oauth2.oauth2 = { token_url = "http://ECHO/token?key=MARKER", client_id = "id", client_secret = "MARKER", params.key = "MARKER" }
    [plugins.connect]
    path = "@connect"
    config = { url = "http://DOWN/?key=MARKER" }
    allow.http = "DOWN"
    [retries.up]
    plugin = "connect"
    [sources]
    hook = { http = "HOOK/in", token = "${file:secret}", keep_headers = "Authorization", to = { all = ["a", "b", "c", "d", "e", "f"] } }
    signed = { http = "HOOK/signed", hmac = { header = "Signature", secret = "MARKER" }, to = [] }
    login = { http = "HOOK/login", basic = { user = "u", password = "MARKER" }, to = [] }
    stream = { nats = "nats://u:MARKER@DOWN", subject = "in", consumer = "c", to = [] }
    [loopers]
    api = { http = "http://DOWN/MARKER?key=${file:secret}", to = [] }
    table = { sql = "postgres://u:${file:secret}@DOWN/d", table = "t", to = [] }
    [sinks]
    a = { http = "http://ECHO/?key=${SECRET}", headers.X-Key = "${file:secret}" }
    b = { http = "http://ECHO/", auth = "bearer" }
    c = { http = "http://DOWN/", auth = "basic" }
    d = { http = "http://ECHO/", auth = "oauth2" }
    e = { nats = "nats://DOWN", token = "MARKER", subject = "out" }
    f = { sql = "postgres://u:MARKER@DOWN/d", table = "t" }
"#;

const MAIN: &str = r#"
    include = "flow.toml"
    listen = "127.0.0.1:0"
    tls = { cert = "server.pem", key = "server.key" }
    token = "admin-${file:secret}"
    tokens = { read = "read-${SECRET}", metrics = "metrics-${UNSET:-MARKER}" }
    tracing = { otlp = "http://u:MARKER@COLLECTOR/?key=MARKER", headers.X-Key = "${file:secret}" }
"#;

#[test]
fn no_secret_is_in_a_log_error_status_trace_export_or_page() {
    let echo = Endpoint::closed().serve(|_, _| (400, format!("{MARKER} is wrong")));
    let collector = Endpoint::with_status(|_, _| 500);
    let (down, hook) = (ReservedPort::new(), ReservedPort::new());
    let fill = |text: &str| {
        let text = text
            .replace("MARKER", MARKER)
            .replace("DOWN", &down.address())
            .replace("HOOK", &hook.address());
        text.replace("ECHO", &echo.fill("ADDRESS")).replace("COLLECTOR", &collector.fill("ADDRESS"))
    };
    let folder = Folder::with_config(&fill(FLOW));
    std::fs::rename(folder.path("host.toml"), folder.path("flow.toml")).unwrap();
    folder.configure(&fill(MAIN));
    folder.write("secret", format!("{MARKER}\n"));
    write_certificates(folder.root());
    let start = |args: &[&str]| {
        Running::start(folder.command(args).env("SECRET", MARKER).env("HOST_LOG", "trace"))
    };
    let host = start(&["run"]).serving();

    let sender = Http::tcp(hook.address().parse().unwrap()).token(Some(MARKER));
    sender
        .request("POST", &format!("/in?token={MARKER}"))
        .header("traceparent", PARENT)
        .body("{}")
        .send()
        .is(202);
    let mut seen =
        Vec::from(["/signed", "/login"].map(|path| sender.post(path, "{}").is(401).text()));
    eventually("every node to fail", || {
        let status: millrace::Status =
            serde_json::from_slice(&host.socket().get("/v1/status").body).unwrap();
        let failing = status.nodes.iter().filter(|node| node.errors > 0).count();
        (failing == 10 && !collector.bodies().is_empty()).then_some(())
    });

    let api = Http::tls(host.address(), &Tls { ca: Some(folder.path("ca.pem")), identity: None });
    let admin = api.token(Some(&format!("admin-{MARKER}")));
    let pages = "/ /openapi.json /metrics /v1/status /v1/scrap /v1/scrap/summary /v1/store/export /v1/store/rows \
                 /v1/loopers/api /v1/loopers/table /v1/retries/up /v1/nodes/c/messages /v1/nodes/d/messages";
    seen.extend(pages.split(' ').map(|path| admin.get(path).is(200).text()));
    for token in ["read", "wrong"] {
        seen.push(api.token(Some(&format!("{token}-{MARKER}"))).post("/v1/stop", "").text());
    }
    let mut run = |words: &str, code| {
        let ran = start(&Vec::from_iter(words.split(' '))).wait().exits(code);
        seen.extend([ran.stdout, ran.stderr]);
    };
    ["check", "graph", "status", "scrap list", "reload"]
        .into_iter()
        .for_each(|words| run(words, 0));
    // Every line then has a mistake, and so is quoted.
    let flow = folder.lines("flow.toml").join("\n");
    folder.write("flow.toml", flow.replace(" }", ", odd = 1 }"));
    folder.configure(&fill(MAIN).replace(" }", ", odd = 1 }"));
    ["check", "check --json", "reload"].into_iter().for_each(|words| run(words, 2));

    seen.extend(collector.bodies());
    seen.push(host.stop().ok().stderr);
    let key = folder.lines("server.key").remove(1);
    for text in seen {
        let leak = text.lines().find(|line| line.contains(MARKER) || line.contains(&key));
        assert_eq!(leak, None);
    }
}
