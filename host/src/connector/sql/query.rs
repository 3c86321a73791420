//! A stage's query, with its `:name` parameters found.

use super::dialect::Dialect;

/// The words with which a statement that only reads can begin.
const READING: [&str; 5] = ["select", "with", "values", "table", "("];

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// One statement, with the database's own parameters and no comments.
    pub sql: String,
    /// The field that each parameter is bound from, in the order of their numbers.
    pub fields: Vec<String>,
}

impl Query {
    /// The error is the fix, and quotes nothing of `text`.
    pub fn parse(text: &str, dialect: &dyn Dialect) -> Result<Self, String> {
        let (mut sql, mut fields) = (String::new(), Vec::<String>::new());
        let (mut rest, mut has_ended) = (text, false);
        let has_numbers = dialect.parameter(1) != dialect.parameter(2);
        while let Some(first) = rest.chars().next() {
            let is_numbered = rest.starts_with(&dialect.parameter(1));
            let token;
            (token, rest) = rest.split_at(token_len(rest, first, dialect));
            // Only where it begins a comment is `#` more than a sign.
            if token.starts_with("--") || token.starts_with("/*") || first == '#' && token != "#" {
                sql.push(' ');
            } else if first.is_whitespace() {
                sql.push(first);
            } else if first == ';' {
                has_ended = true;
            } else if has_ended {
                return Err("write one statement, with nothing after its `;`".into());
            } else if sql.trim().is_empty()
                && !READING.iter().any(|word| token.eq_ignore_ascii_case(word))
            {
                break;
            } else if let Some(name) = parameter(token).filter(|_| !sql.ends_with(is_in_word)) {
                let known = fields.iter().position(|field| field == name).filter(|_| has_numbers);
                let index = known.unwrap_or(fields.len());
                fields.extend(known.is_none().then(|| name.to_owned()));
                sql += &dialect.parameter(index + 1);
            } else if is_numbered {
                return Err("name each parameter after its field, as in `:id`".into());
            } else {
                sql += token;
            }
        }
        match sql.trim() {
            "" => Err("write a SELECT: a stage only reads, and a `sql` sink writes".into()),
            sql => Ok(Self { sql: sql.to_owned(), fields }),
        }
    }
}

fn is_in_word(char: char) -> bool {
    char.is_alphanumeric() || char == '_'
}

fn begins_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

fn parameter(token: &str) -> Option<&str> {
    token.strip_prefix(':').filter(|name| begins_name(name))
}

/// The length of the string, comment, word, parameter or sign that `text` begins with.
fn token_len(text: &str, first: char, dialect: &dyn Dialect) -> usize {
    if let Some(len) = dialect.quoted_len(text) {
        return len;
    }
    let until = |from: usize, ends: &dyn Fn(usize, char) -> bool| {
        let mut chars = text.char_indices().skip(from);
        chars.find(|&(at, char)| ends(at, char)).map_or(text.len(), |(at, _)| at)
    };
    match first {
        '\'' => enclosed_len(text, "'", "'"),
        '"' => enclosed_len(text, "\"", "\""),
        '-' if text.starts_with("--") => enclosed_len(text, "--", "\n"),
        '/' if text.starts_with("/*") => enclosed_len(text, "/*", "*/"),
        ':' if text.starts_with("::") => 2,
        ':' if begins_name(&text[1..]) => {
            until(1, &|at, char| !(is_in_word(char) || char == '.' && begins_name(&text[at + 1..])))
        }
        _ if is_in_word(first) => until(0, &|_, char| !(is_in_word(char) || char == '$')),
        _ => first.len_utf8(),
    }
}

/// The length of `text` from `open`, which it begins with, to the end of `close` or else its own.
pub fn enclosed_len(text: &str, open: &str, close: &str) -> usize {
    text[open.len()..].find(close).map_or(text.len(), |at| open.len() + at + close.len())
}
