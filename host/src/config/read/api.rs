//! The settings of the API: where it listens, and who may call it.

use std::net::SocketAddr;
use std::path::Path;

use crate::config::Tokens;
use crate::net::tls::{SERVER_TLS_KEYS, ServerTls};
use crate::settings::common::bearer_token;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Secret, Shape, keys};

const PROXY: &str = "proxy";

static TLS_SHAPE: Shape = Shape::Either(&[Shape::Word(PROXY), Shape::Table(SERVER_TLS_KEYS)]);

keys! { pub(super) API_KEYS:
    TLS: () = Key::raw("tls", TLS_SHAPE).unset("plain HTTP, on loopback only")
        .doc(r#"The API's [certificate](production.md#tls), or `"proxy"` if a proxy before it has TLS."#);
    TOKENS: () = Key::raw("tokens", Shape::Table(ROLE_KEYS))
        .doc("Tokens that [open less](production.md#tokens) than `token` does.");
}

keys! { ROLE_KEYS:
    READ: Secret = Key::new("read", Shape::Text, bearer_token).secret()
        .doc("It looks at everything but the whole store, and changes nothing.");
    METRICS: Secret = Key::new("metrics", Shape::Text, bearer_token).secret()
        .doc("It opens only `/metrics`.");
}

pub(super) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| r#"write an IP address and a port, such as "127.0.0.1:8640""#.into())
}

/// `listen` is that setting, with its address.
pub(super) fn tls(
    root: &Table,
    listen: Option<(Value, SocketAddr)>,
    base: &Path,
) -> Option<ServerTls> {
    let Some(value) = TLS.get(root) else {
        let (listen, _) =
            listen.filter(|(_, address)| !address.ip().to_canonical().is_loopback())?;
        return listen.refuse(
            "without TLS, the API's tokens would cross the network in the clear",
            r#"add `tls = { cert = "tls.crt", key = "tls.key" }`, or `tls = "proxy"` if a proxy has TLS, or listen on 127.0.0.1"#,
        );
    };
    match value.raw().as_str() {
        Some(PROXY) => None,
        Some(_) => value.invalid(r#"write `{ cert = "tls.crt", key = "tls.key" }`, or "proxy""#),
        None => ServerTls::read(value, base),
    }
}

/// One token in two roles would have the greater, whatever its holder was meant to have.
pub(super) fn tokens(root: &Table, admin: Option<&Secret>) -> Tokens {
    let read = |table: &mut Table| {
        let tokens = Tokens { read: READ.read(table), metrics: METRICS.read(table) };
        let mut earlier = Vec::from_iter(admin);
        for (key, token) in [(&READ, &tokens.read), (&METRICS, &tokens.metrics)] {
            if let Some((value, token)) = key.get(table).zip(token.as_ref()) {
                if earlier.contains(&token) {
                    value.report("another role has the same token", "give each role its own");
                }
                earlier.push(token);
            }
        }
        tokens
    };
    TOKENS.get(root).and_then(|value| value.settings(ROLE_KEYS, read)).unwrap_or_default()
}
