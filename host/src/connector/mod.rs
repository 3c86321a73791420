//! Where messages come from and go to. Each connector has a folder, and a line in a list here.

mod cache;
mod contract;
mod convert;
mod copier;
mod file;
pub(crate) mod http;
pub(crate) mod naming;
mod nats;
mod plugin;
pub(crate) mod schedule;
mod sql;
mod stdio;
#[cfg(test)]
mod tests;

pub use contract::*;
pub(crate) use copier::Copier;
pub(crate) use file::settings::{Files, GLOB_FIX, glob};
pub use file::{FileEachSink, FileSink, FileSource, OwnFiles};
pub use http::sink::{HttpSink, HttpSinkSpec, content_type};
pub use http::source::{Guard, HttpSourceSpec, Refusal};
pub use naming::{name_batch, shaped};
pub(crate) use plugin::{PluginSink, PluginSource};
pub use sql::pgoutput;
pub(crate) use stdio::settings::{Stdin, Stdout};
pub use stdio::{StdinSource, StdoutSink};

pub(crate) static SOURCES: &[&SourceType] = &[
    &file::settings::SOURCE,
    &stdio::settings::SOURCE,
    &http::source::SOURCE,
    &sql::SOURCE,
    &nats::SOURCE,
    &plugin::SOURCE,
    &schedule::SOURCE,
];

pub(crate) static LOOPERS: &[&SourceType] = &[&plugin::LOOPER, &sql::LOOPER, &http::looper::LOOPER];

pub(crate) static STAGES: &[&StageType] =
    &[&http::stage::STAGE, &sql::stage::STAGE, &convert::STAGE];

pub(crate) static SINKS: &[&SinkType] = &[
    &file::settings::SINK,
    &stdio::settings::SINK,
    &http::sink::SINK,
    &sql::SINK,
    &nats::SINK,
    &plugin::SINK,
];
