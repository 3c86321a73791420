//! Writes Excel workbooks.

use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

/// The styles 1 to 4 are a date, a date with a time, a duration and a percentage.
const STYLES: &str = "<styleSheet><numFmts><numFmt numFmtId='164' formatCode='dd/mm/yy hh:mm'/>\
    </numFmts><cellXfs><xf numFmtId='0'/><xf numFmtId='14'/><xf numFmtId='164'/>\
    <xf numFmtId='46'/><xf numFmtId='9'/></cellXfs></styleSheet>";

pub fn zipped(parts: impl IntoIterator<Item = (String, String)>) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        zip.start_file(name, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Each sheet is its attributes and its rows.
pub fn workbook(is_1904: bool, sheets: &[(&str, &str)]) -> Vec<u8> {
    let relation = |id, kind, to: &str| {
        format!("<Relationship Id='r{id}' Type='{RELATIONS}/{kind}' Target='{to}'/>")
    };
    let (mut parts, mut list, mut relations) = (Vec::new(), String::new(), String::new());
    for (id, (attributes, rows)) in (1..).zip(sheets) {
        let name = format!("worksheets/sheet{id}.xml");
        list += &format!("<sheet {attributes} sheetId='{id}' r:id='r{id}'/>");
        relations += &relation(id, "worksheet", &name);
        parts.push((
            format!("xl/{name}"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        ));
    }
    let book = format!(
        "<workbook xmlns:r='{RELATIONS}'><workbookPr date1904='{}'/><sheets>{list}</sheets></workbook>",
        u8::from(is_1904)
    );
    let root = relation(1, "officeDocument", "xl/workbook.xml");
    let others = [
        ("_rels/.rels", format!("<Relationships>{root}</Relationships>")),
        ("xl/_rels/workbook.xml.rels", format!("<Relationships>{relations}</Relationships>")),
        ("xl/workbook.xml", book),
        ("xl/styles.xml", STYLES.to_owned()),
        ("xl/sharedStrings.xml", "<sst><si><r><t>2,</t></r><r><t>55</t></r></si></sst>".to_owned()),
    ];
    zipped(parts.into_iter().chain(others.map(|(name, content)| (name.to_owned(), content))))
}

pub fn sheet(rows: &str) -> Vec<u8> {
    workbook(false, &[("name='Prices'", rows)])
}

/// Rows of text, with `|` between cells. A cell that starts with `<` is its own markup.
pub fn rows(rows: &[&str]) -> String {
    let cell = |text: &str| match text {
        "" => "<c/>".to_owned(),
        _ if text.starts_with('<') => text.to_owned(),
        _ => format!("<c t='inlineStr'><is><t xml:space='preserve'>{text}</t></is></c>"),
    };
    rows.iter()
        .map(|row| format!("<row>{}</row>", String::from_iter(row.split('|').map(cell))))
        .collect()
}
