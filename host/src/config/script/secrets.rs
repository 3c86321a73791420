//! What a test's report must not show of a request.

use std::cmp::Reverse;

use crate::template::url_escaped;

/// Hiding anything shorter would garble a report, and protect nothing.
const MIN_VARIABLE_BYTES: usize = 4;
/// A variable can hold a whole URL, of which a report shows only a part.
const MIN_VARIABLE_WORD_BYTES: usize = 8;
/// A word of the config that is this long and has a digit is taken for a token.
const MIN_TOKEN_BYTES: usize = 16;

/// A header or a parameter of a URL whose name has one of these holds a credential.
const CREDENTIAL_NAMES: [&str; 7] = ["auth", "cookie", "key", "pass", "secret", "sig", "token"];

/// Longest first, so that no part of one is left by a shorter.
pub struct Secrets(Vec<String>);

impl Secrets {
    const STARS: &str = "***";

    /// `variables` are the values of those that the config or its tests read.
    pub(super) fn new(config: &str, variables: &[String]) -> Self {
        let tokens = words(config)
            .filter(|word| word.len() >= MIN_TOKEN_BYTES && word.contains(char::is_numeric));
        let whole =
            variables.iter().map(String::as_str).filter(|it| it.len() >= MIN_VARIABLE_BYTES);
        let parts = variables.iter().flat_map(|value| words(value));
        let parts = parts.filter(|word| word.len() >= MIN_VARIABLE_WORD_BYTES);
        let forms = |secret: &str| [secret.to_owned(), url_escaped(secret).to_string()];
        let mut secrets = Vec::from_iter(tokens.chain(whole).chain(parts).flat_map(forms));
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, Self::STARS))
    }

    /// The value of the header or the URL's parameter `name`.
    pub fn hide_named(&self, name: &str, value: &str) -> String {
        let name = name.to_ascii_lowercase();
        let is_credential = CREDENTIAL_NAMES.iter().any(|word| name.contains(word));
        if is_credential { Self::STARS.into() } else { self.hide(value) }
    }

    pub fn hide_in_url(&self, url: &str) -> String {
        let url = self.hide(url);
        let Some((path, query)) = url.split_once('?') else { return url };
        let pairs = query.split('&').map(|pair| match pair.split_once('=') {
            Some((name, value)) => format!("{name}={}", self.hide_named(name, value)),
            None => pair.to_owned(),
        });
        format!("{path}?{}", Vec::from_iter(pairs).join("&"))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_' && it != '-')
}
