//! The logins of `[auth.NAME]`.

mod oauth2;
pub(crate) mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;

use self::oauth2::OAuth2;

/// A config's logins by name. One that has a mistake is `None`.
pub(crate) type Logins = BTreeMap<String, Option<Auth>>;

/// Equal settings give equal values, so a reload restarts a node only if its login has changed.
#[derive(Clone, Debug, PartialEq)]
pub enum Auth {
    /// The `Authorization` header.
    Fixed(HeaderValue),
    OAuth2(Arc<OAuth2>),
}

/// The header for a token, unless that cannot stand in one.
fn bearer(token: &str) -> Option<HeaderValue> {
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_token.then(|| sensitive(format!("Bearer {token}")))
}

fn basic(user: &str, password: &str) -> HeaderValue {
    sensitive(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

/// `Debug` does not show such a value.
fn sensitive(text: String) -> HeaderValue {
    let mut value = HeaderValue::try_from(text).expect("printable ASCII can stand in a header");
    value.set_sensitive(true);
    value
}
