//! The settings of file sources and sinks.

use std::path::{Path, PathBuf};

use super::by_path::FilesByPathSink;
use super::lifecycle::{Disposal, Disposals};
use super::path::PathTemplate;
use super::remote::settings::{self as remote, SERVER_KEYS};
use super::{FileEachSink, FileSink, FileSource};
use crate::codec::{FileType, READING_KEYS, Reading, WRITING_KEYS, Writing};
use crate::connector::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, ReadCx, Resource, SinkCaps, SinkConfig,
    SinkCx, SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
};
use crate::engine::roles::{Handler, Source};
use crate::net::tls::TLS_KEYS;
use crate::settings::common::{BATCH, BATCH_KEYS};
use crate::settings::units::check_local_path;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, distinct, keys};
use crate::template::{Piece, Template};

pub(crate) const GLOB_FIX: &str = "write a path or a glob, with each `[` and `{` closed";

pub(crate) static SOURCE: SourceType = SourceType {
    named_by: SOURCE_NAME,
    keys: &[READING_KEYS, SOURCE_KEYS, SERVER_KEYS, TLS_KEYS],
    read: source,
};
pub(crate) static SINK: SinkType = SinkType {
    named_by: SINK_NAME,
    keys: &[SINK_KEYS, WRITING_KEYS, BATCH_KEYS, SERVER_KEYS, TLS_KEYS],
    read: sink,
};

keys! { SOURCE_NAME:
    GLOBS: () = Key::raw("file", Shape::TEXTS).doc("Paths or globs to [read and watch](files.md): local ones, or URLs on one [S3](s3.md) or [SFTP](sftp.md) server.");
}

