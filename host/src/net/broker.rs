//! The settings by which a source or a sink reaches an AMQP or MQTT broker.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::excerpt;
use super::tls::Tls;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Secret, keys};

/// AMQP's limit on a name. MQTT's is far higher.
pub const MAX_NAME_BYTES: usize = 255;
/// MQTT's limit on any text.
pub const MAX_TEXT_BYTES: usize = u16::MAX as usize;

keys! { pub(crate) BROKER_KEYS:
    USER: String = Key::parsed("user", parse_login)
        .doc("The login's name. The URL may hold `USER:PASSWORD@` instead.");
    PASSWORD: String = Key::parsed("password", parse_login).secret().doc("The password of `user`.");
    HEARTBEAT: Duration = Key::duration("heartbeat").default("15s")
        .doc("The connection's heartbeat, or keep-alive, in whole seconds. A broker that is silent for twice as long is lost.");
}

keys! { pub(crate) PREFETCH_KEYS:
    pub(crate) PREFETCH: u16 = Key::number("prefetch", 1, u16::MAX as u64).default("2000")
        .doc("How many messages the broker may send ahead of their acknowledgement. They wait in memory.");
}

/// What a protocol's URLs look like.
pub(crate) struct Scheme {
    /// With an `s` added, it asks for TLS.
    pub name: &'static str,
    pub port: u16,
    pub tls_port: u16,
    pub takes_path: bool,
}

/// It is shown as its host and port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// Decoded, and without its first slash.
    pub path: String,
    pub login: Option<(String, Secret)>,
    pub tls: Option<Tls>,
    pub heartbeat_seconds: u16,
}

impl Broker {
    /// The table must allow `BROKER_KEYS` and `TLS_KEYS`.
    pub(crate) fn read(
        url: Value,
        scheme: &Scheme,
        table: &mut Table,
        base: &Path,
    ) -> Option<Self> {
        let tls = Tls::read(table, base);
        let heartbeat = HEARTBEAT.read_or_default(table).as_secs().max(1);
        let heartbeat = u16::try_from(heartbeat).unwrap_or(u16::MAX);
        if USER.get(table).is_none() {
            table.only_for("a `user`", PASSWORD.name());
        }
        let password = Secret(PASSWORD.read(table).unwrap_or_default());
        let login = USER.read(table).map(|user| (user, password));
        let mut broker = url.parsed(|text| {
            Self::from_url(text, scheme, tls, heartbeat).ok_or_else(|| scheme.fix())
        })?;
        if broker.login.is_some() && login.is_some() {
            return url
                .refuse("this URL has a second login", "remove it, or `user` and `password`");
        }
        broker.login = broker.login.or(login);
        Some(broker)
    }

    fn from_url(text: &str, scheme: &Scheme, tls: Option<Tls>, heartbeat: u16) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let tls = match url.scheme().strip_prefix(scheme.name)? {
            "" => tls,
            "s" => Some(tls.unwrap_or_default()),
            _ => return None,
        };
        let decode = |text| parse_login(&percent_decode_str(text).decode_utf8().ok()?).ok();
        let path = decode(url.path().strip_prefix('/').unwrap_or_default())?;
        // With a slash in it, a password would be taken for a port and a path, which errors show.
        let is_sound = !url.path().contains('@')
            && (url.query(), url.fragment()) == (None, None)
            && path.len() <= if scheme.takes_path { MAX_NAME_BYTES } else { 0 };
        let login = match (url.username(), url.password()) {
            ("", None) => None,
            (user, password) => {
                Some((decode(user)?, Secret(decode(password.unwrap_or_default())?)))
            }
        };
        let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
        let port = url.port().unwrap_or(if tls.is_some() { scheme.tls_port } else { scheme.port });
        is_sound.then_some(Self { host, port, path, login, tls, heartbeat_seconds: heartbeat })
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.tls.iter().flat_map(Tls::files)
    }

    /// The error of a connection that failed before the broker had answered.
    pub fn unreachable(&self, cause: impl fmt::Display) -> String {
        let cause = excerpt(cause.to_string().as_bytes());
        let fix = if cause.contains("fatal alert") {
            "give `tls.cert` and `tls.key` a certificate that the broker trusts"
        } else if cause.contains("certificate") {
            "name the broker's authority in `tls.ca`, and the broker as its certificate does"
        } else {
            "check the URL, that the broker runs, and whether that port has TLS"
        };
        format!("cannot connect to the broker at {self}: {cause}; {fix}")
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Scheme {
    fn fix(&self) -> String {
        let (name, path) = (self.name, if self.takes_path { "/VHOST" } else { "" });
        format!(
            "write \"{name}://HOST:PORT{path}\", or `{name}s` for TLS, with no query; \
             percent-encode a login in it, or use `user` and `password`"
        )
    }
}

fn parse_login(text: &str) -> Result<String, String> {
    (text.len() <= MAX_TEXT_BYTES && !text.contains('\0'))
        .then(|| text.to_owned())
        .ok_or_else(|| format!("use at most {MAX_TEXT_BYTES} bytes, with no NUL"))
}
