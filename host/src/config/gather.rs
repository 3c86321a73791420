//! Which conveyor gathers each split.

use super::Graph;
use super::read::Reader;

pub(super) fn plan(_: &mut Graph, _: &Reader) {}
