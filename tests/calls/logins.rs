//! `[auth.NAME]`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::server::{Call, Server, ok, status};
use super::*;
use crate::support::traffic::assert_says;

const LOGIN: &str = "token_url = 'URL/token', client_id = 'my app', client_secret = 'hunter2:&'";

/// Issues the tokens `hunter2-1`, `hunter2-2` and so on. `accepts` is given a call's token's number.
fn api(expires_in: Value, accepts: impl Fn(usize) -> bool + Send + Sync + 'static) -> Server {
    let issued = AtomicUsize::new(0);
    Server::start(move |call| {
        if call.path == "/token" {
            let token = format!("hunter2-{}", issued.fetch_add(1, SeqCst) + 1);
            return ok(
                json!({ "access_token": token, "token_type": "bearer", "expires_in": expires_in }),
            );
        }
        match accepts(token_of(call)) {
            true => ok(json!(token_of(call))),
            false => status(401, format!("{} is not valid", call.header("authorization"))),
        }
    })
}

fn token_of(call: &Call) -> usize {
    call.header("authorization").strip_prefix("Bearer hunter2-").unwrap().parse().unwrap()
}

fn config(api: &Server, login: &str, stage: &str) -> String {
    api.fill(&format!(
        "auth.shop = {{ {login} }}
         sources.in = {{ stdin = true, to = 'call' }}
         sinks.out.file = 'out.jsonl'
         [stages.call]\nhttp = 'URL/api'\nmethod = 'GET'\nauth = 'shop'\nto = 'out'\n{stage}"
    ))
}

fn oauth2(more: &str) -> String {
    format!("oauth2 = {{ {LOGIN}{more} }}")
}

#[test]
fn many_calls_that_get_a_401_share_one_renewal_and_use_no_attempt() {
    let barrier = Barrier::new(20);
    let api = api(json!(3600), move |token| {
        (token == 1).then(|| barrier.wait());
        token == 2
    });
    let login = oauth2(", scope = ['a', 'b'], params.audience = 'shop'");
    let folder = Folder::with_config(&config(&api, &login, "workers = 20\nretry.attempts = 1"));
    folder.run_with(&["run", "--once"], "1\n".repeat(40)).ok();
    assert_eq!(values(&folder, "out.jsonl"), [2; 40]);
    assert_eq!(api.calls_to("/api").len(), 60);
    let [first, _] = &api.calls_to("/token")[..] else { panic!("{:?}", api.calls_to("/token")) };
    assert_eq!(first.method, "POST");
    assert_eq!(first.body, "grant_type=client_credentials&audience=shop&scope=a+b");
    let basic = BASE64_STANDARD.encode("my%20app:hunter2%3A%26");
    assert_eq!(first.header("authorization"), format!("Basic {basic}"));
}

#[test]
fn a_token_is_renewed_before_any_401() {
    let api = api(json!("1"), |_| true);
    let folder = Folder::with_config(&config(&api, &oauth2(", client_auth = 'body'"), ""));
    let (mut host, mut sent) = (folder.serve(), 0);
    eventually("a later token", || {
        host.write("1\n");
        sent += 1;
        (await_values(&folder, sent).last()? != 1).then_some(())
    });
    let asked = api.calls_to("/token").remove(0);
    assert_eq!(asked.header("authorization"), "");
    assert_says(&asked.body, "client_id=my+app&client_secret=hunter2%3A%26");
}

#[test]
fn an_api_that_refuses_every_token_costs_few_tokens_and_no_message() {
    let accepts = Arc::new(AtomicUsize::new(0));
    let flag = accepts.clone();
    let api = api(Value::Null, move |_| flag.load(SeqCst) == 1);
    let folder = Folder::with_config(&config(&api, &oauth2(""), "order = 'none'"));
    let mut host = folder.serve();
    host.write("1\n".repeat(30));
    eventually("many refusals", || (api.calls_to("/api").len() >= 30).then_some(()));
    assert!(api.calls_to("/token").len() < 15);
    let told = eventually("the problem", || {
        Some(folder.run(&["status", "--json"]).stdout).filter(|it| it.contains("is not valid"))
    });
    accepts.store(1, SeqCst);
    await_values(&folder, 30);
    assert!(!(told + &host.stop().stderr).contains("hunter2"));
}

