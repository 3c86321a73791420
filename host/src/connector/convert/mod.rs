//! The stages that decode and encode a format.

use crate::connector::StageType;

pub(crate) static STAGE: StageType = StageType { named_by: &[], keys: &[], read: |_, _, _| None };
