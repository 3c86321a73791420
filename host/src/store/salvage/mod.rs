//! Reads a store's rows without redb, which works past damage and beside a running host.

pub(super) mod pages;
pub(super) mod scan;
