//! What the text of a CSV cell looks like, which tells a column's name from its values.

const TOTAL_WORDS: [&str; 5] = ["total", "totals", "subtotal", "grand total", "sum"];

pub fn is_blank(cell: &str) -> bool {
    cell.trim_start().is_empty()
}

pub fn has_digit(cell: &str) -> bool {
    cell.bytes().any(|byte| byte.is_ascii_digit())
}

pub fn has_letter(cell: &str) -> bool {
    cell.contains(char::is_alphabetic)
}

/// Whether it is a number, a date or a time.
pub fn is_figure(cell: &str) -> bool {
    has_digit(cell) && !has_letter(cell)
}

/// Whether it is digits and their grouping, with any sign or currency around them.
pub fn is_number(cell: &str) -> bool {
    let digits = cell.trim_matches(|c: char| !c.is_alphanumeric());
    has_digit(digits) && digits.bytes().all(|byte| b"0123456789.,' ".contains(&byte))
}

pub fn is_year(cell: &str) -> bool {
    cell.trim().parse().is_ok_and(|year: u16| (1900..=2100).contains(&year))
}

/// Whether it opens a comment, or a note such as `Period:`.
pub fn is_caption(cell: &str) -> bool {
    let cell = cell.trim();
    cell.ends_with(':') || (cell.starts_with('#') && !cell[1..].starts_with(char::is_numeric))
}

#[inline]
pub fn is_total_word(cell: &str) -> bool {
    let word = cell.strip_suffix(':').unwrap_or(cell);
    TOTAL_WORDS.iter().any(|total| total.eq_ignore_ascii_case(word))
}

/// What the values of one column tend to share: `A-17` and `A-204` have one pattern.
pub fn pattern(cell: &str) -> Vec<char> {
    if is_number(cell) {
        return vec!['0'];
    }
    if cell.contains('@') {
        return vec!['@'];
    }
    // After a leading digit, letters are a month's name or a unit.
    let letters_vary = cell.trim().starts_with(|c: char| c.is_ascii_digit());
    let class = |c: char| match c {
        '0'..='9' => '0',
        _ if letters_vary && c.is_alphabetic() => 'a',
        _ => c,
    };
    let mut pattern: Vec<char> = cell.trim().chars().map(class).collect();
    pattern.dedup_by(|a, b| a == b && (*a == '0' || letters_vary));
    pattern
}
