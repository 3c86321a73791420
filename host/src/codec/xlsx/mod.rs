//! Reads a sheet of an Excel workbook as CSV, so that the rules for headers and rows are those of CSV.

mod cell;
mod grid;

use std::io::{self, Cursor, Read};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use grid::Grid;
use zip::ZipArchive;

/// The most that a workbook can take, and its sheet as text. Both are held in memory.
const MAX_BYTES: usize = 256 << 20;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// The parts that are held in memory, at several times their size, and the limit of each.
const HELD_PARTS: [(&str, u64); 4] = [
    ("sharedstrings.xml", 256 << 20),
    ("styles.xml", 16 << 20),
    ("workbook.xml", 16 << 20),
    (".rels", 16 << 20),
];

/// Sheets can share one large part, so with more than this, each is taken to have cells.
const MAX_SEARCHED_SHEETS: usize = 32;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// All of a workbook, or enough to show that it is too large.
pub(crate) fn load(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A row of CSV for each row of `sheet`, or without one, of the only sheet that shows and has cells.
pub(crate) fn to_csv(bytes: &[u8], sheet: Option<&str>) -> Result<Vec<u8>, String> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    check(bytes)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(damaged)?;
    let Some(name) = choose(&mut workbook, sheet)? else { return Ok(Vec::new()) };
    let is_1904 = workbook.has_1904_epoch();
    let mut cells = workbook.worksheet_cells_reader(&name).map_err(damaged)?;
    let mut grid = Grid::default();
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let added = match (&cell.value, &cell.formula) {
            (DataRef::Empty, Some(_)) => Err(NOT_CALCULATED.to_owned()),
            (value, _) => grid.add(cell.pos, &cell::text(value, is_1904)),
        };
        added.map_err(|cause| format!("cell {} of `{name}` {cause}", cell::name(cell.pos)))?;
    }
    grid.into_csv()
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!(
        "it is not a sound xlsx workbook ({:.200}): save it again as one, without a password, or \
         set `format`",
        error.to_string()
    )
}

/// Unpacks each part, since neither the size that it states nor its checksum is known to hold before.
fn check(bytes: &[u8]) -> Result<(), String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is larger than the limit of {} MiB: {SPLIT}", MAX_BYTES >> 20));
    }
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let mut left = MAX_UNPACKED_BYTES;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let (name, size) = (String::from_utf8_lossy(part.name_raw()).to_lowercase(), part.size());
        let held = HELD_PARTS.iter().find(|&&(end, limit)| name.ends_with(end) && size > limit);
        let over = held.copied().or((size > left).then_some(("content", MAX_UNPACKED_BYTES)));
        if let Some((what, limit)) = over {
            let limit = limit >> 20;
            return Err(format!(
                "its {what} unpacks to more than the limit of {limit} MiB: {SPLIT}"
            ));
        }
        if io::copy(&mut part.take(size + 1), &mut io::sink()).map_err(damaged)? != size {
            return Err(damaged("a part is not of the size that it states"));
        }
        left -= size;
    }
    Ok(())
}

fn choose(workbook: &mut Workbook<'_>, wanted: Option<&str>) -> Result<Option<String>, String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let list = |names: &[&str]| format!("`{}`", names[..names.len().min(50)].join("`, `"));
    let all = Vec::from_iter(sheets.iter().map(|sheet| sheet.name.as_str()));
    if let Some(wanted) = wanted {
        // Excel does not tell names apart by their case.
        let found = all.iter().find(|name| name.to_lowercase() == wanted.to_lowercase());
        let missing =
            || format!("it has no sheet `{wanted}`: set `sheet` to one of {}", list(&all));
        return found.map(|&name| Some(name.to_owned())).ok_or_else(missing);
    }
    let mut filled = Vec::new();
    for sheet in &sheets {
        if sheets.len() > MAX_SEARCHED_SHEETS
            || has_cells(workbook, &sheet.name).map_err(damaged)?
        {
            filled.push(sheet);
        }
    }
    let shown = filled.iter().filter(|sheet| sheet.visible == SheetVisible::Visible);
    match Vec::from_iter(shown)[..] {
        [only] => Ok(Some(only.name.clone())),
        _ if sheets.is_empty() => Err(damaged("it has no sheet")),
        _ if filled.is_empty() => Ok(None),
        _ => {
            let names = list(&Vec::from_iter(filled.iter().map(|sheet| sheet.name.as_str())));
            Err(format!("it is not plain which sheet to read: set `sheet` to one of {names}"))
        }
    }
}

fn has_cells(workbook: &mut Workbook<'_>, sheet: &str) -> Result<bool, XlsxError> {
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata()? {
        if cell.value != DataRef::Empty || cell.formula.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

const SPLIT: &str = "split it, or save the sheet as CSV";
const NOT_CALCULATED: &str =
    "has a formula that was never calculated: open the workbook in a spreadsheet and save it";
