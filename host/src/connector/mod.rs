//! Files and standard streams, and the formats that they hold.

mod file;
mod format;
mod naming;
mod stdio;
#[cfg(test)]
mod tests;

pub use file::{FileEachSink, FileSink, FileSource, OwnFiles};
pub use naming::name_batch;
pub use stdio::{StdinSource, StdoutSink};
