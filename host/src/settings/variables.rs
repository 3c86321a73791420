//! Fills in `${NAME}`, `${NAME:-default}` and `${file:PATH}`.

use std::io::{self, ErrorKind};

use super::error::ConfigError;
use crate::template::Piece;

const ESCAPE: &str = "write `$${` for a literal `${`";

#[derive(Clone, Copy)]
pub(crate) enum Variable<'a> {
    Named(&'a str),
    /// With its path as it is written.
    File(&'a str),
}

/// Gives a variable's value. One that is not there is `NotFound`.
pub(crate) type Environment<'a> = &'a dyn Fn(Variable) -> io::Result<String>;

pub(crate) fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The variable that stands between the braces, with its default.
fn parse(inside: &str) -> Option<(Variable<'_>, Option<&str>)> {
    let (name, default) = inside.split_once(":-").map_or((inside, None), |it| (it.0, Some(it.1)));
    match inside.strip_prefix("file:") {
        _ if inside.contains("${") => None,
        _ if is_variable(name) => Some((Variable::Named(name), default)),
        path => Some((Variable::File(path.filter(|path| !path.is_empty())?), None)),
    }
}

fn explain(variable: Variable, error: &io::Error) -> ConfigError {
    match variable {
        Variable::Named(name) => {
            let state = if error.kind() == ErrorKind::NotFound { "set" } else { "UTF-8" };
            let cause = format!("the environment variable `{name}` is not {state}");
            ConfigError::new(cause, format!("set it, or {ESCAPE}"))
        }
        Variable::File(path) => ConfigError::new(
            format!("cannot read the file `{path}`: {error}"),
            "give the path of a text file, absolute or from the config's folder",
        ),
    }
}

/// Replaces each variable with its value, and each `$${` with `${`. `note` is told what stood between
/// the braces of each value that is not a default.
pub(super) fn substitute<'w>(
    written: &'w str,
    environment: Environment,
    mut note: impl FnMut(&str, &str),
) -> Result<Vec<Piece<'w>>, Vec<ConfigError>> {
    let (mut pieces, mut errors, mut rest) = (Vec::new(), Vec::new(), written);
    while let Some((before, after)) = rest.split_once("${") {
        pieces.push(Piece::Written(before));
        rest = after;
        if before.ends_with('$') {
            pieces.push(Piece::Verbatim("{".to_owned()));
            continue;
        }
        let found = after.split_once('}').and_then(|it| Some((it, parse(it.0)?)));
        let Some(((inside, after), (variable, default))) = found else {
            let fix = format!(
                "write `${{NAME}}`, with letters, digits and `_`, `${{NAME:-default}}` or \
                 `${{file:PATH}}`, or {ESCAPE}"
            );
            errors.push(ConfigError::new("`${` does not begin a variable", fix));
            break;
        };
        rest = after;
        let value = environment(variable);
        // As in a shell, a default also stands in for an empty value.
        let is_absent =
            value.as_ref().map_or_else(|it| it.kind() == ErrorKind::NotFound, String::is_empty);
        match (value, default.filter(|_| is_absent)) {
            (_, Some(default)) => pieces.push(Piece::Verbatim(default.to_owned())),
            (Ok(value), None) => {
                note(inside, &value);
                pieces.push(Piece::Verbatim(value));
            }
            (Err(error), None) => errors.push(explain(variable, &error)),
        }
    }
    pieces.push(Piece::Written(rest));
    if errors.is_empty() { Ok(pieces) } else { Err(errors) }
}
