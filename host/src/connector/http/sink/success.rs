//! Judges the answers of a server that reports failure in the body.

use crate::connector::http::body::BYTE_ORDER_MARK;
use crate::engine::roles::{Fault, FaultKind, Handled, Handler};
use crate::message::{Batch, Id, Message, json_or_text};
use crate::transform::{Jq, JqSpec};

pub struct Success(Jq);

impl Success {
    pub fn start(expression: &str) -> Result<Self, String> {
        let spec = JqSpec { jq: Some(expression.to_owned()), ..JqSpec::default() };
        Jq::start(&spec).map(Self).map_err(|error| format!("cannot run `success`: {error}"))
    }

    /// The expression must yield something, and neither `false` nor `null`. It gets an answer that
    /// is not JSON as a string.
    pub fn judge(&mut self, message: Message<'_>, answer: &[u8]) -> Result<(), Fault> {
        let answer = json_or_text(answer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(answer))
            .ok_or_else(|| Fault::failed("`success` cannot read what is not UTF-8"))?;
        let batch = Batch::from_iter([Message { value: answer.get().as_bytes(), ..message }]);
        let mut out = Handled::new(Id::default());
        // Another try would send the message again, and most likely crash again.
        let crash = self.0.handle(&batch, &mut out).err().map(Fault::failed);
        if let Some(fault) = crash.or(out.faults.pop().map(|(_, fault)| fault)) {
            let kind = if fault.is_final() { FaultKind::Failed } else { FaultKind::Retry };
            return Err(Fault::new(kind, format_args!("`success` has no result ({fault})")));
        }
        let mut results = out.outputs.iter().flat_map(|output| output.batch.iter()).peekable();
        if results.peek().is_none() || results.any(|it| matches!(it.value, b"false" | b"null")) {
            return Err(Fault::failed("`success` is not true of it"));
        }
        Ok(())
    }
}
