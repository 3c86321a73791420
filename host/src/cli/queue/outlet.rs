//! Standard output, for a writer that must know what it has handed over and must not be stuck.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;

/// The most that a pipe with any room takes whole, without blocking.
const PIPE_BUF: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };

/// Text in rows, and how much of it is out.
#[derive(Default)]
pub struct Sheet {
    pub text: Vec<u8>,
    /// Where each row ends.
    pub ends: Vec<usize>,
    written: usize,
}

impl Sheet {
    /// How many rows are out whole.
    pub fn rows_written(&self) -> usize {
        self.ends.partition_point(|&end| end <= self.written)
    }

    /// Drops the rows that were not begun, and returns whether one is half written.
    pub fn cut_short(&mut self) -> bool {
        let whole = self.rows_written();
        let is_torn = self.ends[..whole].last().unwrap_or(&0) < &self.written;
        self.ends.truncate(whole + usize::from(is_torn));
        is_torn
    }
}

pub struct Outlet {
    /// A file takes any write at once.
    is_file: bool,
}

impl Outlet {
    pub fn new() -> Self {
        let is_file = |stat: rustix::fs::Stat| FileType::from_raw_mode(stat.st_mode).is_file();
        Self { is_file: fstat(io::stdout()).is_ok_and(is_file) }
    }

    /// Whether there is room for a write, or is within `wait`. It fails if the reader has gone.
    pub fn has_room(&self, wait: Duration) -> io::Result<bool> {
        let stdout = io::stdout();
        let mut polled = [PollFd::new(&stdout, PollFlags::OUT)];
        match poll(&mut polled, Timespec::try_from(wait).ok().as_ref()) {
            Ok(0) | Err(Errno::INTR) => Ok(false),
            Ok(_) if polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) => {
                Err(ErrorKind::BrokenPipe.into())
            }
            Ok(_) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    /// Writes for at most about `time`. A pipe gets whole rows, in writes that it takes at once.
    pub fn write(&self, sheet: &mut Sheet, time: Duration) -> io::Result<()> {
        let (deadline, all) = (Instant::now() + time, sheet.ends.last().copied().unwrap_or(0));
        while sheet.written < all {
            let (start, left) = (sheet.written, deadline.saturating_duration_since(Instant::now()));
            let mut end = all;
            if !self.is_file {
                if left.is_zero() || !self.has_room(left)? {
                    return Ok(());
                }
                let fitting =
                    &sheet.ends[..sheet.ends.partition_point(|&end| end <= start + PIPE_BUF)];
                end =
                    fitting.last().copied().filter(|&end| end > start).unwrap_or(start + PIPE_BUF);
            }
            match rustix::io::write(io::stdout(), &sheet.text[start..end]) {
                Ok(len) => sheet.written += len,
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
