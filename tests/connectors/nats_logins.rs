//! Logins and TLS, with real NATS servers.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::assert_has;
use crate::support::certificates::write_certificates;
use crate::support::{Folder, Nats};

/// What a source says once it is logged in, since these servers have no streams.
const LOGGED_IN: &str = "no JetStream stream has the subject";
const SECRET: &str = "hunter2";

#[track_caller]
fn assert_says(folder: &Folder, url: &str, settings: &str, expected: &str) {
    folder.configure(&format!(
        "[sources.in]\nnats = '{url}'\nsubject = 'in'\nconsumer = 'test'\nto = []\n{settings}"
    ));
    let mut host =
        crate::support::Running::start(folder.command(&["run"]).env("HOST_LOG", "trace"));
    host.wait_for_stderr("cannot fetch");
    let said = folder.run(&["status"]).stdout + &host.kill().stderr;
    assert_has(&said, expected);
    assert!(!said.contains(SECRET), "{said}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_password_or_a_token_logs_in_and_is_never_shown() {
    let folder = Folder::with_config("");
    let nats = Nats::with(1, "authorization { user: ada, password: 'hunter2@' }");
    let url = &nats.urls()[0];
    assert_says(&folder, url, "user = 'ada'\npassword = 'hunter2@'", LOGGED_IN);
    assert_says(&folder, &url.replace("//", "//ada:hunter2%40@"), "", LOGGED_IN);
    assert_says(&folder, &url.replace("//", "//ada:hunter2@"), "", "check `user` and `password`");

    let nats = Nats::with(1, "authorization { token: hunter2 }");
    let url = &nats.urls()[0];
    assert_says(&folder, url, "token = 'hunter2'", LOGGED_IN);
    assert_says(&folder, url, "token = 'hunter22'", "authorization violation");
    assert_says(&folder, url, "token = 'hunter2'\ntls = true", "check `tls`");
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, kind: &str, mut nats: Value) -> String {
    (nats["type"], nats["version"]) = (kind.into(), 2.into());
    let claims = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

fn armored(kind: &str, text: &str) -> String {
    format!("-----BEGIN {kind}-----\n{text}\n-----END {kind}-----\n")
}

#[test]
#[ignore = "needs nats-server"]
fn a_credentials_file_logs_in() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let [system, account] = [(); 2].map(|()| KeyPair::new_account());
    let unlimited = json!({ "subs": -1, "data": -1, "payload": -1 });
    let mut limits = unlimited.clone();
    (limits["conn"], limits["disk_storage"]) = ((-1).into(), (-1).into());
    let nats = Nats::with(
        1,
        &format!(
            "operator: {}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {}",
            jwt(&operator, &operator, "operator", json!({})),
            system.public_key(),
            json!({
                system.public_key(): jwt(&operator, &system, "account", json!({})),
                account.public_key(): jwt(&operator, &account, "account", json!({ "limits": limits })),
            })
        ),
    );
    let (folder, url) = (Folder::with_config(""), &nats.urls()[0]);
    let identity = armored("NATS USER JWT", &jwt(&account, &user, "user", unlimited));
    let attempt = |seed: &str, expected| {
        folder.write("user.creds", identity.clone() + &armored("USER NKEY SEED", seed));
        assert_says(&folder, url, "credentials = 'user.creds'", expected);
    };
    attempt(&user.seed().unwrap(), LOGGED_IN);
    attempt(&KeyPair::new_user().seed().unwrap(), "authorization violation");
    attempt(SECRET, "give a user's `.creds` file");
}

#[test]
#[ignore = "needs nats-server"]
fn tls_checks_both_sides() {
    let folder = Folder::with_config("");
    write_certificates(folder.root());
    let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| folder.path(name));
    let tls = format!(
        "tls {{ ca_file: {ca:?}, cert_file: {cert:?}, key_file: {key:?}, verify: true, timeout: 60 }}"
    );
    let nats = Nats::with(1, &tls);
    let url = &nats.urls()[0];
    let all = "tls = { ca = 'ca.pem', cert = 'client.pem', key = 'client.key' }";
    assert_says(&folder, url, all, LOGGED_IN);
    assert_says(&folder, url, "", "name the server's authority in `tls.ca`");
    assert_says(&folder, url, "tls.ca = 'ca.pem'", "give `tls.cert` and `tls.key`");
    assert_says(&folder, &url.replace("127.0.0.1", "localhost"), all, "is not valid for");
}

#[test]
#[ignore = "needs nats-server"]
fn a_clusters_password_rotates_with_a_reload() {
    let users = tempfile::NamedTempFile::new_in(std::env::temp_dir()).unwrap();
    let allow = |password: &str| {
        std::fs::write(&users, format!("authorization {{ user: ada, password: {password} }}"))
            .unwrap()
    };
    allow("first");
    let name = users.path().file_name().unwrap().to_str().unwrap();
    let mut nats = Nats::with(1, &format!("include '../{name}'"));
    let folder = Folder::with_config(&format!(
        "queues.q.shared = true\n[cluster]\n{}\nname = 'test'\nuser = 'ada'\npassword = '${{file:password}}'",
        nats.toml()
    ));
    folder.write("password", "first\n");
    let _host = folder.serve();
    folder.write("password", "second\n");
    folder.run(&["reload"]).ok();
    allow("second");
    nats.restart(0);
    crate::support::eventually("a put", || {
        (folder.run(&["queue", "put", "q", "1"]).code == Some(0)).then_some(())
    });
}
