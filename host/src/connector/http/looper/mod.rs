//! A looper that pages through an API.

use crate::connector::SourceType;

pub(crate) static LOOPER: SourceType =
    SourceType { named_by: &[], keys: &[], read: |_, _, _| None };
