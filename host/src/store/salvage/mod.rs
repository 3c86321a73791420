//! Reads a store's rows from the pages of its file, without redb. That works past damage, and
//! finds damage under a running host, whose redb may answer from its cache.

mod pages;
mod scan;

pub(super) use self::pages::Link;
pub(super) use self::scan::PageScan;
