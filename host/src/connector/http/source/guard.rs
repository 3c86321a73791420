//! Who may send to an HTTP source.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

use super::Refusal;
use crate::settings::Secret;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    /// Any program on this machine, but no page in a browser there.
    Local,
    Anyone,
    Token(Secret),
    /// `header` holds the HMAC-SHA256 of the body.
    Hmac {
        header: String,
        secret: Secret,
    },
}

impl Guard {
    /// Refuses what it can before the body is read.
    pub fn check_head(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        match self {
            Self::Local if headers.contains_key(header::ORIGIN) => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "a web page cannot send to a source that has no `token` or `hmac`",
            )),
            Self::Local | Self::Anyone => Ok(()),
            Self::Token(Secret(token)) => {
                let given = text(headers, header::AUTHORIZATION.as_str()).split_once(' ');
                let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
                // Digests have one length, so the time says nothing of the token's either.
                let [given, wanted] = [given.map_or("", |(_, given)| given.trim()), token]
                    .map(|token| digest::digest(&digest::SHA256, token.as_bytes()));
                bool::from(given.as_ref().ct_eq(wanted.as_ref())).then_some(()).ok_or_else(|| {
                    unknown("send the source's token as `Authorization: Bearer TOKEN`")
                })
            }
            Self::Hmac { header, .. } => signature(headers, header).map(drop),
        }
    }

    pub fn check_body(&self, headers: &HeaderMap, body: &[u8]) -> Result<(), Refusal> {
        let Self::Hmac { header, secret: Secret(secret) } = self else { return Ok(()) };
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        hmac::verify(&key, body, &signature(headers, header)?)
            .map_err(|_| unknown(format!("the signature in `{header}` does not match the body")))
    }
}

fn unknown(cause: impl ToString) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, cause)
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map(HeaderValue::to_str).and_then(Result::ok).unwrap_or_default()
}

fn signature(headers: &HeaderMap, name: &str) -> Result<Vec<u8>, Refusal> {
    let text = text(headers, name);
    let text = text.strip_prefix("sha256=").unwrap_or(text);
    let bytes = hex::decode(text).ok().or_else(|| BASE64_STANDARD.decode(text).ok());
    bytes.filter(|bytes| bytes.len() == digest::SHA256_OUTPUT_LEN).ok_or_else(|| {
        unknown(format!("send the HMAC-SHA256 of the body in `{name}`, as hex or base64"))
    })
}
