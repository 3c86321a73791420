//! The settings that say who may send.

use std::time::Duration;

use http::Uri;

use super::{Guard, Scheme, Signature, signature};
use crate::connector::http::source::part::parse_header_name;
use crate::settings::common::bearer_token;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Secret, Shape, keys};

static SCHEMES: [(&str, Scheme); 6] = [
    ("github", Scheme::GitHub),
    ("shopify", Scheme::Shopify),
    ("slack", Scheme::Slack),
    ("standard", Scheme::Standard),
    ("stripe", Scheme::Stripe),
    ("twilio", Scheme::Twilio),
];

keys! { pub GUARD_KEYS:
    TOKEN: Vec<Secret> = Key::new("token", Shape::TEXTS, |it| several(it, bearer_token)).secret()
        .doc("The bearer token that senders need, or several. This, `basic`, `hmac` or `unauthenticated` is required, except on loopback.");
    TOKEN_HEADER: String = Key::parsed("token_header", parse_header_name)
        .unset("`Authorization`, after `Bearer`")
        .doc(r#"The header that holds the token alone, such as `"X-Api-Key"`."#);
    BASIC: Guard = Key::new("basic", Shape::Table(BASIC_KEYS), basic)
        .secret_if(|value| !value.raw().is_table())
        .doc("Senders log in with Basic authentication.");
    HMAC: Guard = Key::new("hmac", Shape::Table(HMAC_KEYS), hmac)
        .secret_if(|value| !value.raw().is_table())
        .doc("Senders [sign](webhooks.md#signatures) their requests.");
    UNAUTHENTICATED: bool = Key::flag("unauthenticated").doc("`true` lets anyone send.");
}

keys! { BASIC_KEYS:
    USER: String = Key::parsed("user", parse_user).required(r#"add `user = "NAME"`"#)
        .doc("The user's name.");
    PASSWORD: Vec<Secret> = Key::new("password", Shape::TEXTS, |it| several(it, secret)).secret()
        .required(r#"add `password = "${PASSWORD}"`"#)
        .doc("The password, or several.");
}

keys! { HMAC_KEYS:
    SCHEME: Scheme = Key::choice("scheme", &SCHEMES)
        .doc(r#"How the sender signs: `"github"`, `"shopify"`, `"slack"`, `"standard"`, `"stripe"` or `"twilio"`."#);
    HEADER: String = Key::parsed("header", parse_header_name)
        .doc("In place of `scheme`: the header that holds the HMAC-SHA256 of the body.");
    SECRET: Vec<Secret> = Key::new("secret", Shape::TEXTS, |it| several(it, secret)).secret()
        .required(r#"add `secret = "${SECRET}"`"#)
        .doc(r#"The key, such as `"${SECRET}"`, or several, the newest first."#);
    TOLERANCE: Duration = Key::duration("tolerance").default("5m")
        .doc("How far a signed time may be from the host's.");
    URL: String = Key::parsed("url", parse_url).unset("by the request's `Host` and path")
        .doc("For Twilio: the URL that it calls, less any query.");
}

pub fn read(table: &mut Table) -> Option<Guard> {
    let chosen =
        table.at_most_one(&[TOKEN.name(), BASIC.name(), HMAC.name(), UNAUTHENTICATED.name()]);
    if TOKEN.get(table).is_none() {
        table.only_for("a source with `token`", TOKEN_HEADER.name());
    }
    match chosen.map(|value| value.key) {
        None => Some(Guard::Local),
        Some(key) if key == TOKEN.name() => {
            Some(Guard::Token { header: TOKEN_HEADER.read(table), tokens: TOKEN.read(table)? })
        }
        Some(key) if key == BASIC.name() => BASIC.read(table),
        Some(key) if key == HMAC.name() => HMAC.read(table),
        Some(_) => UNAUTHENTICATED.read(table).map(|_| Guard::Anyone),
    }
}

/// A secret can be a list, so that it can be changed with no request refused.
fn several(value: Value, read: fn(Value) -> Option<Secret>) -> Option<Vec<Secret>> {
    value.some_items().into_iter().map(read).collect()
}

fn secret(value: Value) -> Option<Secret> {
    value.text().map(Secret)
}

fn basic(value: Value) -> Option<Guard> {
    if !value.raw().is_table() {
        return value.mistyped(r#"`{ user = "shop", password = "${PASSWORD}" }`"#);
    }
    let (user, passwords) =
        value.settings(BASIC_KEYS, |table| USER.read(table).zip(PASSWORD.read(table)))??;
    let login = |Secret(password)| Secret(format!("{user}:{password}"));
    Some(Guard::Basic(passwords.into_iter().map(login).collect()))
}

fn hmac(value: Value) -> Option<Guard> {
    if !value.raw().is_table() {
        return value.mistyped(r#"`{ header = "X-Signature", secret = "${SECRET}" }`"#);
    }
    value.settings(HMAC_KEYS, read_signature)?.map(Guard::Hmac)
}

fn read_signature(table: &mut Table) -> Option<Signature> {
    let fix =
        r#"name the sender, as in `scheme = "stripe"`, or the header that holds the signature"#;
    table.one_of(&[SCHEME.name(), HEADER.name()], fix);
    let scheme = SCHEME.read(table).or_else(|| HEADER.read(table).map(Scheme::Header));
    let (scheme, secrets) = scheme.zip(SECRET.read(table))?;
    if !scheme.signs_a_time() {
        table.only_for("a scheme that signs a time", TOLERANCE.name());
    }
    if scheme != Scheme::Twilio {
        table.only_for(r#"the scheme "twilio""#, URL.name());
    }
    for (value, secret) in SECRET.items(table).into_iter().zip(&secrets) {
        if signature::key(&scheme, secret).is_none() {
            value.invalid::<()>("write it as the sender shows it: `whsec_`, and then base64");
        }
    }
    let (tolerance, url) = (TOLERANCE.read_or_default(table), URL.read(table));
    Some(Signature { scheme, secrets, tolerance, url })
}

fn parse_user(user: &str) -> Result<String, String> {
    if user.contains(':') { Err("write a name with no colon".into()) } else { Ok(user.into()) }
}

fn parse_url(url: &str) -> Result<String, String> {
    let is_web = |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    if url.parse().is_ok_and(is_web) && !url.contains(['?', '#', '@']) {
        return Ok(url.to_owned());
    }
    Err(r#"write a URL with no login or query, such as "https://example.com/sms""#.to_owned())
}
