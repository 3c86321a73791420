//! Who may send to an HTTP source.

mod scheme;
pub(super) mod settings;
mod signature;
#[cfg(test)]
mod tests;
mod twilio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

pub use self::scheme::Scheme;
pub use self::signature::Signature;
use super::Refusal;
use crate::settings::Secret;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    /// Any program on this machine, but no page in a browser there.
    Local,
    Anyone,
    /// Any of `tokens`, alone in `header`, or else as a bearer token.
    Token {
        header: Option<String>,
        tokens: Vec<Secret>,
    },
    /// Any of these, each as `USER:PASSWORD`.
    Basic(Vec<Secret>),
    Hmac(Signature),
}

impl Guard {
    /// Refuses what it can before the body is read. A signature has yet to be verified.
    pub fn check_head(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        match self {
            Self::Local if is_from_a_page(headers) => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "a web page cannot send to a source that has no `token` or `hmac`",
            )),
            Self::Local | Self::Anyone => Ok(()),
            Self::Token { header: Some(name), tokens } => {
                let fix = || format!("send the source's token in `{name}`");
                require(text(headers, name).as_bytes(), tokens, fix)
            }
            Self::Token { header: None, tokens } => {
                let fix = || "send the source's token as `Authorization: Bearer TOKEN`".into();
                require(authorization(headers, "bearer").as_bytes(), tokens, fix)
            }
            Self::Basic(logins) => {
                let given = BASE64_STANDARD.decode(authorization(headers, "basic"));
                let fix = || "send the source's user and password, as Basic authentication".into();
                require(&given.unwrap_or_default(), logins, fix)
            }
            Self::Hmac(signature) => signature.scheme.claim(headers).map(drop),
        }
    }

    pub fn signature(&self) -> Option<&Signature> {
        if let Self::Hmac(signature) = self { Some(signature) } else { None }
    }

    pub fn scheme(&self) -> Option<&Scheme> {
        Some(&self.signature()?.scheme)
    }

    /// The `WWW-Authenticate` of a 401. Some senders log in only once they are asked to.
    pub fn challenge(&self) -> &'static str {
        match self {
            Self::Basic(_) => r#"Basic realm="webhook", charset="UTF-8""#,
            _ => "Bearer",
        }
    }

    /// Whether the header `name` says who the sender is, so that it must not be kept.
    pub fn is_credential(&self, name: &str) -> bool {
        let own = match self {
            Self::Token { header, .. } => header.as_deref(),
            Self::Hmac(Signature { scheme: Scheme::Header(header), .. }) => Some(&**header),
            _ => None,
        };
        let common = ["authorization", "proxy-authorization", "cookie"];
        let mut all = common.into_iter().chain(scheme::signature_headers()).chain(own);
        all.any(|it| it.eq_ignore_ascii_case(name))
    }
}

/// A browser leaves `Origin` out of a GET for an image, but still says which site is behind it.
fn is_from_a_page(headers: &HeaderMap) -> bool {
    headers.contains_key(header::ORIGIN)
        || headers.get("sec-fetch-site").is_some_and(|site| site != "none")
}

/// What `Authorization` has after `scheme`. It is empty for any other scheme.
fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> &'a str {
    let given = text(headers, header::AUTHORIZATION.as_str()).split_once(' ');
    given.filter(|(name, _)| name.eq_ignore_ascii_case(scheme)).map_or("", |(_, rest)| rest.trim())
}

fn require(given: &[u8], secrets: &[Secret], fix: impl Fn() -> String) -> Result<(), Refusal> {
    // Digests have one length, so the time says nothing of a secret's either.
    let given = digest(&SHA256, given);
    let is_given =
        |Secret(it): &Secret| digest(&SHA256, it.as_bytes()).as_ref().ct_eq(given.as_ref()).into();
    if secrets.iter().any(is_given) { Ok(()) } else { Err(unknown(fix())) }
}

fn unknown(cause: impl ToString) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, cause)
}

/// A header's value. It is empty if the header is missing, or is not ASCII.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map(HeaderValue::to_str).and_then(Result::ok).unwrap_or_default()
}
