//! Outside text, made fit to stand in an error.

/// The most of it that is kept.
pub const EXCERPT_BYTES: usize = 512;

/// The start of `bytes`, on one line.
pub fn excerpt(bytes: &[u8]) -> String {
    let kept = String::from_utf8_lossy(&bytes[..bytes.len().min(EXCERPT_BYTES)]);
    let cut = if bytes.len() > EXCERPT_BYTES { "…" } else { "" };
    kept.replace(char::is_control, " ").trim().to_owned() + cut
}
