use std::time::Duration;

/// What a plugin or a jq expression may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// For each instance.
    pub memory: usize,
    /// For each call, sleeping included.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 256 << 20, time: Duration::from_secs(10) }
    }
}
