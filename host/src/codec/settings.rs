//! The options with which formats are read and written.

use encoding_rs::Encoding;

use super::xml::parse_name;
use crate::settings::units::{parse_delimiter, parse_encoding};
use crate::settings::value::Table;
use crate::settings::{Key, keys};

const FORMATS: [(&str, Format); 6] = [
    ("csv", Format::Csv),
    ("jsonl", Format::Jsonl),
    ("lines", Format::Lines),
    ("whole", Format::Whole),
    ("xml", Format::Xml),
    ("xlsx", Format::Xlsx),
];

/// The options that only some formats have, with those formats and what they are called.
pub(crate) const FORMAT_OPTIONS: [(&str, &[Format], &str); 8] = [
    ("delimiter", &[Format::Csv], "CSV"),
    ("decimal_comma", &[Format::Csv], "CSV"),
    ("columns", &[Format::Csv, Format::Xlsx], "CSV and xlsx"),
    ("header", &[Format::Csv, Format::Xlsx], "CSV and xlsx"),
    ("quote", &[Format::Csv], "CSV"),
    ("sheet", &[Format::Xlsx], "xlsx"),
    ("lists", &[Format::Xml], "XML"),
    ("namespaces", &[Format::Xml], "XML"),
];

keys! { pub(crate) READING_KEYS:
    FORMAT: Format = Key::choice("format", &FORMATS).unset(r#"by extension; `"lines"` for stdin"#)
        .doc(r#"What a message is: `"csv"`, `"jsonl"`, `"lines"`, `"xml"`, `"xlsx"` or `"whole"`."#);
    DELIMITER: u8 = Key::parsed("delimiter", parse_delimiter).unset("the header decides")
        .doc(r#"For CSV: one character, or `"tab"`."#);
    ENCODING: &'static Encoding = Key::parsed("encoding", parse_encoding)
        .unset("UTF-8, or as a byte order mark says")
        .doc(r#"Such as `"windows-1252"`."#);
    DECIMAL_COMMA: bool = Key::flag("decimal_comma")
        .unset("such a cell is an error, unless commas separate the cells")
        .doc("For CSV: `true` reads `2,55` as `2.55`, and `false` keeps it as written.");
    COLUMNS: Vec<String> = Key::texts("columns").unset("the header's names")
        .doc("For CSV and xlsx: the names of the columns. The file then has no header, unless `header` is set.");
    HEADER: u32 = Key::number("header", 1, u32::MAX as u64)
        .unset("[it is looked for](formats.md#the-header)")
        .doc("For CSV and xlsx: the line that the header is on.");
    QUOTE: bool = Key::flag("quote")
        .unset("quotes enclose cells, and [a doubtful pair](formats.md#quotes) makes scrap")
        .doc("For CSV: `false` takes every quote as text, and `true` trusts each pair.");
    SHEET: String = Key::text("sheet").unset("the only one that shows and has cells")
        .doc("For [xlsx](xlsx.md): the name of the sheet to read.");
    LISTS: Vec<String> = Key::texts("lists").unset("only an element that repeats is a list")
        .doc("For [XML](xml.md): the elements that are a list even when there is one.");
    NAMESPACES: bool = Key::flag("namespaces").default("false")
        .doc("For XML: `true` keeps [prefixes and their declarations](xml.md#namespaces).");
}

keys! { pub(crate) WRITING_KEYS:
    WRITTEN_COLUMNS: Vec<String> = Key::texts("columns").unset("those of the first object")
        .doc("For CSV: the fields to write, in this order. Others are left out.");
    WRITTEN_DELIMITER: u8 = Key::parsed("delimiter", parse_delimiter).unset("a comma; in TSV, a tab")
        .doc(r#"For CSV: one character, or `"tab"`."#);
    GUARD_FORMULAS: bool = Key::flag("guard_formulas").default("true")
        .doc("In CSV and TSV, puts `'` before text that a spreadsheet would run.");
    ROOT: String = Key::parsed("root", parse_name).unset("the value is written as it is")
        .doc("In a `.xml` file for each message, [writes an object as XML](xml.md#writing), in an element of this name.");
}

/// How values become CSV or XML.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Writing {
    /// The fields to write. If there are none, all are.
    pub columns: Vec<String>,
    pub delimiter: Option<u8>,
    pub guards_formulas: bool,
    /// The element that holds a value in XML.
    pub root: Option<String>,
}

impl Default for Writing {
    fn default() -> Self {
        Self {
            columns: Vec::new(),
            delimiter: None,
            guards_formulas: GUARD_FORMULAS.default_value(),
            root: None,
        }
    }
}

impl Writing {
    pub fn read(table: &Table) -> Self {
        Self {
            columns: WRITTEN_COLUMNS.read(table).unwrap_or_default(),
            delimiter: WRITTEN_DELIMITER.read(table),
            guards_formulas: GUARD_FORMULAS.read_or_default(table),
            root: ROOT.read(table),
        }
    }

    /// Refuses the keys that lay out a table, where none is written.
    pub fn refuse_layout(table: &Table, fix: &str) {
        refuse(table, WRITTEN_COLUMNS.name(), "CSV", fix);
        refuse(table, WRITTEN_DELIMITER.name(), "CSV", fix);
    }

    pub fn refuse_root(table: &Table, fix: &str) {
        refuse(table, ROOT.name(), "an XML file for each message", fix);
    }
}

fn refuse(table: &Table, key: &str, only_for: &str, fix: &str) {
    if let Some(value) = table.value.child(key) {
        value.report_key(format!("`{key}` is only for {only_for}"), fix);
    }
}

/// How bytes become messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// By default a file's extension decides, and standard input is lines.
    pub format: Option<Format>,
    /// A CSV file's separator. By default its header decides.
    pub delimiter: Option<u8>,
    /// By default UTF-8, or what a byte order mark says.
    pub encoding: Option<&'static Encoding>,
    /// Whether a CSV cell such as `2,55` is a number, to be read as `2.55`. By default such a cell
    /// is an error, unless commas separate the cells.
    pub decimal_comma: Option<bool>,
    /// The names of a CSV file's columns. The file then has no header, unless `header` is set.
    pub columns: Vec<String>,
    /// The line that a CSV file's header is on, from 1. By default it is looked for.
    pub header: Option<u32>,
    /// Whether quotes enclose CSV cells. By default they do, and a cell that may as well be
    /// several rows between two stray quotes is an error.
    pub quote: Option<bool>,
    /// The sheet of a workbook. By default, the only one that shows and has cells.
    pub sheet: Option<String>,
    /// The elements of XML that are a list even when there is one.
    pub lists: Vec<String>,
    /// Whether names in XML keep their prefixes, and `xmlns` is an attribute.
    pub namespaces: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Jsonl,
    Lines,
    Whole,
    Xml,
    Xlsx,
}

impl Format {
    pub(crate) fn name(self) -> &'static str {
        FORMATS.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }
}

impl Reading {
    /// `assumed` is the format that holds if none is given, unless a file's extension decides.
    pub(crate) fn read(table: &Table, assumed: Option<Format>) -> Self {
        let reading = Self {
            format: FORMAT.read(table),
            delimiter: DELIMITER.read(table),
            encoding: ENCODING.read(table),
            decimal_comma: DECIMAL_COMMA.read(table),
            columns: COLUMNS.read(table).unwrap_or_default(),
            header: HEADER.read(table),
            quote: QUOTE.read(table),
            sheet: SHEET.read(table),
            lists: LISTS.read(table).unwrap_or_default(),
            namespaces: NAMESPACES.read_or_default(table),
        };
        let effective = if FORMAT.get(table).is_some() { reading.format } else { assumed };
        for (key, formats, only_for) in FORMAT_OPTIONS {
            if effective.is_some_and(|format| !formats.contains(&format)) {
                let fix = format!(r#"set `format = "{}"`, or remove it"#, formats[0].name());
                refuse(table, key, only_for, &fix);
            }
        }
        reading
    }
}
