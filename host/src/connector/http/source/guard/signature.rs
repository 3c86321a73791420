//! Verifies that a request was signed with one of a source's secrets, and not long ago.

use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use jiff::Timestamp;
use ring::hmac::{self, Algorithm, Tag};
use subtle::ConstantTimeEq;

use super::scheme::Claim;
use super::{Scheme, twilio, unknown};
use crate::connector::Refusal;
use crate::connector::http::source::Head;
use crate::settings::Secret;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub scheme: Scheme,
    /// The newest is first.
    pub secrets: Vec<Secret>,
    /// How far from now a signed time may be.
    pub tolerance: Duration,
    /// The source's URL as Twilio has it, with the source's `{name}` segments.
    pub url: Option<String>,
}

impl Signature {
    pub fn verify(&self, head: &Head, body: &[u8], now: Timestamp) -> Result<(), Refusal> {
        let Claim { header, algorithm, tags, prefix, time } = self.scheme.claim(head.headers)?;
        let is_signed = |parts: [&[u8]; 2]| {
            let mut own = self.keys().map(|key| sign(algorithm, &key, &parts));
            own.any(|own| tags.iter().any(|tag| own.as_ref().ct_eq(tag).into()))
        };
        if self.scheme == Scheme::Twilio {
            return twilio::verify(self.url.as_deref(), head, body, is_signed);
        }
        if !is_signed([prefix.as_bytes(), body]) {
            return Err(unknown(format!("the signature in `{header}` does not match the body")));
        }
        let allowed = self.tolerance.as_secs();
        match time.map(|time| time.abs_diff(now.as_second())) {
            Some(seconds) if seconds > allowed => Err(unknown(format!(
                "the signature's time is {seconds}s from the host's, and `tolerance` is {allowed}s: \
                 sign it anew, or set the clock"
            ))),
            _ => Ok(()),
        }
    }

    /// The answer to the challenge with which a sender of Standard Webhooks tries an endpoint.
    /// Anyone may ask, so it is signed with a derived key, which can sign no webhook.
    pub fn answer_challenge(&self, challenge: &[u8]) -> Option<String> {
        let key = self.keys().next().filter(|_| self.scheme == Scheme::Standard)?;
        let derived = sign(hmac::HMAC_SHA256, &key, &[b"wev-v1"]);
        let answer = sign(hmac::HMAC_SHA256, derived.as_ref(), &[challenge]);
        Some(format!("v1,{}", BASE64_STANDARD.encode(answer)))
    }

    fn keys(&self) -> impl Iterator<Item = Vec<u8>> {
        self.secrets.iter().filter_map(|secret| key(&self.scheme, secret))
    }
}

/// The bytes that `secret` stands for. `None` if it is not written as the scheme's secrets are.
pub fn key(scheme: &Scheme, Secret(secret): &Secret) -> Option<Vec<u8>> {
    if *scheme != Scheme::Standard {
        return Some(secret.clone().into_bytes());
    }
    let base64 = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
    BASE64_STANDARD_NO_PAD.decode(base64).ok().filter(|key| !key.is_empty())
}

fn sign(algorithm: Algorithm, key: &[u8], parts: &[&[u8]]) -> Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(algorithm, key));
    parts.iter().for_each(|part| context.update(part));
    context.sign()
}
