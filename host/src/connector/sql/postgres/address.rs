//! A `postgres://` URL, whose `sslmode` and `sslrootcert` mean what they do to libpq.

use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use crate::net::tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Checks `url`, and returns it with a relative `sslrootcert` made to start at `base`.
pub fn resolve(url: &str, base: &Path, tls: Option<&Tls>) -> Result<String, String> {
    let (Trust::File { path, .. }, None) = (Address::parse(url, tls)?.trust, tls) else {
        return Ok(url.to_owned());
    };
    // Of two parameters with one name, the later counts.
    let path = base.join(path);
    Ok(format!(
        "{url}&sslrootcert={}",
        utf8_percent_encode(&path.to_string_lossy(), NON_ALPHANUMERIC)
    ))
}

pub struct Address {
    /// Without the parameters about TLS, which the driver knows only in part.
    pub config: Config,
    /// The ways to connect, in the order in which they are tried.
    pub modes: &'static [SslMode],
    pub trust: Trust,
}

/// Which certificates a server may have.
pub enum Trust {
    Any,
    /// One for its name, from one of the system's authorities.
    System,
    /// One that is in this file, or is signed by one that is.
    File {
        path: PathBuf,
        checks_name: bool,
    },
}

impl Address {
    /// An error quotes nothing of the URL.
    pub fn parse(url: &str, tls: Option<&Tls>) -> Result<Self, String> {
        // The driver takes all before the first `@` for the login, even a `?`.
        let host = url.find('@').unwrap_or(0);
        let (url, query) = url.split_at(url[host..].find('?').map_or(url.len(), |at| host + at));
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for parameter in query.get(1..).unwrap_or_default().split('&') {
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => {
                    roots = Some(percent_decode_str(value).decode_utf8_lossy());
                }
                _ => others.push(parameter),
            }
        }
        if let Some(tls) = tls {
            if mode.is_some() || roots.is_some() {
                return Err(
                    "`tls` takes the place of `sslmode` and `sslrootcert`; keep one way".into()
                );
            }
            (mode, roots) = (Some("verify-full"), tls.ca.as_deref().map(Path::to_string_lossy));
        }
        let modes: &[_] = match (mode, roots.as_deref()) {
            (Some("disable"), _) => &[SslMode::Disable],
            (Some("allow"), _) => &[SslMode::Disable, SslMode::Require],
            (Some("prefer"), _) => &[SslMode::Prefer, SslMode::Disable],
            (Some("require" | "verify-ca" | "verify-full"), _) | (None, Some(_)) => {
                &[SslMode::Require]
            }
            (None, None) => &[SslMode::Prefer],
            (Some(_), _) => {
                return Err("`sslmode` is one of `disable`, `allow`, `prefer`, `require`, \
                            `verify-ca` and `verify-full`"
                    .into());
            }
        };
        let checks_name = matches!(mode, None | Some("verify-full"));
        let trust = match (mode, roots.as_deref()) {
            (_, None | Some("system")) if checks_name => Trust::System,
            // Anyone can get a certificate from the system's authorities, for a name of their own.
            (_, Some("system")) | (Some("verify-ca"), None) => {
                return Err("with the system's authorities, write `sslmode=verify-full`; \
                            or name your own, as in `sslrootcert=root.crt`"
                    .into());
            }
            (Some("disable"), _) | (_, None) => Trust::Any,
            (_, Some(path)) => Trust::File { path: path.into(), checks_name },
        };
        // The driver's own errors are dropped, as they can quote a piece of the password.
        let mut config: Config = format!("{url}?{}", others.join("&")).parse().map_err(|_| {
            "the URL is not like `postgres://USER:PASSWORD@HOST:PORT/NAME?sslmode=verify-full`; \
             percent-encode any punctuation in the password, and remove unknown parameters"
        })?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("millrace");
        }
        Ok(Self { config, modes, trust })
    }
}
