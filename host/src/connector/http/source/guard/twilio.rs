//! Twilio signs the URL that it called and a form's fields, and not the body's bytes.

use std::collections::BTreeSet;

use http::{HeaderMap, Uri, header};
use ring::digest::{SHA256, digest};
use ring::hmac::{self, Algorithm};

use super::scheme::items;
use super::{text, unknown};
use crate::connector::Refusal;
use crate::connector::http::source::{Head, form};

const SETTINGS: &str = "X-Twilio-Webhooks-Signature-Settings";

pub fn algorithm(headers: &HeaderMap) -> Result<Algorithm, Refusal> {
    let name = items(text(headers, SETTINGS), ',', "algorithm=").next();
    match name.map(str::to_ascii_uppercase).as_deref() {
        None | Some("" | "HMAC_SHA1") => Ok(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
        Some("HMAC_SHA256") => Ok(hmac::HMAC_SHA256),
        Some(_) => Err(unknown(format!("`{SETTINGS}` must name HMAC_SHA1 or HMAC_SHA256"))),
    }
}

pub fn verify(
    configured: Option<&str>,
    head: &Head,
    body: &[u8],
    is_signed: impl Fn([&[u8]; 2]) -> bool,
) -> Result<(), Refusal> {
    let fields = match head.parameter("bodySHA256") {
        // A body that is no form is signed by way of the URL.
        Some(hash) if hash == hex::encode(digest(&SHA256, body)) => String::new(),
        Some(_) => return Err(unknown("`bodySHA256` does not match the body")),
        None => {
            BTreeSet::from_iter(form::fields(body)?).into_iter().flat_map(<[_; 2]>::from).collect()
        }
    };
    let (host, path) = (text(head.headers, header::HOST.as_str()), head.uri.path());
    let urls = match configured {
        Some(url) => vec![head.fill(url)],
        // Nothing says whether TLS ended at a proxy.
        None => vec![format!("https://{host}{path}"), format!("http://{host}{path}")],
    };
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut spellings = urls.iter().filter_map(|url| without_and_with_port(url)).flatten();
    if spellings.any(|url| is_signed([(url + &query).as_bytes(), fields.as_bytes()])) {
        return Ok(());
    }
    Err(unknown(
        "the signature in `X-Twilio-Signature` does not match the URL and fields: check the \
         secret, and that `hmac.url` is the URL that Twilio calls",
    ))
}

/// Some of Twilio's products sign the port, and some do not.
fn without_and_with_port(url: &str) -> Option<[String; 2]> {
    let uri: Uri = url.parse().ok()?;
    let (scheme, host) = (uri.scheme_str()?, uri.host()?);
    let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    let (_, path) = url.split_once(&format!("://{}", uri.authority()?))?;
    Some([format!("{scheme}://{host}{path}"), format!("{scheme}://{host}:{port}{path}")])
}
