//! Keeps a request's credentials out of errors, since servers quote what they refuse.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::net::excerpt::{EXCERPT_BYTES, excerpt};

/// Hiding anything shorter would garble a response, and protect nothing.
const MIN_SECRET_BYTES: usize = 4;

/// A part of a URL's path this long is taken for a token, as many webhooks have one there.
const PATH_TOKEN_BYTES: usize = 16;

/// The request as it was filled in, as a message too can bring a token.
pub struct Secrets<'a> {
    pub url: &'a Url,
    pub headers: &'a HeaderMap,
}

impl Secrets<'_> {
    /// The start of `text`, with the secrets starred out.
    pub fn quote(&self, text: &[u8]) -> String {
        let mut hidden = text[..text.len().min(EXCERPT_BYTES + 1)].to_vec();
        for secret in self.candidates() {
            let reach = &text[..text.len().min(EXCERPT_BYTES + secret.len())];
            for at in memchr::memmem::find_iter(reach, &secret) {
                hidden.iter_mut().skip(at).take(secret.len()).for_each(|byte| *byte = b'*');
            }
        }
        excerpt(&hidden)
    }

    /// Each piece of the URL and headers that may be a credential, as it is sent and as it is meant.
    fn candidates(&self) -> Vec<Vec<u8>> {
        let Self { url, headers } = self;
        let decode = |text: &str| percent_decode_str(text).collect::<Vec<u8>>();
        let login = [url.username(), url.password().unwrap_or_default()];
        let query = url.query().unwrap_or_default().split('&');
        let query = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let path = url.path().split('/').filter(|part| part.len() >= PATH_TOKEN_BYTES);
        let values = || headers.values().flat_map(|value| str::from_utf8(value.as_bytes()));
        let basic_logins = Vec::from_iter(values().filter_map(basic_login));
        let basic_parts = basic_logins.iter().flat_map(|login| login.splitn(2, ':'));
        let words = values().flat_map(|value| value.split([' ', ',', ';', '=', '"']));
        let pieces = login.into_iter().chain(query).chain(path).chain(words).chain(basic_parts);
        let basic = BASE64_STANDARD.encode(login.map(decode).join(&b':'));
        let forms = pieces
            .flat_map(|piece| [piece.into(), decode(piece), piece.replace('/', "\\/").into()]);
        forms.chain([basic.into()]).filter(|secret| secret.len() >= MIN_SECRET_BYTES).collect()
    }
}

/// The `USER:PASSWORD` of a header's value, if that is a Basic login.
fn basic_login(value: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok()?).ok()
}
