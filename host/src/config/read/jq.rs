//! Stages that are jq expressions.

use super::plugins::limits;
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::settings::value::{Table, Value};
use crate::transform::{Jq, JqError, JqSpec};

pub(super) const KEYS: [&str; 3] = ["jq", "route", "limits"];

pub(super) fn stage(table: &mut Table) -> JqSpec {
    let spec = JqSpec {
        jq: table.read("jq", expression),
        route: table.read("route", expression),
        limits: table.read("limits", |value| value.table(limits)).unwrap_or_default(),
    };
    if table.get("route").is_none()
        && let Some(to) = table.get("to").filter(|to| to.raw().is_table())
    {
        let is_named = |output: &Value| ![DEFAULT_OUTPUT, "any"].contains(&output.key);
        for output in to.children().into_iter().filter(is_named) {
            let cause = format!("nothing can leave by the output `{}`", output.key);
            output.report_key(cause, "add a `route` expression that yields each output's name");
        }
    }
    spec
}

/// Each is compiled alone, so that a mistake in one does not hide one in the other.
pub(super) fn expression(value: Value) -> Option<String> {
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
