//! Whether some path can match both of two globs.

use std::collections::HashSet;

use crate::connector::glob;

/// The most spellings of one glob's `{a,b}` that are compared.
const MAX_SPELLINGS: usize = 256;

/// One byte of a path, or with `repeats`, any number.
struct Token {
    takes: [bool; 256],
    repeats: bool,
}

impl Token {
    fn new(takes: impl Fn(u8) -> bool, repeats: bool) -> Self {
        Self { takes: std::array::from_fn(|byte| takes(byte as u8)), repeats }
    }
}

pub(super) fn can_overlap(one: &str, other: &str) -> bool {
    let [ones, others] =
        [one, other].map(|glob| Vec::from_iter(spellings(glob).iter().map(|it| tokens(it))));
    ones.iter().any(|one| others.iter().any(|other| have_a_path_in_common(one, other)))
}

/// The length of the class, the escaped character or the plain character that `glob` starts with.
fn unit_len(glob: &str) -> usize {
    let end_of = |count: usize| glob.char_indices().nth(count).map_or(glob.len(), |(at, _)| at);
    let class_end = |first: usize| glob[first..].find(']').map_or(1, |at| first + at + 1);
    match glob.as_bytes() {
        // The first character of a class can be `]`.
        [b'[', b'!' | b'^', ..] => class_end(end_of(3)),
        [b'[', ..] => class_end(end_of(2)),
        [b'\\', ..] => end_of(2),
        _ => end_of(1),
    }
}

/// The glob with each choice of its `{a,b}`.
fn spellings(glob: &str) -> Vec<String> {
    let (mut done, mut pending) = (Vec::new(), vec![glob.to_owned()]);
    while let Some(glob) = pending.pop().filter(|_| done.len() < MAX_SPELLINGS) {
        // The offsets of the opening brace and the commas of the innermost choice.
        let (mut marks, mut at) = (Vec::new(), 0);
        while at < glob.len() && (marks.is_empty() || !glob[at..].starts_with('}')) {
            match glob.as_bytes()[at] {
                b'{' => marks = vec![at],
                b',' if !marks.is_empty() => marks.push(at),
                _ => {}
            }
            at += unit_len(&glob[at..]);
        }
        if at == glob.len() {
            done.push(glob);
            continue;
        }
        marks.push(at);
        let (before, after) = (&glob[..marks[0]], &glob[at + 1..]);
        pending
            .extend(marks.windows(2).map(|it| [before, &glob[it[0] + 1..it[1]], after].concat()));
    }
    done
}

fn tokens(mut rest: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix("**") {
            tokens.push(Token::new(|_| true, true));
            rest = after.strip_prefix('/').unwrap_or(after);
            continue;
        }
        let unit;
        (unit, rest) = rest.split_at(unit_len(rest));
        match unit.as_bytes() {
            b"*" | b"?" => tokens.push(Token::new(|byte| byte != b'/', unit == "*")),
            [b'[', _, ..] => {
                let class = glob(unit).map(|class| class.compile_matcher());
                let has = |text: String| class.as_ref().is_ok_and(|class| class.is_match(text));
                let has_others = !unit.is_ascii() || unit[1..].starts_with(['!', '^']);
                let takes =
                    |it: u8| if it.is_ascii() { has(char::from(it).into()) } else { has_others };
                tokens.push(Token::new(takes, false));
            }
            [b'\\', bytes @ ..] | bytes => {
                tokens.extend(bytes.iter().map(|&own| Token::new(|byte| byte == own, false)));
            }
        }
    }
    tokens
}

/// Searches the pairs of places that one path can bring the two globs to.
fn have_a_path_in_common(one: &[Token], other: &[Token]) -> bool {
    let (mut seen, mut pending) = (HashSet::new(), vec![(0, 0)]);
    while let Some((i, j)) = pending.pop() {
        if !seen.insert((i, j)) {
            continue;
        }
        let (ours, theirs) = (one.get(i), other.get(j));
        pending.extend(ours.filter(|it| it.repeats).map(|_| (i + 1, j)));
        pending.extend(theirs.filter(|it| it.repeats).map(|_| (i, j + 1)));
        if let Some((ours, theirs)) = ours.zip(theirs)
            && ours.takes.iter().zip(theirs.takes).any(|(&ours, theirs)| ours && theirs)
        {
            let after = |at: usize, token: &Token| if token.repeats { at } else { at + 1 };
            pending.push((after(i, ours), after(j, theirs)));
        }
    }
    seen.contains(&(one.len(), other.len()))
}
