//! Errors and keys as people group them and look for them.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

/// How much of an error tells its cause.
const CAUSE_BYTES: usize = 1000;
/// More than any error is shown with.
const SEARCH_CHARS: usize = 2000;

/// Letters and digits, with the signs that join them in an id, a number, a time or a file's name.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\w+(?:[-.,:+]\w+)*").expect("the pattern is valid"));

/// What errors of one cause have in common. A `#` stands for the key, and for each word with a digit.
pub fn cause(error: &str, key: &str) -> String {
    // It is cut afterwards too, as numbers of different lengths would move the cut.
    let start = &error[..error.floor_char_boundary(4 * CAUSE_BYTES)];
    let is_blank = |word: &str| word == key || word.bytes().any(|it| it.is_ascii_digit());
    let (mut cause, mut copied) = (String::with_capacity(start.len()), 0);
    // `replace_all` would look for groups in every word, which takes several times as long.
    for word in WORD.find_iter(start).filter(|it| is_blank(it.as_str())) {
        cause.extend([&start[copied..word.start()], "#"]);
        copied = word.end();
    }
    cause.push_str(&start[copied..]);
    cause.truncate(cause.floor_char_boundary(CAUSE_BYTES));
    cause
}

/// Finds text as it was typed or copied: in any letter case and spacing, and without the backticks
/// that a page does not show.
#[derive(Clone, Debug)]
pub struct Search(Regex);

impl Search {
    pub fn new(text: &str) -> Self {
        let start = String::from_iter(text.trim().chars().take(SEARCH_CHARS)).replace('`', "");
        let word = |word: &str| {
            Vec::from_iter(word.chars().map(|it| regex::escape(&it.to_string()))).join("`?")
        };
        let pattern = Vec::from_iter(start.split_whitespace().map(word)).join(r"`?\s[\s`]*");
        let regex =
            RegexBuilder::new(&pattern).case_insensitive(true).size_limit(usize::MAX).build();
        Self(regex.expect("every character is escaped"))
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_leaves_out_ids_numbers_times_and_the_key() {
        let error =
            "HTTP 422: `acme` has INV-0042 of 1,250.50 at 2030-01-31T12:00:00Z, in/a7.csv:12.";
        assert_eq!(cause(error, "acme"), "HTTP #: `#` has # of # at #, in/#.");
        assert_eq!(cause("période fermée", ""), "période fermée");
        assert!(cause(&"é".repeat(100_000), "").len() <= CAUSE_BYTES);
    }

    #[test]
    fn a_search_takes_text_as_it_is_shown_and_nothing_as_a_pattern() {
        let finds = |text| Search::new(text).is_in("the build lacked `Öl`,\n`b` (a.c)");
        assert!(["  LACKED öl, b ", "`öl`", "(a.c)", ""].into_iter().all(finds));
        assert!(!["a.*c", "lackedöl", "l.cked"].into_iter().any(finds));
        assert!(!Search::new(&"\\s k".repeat(100_000)).is_in("k"));
    }
}
