//! The settings of a login.

use std::path::Path;

use super::oauth2::{ClientAuth, Grant, OAuth2};
use super::{Auth, basic, bearer};
use crate::connector::http::call::settings::refuse_url;
use crate::net::tls::{self, Tls};
use crate::settings::common::bearer_token;
use crate::settings::key::names;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Secret, Shape, keys};
use crate::template::parse_http_url;

const CLIENT_AUTHS: [(&str, ClientAuth); 2] =
    [("basic", ClientAuth::Basic), ("body", ClientAuth::Body)];

keys! { pub(crate) AUTH_KEYS:
    OAUTH2: () = Key::raw("oauth2", Shape::Table(OAUTH2_KEYS))
        .doc("Gets tokens by OAuth2's client credentials grant.");
    BEARER: Secret = Key::new("bearer", Shape::Text, bearer_token).secret()
        .doc("In place of `oauth2`: a token that does not change.");
    BASIC: Auth = Key::new("basic", Shape::Table(BASIC_KEYS), user_and_password)
        .doc("In place of `oauth2`: HTTP's Basic authentication.");
}

keys! { OAUTH2_KEYS:
    TOKEN_URL: () = Key::raw("token_url", Shape::Text).secret()
        .required("add the URL that issues tokens").doc("The URL that issues tokens.");
    CLIENT_ID: String = Key::text("client_id").required(r#"add `client_id = "${CLIENT_ID}"`"#)
        .doc("The client's id.");
    CLIENT_SECRET: String = Key::text("client_secret").secret()
        .required(r#"add `client_secret = "${CLIENT_SECRET}"`"#).doc("The client's secret.");
    SCOPE: Vec<String> = Key::texts("scope").doc("The scopes to ask for.");
    CLIENT_AUTH: ClientAuth = Key::choice("client_auth", &CLIENT_AUTHS).default("basic")
        .doc(r#"The id and secret go in a `"basic"` header, or in the `"body"`."#);
    PARAMS: Vec<(String, String)> = Key::new("params", Shape::Map(&Shape::Text), params).secret()
        .doc(r#"More parameters for the token's request, as in `{ audience = "shop" }`."#);
    TLS: () = Key::raw("tls", tls::SHAPE).doc("For `token_url`, to which a node's own `tls` does not apply.");
}

keys! { BASIC_KEYS:
    // Some services take their API key as the user.
    USER: String = Key::parsed("user", user).secret().required(r#"add `user = "NAME"`"#)
        .doc("The user's name.");
    PASSWORD: String = Key::new("password", Shape::Text, |it| it.text_or_empty()).secret()
        .doc("The user's password.");
}

pub(crate) fn read(table: &mut Table, base: &Path) -> Option<Auth> {
    table.one_of(&Vec::from_iter(names(AUTH_KEYS)), r#"add one, such as `bearer = "${TOKEN}"`"#)?;
    let token = || bearer(&BEARER.read(table)?.0).map(Auth::Fixed);
    OAUTH2
        .get(table)
        .and_then(|value| oauth2(value, base))
        .or_else(token)
        .or_else(|| BASIC.read(table))
}

fn oauth2(value: Value, base: &Path) -> Option<Auth> {
    let grant = value.settings(OAUTH2_KEYS, |table| {
        let url = TOKEN_URL.get(table).and_then(|value| match parse_http_url(&value.text()?) {
            Ok(url) if url.username().is_empty() && url.password().is_none() => Some(url),
            Ok(_) => value.invalid("take the login out of it; `client_id` is the login"),
            Err(why) => refuse_url(value, &why),
        });
        let (id, secret) = (CLIENT_ID.read(table), CLIENT_SECRET.read(table));
        let mut params = PARAMS.read(table).unwrap_or_default();
        params.extend(SCOPE.read(table).map(|scopes| ("scope".to_owned(), scopes.join(" "))));
        let client_auth = CLIENT_AUTH.read_or_default(table);
        let tls = Tls::read_for(url.as_ref()?.as_str(), table, base);
        Some(Grant { url: url?, client_id: id?, client_secret: secret?, client_auth, params, tls })
    });
    Some(Auth::OAuth2(OAuth2::shared(grant??)))
}

fn params(value: Value) -> Option<Vec<(String, String)>> {
    if !value.raw().is_table() {
        return value.mistyped(r#"a table, such as `{ audience = "shop" }`"#);
    }
    let param = |param: Value| {
        if ["grant_type", "scope", "client_id", "client_secret"].contains(&param.key) {
            param.report_key(format!("`{}` is not sent from `params`", param.key), "remove it");
        }
        Some((param.key.to_owned(), param.text()?))
    };
    Some(value.children().into_iter().filter_map(param).collect())
}

fn user_and_password(value: Value) -> Option<Auth> {
    value.settings(BASIC_KEYS, |table| {
        let password = PASSWORD.read(table).unwrap_or_default();
        Some(Auth::Fixed(basic(&USER.read(table)?, &password)))
    })?
}

fn user(name: &str) -> Result<String, String> {
    match name.contains(':') {
        true => Err("write a name without `:`, which would end it".to_owned()),
        false => Ok(name.to_owned()),
    }
}
