//! A jq expression as a setting.

use super::{Jq, JqError, JqSpec};
use crate::settings::value::Value;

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
