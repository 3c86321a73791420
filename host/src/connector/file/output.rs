//! An open file that a sink adds lines or rows to.

use std::io;
use std::path::Path;

use super::append::{Appender, Checkpoint, unfit};
use crate::codec::{FileType, Sheet, write_line};
use crate::engine::roles::Fault;

/// How much of an existing CSV file is searched for the end of its header.
const HEADER_BYTES: u64 = 1 << 20;

pub struct Output {
    pub appender: Appender,
    sheet: Option<Sheet>,
}

impl Output {
    pub fn open(path: &Path, file_type: &FileType, from: Option<Checkpoint>) -> io::Result<Self> {
        let appender = Appender::open(path, file_type.is_gzip, from)?;
        let mut sheet = file_type.sheet();
        if let Some(sheet) = &mut sheet {
            let head = appender.head(HEADER_BYTES)?;
            if head.starts_with(b"{\"") {
                return Err(unfit("its extension is that of a table, and it holds JSON"));
            }
            sheet.continue_from(&head, !appender.has_doubt()).map_err(|cause| unfit(&cause))?;
        }
        Ok(Self { appender, sheet })
    }

    /// Makes the values durable, and returns the faults of those that it refuses, by their indexes.
    /// Whatever happens, the file can be opened again from `checkpoint`. `lines` is scratch space.
    pub fn write<'a>(
        &mut self,
        values: impl Iterator<Item = (u32, &'a [u8])>,
        checkpoint: &mut Checkpoint,
        lines: &mut Vec<u8>,
    ) -> io::Result<Vec<(u32, Fault)>> {
        lines.clear();
        let refuse = |(index, value)| {
            let written = match &mut self.sheet {
                Some(sheet) => sheet.write(value, lines),
                None => write_line(value, lines),
            };
            Some((index, Fault::failed(written.err()?)))
        };
        let refused = values.filter_map(refuse).collect();
        *checkpoint = self.appender.checkpoint()?.interrupted(true);
        self.appender.append(lines)?;
        *checkpoint = self.appender.checkpoint()?;
        Ok(refused)
    }
}
