//! The sink that writes to one file.

use std::io;
use std::path::{Path, PathBuf};

use super::append::{Appender, Checkpoint, unfit};
use crate::codec::{FileType, Sheet, write_each, write_line};
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::Batch;

/// How much of an existing CSV file is searched for the end of its header.
const HEADER_BYTES: u64 = 1 << 20;

/// Writes a value a line, or a row for each object if the path's extension is that of a table.
pub struct FileSink {
    path: PathBuf,
    file_type: FileType,
    /// `None` before `open` and after an error.
    output: Option<Output>,
    checkpoint: Option<Checkpoint>,
    lines: Vec<u8>,
}

struct Output {
    appender: Appender,
    sheet: Option<Sheet>,
}

impl FileSink {
    pub fn new(path: &Path) -> Self {
        let (path, file_type) = (path.to_owned(), FileType::of(path));
        Self { path, file_type, output: None, checkpoint: None, lines: Vec::new() }
    }

    pub fn guarding_formulas(mut self, guards: bool) -> Self {
        self.file_type.guards_formulas = guards;
        self
    }

    fn open_file(&self, interrupted: bool) -> io::Result<Output> {
        let appender =
            Appender::open(&self.path, self.file_type.is_gzip, self.checkpoint, interrupted)?;
        let mut sheet = self.file_type.sheet();
        if let Some(sheet) = &mut sheet {
            let head = appender.head(HEADER_BYTES)?;
            if head.starts_with(b"{\"") {
                return Err(unfit("its extension is that of a table, and it holds JSON"));
            }
            sheet.continue_from(&head, !appender.has_doubt());
        }
        Ok(Output { appender, sheet })
    }

    /// Keeps `output`, all of whose writes are durable, and returns its checkpoint.
    fn keep(&mut self, output: Output) -> io::Result<Vec<u8>> {
        let checkpoint = output.appender.checkpoint()?;
        (self.output, self.checkpoint) = (Some(output), Some(checkpoint));
        Ok(checkpoint.encode())
    }

    fn write(&mut self, batch: &Batch, out: &mut Handled) -> io::Result<()> {
        let mut output = match self.output.take() {
            Some(output) if output.appender.is_current(&self.path) => output,
            rotated => self.open_file(rotated.is_none())?,
        };
        self.lines.clear();
        let refused = write_each(batch, |value| match &mut output.sheet {
            Some(sheet) => sheet.write(value, &mut self.lines),
            None => write_line(value, &mut self.lines),
        });
        self.checkpoint = Some(output.appender.checkpoint()?);
        output.appender.append(&self.lines)?;
        out.checkpoint = Some(self.keep(output)?);
        out.faults.extend(refused);
        Ok(())
    }

    fn describe(&self, error: &io::Error) -> String {
        format!("cannot write to {}: {error}", self.path.display())
    }
}

impl Handler for FileSink {
    fn open(
        &mut self,
        checkpoint: Option<&[u8]>,
        interrupted: bool,
    ) -> Result<Option<Vec<u8>>, Fault> {
        // A checkpoint that does not decode is from another kind of sink that had this name.
        self.checkpoint = checkpoint.and_then(Checkpoint::decode);
        self.output = None;
        let opened = self.open_file(interrupted).and_then(|output| self.keep(output));
        opened.map(Some).map_err(|error| Fault::failed(self.describe(&error)))
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        if let Err(error) = self.write(batch, out) {
            out.fail_from(0, batch, &Fault::unavailable(self.describe(&error)));
        }
        Ok(())
    }
}
