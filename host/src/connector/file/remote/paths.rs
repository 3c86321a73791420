//! The URLs of a sink's remote files.

use std::borrow::Cow;
use std::path::Path;

use jiff::Timestamp;

use crate::connector::file::has_extension;
use crate::connector::file::lifecycle::MAX_NAME_BYTES;
use crate::connector::file::path::PathTemplate;
use crate::engine::roles::Fault;
use crate::message::{Id, Message};

/// The longest key in S3.
const MAX_PATH_BYTES: usize = 1024;
/// Room for what the sink adds to a name.
const MARK_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Paths {
    /// The start of each URL, up to its path.
    pub root: String,
    pub template: PathTemplate,
}

impl Paths {
    /// The URL as the config has it.
    pub fn written(&self) -> &str {
        &self.template.written
    }

    /// The URL for `message`. No store refuses it for its length, which would look like an outage.
    pub fn fill(&self, message: Message<'_>) -> Result<Cow<'_, str>, Fault> {
        if !self.template.has_placeholders() {
            return Ok(self.template.sample().into());
        }
        let url = self.template.fill(message)?;
        if url.len() + MARK_BYTES > self.root.len() + MAX_PATH_BYTES
            || url.split('/').any(|name| name.len() + MARK_BYTES > MAX_NAME_BYTES)
        {
            let fix = "shorten the values, or put fewer in one name";
            return Err(Fault::failed(format!("the path {url} is too long: {fix}")));
        }
        Ok(url.into())
    }

    /// `None` for a URL of another server.
    pub fn path_of<'a>(&self, url: &'a str) -> Option<&'a str> {
        url.strip_prefix(&self.root)
    }

    /// A filled `url`, with the time and a random number before the template's own extension.
    pub fn unique(&self, url: &str) -> String {
        let sample = self.template.sample();
        let extension = |url: &str| Path::new(url).extension().map_or(0, |it| it.len() + 1);
        let mut start = sample.len() - extension(sample);
        if has_extension(Path::new(sample), "gz") {
            start -= extension(&sample[..start]);
        }
        let ending = &sample[start..];
        let (stem, ending) = url.strip_suffix(ending).map_or((url, ""), |stem| (stem, ending));
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%3fZ");
        format!("{stem}-{time}-{:08x}{ending}", u128::from(Id::random()) as u32)
    }
}
