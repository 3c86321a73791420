//! The client behind every connection to NATS.

use std::fmt::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Auth, Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::tls::{TRUST_FIX, Tls};
use super::{excerpt, http_client};
use crate::settings::Secret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that has missed two pings is left for another.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const RECONNECT_STEP: Duration = Duration::from_millis(50);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// How to reach NATS. It is shown as its servers' URLs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NatsSpec {
    /// With no user or password in them.
    pub servers: Vec<ServerAddr>,
    pub login: Login,
    /// With this, a server that offers no TLS is refused.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Login {
    #[default]
    Anonymous,
    Password {
        user: String,
        password: Secret,
    },
    Token(Secret),
    /// A file with a user's JWT and seed.
    Credentials(PathBuf),
}

impl Login {
    /// Whether a client that has this one can take another such for its next connection.
    pub fn can_rotate(&self) -> bool {
        matches!(self, Self::Password { .. } | Self::Token(_))
    }

    fn to_auth(&self) -> Auth {
        let mut auth = Auth::new();
        match self.clone() {
            Self::Password { user, password } => {
                (auth.username, auth.password) = (Some(user), Some(password.0));
            }
            Self::Token(token) => auth.token = Some(token.0),
            Self::Anonymous | Self::Credentials(_) => {}
        }
        auth
    }
}

impl fmt::Display for NatsSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.servers.iter().map(ServerAddr::as_url_str)).join(", "))
    }
}

/// Splits a URL into the server and any login. The error is the fix, and repeats nothing of the URL.
pub fn parse_url(text: &str) -> Result<(ServerAddr, Login), String> {
    let split = || {
        let mut url = text.trim().parse::<ServerAddr>().ok()?.into_inner();
        let is_bare = matches!(url.scheme(), "nats" | "tls")
            && url.host_str().is_some_and(|host| !host.is_empty())
            && matches!((url.path(), url.query(), url.fragment()), ("" | "/", None, None));
        let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
        let login = match (url.username(), url.password()) {
            ("", None) => Login::Anonymous,
            (token, None) => Login::Token(Secret(decode(token)?)),
            (user, Some(password)) => {
                Login::Password { user: decode(user)?, password: Secret(decode(password)?) }
            }
        };
        url.set_password(None).and(url.set_username("")).ok()?;
        ServerAddr::from_url(url).ok().filter(|_| is_bare).map(|server| (server, login))
    };
    split().ok_or_else(|| {
        r#"write a URL such as "nats://127.0.0.1:4222" or "tls://nats.example.com", with no path"#
            .to_owned()
    })
}

/// Connects to one of the servers, which know the connection as `name`. From then on the client
/// reconnects by itself, for ever. Its tasks run on the caller's runtime.
pub async fn connect(spec: &NatsSpec, name: &str) -> Result<Client, String> {
    connect_with(spec, name, Arc::new(Mutex::new(spec.login.clone()))).await
}

/// The same, where each new connection has the password or the token that `login` has by then.
pub async fn connect_with(
    spec: &NatsSpec,
    name: &str,
    login: Arc<Mutex<Login>>,
) -> Result<Client, String> {
    http_client::install_crypto();
    let client = name.to_owned();
    let options = match &spec.login {
        Login::Anonymous => ConnectOptions::new(),
        Login::Password { .. } | Login::Token(_) => ConnectOptions::with_auth_callback(move |_| {
            std::future::ready(Ok(login.lock().to_auth()))
        }),
        Login::Credentials(path) => {
            ConnectOptions::with_credentials_file(path).await.map_err(|error| {
                format!("cannot use {}: {error}; give a user's `.creds` file", path.display())
            })?
        }
    };
    let mut options = options
        .name(format!("millrace {name}"))
        .connection_timeout(CONNECT_TIMEOUT)
        .ping_interval(PING_INTERVAL)
        .max_reconnects(None)
        .reconnect_delay_callback(|attempt| {
            let failures = u32::try_from(attempt.saturating_sub(1)).unwrap_or(u32::MAX);
            RECONNECT_STEP.saturating_mul(failures).min(MAX_RECONNECT_DELAY)
        })
        .event_callback(move |event| {
            log(&client, event);
            std::future::ready(())
        });
    if let Some(Tls { ca, identity }) = spec.tls.clone() {
        options = options.require_tls(true);
        if let Some(ca) = ca {
            options = options.add_root_certificates(ca);
        }
        if let Some((certificate, key)) = identity {
            options = options.add_client_certificate(certificate, key);
        }
    }
    options.connect(&spec.servers[..]).await.map_err(|error| refusal(spec, &error))
}

fn refusal(spec: &NatsSpec, error: &ConnectError) -> String {
    let text = error.to_string();
    // What follows is advice on the library's own options.
    let cause = excerpt(text.split("; tls_server_name").next().unwrap_or_default().as_bytes());
    let fix = match error.kind() {
        ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
            "check `user` and `password`, `token` or `credentials`"
        }
        _ if cause.contains("fatal alert") => {
            "give `tls.cert` and `tls.key` a certificate that the server trusts"
        }
        _ if cause.contains("certificate") => TRUST_FIX,
        ConnectErrorKind::Tls => "check `tls`, and that the server offers it",
        _ => "check the URL, and that the server runs",
    };
    format!("cannot connect to NATS at {spec}: {cause}; {fix}")
}

fn log(client: &str, event: Event) {
    match event {
        Event::Disconnected => tracing::warn!(client, "lost NATS, and will connect again"),
        // A missing permission shows only here: the request itself gets no answer.
        Event::ServerError(error) => {
            tracing::warn!(client, "{}", excerpt(error.to_string().as_bytes()))
        }
        event => tracing::debug!(client, "NATS: {}", excerpt(event.to_string().as_bytes())),
    }
}

/// Any text as one token of a subject, or as the name of a stream or consumer. No two texts give
/// the same: each byte but letters, digits, `-` and `_` becomes `%XX`, and the empty text `%`.
pub fn token(text: &str) -> String {
    let mut token = String::from(if text.is_empty() { "%" } else { "" });
    for byte in text.bytes() {
        match is_plain(byte) {
            true => token.push(byte.into()),
            false => write!(token, "%{byte:02X}").expect("a string takes any write"),
        }
    }
    token
}

pub fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_taken_out_of_its_url() {
        let (server, login) = parse_url("nats://ada:p%40ss@example.com:4223").unwrap();
        assert_eq!(server.as_url_str(), "nats://example.com:4223");
        assert_eq!(login, Login::Password { user: "ada".into(), password: Secret("p@ss".into()) });
        assert_eq!(parse_url("tls://t0k@[::1]").unwrap().1, Login::Token(Secret("t0k".into())));
        for wrong in ["", "nats://", "ws://a", "http://a", "nats://a/orders", "nats://a:b"] {
            assert!(parse_url(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn text_becomes_one_token() {
        let tokens = ["A-1_b", "", "%", "a.b *>\r\né"].map(token);
        assert_eq!(tokens, ["A-1_b", "%", "%25", "a%2Eb%20%2A%3E%0D%0A%C3%A9"]);
    }
}
