//! The settings of file sources and sinks whose `file` is a URL.

use std::path::Path;
use std::time::Duration;

use super::batches::BatchSink;
use super::claims::Claims;
use super::each::EachSink;
use super::globs::Globs;
use super::paths::Paths;
pub(in crate::connector::file) use super::server::SERVER_KEYS;
use super::server::{S3, S3_SCHEME, SFTP, SFTP_SCHEME, Server, split};
use super::source::RemoteSource;
use super::tracker::Tracker;
use crate::codec::{FileType, Reading, Rules, Writing};
use crate::connector::file::lifecycle::Disposals;
use crate::connector::file::path::PathTemplate;
use crate::connector::file::settings::{GLOB_FIX, disposals, glob};
use crate::connector::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, ReadCx, Resource, SinkCaps, SinkConfig,
    SinkCx, SourceCaps, SourceConfig, SourceCx,
};
use crate::engine::roles::{Handler, Source};
use crate::engine::settings::Batching;
use crate::settings::common::BATCH;
use crate::settings::distinct;
use crate::settings::value::{Table, Value};
use crate::template::Piece;

/// For a sink without `batch` whose messages share files. Each file costs a request, and its readers more.
const DEFAULT_BATCH: Batching =
    Batching { count: 100_000, bytes: 16 << 20, time: Duration::from_secs(10) };

const ONE_SERVER: &str = "keep to the bucket or server of the first URL in `file`, spelt the same";

/// It reports nothing, as the value is read again.
pub fn is_url(value: Value) -> bool {
    let pieces = value.document.substitute(value.written()).unwrap_or_default();
    let text = String::from_iter(pieces.iter().map(Piece::as_str));
    text.starts_with(S3_SCHEME) || text.starts_with(SFTP_SCHEME)
}

/// Refuses the keys that are not for `url`, or without one, for a local file.
pub fn refuse_keys(table: &mut Table, url: Option<&str>) {
    for (scheme, key) in [(S3_SCHEME, S3.name()), (S3_SCHEME, "tls"), (SFTP_SCHEME, SFTP.name())] {
        if !url.is_some_and(|url| url.starts_with(scheme)) {
            table.only_for(&format!("an `{scheme}` file"), key);
        }
    }
}

/// The server of the `url` that `value` has.
fn server(url: &str, value: Value, table: &mut Table, cx: &ReadCx) -> Option<Server> {
    refuse_keys(table, Some(url));
    let Some((root, _)) = split(url) else {
        return value.invalid("add a path after the bucket or the server, as in `/in/*.csv`");
    };
    Server::read(root, value, table, cx.base)
}

/// `url`, which `value` has, if its path is one that every store takes.
fn on_server(server: &Server, url: String, value: Value) -> Option<String> {
    let Some(path) = url.strip_prefix(&server.root) else { return value.invalid(ONE_SERVER) };
    let is_odd = |name: &str| matches!(name, "" | "." | "..") || name.contains(char::is_control);
    match path.split_terminator('/').any(is_odd) {
        true => value.invalid("write the path without `//`, `.`, `..` or control characters"),
        false => Some(url),
    }
}

#[derive(Debug, PartialEq)]
struct RemoteFiles {
    server: Server,
    globs: Vec<String>,
    reading: Reading,
    disposals: Disposals,
}

pub fn source(value: Value, table: &mut Table, cx: &ReadCx) -> Option<Input> {
    let reading = Reading::read(table, None);
    let first = value.items().into_iter().find(|it| is_url(*it))?;
    let url = first.text()?;
    let server = server(&url, first, table, cx)?;
    let globs = distinct(value.items(), |item| {
        let url = on_server(&server, item.text()?, item)?;
        if glob(&url[server.root.len()..]).is_ok() { Some(url) } else { item.invalid(GLOB_FIX) }
    });
    let disposals = disposals(table, |folder| {
        let text = folder.text()?;
        let url = if text.contains("://") { text } else { server.resolve(&text, &url) };
        Some(on_server(&server, url, folder)?.into())
    });
    Some(Input::new(RemoteFiles { server, globs, reading, disposals }))
}

impl SourceConfig for RemoteFiles {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: None,
            holds_deadlines: true,
            remember: None,
            across_hosts: AcrossHosts::Same,
            conveyor_key: ConveyorKey::Read,
            applies_each: false,
            checked_by_building: true,
        }
    }

    /// URLs are compared as paths are, by which `host check` finds what overlaps.
    fn resources(&self) -> Vec<Resource<'_>> {
        let read = Resource::ReadFiles { base: Path::new(""), globs: &self.globs };
        let credentials = self.server.credential_files().into_iter().map(Resource::Credential);
        [read].into_iter().chain(self.disposals.resources()).chain(credentials).collect()
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(self.globs.clone())
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        let Self { server, globs, reading, disposals } = self;
        let (rules, globs) = (
            Rules::new(reading, cx.naming),
            Globs::new(&server.root, globs, cx.own_files.paths())?,
        );
        let tracker = Tracker::new(cx.node, rules, globs, cx.watches, server.settle());
        Ok(Box::new(RemoteSource::new(server.store()?, tracker, Claims::new(disposals.clone()))))
    }

    fn reading(&self) -> Option<&Reading> {
        Some(&self.reading)
    }
}

#[derive(Debug, PartialEq)]
struct RemoteDestination {
    server: Server,
    paths: Paths,
    writing: Writing,
    /// `None` for a file for each message.
    batch: Option<Batching>,
}

/// With `is_shared`, the messages that have one path share files.
pub fn sink(
    value: Value,
    table: &mut Table,
    (template, writing): (PathTemplate, Writing),
    is_shared: bool,
    cx: &ReadCx,
) -> Option<Destination> {
    let batch = is_shared.then(|| BATCH.read(table).unwrap_or(DEFAULT_BATCH));
    if split(&template.written).is_some_and(|(root, _)| root.contains(['{', '}'])) {
        return value.invalid("put placeholders only in the path, after the bucket or the server");
    }
    let server = server(&template.written, value, table, cx)?;
    on_server(&server, template.sample().to_owned(), value)?;
    let paths = Paths { root: server.root.clone(), template };
    Some(Destination::new(RemoteDestination { server, paths, writing, batch }))
}

impl SinkConfig for RemoteDestination {
    fn caps(&self) -> SinkCaps {
        let (delivery, one_worker) = match self.batch {
            Some(_) => (Delivery::Bulk, "its messages share files"),
            None => (Delivery::Pipelined, "that one writes many files at once"),
        };
        SinkCaps { delivery, batch: self.batch, one_worker: Some(one_worker) }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        let written = Resource::WriteFiles { base: Path::new(""), template: self.paths.written() };
        let credentials = self.server.credential_files().into_iter().map(Resource::Credential);
        [written].into_iter().chain(credentials).collect()
    }

    fn build(&self, _: &SinkCx) -> Result<Box<dyn Handler>, String> {
        let (store, paths) = (self.server.store()?, self.paths.clone());
        let file_type = FileType::of(Path::new(paths.template.sample()), &self.writing);
        Ok(match self.batch {
            Some(batch) => Box::new(BatchSink::new(store, paths, file_type, batch.bytes)),
            None => Box::new(EachSink { store, paths, file_type }),
        })
    }
}
