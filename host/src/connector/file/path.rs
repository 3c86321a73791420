//! The path of a sink's file, with placeholders.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use crate::engine::roles::Fault;
use crate::message::{Id, Message};
use crate::template::Template;

/// A value is cut to this many bytes, which leaves room for the rest of a name of 255.
const MAX_VALUE_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct PathTemplate {
    /// The folder that it is relative to.
    pub base: PathBuf,
    /// As the config has it.
    pub written: String,
    template: Template,
    /// The path with a plain word for each placeholder. Every filled one has its segments.
    sample: String,
}

impl PathTemplate {
    pub(crate) fn new(base: &Path, written: &str, template: Template) -> Self {
        let sample = template.sample("_");
        Self { base: base.to_owned(), written: written.to_owned(), template, sample }
    }

    pub fn has_placeholders(&self) -> bool {
        self.template.has_placeholders()
    }

    pub fn sample(&self) -> &str {
        &self.sample
    }

    /// The path for `message`, from `base`.
    pub fn fill(&self, message: Message<'_>) -> Result<String, Fault> {
        let unfilled = |cause: &str| {
            Fault::failed(format!(
                "cannot fill in `{}`: {cause}: give the message what the path needs before it \
                 comes here, or change the path",
                self.written
            ))
        };
        let path = self.template.fill(message, escape).map_err(|cause| unfilled(&cause))?;
        let mut segments = path.split('/').zip(self.sample.split('/'));
        if segments.any(|(filled, sample)| filled != sample && matches!(filled, "" | "." | "..")) {
            return Err(unfilled("a name in it would be empty, `.` or `..`"));
        }
        Ok(path)
    }
}

/// Appends `value` as part of one name, which differs for any two values.
fn escape(value: &str, path: &mut String) {
    let start = path.len();
    for (at, c) in value.char_indices() {
        if path.len() - start >= MAX_VALUE_BYTES {
            return write!(path, "%-{}", Id::of(value)).expect("a string takes any write");
        }
        let is_special = c.is_control() || r#"/\%~:*?"<>|"#.contains(c);
        if is_special || (at == 0 && c == '.') {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                write!(path, "%{byte:02X}").expect("a string takes any write");
            }
        } else {
            path.push(c);
        }
    }
}
