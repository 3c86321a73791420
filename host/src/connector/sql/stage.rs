//! A stage that runs a query for each message.

use crate::connector::StageType;

pub(crate) static STAGE: StageType = StageType { named_by: &[], keys: &[], read: |_, _, _| None };
