//! The sink that writes to one file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::append::Checkpoint;
use super::cannot_write;
use super::output::Output;
use crate::codec::{FileType, Writing};
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::Batch;

/// Writes a value a line, or a row for each object if the path's extension is that of a table.
pub struct FileSink {
    path: PathBuf,
    file_type: FileType,
    /// `None` before `open` and after an error.
    output: Option<Output>,
    checkpoint: Option<Checkpoint>,
    /// The file was out of reach at the start, so no commit has its length yet. Without that, what
    /// is written before a crash could not be told from what was there.
    lacks_checkpoint: bool,
    lines: Vec<u8>,
}

impl FileSink {
    pub fn new(path: &Path) -> Self {
        Self::writing(path, &Writing::default())
    }

    pub(crate) fn writing(path: &Path, writing: &Writing) -> Self {
        Self {
            path: path.to_owned(),
            file_type: FileType::of(path, writing),
            output: None,
            checkpoint: None,
            lacks_checkpoint: false,
            lines: Vec::new(),
        }
    }

    /// Opens the file, and returns its checkpoint.
    fn reopen(&mut self) -> io::Result<Vec<u8>> {
        let output = Output::open(&self.path, &self.file_type, self.checkpoint)?;
        let checkpoint = output.appender.checkpoint()?;
        (self.output, self.checkpoint) = (Some(output), Some(checkpoint));
        Ok(checkpoint.encode())
    }

    fn write(&mut self, batch: &Batch, out: &mut Handled) -> io::Result<()> {
        if self.lacks_checkpoint {
            out.checkpoint = Some(self.reopen()?);
            out.fail_from(0, batch, &Fault::deferred());
            return Ok(());
        }
        let mut output = match self.output.take() {
            Some(output) if output.appender.is_current(&self.path) => output,
            _ => Output::open(&self.path, &self.file_type, self.checkpoint)?,
        };
        let checkpoint = self.checkpoint.get_or_insert_with(Checkpoint::start);
        let values = (0..).zip(batch.iter().map(|message| message.value));
        out.faults.extend(output.write(values, checkpoint, &mut self.lines)?);
        (out.checkpoint, self.output) = (Some(checkpoint.encode()), Some(output));
        Ok(())
    }
}

impl Handler for FileSink {
    fn open(
        &mut self,
        checkpoint: Option<&[u8]>,
        interrupted: bool,
    ) -> Result<Option<Vec<u8>>, Fault> {
        // A checkpoint that does not decode is from another kind of sink that had this name.
        let checkpoint = checkpoint.and_then(Checkpoint::decode);
        (self.output, self.checkpoint) = (None, checkpoint.map(|it| it.interrupted(interrupted)));
        let opened = self.reopen();
        self.lacks_checkpoint = opened.is_err();
        match opened {
            Ok(checkpoint) => Ok(Some(checkpoint)),
            // A share may yet be mounted. Anything else is more likely a mistake in the config.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                tracing::warn!("deliveries will wait: {}", cannot_write(&self.path, &error));
                Ok(None)
            }
            Err(error) => Err(Fault::failed(cannot_write(&self.path, &error))),
        }
    }

    fn committed(&mut self, _: &[u8]) {
        self.lacks_checkpoint = false;
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        if let Err(error) = self.write(batch, out) {
            out.fail_from(0, batch, &Fault::unavailable(cannot_write(&self.path, &error)));
        }
        Ok(())
    }
}
