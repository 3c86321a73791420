//! The settings that HTTP sinks, stages and loopers share.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, Method, StatusCode, header};

use super::auth::{Auth, Logins};
use super::{CallSpec, Meaning};
use crate::connector::ReadCx;
use crate::engine::roles::FaultKind;
use crate::message::MAX_MESSAGE_BYTES;
use crate::net::tls::Tls;
use crate::settings::error::{closest, did_you_mean};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};
use crate::template::{HeaderTemplate, Template, UrlTemplate};
use crate::transform::settings::expression;

pub static MEANINGS: [(&str, Meaning); 4] = [
    ("ok", Meaning::Ok),
    ("retry", Meaning::Fault(FaultKind::Retry)),
    ("wait", Meaning::Fault(FaultKind::Unavailable)),
    ("fail", Meaning::Fault(FaultKind::Failed)),
];

keys! { pub CALL_KEYS:
    HEADERS: () = Key::raw("headers", Shape::Map(&Shape::Text)).secret()
        .doc("A table of headers to send, whose values are [templates](calls.md#templates).");
    AUTH: () = Key::raw("auth", Shape::Text).doc("The name of a [login](calls.md#logins).");
    pub(super) TIMEOUT: Duration = Key::duration("timeout").default("30s")
        .doc("The time for a request and its answer.");
    pub(super) MAX_ANSWER: usize = Key::size("max_answer", 1, MAX_MESSAGE_BYTES as u64).default("16MiB")
        .doc("The largest answer that is read, up to 64 MiB.");
    SUCCESS: String = Key::new("success", Shape::Text, expression)
        .doc("A jq expression that must be true of [a 2xx answer](calls.md#answers).");
}

keys! { pub BODY_KEYS:
    pub BODY: String = Key::new("body", Shape::Text, expression).unset("the value; none for a `GET`")
        .doc("A jq expression that yields [the body](calls.md#requests).");
}

/// Reads the URL, [`CALL_KEYS`] and `tls`. `template` reads the URL's text, and each header's.
pub fn call(
    url: Value,
    method: Method,
    table: &mut Table,
    cx: &ReadCx,
    template: impl Fn(Value) -> Option<Template>,
) -> Option<CallSpec> {
    let headers = HEADERS.get(table).and_then(|it| headers(it, &template)).unwrap_or_default();
    let auth = AUTH.get(table).and_then(|name| login(name, cx.logins));
    let (timeout, max_answer) = (TIMEOUT.read_or_default(table), MAX_ANSWER.read_or_default(table));
    let success = SUCCESS.read(table);
    let url = UrlTemplate::new(template(url)?).map_or_else(|why| refuse_url(url, &why), Some)?;
    if let Some(name) = AUTH.get(table)
        && (url.has_login() || headers.iter().any(|(name, _)| name == header::AUTHORIZATION))
    {
        name.report_key(
            "`auth` is a second login",
            "keep it, or the one in the URL or the `Authorization` header",
        );
    }
    let tls = Tls::read_for(&url.origin(), table, cx.base);
    Some(CallSpec {
        headers,
        auth,
        tls,
        timeout,
        max_answer,
        success,
        ..CallSpec::new(method, url)
    })
}

pub(super) fn refuse_url<T>(url: Value, why: &str) -> Option<T> {
    let fix = r#"write a URL such as "https://erp.example.com/invoices""#;
    url.refuse(format!("the URL is not valid: {why}"), fix)
}

fn login(value: Value, logins: &Logins) -> Option<Auth> {
    let name = value.raw().is_str().then(|| value.text());
    if let Some(login) = name.as_ref().and_then(|name| logins.get(name.as_ref()?)) {
        return login.clone();
    }
    // What is no login's name may be the secret itself.
    value.hide();
    let Some(name) = name else { return value.mistyped("the name of an `[auth.NAME]` table") };
    let names = Vec::from_iter(logins.keys().map(String::as_str));
    let declare = || "declare it as `[auth.NAME]`, with `oauth2`, `bearer` or `basic`".to_owned();
    value.refuse(
        "no login has this name",
        closest(&name?, &names).map_or_else(declare, did_you_mean),
    )
}

fn headers(
    value: Value,
    template: &impl Fn(Value) -> Option<Template>,
) -> Option<Vec<(HeaderName, HeaderTemplate)>> {
    if !value.raw().is_table() {
        return value.mistyped(r#"a table, such as `{ Authorization = "Bearer ${TOKEN}" }`"#);
    }
    let header = |header: Value| {
        // A name that is not one may be a whole header, value and all.
        let is_name = HeaderName::try_from(header.key).is_ok();
        if !is_name {
            header.document.hide(header.key_span());
        }
        let template = if is_name { template(header)? } else { Template::default() };
        CallSpec::header(header.key, template)
            .map_or_else(|why| header.refuse("this header cannot be sent", why), Some)
    };
    Some(value.children().into_iter().filter_map(header).collect())
}

/// Reads `status`, each of whose values `meaning` reads.
pub fn status(
    value: Value,
    meaning: impl Fn(Value) -> Option<Meaning>,
) -> Option<BTreeMap<StatusCode, Meaning>> {
    if !value.raw().is_table() {
        return value.mistyped(r#"a table, such as `{ 409 = "ok" }`"#);
    }
    let rule = |rule: Value| {
        let status = rule.key.parse::<StatusCode>().ok();
        let status = status.filter(|status| (200..600).contains(&status.as_u16()));
        if status.is_none() {
            rule.report_key("this is not an HTTP status", "write a number from 200 to 599");
        }
        status.zip(meaning(rule))
    };
    Some(value.children().into_iter().filter_map(rule).collect())
}
