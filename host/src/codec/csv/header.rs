//! Finds a CSV file's separator and header, under whatever title it has, or says why it cannot.

use std::cmp::Reverse;

use super::layout::{Layout, column, distinct};
use super::row::{DELIMITERS, MAX_COLUMNS};
use super::sample::{Doubt, SAMPLE_ROWS, Sample};
use crate::codec::{BATCH_BYTES, End, Rules, missing_key};

/// A sample, and the line that it would have for a header.
struct Candidate {
    sample: Sample,
    header: usize,
    /// Whether that line was found by the key column's name.
    has_key: bool,
}

/// The layout, and the length of the text before the first row. `None` until a row has come.
pub fn find(text: &[u8], end: End, rules: &Rules) -> Result<Option<(Layout, usize)>, String> {
    let reading = &rules.reading;
    let (declared, mut start) = match text {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (Some(*delimiter), 6),
        _ => (None, 0),
    };
    let has_header = reading.columns.is_empty() || reading.header.is_some();
    if has_header && rules.notes.cover(&text[start..]) {
        return Ok(None);
    }
    if let Some(number) = reading.header {
        let mut starts = std::iter::once(0).chain(rules.line_ends(text));
        start = starts.nth((number as usize).saturating_sub(1)).unwrap_or(text.len());
    }
    let of_one_column = (reading.columns.len() == 1).then_some(DELIMITERS[0]);
    let given = reading.delimiter.or(declared).or(of_one_column).map(|delimiter| [delimiter]);
    let delimiters = given.as_ref().map_or(&DELIMITERS[..], |given| given);
    let best = delimiters
        .iter()
        .filter_map(|&delimiter| Sample::take(text, start, end, rules.row(delimiter, false)))
        .map(|sample| Candidate::of(sample, rules))
        .min_by_key(|candidate| Reverse(candidate.merit(rules)));
    if let Some(number) = reading.header
        && best.as_ref().map_or(end == End::Final, |best| best.sample.lines[0].start != start)
    {
        return Err(format!("it has no header on line {number}: correct `header`"));
    }
    let Some(best) = best else { return Ok(None) };
    if !has_header {
        return Ok(Some((best.layout(rules)?, start)));
    }
    let (sample, line) = (&best.sample, &best.sample.lines[best.header]);
    // So far there may be only a title and the header.
    let is_enough = end == End::Final
        || sample.fitting(best.header, line.cells.len()) > 1
        || sample.lines.len() == SAMPLE_ROWS
        || text.len() > BATCH_BYTES;
    if !is_enough {
        return Ok(None);
    }
    if let Some(doubt) = best.doubt(rules) {
        return Err(best.explain(&doubt, text, rules));
    }
    let layout = best.layout(rules)?;
    rules.notes.remember(&text[..line.start]);
    let has_rows = |&len: &usize| end != End::Final || !text[len..].trim_ascii().is_empty();
    Ok(line.end.filter(has_rows).map(|len| (layout, len)))
}

impl Candidate {
    fn of(sample: Sample, rules: &Rules) -> Self {
        if rules.is_header_stated() {
            return Self { sample, header: 0, has_key: false };
        }
        let by_key = rules.key.as_ref().and_then(|key| sample.header_with(key));
        let header = by_key.unwrap_or_else(|| sample.likeliest_header());
        Self { sample, header, has_key: by_key.is_some() }
    }

    fn merit(&self, rules: &Rules) -> impl Ord + use<> {
        let width = self.sample.lines[self.header].cells.len();
        let fitting = if width > 1 { self.sample.fitting(self.header, width) } else { 0 };
        let as_stated = self.sample.fitting(0, rules.reading.columns.len());
        (as_stated, self.has_key, width > 1, fitting, width)
    }

    fn doubt(&self, rules: &Rules) -> Option<Doubt> {
        let Self { sample, header, .. } = self;
        match &rules.key {
            _ if rules.is_header_stated() => None,
            Some(key) if self.has_key => {
                sample.rival_with(key, *header).or_else(|| sample.row_above(*header))
            }
            // Otherwise the error for the key says more, as it lists the columns.
            Some(_) => sample.is_like_rows(*header).then_some(Doubt::NoHeader),
            None => sample.doubt_of_header(*header).or_else(|| sample.row_above(*header)),
        }
    }

    fn explain(&self, doubt: &Doubt, text: &[u8], rules: &Rules) -> String {
        let number = |at: usize| rules.line_ends(&text[..self.sample.lines[at].start]).count() + 1;
        let header = number(self.header);
        let problem = match *doubt {
            Doubt::NoHeader => format!(
                "line {header} looks like a row, and not a header: name the columns, \
                 as in `columns = [\"date\", \"amount\"]`, or set `header = {header}` if it is one"
            ),
            Doubt::Rival(rival) => format!(
                "the header may be line {} or line {}: set `header` to its number",
                header.min(number(rival)),
                header.max(number(rival))
            ),
            Doubt::RowAbove(row) => format!(
                "line {} may be a row, though it is above the header: set `header = {header}` \
                 to skip all that is above, or list the names in `columns` to read it",
                number(row)
            ),
        };
        format!("{problem} (without a config, `--header` or `--columns`)")
    }

    fn layout(&self, rules: &Rules) -> Result<Layout, String> {
        let (lines, stated) = (&self.sample.lines[self.header..], &rules.reading.columns);
        let cells = &lines[0].cells;
        let padded = cells.len() > 1
            && !cells[0].starts_with(' ')
            && cells[1..].iter().all(|cell| cell.starts_with(' '));
        let unpad = |cell: &String| match padded && rules.reading.quote != Some(false) {
            true => cell.trim().trim_matches('"').to_owned(),
            false => cell.trim().to_owned(),
        };
        let header: Vec<String> = match rules.reading.header {
            None if !stated.is_empty() => stated.clone(),
            _ if stated.is_empty() || (lines[0].used..=cells.len()).contains(&stated.len()) => {
                cells.iter().map(unpad).collect()
            }
            _ => {
                return Err(format!(
                    "its header has {} columns and `columns` has {}: give each column a name",
                    lines[0].used,
                    stated.len()
                ));
            }
        };
        if header.len() > MAX_COLUMNS {
            return Err(format!("it has more columns than the limit of {MAX_COLUMNS}"));
        }
        if stated.is_empty() && header.iter().any(|it| it.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(rules.undecodable());
        }
        let is_used = |column: &usize| {
            lines.iter().any(|line| line.cells.get(*column).is_some_and(|c| !c.trim().is_empty()))
        };
        let used = (0..header.len()).rfind(is_used).map_or(0, |last| last + 1);
        let names = distinct(if stated.is_empty() { &header[..used] } else { stated });
        if let Some(key) = rules.key.as_ref().filter(|key| column(&names, key).is_none()) {
            return Err(missing_key(key, "column", &names));
        }
        let widest = header.len().max(self.sample.width);
        Ok(Layout { delimiter: self.sample.delimiter, padded, names, header, widest })
    }
}
