//! Numbers that are written with a decimal comma.

/// The marks that can group thousands in such a number.
const GROUP_MARKS: [char; 5] = ['.', ' ', '\u{a0}', '\u{202f}', '\''];

/// `cell` as a plain decimal, if it is a number such as `2,55`, `1.234,5` or `1.234`.
pub fn with_point(cell: &str) -> Option<String> {
    let cell = cell.trim();
    let digits = cell.strip_prefix(['-', '+']).unwrap_or(cell);
    let (whole, fraction) = digits.split_once(',').map_or((digits, None), |(w, f)| (w, Some(f)));
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let mut groups = whole.split(GROUP_MARKS);
    let first = groups.next().filter(|first| is_digits(first))?;
    let is_grouped = first.len() < whole.len();
    // Without a fraction, digits in groups are as likely a phone number or an address.
    let is_number = match fraction {
        Some(fraction) => is_digits(fraction),
        None => is_grouped && whole.len() <= "999.999.999".len() && !whole.contains(' '),
    };
    let sound_groups = !is_grouped
        || (first.len() <= 3
            && !first.starts_with('0')
            && groups.all(|group| group.len() == 3 && is_digits(group)));
    (is_number && sound_groups).then(|| cell.replace(GROUP_MARKS, "").replace(',', "."))
}
