//! The settings of file sources and sinks.

use std::path::PathBuf;

use super::{FileEachSink, FileSink, FileSource, OwnFiles};
use crate::codec::{READING_KEYS, Reading};
use crate::connector::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, ReadCx, Resource, SinkCaps, SinkConfig,
    SinkCx, SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
};
use crate::engine::roles::{Handler, Source};
use crate::settings::units::check_local_path;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, distinct, keys};

pub(crate) const GLOB_FIX: &str = "write a path or a glob, with each `[` and `{` closed";

pub(crate) static SOURCE: SourceType =
    SourceType { named_by: SOURCE_NAME, keys: &[READING_KEYS], read: source };
pub(crate) static SINK: SinkType = SinkType { named_by: SINK_NAME, keys: &[SINK_KEYS], read: sink };

keys! { SOURCE_NAME:
    GLOBS: () = Key::raw("file", Shape::TEXTS).doc("Paths or globs to [read and watch](files.md).");
}

keys! { SINK_NAME:
    PATH: () = Key::raw("file", Shape::Text)
        .doc("One file, a value a line. With `{key}` or `{id}` in the path, a file for each message. Its extension [is its format](file-sinks.md).");
}

keys! { SINK_KEYS:
    GUARD_FORMULAS: bool = Key::flag("guard_formulas").default("true")
        .doc("In CSV and TSV, puts `'` before text that a spreadsheet would run.");
}

/// The files that match any of `globs`, which are relative to `base` unless absolute.
#[derive(Debug, PartialEq)]
pub(crate) struct Files {
    pub base: PathBuf,
    pub globs: Vec<String>,
    pub reading: Reading,
}

fn source(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    let (globs, reading) = (distinct(value.some_items(), pattern), Reading::read(table, None));
    Some(Input::new(Files { base: cx.base.to_owned(), globs, reading }))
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
        let (Self { base, globs, reading }, own) =
            (self, OwnFiles { paths: cx.own_files.to_vec() });
        Ok(Box::new(FileSource::new(cx.node, base, globs, reading, cx.naming, cx.watches, own)?))
    }

    fn reading(&self) -> Option<&Reading> {
        Some(&self.reading)
    }
}

/// One file, a value a line.
#[derive(Debug, PartialEq)]
struct OneFile {
    path: PathBuf,
    guard_formulas: bool,
}

/// A file for each message, at `template` under `base` with `{key}` and `{id}` filled in.
#[derive(Debug, PartialEq)]
struct FileEach {
    base: PathBuf,
    template: String,
    guard_formulas: bool,
}

fn sink(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let guard_formulas = GUARD_FORMULAS.read_or_default(table);
    let template = local_path(value)?;
    let fixed = template.replace("{key}", "_").replace("{id}", "_");
    if fixed.contains(['{', '}']) {
        value.invalid("only `{key}` and `{id}` can stand in braces")
    } else if matches!(fixed.rsplit('/').next(), Some("" | "." | "..")) {
        value.invalid(r#"name a file, not a folder, as in "out/{key}.json""#)
    } else if fixed == "-" {
        value.invalid("write `stdout = true` for standard output")
    } else if fixed == template {
        Some(Destination::new(OneFile { path: cx.base.join(template), guard_formulas }))
    } else {
        Some(Destination::new(FileEach { base: cx.base.to_owned(), template, guard_formulas }))
    }
}

impl SinkConfig for OneFile {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Bulk, batch: None, one_worker: Some("it writes one file") }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![Resource::WriteFile(&self.path)]
    }

    fn build(&self, _: &SinkCx) -> Result<Box<dyn Handler>, String> {
        Ok(Box::new(FileSink::new(&self.path).guarding_formulas(self.guard_formulas)))
    }
}

impl SinkConfig for FileEach {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Grouped, batch: None, one_worker: None }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![Resource::WriteFiles { base: &self.base, template: &self.template }]
    }

    fn build(&self, _: &SinkCx) -> Result<Box<dyn Handler>, String> {
        let sink = FileEachSink::new(&self.base, &self.template);
        Ok(Box::new(sink.guarding_formulas(self.guard_formulas)))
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
