//! The filters that take a regular expression.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use jaq_core::box_iter::then;
use jaq_core::native::{Filter, Fun, bome, run, v};
use jaq_core::{Bind, Ctx, Cv, Exn, RunPtr, ValT, ValX, ValXs};
use jaq_std::ValT as _;
use regex::bytes::{Captures, Match, Regex, RegexBuilder};

use super::string::Text;
use super::text::char_count;
use super::{Error, Jq, Outcome, Value};

/// Patterns can be made from messages, so only this many are kept.
const CACHED_PATTERNS: usize = 64;

/// What jq and the `regex` crate spell alike and read differently. Its POSIX classes are ASCII,
/// and its `\<` is the edge of a word.
const TRANSLATIONS: [(&str, &str); 11] = [
    (r"\\", r"\\"),
    (r"\<", r"\x3C"),
    (r"\>", r"\x3E"),
    ("[:alpha:]", r"\p{Alphabetic}"),
    ("[:alnum:]", r"\p{Alphabetic}\d"),
    ("[:upper:]", r"\p{Uppercase}"),
    ("[:lower:]", r"\p{Lowercase}"),
    ("[:digit:]", r"\d"),
    ("[:space:]", r"\s"),
    ("[:word:]", r"\w"),
    ("[:punct:]", r"[:punct:]\p{Punctuation}"),
];

pub fn all() -> Vec<Fun<Jq>> {
    let filters: [Filter<RunPtr<Jq>>; _] = [
        ("test", v(2), |call| {
            bome(search(call, |pattern, _, text| Ok(pattern.is_match(text).into())))
        }),
        ("match", v(2), |call| each(search(call, Pattern::describe))),
        ("capture", v(2), |call| {
            each(search(call, |pattern, input, text| {
                pattern.matches(text).map(|found| pattern.named(input, &found)).collect()
            }))
        }),
        ("_split", v(2), |call| bome(search(call, Pattern::split))),
        ("sub", [Bind::Var(()), Bind::Fun(()), Bind::Var(())].into(), |call| {
            then(substitute(call), |texts| Box::new(texts.into_iter().map(Ok)))
        }),
    ];
    filters.map(run::<Jq>).into()
}

/// A pattern's text and flags.
type Source = (Text, Option<Text>);

#[derive(Default)]
pub struct Cache(RefCell<HashMap<Source, Rc<Pattern>>>);

fn compiled(context: &Ctx<'_, Jq>, pattern: Value, flags: Value) -> Outcome<Rc<Pattern>> {
    let mut cache = context.data().interpreter.patterns.0.borrow_mut();
    let flags = Some(flags).filter(|flags| !flags.is_null());
    let text = |value: &Value| match value {
        Value::Str(text) => Ok(text.clone()),
        other => Err(Error::typ(other.clone(), "string")),
    };
    let flags_text = flags.as_ref().map(text).transpose()?;
    if let Some(known) = cache.get(&(text(&pattern)?, flags_text)) {
        return Ok(known.clone());
    }
    let (flags, pattern) = (flags.as_ref().map(Value::as_str).transpose()?, pattern.as_str()?);
    // These are copies, as a slice of a message would keep all of that.
    let key = (pattern.into(), flags.map(Text::from));
    let pattern = Rc::new(Pattern::new(pattern, flags.unwrap_or_default()).map_err(Error::str)?);
    if cache.len() == CACHED_PATTERNS {
        cache.clear();
    }
    cache.insert(key, pattern.clone());
    Ok(pattern)
}

pub struct Pattern {
    regex: Regex,
    is_global: bool,
    skips_empty: bool,
}

impl Pattern {
    pub fn new(pattern: &str, flags: &str) -> Result<Self, String> {
        if let Some(flag) = flags.chars().find(|flag| !"gimnpsx".contains(*flag)) {
            return Err(format!("there is no regex flag `{flag}`; use g, i, m, n, p, s or x"));
        }
        let regex = RegexBuilder::new(&translate(pattern))
            .case_insensitive(flags.contains('i'))
            .dot_matches_new_line(flags.contains(['m', 'p']))
            .ignore_whitespace(flags.contains('x'))
            .build();
        let regex = regex.map_err(|error| {
            // The lines before the last draw the pattern.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the regex {pattern:?} is invalid: {cause}")
        })?;
        Ok(Self { regex, is_global: flags.contains('g'), skips_empty: flags.contains('n') })
    }

    fn is_match(&self, text: &[u8]) -> bool {
        match self.skips_empty {
            true => self.matches(text).next().is_some(),
            false => self.regex.is_match(text),
        }
    }

