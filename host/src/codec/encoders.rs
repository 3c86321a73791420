//! Writes a JSON value in each format. Each encoder is given text that is known to be JSON.

use hashlink::LinkedHashSet;

use super::csv::row::MAX_COLUMNS;
use super::{Sheet, Writing, find_break};
use crate::message::json::write_compact;
use crate::message::{MAX_MESSAGE_BYTES, field};

/// The elements of a list, or any other value alone.
pub fn elements(value: &str) -> Vec<&str> {
    match field::elements(value.as_bytes()) {
        Some(list) => list.map(|it| str::from_utf8(it).expect("JSON is UTF-8")).collect(),
        None => vec![value.trim_ascii()],
    }
}

/// A header, and a row for an object or for each in a list. Every field gets a column.
pub fn csv(value: &str, writing: &Writing, out: &mut Vec<u8>) -> Result<(), String> {
    let (rows, mut names) = (elements(value), LinkedHashSet::new());
    for (number, row) in (1..).zip(&rows) {
        let members = field::members(row.as_bytes()).map_err(|error| {
            format!("row {number} is {error}: CSV takes an object or a list of them, so make that")
        })?;
        for (name, _) in members.into_iter().filter(|_| writing.columns.is_empty()) {
            // Inserting a name again would move it to the end.
            if !names.contains(&name) {
                names.insert(name);
            }
        }
        if names.len() > MAX_COLUMNS {
            let fix = "list those to write in `columns`";
            return Err(format!(
                "the rows have more fields than the limit of {MAX_COLUMNS}: {fix}"
            ));
        }
    }
    let mut sheet = Sheet::new(b',', writing);
    sheet.write_header(names.iter().map(|name| &**name), out);
    for (number, row) in (1..).zip(rows) {
        sheet.write(row.as_bytes(), out).map_err(|cause| format!("row {number}: {cause}"))?;
        if out.len() > MAX_MESSAGE_BYTES {
            break;
        }
    }
    Ok(())
}

pub fn json(value: &str, _: &Writing, out: &mut Vec<u8>) -> Result<(), String> {
    write_compact(value.as_bytes(), out);
    Ok(())
}

pub fn json_lines(value: &str, _: &Writing, out: &mut Vec<u8>) -> Result<(), String> {
    for element in elements(value) {
        write_compact(element.as_bytes(), out);
        out.push(b'\n');
    }
    Ok(())
}

/// As `json_lines`, but a string is its characters.
pub fn lines(value: &str, _: &Writing, out: &mut Vec<u8>) -> Result<(), String> {
    for (number, element) in (1..).zip(elements(value)) {
        if element.starts_with('"') {
            let line =
                field::unquote(element).map_err(|cause| format!("line {number}: {cause}"))?;
            if find_break(line.as_bytes()).is_some() {
                let fix = r#"split it first, or set `encode = "jsonl"`"#;
                return Err(format!("line {number} has a line break in it: {fix}"));
            }
            out.extend_from_slice(line.as_bytes());
        } else {
            write_compact(element.as_bytes(), out);
        }
        out.push(b'\n');
    }
    Ok(())
}

/// A pair for each field of an object, or for each element of a list there. `null` gives none.
pub fn form(value: &str, _: &Writing, out: &mut Vec<u8>) -> Result<(), String> {
    let members = field::members(value.as_bytes())
        .map_err(|error| format!("the value is {error}: a form takes an object, so make that"))?;
    for (name, field) in members {
        for element in elements(field).into_iter().filter(|it| *it != "null") {
            if element.starts_with(['{', '[']) {
                let fix = "make text of it first, as with jq's `tojson`";
                return Err(format!("the field `{name:.80}` is nested, and a form is flat: {fix}"));
            }
            let text = field::text(element).map_err(|error| error.to_string())?;
            let pair = serde_html_form::to_string([(&name, text)]);
            if !out.is_empty() {
                out.push(b'&');
            }
            out.extend_from_slice(pair.map_err(|error| error.to_string())?.as_bytes());
            if out.len() > MAX_MESSAGE_BYTES {
                return Ok(());
            }
        }
    }
    Ok(())
}
