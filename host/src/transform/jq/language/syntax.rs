//! Parses an expression, checks its regular expressions, and gives its assignments and loops jq's meaning.

use std::collections::BTreeSet;
use std::mem::take;

use jaq_core::load::lex::{StrPart, Token};
use jaq_core::load::parse::{BinaryOp, Pattern};
use jaq_core::load::{Lexer, Parser};
use jaq_core::path::{Opt, Part, Path};

use super::{Mistake, filters, paths, regex};

pub type Term<'a> = jaq_core::load::parse::Term<&'a str>;

pub fn parse(code: &str) -> Result<Term<'_>, Mistake<'_>> {
    let expected = |place, what: &str| (place, format!("expected {what}"));
    let tokens = Lexer::new(code).lex();
    let tokens = tokens.map_err(|errors| expected(errors[0].1, errors[0].0.as_str()))?;
    if let Some(Token(word @ ("import" | "include" | "module"), _)) = tokens.first() {
        return Err((*word, "an expression cannot import files".to_owned()));
    }
    let mut term = Parser::new(&tokens).parse(|parser| parser.term()).map_err(|errors| {
        let (what, found) = &errors[0];
        expected(found.map_or(&code[code.len()..], |token| token.0), what.as_str())
    })?;
    let mut defined = Vec::new();
    visit(&mut term, &mut |term| {
        if let Term::Def(defs, _) = term {
            defined.extend(defs.iter().flat_map(|def| def.args.iter().copied().chain([def.name])));
        }
        Ok(())
    })?;
    visit(&mut term, &mut |term| match term {
        Term::Call(name, args) if !defined.contains(name) => check_regex(name, args),
        Term::BinOp(target, operator, _) => {
            let may_delete = match operator {
                BinaryOp::Update => true,
                BinaryOp::Assign | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => false,
                _ => return Ok(()),
            };
            if descend(target, true, may_delete).is_none() {
                **target = Term::Call(paths::BY_PATHS, vec![take(target)]);
            }
            Ok(())
        }
        Term::Fold(name, _, _, args) => {
            keep_one_state(name, args);
            Ok(())
        }
        _ => Ok(()),
    })?;
    Ok(term)
}

/// jaq updates a value while it descends, and jq first lists the paths, which is slower. They
/// differ where a missing field is made and nothing is then put in it, and where deleting one
/// element moves the next.
///
/// Returns `None` unless they agree on `target`, and otherwise whether its place is sure to exist.
fn descend(target: &Term<'_>, exists: bool, may_delete: bool) -> Option<bool> {
    match target {
        Term::Call("select", _) if exists => Some(true),
        Term::BinOp(left, BinaryOp::Pipe(None), right) => {
            descend(right, descend(left, exists, may_delete)?, may_delete)
        }
        Term::Path(start, path) if matches!(**start, Term::Id) => {
            path.0.iter().try_fold(exists, |exists, part| match part {
                (Part::Range(None, None), Opt::Essential) => Some(true),
                (Part::Index(index), Opt::Essential) => {
                    let is_single = matches!(index, Term::Num(_) | Term::Var(_));
                    let is_single = is_single || literal(index).is_some();
                    (!may_delete || (exists && is_single)).then_some(false)
                }
                _ => None,
            })
        }
        _ => None,
    }
}

/// jq goes on from the last output of a loop's update, or from null. jaq goes on from each, which
/// would drop or multiply the message.
fn keep_one_state<'a>(name: &str, args: &mut Vec<Term<'a>>) {
    let pipe = |left, right| Term::BinOp(Box::new(left), BinaryOp::Pipe(None), Box::new(right));
    let list = |items| Term::Arr(Some(Box::new(items)));
    let at = |part| Term::Path(Box::new(Term::Id), Path::from(part));
    match (name, &mut args[..]) {
        ("reduce", [_, update]) => *update = Term::Call(filters::LAST_OR_NULL, vec![take(update)]),
        // The state becomes the list of the update's outputs.
        ("foreach", [start, update, extract @ ..]) if extract.len() <= 1 => {
            let last = at(Part::Index(Term::Num("-1")));
            *args = vec![
                pipe(take(start), list(Term::Id)),
                list(pipe(last, take(update))),
                pipe(at(Part::Range(None, None)), extract.first_mut().map_or(Term::Id, take)),
            ];
        }
        _ => {}
    }
}

