//! Quantities as users write them. Each error says what to write, and never repeats the text.

use std::time::Duration;

use encoding_rs::Encoding;
use jiff::SpanRelativeTo;
use jiff::fmt::friendly::SpanParser;

use crate::engine::settings::Rate;

/// Far beyond real use, and far short of overflowing a time.
const MAX_DAYS: u64 = 36_500;

/// Reads a duration such as `100ms`, `15m`, `1h30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = SpanParser::new()
        .parse_span(text.trim())
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| r#"write a duration with its unit, such as "100ms", "30s", "15m" or "7d""#)?;
    if duration > Duration::from_secs(MAX_DAYS * 24 * 3600) {
        return Err(format!(r#"write a duration of at most "{MAX_DAYS}d""#));
    }
    Ok(duration)
}

/// Reads a duration that the host's clock, which counts milliseconds, can tell from none.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|duration| duration.as_millis() > 0)
        .ok_or_else(|| r#"write a duration of at least "1ms""#.to_owned())
}

/// Reads a number of bytes, such as `4096`, `500kB` or `256MiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    // The parser saturates, so the largest value stands for an overflow.
    let size = text.parse::<bytesize::ByteSize>().ok().filter(|size| size.as_u64() < u64::MAX);
    size.map(|size| size.as_u64())
        .ok_or_else(|| r#"write a size such as "500kB" or "256MiB""#.to_owned())
}

pub(crate) fn parse_rate(text: &str) -> Result<Rate, String> {
    let rate = || {
        let (count, period) = text.split_once('/')?;
        let period = period.trim();
        let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        Some(Rate {
            count: count.trim().parse().ok().filter(|count| *count > 0)?,
            period: parse_interval(&format!("{one}{period}")).ok()?,
        })
    };
    rate().ok_or_else(|| r#"write a rate such as "20/s", "100/m" or "5/10s""#.to_owned())
}

pub(crate) fn parse_delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(r#"write "tab", or one ASCII character that is not a quote or line break"#.into()),
    }
}

pub(crate) fn parse_encoding(text: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(text.as_bytes()).ok_or_else(|| {
        r#"name an encoding such as "utf-8", "windows-1252", "utf-16le" or "shift_jis""#.to_owned()
    })
}

/// Refuses a URL such as `s3://bucket/a.csv`, which as a path would name a local folder `s3:`.
pub(crate) fn check_local_path(text: &str) -> Result<(), String> {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    match text.split_once("://") {
        Some((scheme, _)) if is_scheme(scheme) => Err(format!(
            "write a local path, since `{scheme}://` cannot be reached as a file; a folder that is \
             really called `{scheme}:` is `./{scheme}:/`"
        )),
        _ => Ok(()),
    }
}
