//! jq expressions as settings.

use super::{Jq, JqError, JqSpec};
use crate::settings::value::Value;

/// Begins the names of the properties that the host itself sets and relies on.
const RESERVED: &str = "millrace.";

/// A table of properties' names, each with its expression.
pub(crate) fn property_expressions(value: Value) -> Option<Vec<(String, String)>> {
    if !value.raw().is_table() {
        return value.mistyped("a table of names and expressions, as in `{ tenant = '.shop' }`");
    }
    let properties = value.children().into_iter().filter_map(|property| {
        let name = property.key;
        if let Some(inner) = property.children().first().filter(|_| property.raw().is_table()) {
            let fix = format!("put a name that has a dot in quotes: `\"{name}.{}\"`", inner.key);
            property.report_key(format!("`{name}` cannot be a table"), fix);
        } else if name.is_empty() || name.starts_with(RESERVED) {
            let fix = format!("choose a name that does not start with `{RESERVED}`");
            property.report_key(format!("the property `{name}` cannot be set"), fix);
        } else {
            return Some((name.to_owned(), expression(property)?));
        }
        None
    });
    Some(properties.collect())
}

/// Each is compiled alone, so that a mistake in one does not hide one in the other.
pub(crate) fn expression(value: Value) -> Option<String> {
    let (code, scrub) = value.document.scrubber(|| value.text());
    let spec = JqSpec { jq: Some(code?), ..JqSpec::default() };
    match Jq::start(&spec) {
        Ok(_) => return spec.jq,
        Err(JqError::Expression { offset, line, column, problem, .. }) => value.report_at(
            Some(offset).filter(|_| spec.jq.as_deref() == Some(value.written())),
            format!("`{}` does not compile: {}", value.key, scrub(problem)),
            format!("mend the expression at its line {line}, column {column}"),
        ),
        Err(error @ JqError::NoHook) => value.report(error.to_string(), JqError::HOOK_FIX),
        Err(JqError::Process(cause)) => {
            value.report(cause, "simplify the expression, or let the host start processes");
        }
    }
    None
}