keys! { SOURCE_KEYS:
    DONE: () = Key::raw("done", DONE_SHAPE).unset("files stay")
        .doc(r#"What becomes of [a file that has been read](files.md#moving-or-deleting-files): `{ move = "done/" }` or `"delete"`."#);
    FAILED: () = Key::raw("failed", Shape::Table(MOVE_KEYS)).unset("it stays, and is set aside")
        .doc(r#"Where a file goes that cannot be read, as in `{ move = "error/" }`."#);
}

static DONE_SHAPE: Shape = Shape::Either(&[Shape::Word(DELETE), Shape::Table(MOVE_KEYS)]);
const DELETE: &str = "delete";

keys! { MOVE_KEYS:
    MOVE: () = Key::raw("move", Shape::Text).required(r#"name a folder, as in `move = "done/"`"#)
        .doc("A folder that no source reads.");
}

keys! { SINK_NAME:
    PATH: () = Key::raw("file", Shape::Text)
        .doc("One file, a value a line. With [placeholders](file-sinks.md#paths) such as `{key}`, a file for each message. Its extension [is its format](file-sinks.md#formats). It can be a URL of [S3](s3.md) or [SFTP](sftp.md).");
}

keys! { SINK_KEYS:
    APPEND: bool = Key::flag("append").unset("`true` for a path without placeholders")
        .doc("Messages with one path [share a file](file-sinks.md#a-file-for-each-path).");
}

/// The files that match any of `globs`, which are relative to `base` unless absolute.
#[derive(Debug, PartialEq)]
pub(crate) struct Files {
    pub base: PathBuf,
    pub globs: Vec<String>,
    pub reading: Reading,
}

/// Files that are taken away once they have been read, or have failed.
#[derive(Debug, PartialEq)]
struct DropFolder {
    files: Files,
    disposals: Disposals,
}

fn source(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    if value.items().into_iter().any(remote::is_url) {
        return remote::source(value, table, cx);
    }
    remote::refuse_keys(table, None);
    let (globs, reading) = (distinct(value.some_items(), pattern), Reading::read(table, None));
    let files = Files { base: cx.base.to_owned(), globs, reading };
    Some(match disposals(table, |folder| Some(cx.base.join(local_path(folder)?))) {
        Disposals { done: None, failed: None } => Input::new(files),
        disposals => Input::new(DropFolder { files, disposals }),
    })
}

/// `resolve` reads the value of a `move`.
pub(super) fn disposals(table: &Table, resolve: impl Fn(Value) -> Option<PathBuf>) -> Disposals {
    let done = DONE.get(table).and_then(|done| match done.raw().is_table() {
        true => destination(done).and_then(&resolve).map(Disposal::Move),
        false => done.parsed(|text| match text {
            DELETE => Ok(Disposal::Delete),
            _ => Err(r#"write `{ move = "done/" }` or "delete""#.to_owned()),
        }),
    });
    let failed = FAILED.get(table).and_then(|failed| match failed.raw().is_table() {
        true => destination(failed).and_then(&resolve).map(Disposal::Move),
        false => failed.invalid(r#"write `{ move = "error/" }`"#),
    });
    Disposals { done, failed }
}

fn destination(value: Value) -> Option<Value> {
    let folder = value.settings(MOVE_KEYS, |table| MOVE.get(table))??;
    if folder.pieces()?.iter().any(|it| matches!(it, Piece::Written(text) if text.contains('{'))) {
        return folder.invalid("name one folder, without placeholders");
    }
    Some(folder)
}

impl Disposals {
    pub(super) fn resources(&self) -> impl Iterator<Item = Resource<'_>> {
        let keyed = [(DONE.name(), &self.done), (FAILED.name(), &self.failed)];
        keyed.into_iter().filter_map(|(key, disposal)| {
            let into = match disposal.as_ref()? {
                Disposal::Move(folder) => Some(folder.as_path()),
                Disposal::Delete => None,
            };
            Some(Resource::RemoveFiles { key, into })
        })
    }
}

impl Files {
    fn source(&self, cx: &SourceCx) -> Result<FileSource, String> {
        let (Self { base, globs, reading }, own) = (self, cx.own_files.clone());
        let source = FileSource::new(cx.node, base, globs, reading, cx.naming, cx.watches, own)?;
        Ok(source.among(cx.file_sources))
    }
}

impl SourceConfig for Files {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: None,
            holds_deadlines: true,
            remember: None,
            across_hosts: AcrossHosts::Unknown,
            conveyor_key: ConveyorKey::Read,
            applies_each: false,
            checked_by_building: false,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![Resource::ReadFiles { base: &self.base, globs: &self.globs }]
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(self.globs.iter().map(|glob| self.base.join(glob).display().to_string()).collect())
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        Ok(Box::new(self.source(cx)?))
    }

    fn reading(&self) -> Option<&Reading> {
        Some(&self.reading)
    }
}

impl SourceConfig for DropFolder {
    fn caps(&self) -> SourceCaps {
        self.files.caps()
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        let mut resources = self.files.resources();
        resources.extend(self.disposals.resources());
        resources
    }

    fn identity(&self) -> Option<Vec<String>> {
        self.files.identity()
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        Ok(Box::new(self.files.source(cx)?.disposing(self.disposals.clone())))
    }

    fn reading(&self) -> Option<&Reading> {
        self.files.reading()
    }
}

#[derive(Debug, PartialEq)]
struct FileDestination {
    layout: Layout,
    writing: Writing,
}

#[derive(Debug, PartialEq)]
enum Layout {
    OneFile(PathBuf),
    FileForEachPath(PathTemplate),
    FileForEachMessage(PathTemplate),
}

fn sink(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let (append, writing) = (APPEND.read(table), Writing::read(table));
    let is_remote = remote::is_url(value);
    let path = match is_remote {
        true => sink_path(value, &value.text()?, Path::new(""), cx)?,
        false => sink_path(value, &local_path(value)?, cx.base, cx)?,
    };
    let file_type = FileType::of(Path::new(path.sample()), &writing);
    if !file_type.is_table() {
        Writing::refuse_layout(table, "end the file's name in `.csv` or `.tsv`, or remove it");
    }
    let layout = match (path.has_placeholders(), append) {
        (false, Some(false)) => {
            let cause = "a path without placeholders is one file, which every message is added to";
            return APPEND.get(table)?.refuse(cause, "remove `append`, or put `{id}` in the path");
        }
        (false, _) => Layout::OneFile(cx.base.join(path.sample())),
        (true, Some(true)) => Layout::FileForEachPath(path.clone()),
        (true, _) => Layout::FileForEachMessage(path.clone()),
    };
    let is_batched = is_remote && BATCH.get(table).is_some();
    let is_shared = is_batched || !matches!(layout, Layout::FileForEachMessage(_));
    if writing.root.is_some() && (is_shared || !file_type.is_xml()) {
        Writing::refuse_root(table, r#"write a path such as "out/{id}.xml", or remove it"#);
    }
    if is_remote {
        if is_batched && append == Some(false) {
            let cause = "the messages of a `batch` share a file";
            return APPEND.get(table)?.refuse(cause, "remove `append` or `batch`");
        }
        return remote::sink(value, table, (path, writing), is_shared, cx);
    }
    remote::refuse_keys(table, None);
    table.only_for("an `s3://` or `sftp://` file", BATCH.name());
    Some(Destination::new(FileDestination { layout, writing }))
}

fn sink_path(value: Value, text: &str, base: &Path, cx: &ReadCx) -> Option<PathTemplate> {
    // A variable can hold a whole path with these two, which must not become one file of that name.
    let template = match text.replace("{key}", "").replace("{id}", "").contains(['{', '}']) {
        true => value.template(cx.zone)?,
        false => Template::parse(&[Piece::Written(text)], cx.zone).ok()?,
    };
    let path = PathTemplate::new(base, text, template);
    if matches!(path.sample().rsplit('/').next(), Some("" | "." | "..")) {
        value.invalid(r#"name a file, not a folder, as in "out/{key}.json""#)
    } else if path.sample() == "-" {
        value.invalid("write `stdout = true` for standard output")
    } else {
        Some(path)
    }
}

impl SinkConfig for FileDestination {
    fn caps(&self) -> SinkCaps {
        let (delivery, one_worker) = match self.layout {
            Layout::OneFile(_) => (Delivery::Bulk, Some("it writes one file")),
            Layout::FileForEachPath(_) => (Delivery::Bulk, Some("its messages share files")),
            Layout::FileForEachMessage(_) => (Delivery::Grouped, None),
        };
        SinkCaps { delivery, batch: None, one_worker }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![match &self.layout {
            Layout::OneFile(path) => Resource::WriteFile(path),
            Layout::FileForEachPath(path) | Layout::FileForEachMessage(path) => {
                Resource::WriteFiles { base: &path.base, template: &path.written }
            }
        }]
    }

    fn build(&self, _: &SinkCx) -> Result<Box<dyn Handler>, String> {
        Ok(match &self.layout {
            Layout::OneFile(path) => Box::new(FileSink::writing(path, &self.writing)),
            Layout::FileForEachPath(path) => Box::new(FilesByPathSink::new(path, &self.writing)),
            Layout::FileForEachMessage(path) => Box::new(FileEachSink::new(path, &self.writing)),
        })
    }
}

fn local_path(value: Value) -> Option<String> {
    let text = value.text()?;
    let Err(fix) = check_local_path(&text) else { return Some(text) };
    // A URL may hold a password.
    value.hide();
    value.invalid(fix)
}

fn pattern(value: Value) -> Option<String> {
    let text = local_path(value)?;
    match glob(&text) {
        Ok(_) => Some(text),
        Err(_) => value.invalid(GLOB_FIX),
    }
}

pub(crate) fn glob(pattern: &str) -> Result<globset::Glob, globset::Error> {
    globset::GlobBuilder::new(pattern).literal_separator(true).build()
}
