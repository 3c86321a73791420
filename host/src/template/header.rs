//! The value of an HTTP header.

use http::HeaderValue;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::Template;
use crate::message::Message;

#[derive(Clone, Debug, PartialEq)]
pub struct HeaderTemplate(Template);

impl HeaderTemplate {
    /// `None` if its own text is not printable ASCII.
    pub fn new(template: Template) -> Option<Self> {
        header_value(&template.sample("x")).map(|_| Self(template))
    }

    pub fn fill(&self, message: Message<'_>) -> Result<HeaderValue, String> {
        let text = self.0.fill(message, escape)?;
        header_value(&text).ok_or_else(|| "it is not printable ASCII".to_owned())
    }
}

/// Headers have no escape of their own, so all but printable ASCII is percent-encoded.
fn escape(value: &str, text: &mut String) {
    text.extend(utf8_percent_encode(value, CONTROLS));
}

fn header_value(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}
