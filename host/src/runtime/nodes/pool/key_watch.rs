//! Finds out whether a stage changes the keys that conveyors after it go by.
//!
//! Nothing in a plugin says so. While a stage keeps them, a message that is stuck or lost before it
//! can matter only to the build of its own key.

use crate::engine::pipeline::{FinishProgress, Outcome};
use crate::message::Message;
use crate::message::field::FieldPath;

/// How many outputs of a task are looked at. Reading the keys of all would slow a stage by a tenth.
const SAMPLE: usize = 64;

/// `key_fields` has the `key` of each conveyor.
pub(super) fn changes_keys(outcome: &Outcome, key_fields: &[Option<FieldPath>]) -> bool {
    // Giving a key to a message that had none is no change: such a message counts as any key's.
    let is_changed = |input: Message<'_>, output: Message<'_>| {
        (input.key, input.value) != (output.key, output.value)
            && key_fields.iter().any(|field| {
                let before = input.key_by(field.as_ref());
                !before.is_empty() && before != output.key_by(field.as_ref())
            })
    };
    match outcome {
        _ if key_fields.is_empty() => false,
        Outcome::Handled { batch, handled: Ok(handled), .. } => handled.outputs.iter().any(|it| {
            let mut sample = (0..it.batch.len()).step_by(it.batch.len().div_ceil(SAMPLE).max(1));
            sample.any(|at| is_changed(batch.get(it.parents[at] as usize), it.batch.get(at)))
        }),
        outcome => matches!(outcome, Outcome::Kept(FinishProgress::Page { .. })),
    }
}
