//! What a plain client does with records, so that it keeps the promise that a source keeps.

use std::fs::File;
use std::io::{BufWriter, Write};

use serde_json::Value;
use tempfile::TempDir;

use crate::host::scratch;

pub struct SyncedFile {
    file: BufWriter<File>,
    pub count: usize,
    _folder: TempDir,
}

impl SyncedFile {
    pub fn new() -> Self {
        let folder = scratch();
        let file = File::create(folder.path().join("out.jsonl")).unwrap();
        Self { file: BufWriter::with_capacity(1 << 20, file), count: 0, _folder: folder }
    }

    /// Parses a JSON record, and adds it as a line.
    pub fn push(&mut self, record: &[u8]) {
        assert!(serde_json::from_slice::<Value>(record).unwrap().is_object());
        self.file.write_all(record).and_then(|()| self.file.write_all(b"\n")).unwrap();
        self.count += 1;
    }

    /// Must come before the records are acknowledged, and at the end.
    pub fn sync(&mut self) {
        self.file.flush().and_then(|()| self.file.get_ref().sync_data()).unwrap();
    }
}