    /// Unlike the crate's own iterator, this finds an empty match right after another match.
    fn matches<'t>(&self, text: &'t [u8]) -> impl Iterator<Item = Captures<'t>> {
        let mut start = Some(0);
        let all = std::iter::from_fn(move || {
            let found = self.regex.captures_at(text, start?)?;
            let end = found.get_match().end();
            start = match found.get_match().is_empty() {
                true => (end + 1..=text.len())
                    .find(|&at| at == text.len() || char_count(&text[at..=at]) == 1),
                false => Some(end),
            };
            Some(found)
        });
        let wanted = all.filter(|found| !(self.skips_empty && found.get_match().is_empty()));
        wanted.take(if self.is_global { usize::MAX } else { 1 })
    }

    /// The object of a match's named groups.
    fn named(&self, input: &Value, found: &Captures<'_>) -> Outcome {
        let groups = self.regex.capture_names().zip(found.iter());
        Value::from_map(groups.filter_map(|(name, group)| {
            let text = group.map(|group| input.as_sub_str(group.as_bytes()));
            Some((name?.to_owned().into(), text.unwrap_or_default()))
        }))
    }

    fn describe(&self, input: &Value, text: &[u8]) -> Outcome {
        // Offsets are in characters, and are counted on from the match before.
        let (mut start, mut offset) = (0, 0);
        let described = self.matches(text).map(|found| {
            let whole = found.get_match();
            offset += char_count(&text[start..whole.start()]);
            start = whole.start();
            let fields = |group: Option<Match<'_>>| match group {
                Some(group) => [
                    ("offset", (offset + char_count(&text[start..group.start()])).into()),
                    ("length", char_count(group.as_bytes()).into()),
                    ("string", input.as_sub_str(group.as_bytes())),
                ],
                None => [
                    ("offset", (-1_isize).into()),
                    ("string", Value::Null),
                    ("length", 0_usize.into()),
                ],
            };
            let groups =
                self.regex.capture_names().zip(found.iter()).skip(1).map(|(name, group)| {
                    let name = name.map_or(Value::Null, |name| name.to_owned().into());
                    Value::object(fields(group).into_iter().chain([("name", name)]))
                });
            Value::object(fields(Some(whole)).into_iter().chain([("captures", groups.collect())]))
        });
        Ok(described.collect())
    }

    fn split(&self, input: &Value, text: &[u8]) -> Outcome {
        let ranges = self.matches(text).map(|found| found.get_match().range());
        let mut start = 0;
        let pieces = ranges.chain(std::iter::once(text.len()..text.len())).map(|range| {
            input.as_sub_str(&text[std::mem::replace(&mut start, range.end)..range.start])
        });
        Ok(pieces.collect())
    }
}

fn translate(pattern: &str) -> String {
    let (mut translated, mut rest) = (String::new(), pattern);
    while let Some(next) = rest.chars().next() {
        let same = &rest[..next.len_utf8()];
        let known = TRANSLATIONS.into_iter().find(|(from, _)| rest.starts_with(from));
        let (from, to) = known.unwrap_or((same, same));
        translated += to;
        rest = &rest[from.len()..];
    }
    translated
}

/// Runs a filter whose arguments are a pattern and flags.
fn search(
    (mut context, input): Cv<'_, Jq>,
    filter: fn(&Pattern, &Value, &[u8]) -> Outcome,
) -> Outcome {
    let (flags, pattern) = (context.pop_var(), context.pop_var());
    filter(&*compiled(&context, pattern, flags)?, &input, input.try_as_utf8_bytes()?)
}

fn each<'a>(items: Outcome) -> ValXs<'a, Value> {
    Box::new(then(items, Value::values).map(|item| item.map_err(Exn::from)))
}

/// The nth text takes the nth output of the replacement at each match.
fn substitute<'a>((mut context, input): Cv<'a, Jq>) -> ValX<'a, Vec<Value>, Value> {
    let (flags, (replacement, outer), pattern) =
        (context.pop_var(), context.pop_fun(), context.pop_var());
    let (pattern, text) = (compiled(&context, pattern, flags)?, input.try_as_utf8_bytes()?);
    let (mut results, mut start) = (Vec::<Vec<u8>>::new(), 0);
    for found in pattern.matches(text) {
        let outputs = replacement.run((outer.clone(), pattern.named(&input, &found)?));
        for (index, output) in outputs.enumerate() {
            results.resize(results.len().max(index + 1), Vec::new());
            results[index].extend(&text[start..found.get_match().start()]);
            if let Some(output) = Some(output?).filter(|output| !output.is_null()) {
                results[index].extend(output.try_as_bytes()?);
            }
        }
        start = found.get_match().end();
    }
    if results.is_empty() {
        return Ok(vec![input]);
    }
    Ok(results.iter().map(|result| Value::text([result, &text[start..]].concat())).collect())
}
