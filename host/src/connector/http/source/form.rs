//! Forms and queries, which are encoded alike.

use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode;

use super::Refusal;
use crate::codec::form::to_json;
use crate::connector::http::body::has_type;

/// A field takes some memory however short it is, and a stranger's form is read to verify it.
const MAX_FIELDS: usize = 10_000;

/// curl and others call any body a form unless they are told its type, so JSON, XML and other text
/// with that type are not taken for one.
pub fn is_form(headers: &HeaderMap, body: &[u8]) -> bool {
    let body = body.trim_ascii();
    has_type(headers, &["application/x-www-form-urlencoded"])
        && !matches!(body.first(), Some(b'{' | b'[' | b'"' | b'<'))
        && body.contains(&b'=')
        && !body.contains(&b'\n')
}

pub fn fields(form: &[u8]) -> Result<Vec<(String, String)>, Refusal> {
    check_size(form)?;
    serde_html_form::from_bytes(form).map_err(|why| Refusal::bad(format!("not a form: {why}")))
}

/// The form as a JSON object. `None` if its text is not UTF-8, and so would be altered.
pub fn object(form: &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
    check_size(form)?;
    Ok(percent_decode(form).decode_utf8().is_ok().then(|| to_json(form.trim_ascii())))
}

fn check_size(form: &[u8]) -> Result<(), Refusal> {
    if memchr::memchr_iter(b'&', form).nth(MAX_FIELDS - 1).is_some() {
        let cause = format!("a form or a query has at most {MAX_FIELDS} fields");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    Ok(())
}
