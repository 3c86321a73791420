//! Judges a log against the checkpoint in redb, and finds the rows that redb lacks.

use super::record::{Record, decode_header, find_all};
use super::{Checkpoint, LoggedRows};

/// Why a log cannot be used. Each text follows the file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogFault {
    #[error("is missing, and had the latest commits of a host that did not stop cleanly")]
    Missing,
    /// The store is whole without a log.
    #[error("was left by another store.redb")]
    Stray,
    #[error("is not the log that store.redb names")]
    Foreign,
    #[error("follows a commit that store.redb lacks, so that is an older copy, or is damaged")]
    Ahead,
    #[error("lacks a commit that store.redb has, so it is an older copy, or is damaged")]
    Behind,
    #[error("is damaged: its header cannot be read")]
    Header,
    #[error("is damaged: it has {found} bytes, and was made with {made}")]
    Size { found: u64, made: u64 },
    #[error("is damaged: its commit {0} cannot be read")]
    Unreadable(u64),
}

impl LogFault {
    pub(in crate::store) fn fix(self) -> &'static str {
        match self {
            Self::Stray => {
                "if you replaced or removed store.redb on purpose, delete store.wal, and otherwise \
                 put that store.redb back"
            }
            Self::Missing | Self::Foreign | Self::Ahead | Self::Behind => {
                "put back store.redb and store.wal as the host left them, restore a backup, or save \
                 what is readable with `host store export`"
            }
            Self::Header | Self::Size { .. } | Self::Unreadable(_) => {
                "restore a backup, or save what is readable with `host store export`"
            }
        }
    }
}

#[derive(Default)]
pub(in crate::store) struct Recovered {
    /// They take the place of redb's, unless they are in doubt.
    pub rows: LoggedRows,
    /// What checkpoints have taken in, without deletions. It may make up for damage to redb.
    pub older: LoggedRows,
    pub last_logged: u64,
    pub fault: Option<LogFault>,
    /// Commits may be lacking, and `rows` may be older than redb's. It then has no deletions.
    pub is_in_doubt: bool,
}

impl Recovered {
    /// `file` is all of the log, if there is one.
    pub fn of(checkpoint: Option<Checkpoint>, file: Option<&[u8]>) -> Self {
        let needed = checkpoint.filter(|it| it.needs_log);
        let Some(file) = file else { return Self::refused(needed.map(|_| LogFault::Missing)) };
        let header = decode_header(file);
        // With neither, a crash came while the file was being made.
        let Some(log) = header.map(|it| it.0).or(needed.map(|it| it.log)) else {
            return Self::default();
        };
        let mut older = find_all(file, log);
        let last_logged = older.last_key_value().map_or(0, |(&commit, _)| commit);
        let taken_in = checkpoint.filter(|it| it.log == log).map_or(0, |it| it.commit);
        let records = older.split_off(&(taken_in + 1));
        let Some(checkpoint) = needed else {
            return Self::refused((!records.is_empty()).then_some(LogFault::Stray));
        };
        if checkpoint.log != log {
            return Self::refused(Some(LogFault::Foreign));
        }
        let gap = (taken_in + 1..).zip(records.keys()).find(|(due, found)| due != *found);
        let found = file.len() as u64;
        let fault = match header {
            None => Some(LogFault::Header),
            Some((_, made)) if made != found => Some(LogFault::Size { found, made }),
            _ if records.values().any(|it| it.head.checkpoint != taken_in) => Some(LogFault::Ahead),
            _ if last_logged < checkpoint.last_logged => Some(LogFault::Behind),
            _ => gap.map(|(due, _)| LogFault::Unreadable(due)),
        };
        let is_in_doubt = fault.is_some();
        let (rows, older) = (replay(records.values(), is_in_doubt), replay(older.values(), true));
        Self { rows, older, last_logged, fault, is_in_doubt }
    }

    /// All that the log has, for when damage to redb hides the checkpoint.
    pub fn without_checkpoint(file: Option<&[u8]>) -> Self {
        let Some((file, (log, _))) = file.zip(file.and_then(decode_header)) else {
            return Self::default();
        };
        let records = find_all(file, log);
        let last_logged = records.last_key_value().map_or(0, |(&commit, _)| commit);
        let rows = replay(records.values(), true);
        Self { rows, last_logged, is_in_doubt: true, ..Self::default() }
    }

    /// A running host knows its last record, so to it the loss of that one is no torn write.
    pub fn expecting(mut self, last_logged: u64) -> Self {
        if self.fault.is_none() && self.last_logged < last_logged {
            self.rows.retain(|_, row| !row.is_empty());
            (self.fault, self.is_in_doubt) = (Some(LogFault::Unreadable(last_logged)), true);
        }
        self
    }

    fn refused(fault: Option<LogFault>) -> Self {
        Self { fault, is_in_doubt: fault.is_some(), ..Self::default() }
    }
}

fn replay<'a>(records: impl Iterator<Item = &'a Record<'a>>, skips_deletions: bool) -> LoggedRows {
    let mut latest = LoggedRows::new();
    for (key, row) in records.flat_map(Record::rows) {
        if !(skips_deletions && row.is_empty()) {
            latest.insert(key, row.into());
        }
    }
    latest
}
