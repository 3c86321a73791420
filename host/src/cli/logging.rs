//! The log, as text or as JSON.

use std::fmt::Debug;
use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};

use super::terminal::{Stderr, printable};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

/// Whether standard error is for a program, which then gets nothing but the log's lines.
pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

/// Logs at `info`, or as `HOST_LOG` says.
pub fn start(format: Format) {
    FORMAT.get_or_init(|| format);
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .with_env_var("HOST_LOG")
        .from_env_lossy();
    // These libraries would repeat their nodes' errors, and their traces can hold a secret.
    let silenced = ["async_nats", "lapin", "object_store", "russh", "wasmtime"];
    let filter = silenced.iter().fold(filter, |filter, it| {
        filter.add_directive(format!("{it}=off").parse().expect("the directive is valid"))
    });
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Stderr).with_target(false);
    // An error can quote a message, and must neither forge a line nor drive the terminal.
    let field = |out: &mut Writer<'_>, field: &Field, value: &dyn Debug| {
        let value = printable(&format!("{value:?}"));
        match field.name() {
            "message" => write!(out, "{value}"),
            name => write!(out, "{name}={value}"),
        }
    };
    match format {
        Format::Text => log
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .fmt_fields(debug_fn(field).delimited(" "))
            .init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
}
