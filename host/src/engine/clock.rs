use super::backlog::NEVER;
use crate::message::Millis;

/// Moves the end of a wait along with a clock that has been set back `by` this much.
pub fn set_back(until: &mut Millis, by: Millis) {
    if *until != NEVER {
        *until = until.saturating_sub(by);
    }
}
