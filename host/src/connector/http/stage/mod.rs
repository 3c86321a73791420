//! A stage that calls an API, and uses the answer.

use crate::connector::StageType;

pub(crate) static STAGE: StageType = StageType { named_by: &[], keys: &[], read: |_, _, _| None };
