//! An HTTP URL, with placeholders in its path and query.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use reqwest::Url;

use super::Template;
use crate::message::Message;

/// All but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Neither its errors nor `Debug` show more than its scheme, host and port.
#[derive(Clone, PartialEq)]
pub struct UrlTemplate {
    template: Template,
    /// The URL with a harmless value for each placeholder. Every filled one has its shape.
    sample: Url,
}

impl UrlTemplate {
    pub fn new(template: Template) -> Result<Self, String> {
        if template.has_placeholders() && !ends_authority(&template.prefix) {
            return Err("it must begin with a scheme and a host, and a placeholder can stand \
                        only in its path or query"
                .to_owned());
        }
        Ok(Self { sample: parse_http_url(&template.sample("x"))?, template })
    }

    pub fn has_login(&self) -> bool {
        !self.sample.username().is_empty() || self.sample.password().is_some()
    }

    /// Its origin and path, which can hold a secret.
    pub(crate) fn resource(&self) -> String {
        self.origin() + self.sample.path()
    }

    /// Its scheme, host and port.
    pub fn origin(&self) -> String {
        self.sample.origin().ascii_serialization()
    }

    pub fn fill(&self, message: Message<'_>) -> Result<Url, String> {
        if !self.template.has_placeholders() {
            return Ok(self.sample.clone());
        }
        let escape = |value: &str, text: &mut String| text.extend(url_escaped(value));
        let url = parse(&self.template.fill(message, escape)?)?;
        // No escape protects `.` or `..`. Parsing resolves them, which leaves another shape.
        if !empty_segments(&url).eq(empty_segments(&self.sample)) {
            return Err("a segment of its path would be empty, `.` or `..`".to_owned());
        }
        Ok(url)
    }
}

impl fmt::Debug for UrlTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UrlTemplate").field(&self.origin()).field(&self.template).finish()
    }
}

/// `value`, fit to stand anywhere in a URL or a form.
pub(crate) fn url_escaped(value: &str) -> PercentEncode<'_> {
    utf8_percent_encode(value, ESCAPED)
}

/// The error repeats none of `text`.
pub(crate) fn parse_http_url(text: &str) -> Result<Url, String> {
    let url = Some(parse(text)?).filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "it must begin with `http://` or `https://`".to_owned())
}

fn parse(text: &str) -> Result<Url, String> {
    Url::parse(text).map_err(|error| error.to_string())
}

/// Whether what follows `prefix` can no longer change the login, host or port.
fn ends_authority(prefix: &str) -> bool {
    // A letter alone can leave a host as it is: `0` and `0x` are one address.
    match (parse(prefix), parse(&format!("{prefix}x@x"))) {
        (Ok(url), Ok(longer)) => url.authority() == longer.authority(),
        _ => false,
    }
}

/// For each segment of the path, whether it is empty.
fn empty_segments(url: &Url) -> impl Iterator<Item = bool> {
    url.path().split('/').map(str::is_empty)
}