/// A pattern or flags that are computed can be checked only when they run.
fn check_regex<'a>(name: &'a str, args: &[Term<'a>]) -> Result<(), Mistake<'a>> {
    let (pattern, flags) = match (name, args) {
        ("test" | "match" | "capture" | "scan" | "splits", [pattern])
        | ("sub" | "gsub", [pattern, _]) => (pattern, None),
        ("test" | "match" | "capture" | "scan" | "splits" | "split", [pattern, flags])
        | ("sub" | "gsub", [pattern, _, flags]) => (pattern, Some(flags)),
        _ => return Ok(()),
    };
    let flags = match flags {
        None | Some(Term::Call("null", _)) => Some(String::new()),
        Some(flags) => literal(flags),
    };
    let Some((pattern, flags)) = literal(pattern).zip(flags) else { return Ok(()) };
    regex::Pattern::new(&pattern, &flags).map(drop).map_err(|problem| (name, problem))
}

pub fn literal(term: &Term<'_>) -> Option<String> {
    let Term::Str(None, parts) = term else { return None };
    let parts = parts.iter().map(|part| match part {
        StrPart::Str(text) => Some((*text).to_owned()),
        StrPart::Char(char) => Some(char.to_string()),
        StrPart::Term(_) => None,
    });
    parts.collect()
}

/// The names of the filters and variables that a term uses, also those that it defines itself.
pub fn mentions<'a>(term: &mut Term<'a>) -> BTreeSet<&'a str> {
    let (mut names, mut pending) = (BTreeSet::new(), vec![term]);
    while let Some(term) = pending.pop() {
        if let Term::Call(name, _) | Term::Var(name) | Term::Str(Some(name), _) = term {
            names.insert(*name);
        }
        pending.extend(children(term));
    }
    names
}

/// Calls `each` on every term, inner ones first.
fn visit<'a>(
    term: &mut Term<'a>,
    each: &mut impl FnMut(&mut Term<'a>) -> Result<(), Mistake<'a>>,
) -> Result<(), Mistake<'a>> {
    children(term).into_iter().try_for_each(|child| visit(child, each))?;
    each(term)
}

fn children<'t, 'a>(term: &'t mut Term<'a>) -> Vec<&'t mut Term<'a>> {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => Vec::new(),
        Term::Str(_, parts) => Vec::from_iter(parts.iter_mut().filter_map(|part| match part {
            StrPart::Term(term) => Some(term),
            _ => None,
        })),
        Term::Arr(items) => Vec::from_iter(items.as_deref_mut()),
        Term::Obj(fields) => {
            fields.iter_mut().flat_map(|(key, value)| [key].into_iter().chain(value)).collect()
        }
        Term::Neg(inner) | Term::Label(_, inner) => vec![&mut **inner],
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => {
            [&mut **left, &mut **right].into_iter().chain(keys(pattern)).collect()
        }
        Term::BinOp(left, _, right) => vec![&mut **left, &mut **right],
        Term::Fold(_, source, pattern, args) => {
            [&mut **source].into_iter().chain(keys(pattern)).chain(args).collect()
        }
        Term::TryCatch(body, handler) => {
            [&mut **body].into_iter().chain(handler.as_deref_mut()).collect()
        }
        Term::IfThenElse(branches, other) => {
            let branches = branches.iter_mut().flat_map(|(condition, then)| [condition, then]);
            branches.chain(other.as_deref_mut()).collect()
        }
        Term::Def(defs, rest) => {
            defs.iter_mut().map(|def| &mut def.body).chain([&mut **rest]).collect()
        }
        Term::Call(_, args) => args.iter_mut().collect(),
        Term::Path(start, path) => {
            let indices = path.0.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            [&mut **start].into_iter().chain(indices.flatten()).collect()
        }
    }
}

fn keys<'t, 'a>(pattern: &'t mut Pattern<&'a str>) -> Vec<&'t mut Term<'a>> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(items) => items.iter_mut().flat_map(keys).collect(),
        Pattern::Obj(fields) => fields
            .iter_mut()
            .flat_map(|(key, inner)| [key].into_iter().chain(keys(inner)))
            .collect(),
    }
}
