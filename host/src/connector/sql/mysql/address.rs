//! A `mysql://` URL, with the `ssl-mode` and `ssl-ca` of MySQL's own clients.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::net::tls;
use crate::settings::Secret;

const DEFAULT_PORT: u16 = 3306;

const FORM: &str = "the URL is not like `mysql://USER:PASSWORD@HOST:PORT/NAME?ssl-mode=VERIFY_IDENTITY`; \
    percent-encode any punctuation in the password, and remove parameters other than `ssl-mode` and `ssl-ca`";

#[derive(Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Secret,
    pub database: String,
    /// `None` for no TLS.
    pub tls: Option<Tls>,
}

#[derive(Debug, PartialEq)]
pub struct Tls {
    /// Whether a server that offers none is refused.
    pub is_required: bool,
    pub trust: Trust,
    /// The client's own certificate, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Which certificates a server may have.
#[derive(Debug, PartialEq)]
pub enum Trust {
    Any,
    /// One for its name, from one of the system's authorities.
    System,
    /// One for its name, from an authority in this file.
    File(PathBuf),
}

impl Address {
    /// An error quotes nothing of the URL.
    pub fn parse(url: &str, base: &Path, own: Option<tls::Tls>) -> Result<Self, String> {
        let url = Url::parse(url).map_err(|_| FORM)?;
        let host = url.host_str().ok_or(FORM)?.trim_matches(['[', ']']);
        let database = url.path().strip_prefix('/').unwrap_or_default();
        // These are signs of a password that has been taken for the rest of the URL.
        if database.is_empty() || database.contains(['@', '/']) || url.fragment().is_some() {
            return Err(FORM.into());
        }
        let (mut mode, mut roots) = (None, None);
        for parameter in url.query().unwrap_or_default().split_terminator('&') {
            match parameter.split_once('=') {
                Some(("ssl-mode", value)) => mode = Some(value.to_ascii_uppercase()),
                Some(("ssl-ca", value)) => roots = Some(Trust::File(base.join(decode(value)))),
                _ => return Err(FORM.into()),
            }
        }
        if let Some(own) = &own {
            if mode.is_some() || roots.is_some() {
                return Err("`tls` takes the place of `ssl-mode` and `ssl-ca`; keep one way".into());
            }
            (mode, roots) = (Some("VERIFY_IDENTITY".to_owned()), own.ca.clone().map(Trust::File));
        }
        let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        let (is_required, trust) = match mode.as_deref() {
            Some("DISABLED") => (false, None),
            // MySQL makes itself a certificate that nobody has signed.
            None if is_local => (roots.is_some(), roots.or(Some(Trust::Any))),
            None => (roots.is_some(), roots.or(Some(Trust::System))),
            Some("PREFERRED") => (false, roots.or(Some(Trust::Any))),
            Some("REQUIRED") => (true, roots.or(Some(Trust::Any))),
            Some("VERIFY_CA" | "VERIFY_IDENTITY") => (true, roots.or(Some(Trust::System))),
            Some(_) => {
                return Err(
                    "`ssl-mode` is one of `DISABLED`, `PREFERRED`, `REQUIRED`, `VERIFY_CA` \
                            and `VERIFY_IDENTITY`"
                        .into(),
                );
            }
        };
        Ok(Self {
            host: host.to_owned(),
            port: url.port().unwrap_or(DEFAULT_PORT),
            user: decode(url.username()),
            password: Secret(decode(url.password().unwrap_or_default())),
            database: decode(database),
            tls: trust.map(|trust| Tls {
                is_required,
                trust,
                identity: own.and_then(|it| it.identity),
            }),
        })
    }
}

fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}
