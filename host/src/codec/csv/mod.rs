//! Reads and writes CSV.

pub(super) mod cell;
pub(super) mod decimal;
pub(super) mod header;
pub(super) mod layout;
pub(super) mod notes;
pub(super) mod row;
pub(super) mod sample;
pub(super) mod sheet;
pub(super) mod table;
