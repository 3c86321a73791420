//! Each role's trait, and the code that unpacks the host's batches for it.

pub mod attempt;
pub mod builder;
pub mod builds;
pub mod consumer;
pub mod key_filter;
pub mod predicate;
pub mod source;
pub mod stage;

/// Every role starts in the same way.
macro_rules! start {
    () => {
        fn start(
            settings: crate::bindings::types::Settings,
        ) -> Result<crate::bindings::types::Wishes, String> {
            crate::export::start::<Self>(settings)
        }
    };
}
use start;