#[test]
fn a_token_server_that_fails_keeps_the_messages_and_tells_no_secret() {
    for (code, answer, why) in [
        (
            401,
            json!({ "error": "invalid_client", "error_description": "hunter2:& is wrong" }),
            "invalid_client",
        ),
        (200, json!({ "token": "hunter2" }), "`access_token`"),
        (200, json!({ "access_token": "hunter2\r\nX: 1" }), "`access_token`"),
        (200, json!({ "access_token": "hunter2", "token_type": "mac" }), "not Bearer"),
    ] {
        let api = Server::start(move |_| status(code, answer.to_string()));
        let folder = Folder::with_config(&config(&api, &oauth2(""), "retry.attempts = 2"));
        let told = folder.run_with(&["run", "--once"], "1\n").exits(1).stderr;
        assert!(told.contains(why) && !told.contains("hunter2"), "{told}");
        assert!(api.calls_to("/api").is_empty() && scrap_errors(&folder).is_empty());
    }
}

#[test]
fn nodes_share_a_token_across_reloads_until_the_login_changes() {
    let api = api(json!(3600), |_| true);
    let config = |login, stage| {
        config(&api, &oauth2(login), stage).replace("sources.in = { stdin = true,", "queues.q = {")
    };
    let folder = Folder::with_config(&config("", ""));
    let _host = folder.serve();
    let changes = [("", ""), ("", "workers = 2"), (", scope = 'a'", "workers = 2")];
    for (count, (login, stage)) in (1..).zip(changes) {
        folder.configure(&config(login, stage));
        folder.run(&["reload"]).ok();
        folder.run_with(&["queue", "put", "q"], "1").ok();
        await_values(&folder, count);
    }
    assert_eq!(values(&folder, "out.jsonl"), [1, 1, 2]);
}

#[test]
fn equal_logins_compare_equal_and_are_never_shown() {
    let parse = |login: &str| {
        let text =
            format!("auth.a = {{ {login} }}\nsinks.s = {{ http = 'http://a.test', auth = 'a' }}");
        let text = text.replace("URL", "http://a.test/hunter2");
        millrace::config::parse(&text, "host.toml", "/".as_ref(), &|_| Ok(vec![])).unwrap()
    };
    for login in [&oauth2(""), "bearer = 'hunter2'", "basic = { user = 'a', password = 'hunter2' }"]
    {
        assert_eq!(parse(login), parse(login));
        assert_ne!(parse(login), parse(&login.replace("hunter2", "other")));
        assert!(!format!("{:?}", parse(login)).contains("hunter2"));
    }
}

#[test]
fn a_fixed_login_is_sent_and_kept_out_of_scrap() {
    let basic = format!("Basic {}", BASE64_STANDARD.encode("ann:hunter2"));
    for (login, header) in [
        ("bearer = 'hunter2'", "Bearer hunter2"),
        ("basic = { user = 'ann', password = 'hunter2' }", &basic),
    ] {
        let api =
            Server::start(|call| status(400, format!("hunter2 {}", call.header("authorization"))));
        let folder = Folder::with_config(&config(&api, login, ""));
        folder.run_with(&["run", "--once"], "1\n").exits(3);
        assert_eq!(api.calls()[0].header("authorization"), header);
        let error = scrap_errors(&folder).remove(0);
        assert!(!error.contains("hunter2") && !error.contains(&basic[6..]), "{error}");
    }
}

#[test]
fn check_refuses_a_bad_login_without_showing_it() {
    for (login, sink, why) in [
        ("bearer = 'hunter2'", "auth = 'shpo'", "did you mean `shop`"),
        ("bearer = 'hunter2'", "auth = 'Bearer hunter2'", "no login has this name"),
        ("bearer = 'hunter2'", "auth = { bearer = 'hunter2' }", "`[auth.NAME]`"),
        ("bearer = 'a'", "auth = 'shop', headers.Authorization = 'hunter2'", "second login"),
        ("bearer = 'hunter2', basic.user = 'hunter2'", "auth = 'shop'", "has both"),
        ("basic = { user = 'a:b', password = 'hunter2' }", "auth = 'shop'", "without `:`"),
        (
            "oauth2 = { token_url = 'hunter2', client_id = 'a', client_secret = 'hunter2' }",
            "auth = 'shop'",
            "not valid",
        ),
        (
            "oauth2 = { token_url = 'http://a.test', client_id = 'a', client_secert = 'hunter2' }",
            "auth = 'shop'",
            "`client_secret`",
        ),
    ] {
        let sink = format!("sinks.s = {{ http = 'http://a.test', {sink} }}");
        assert_refused(&format!("auth.shop = {{ {login} }}\n{sink}"), why);
    }
}
