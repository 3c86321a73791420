use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::Fault;
use crate::message::{Batch, Millis, Scrap};

/// Where messages come from. The host pulls, and only when there is room.
pub trait Source: Send {
    /// Takes the positions that were committed, before the first `poll` and again after a reset.
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault>;

    /// Reads what is there now. It waits for input for at most about 100 ms.
    ///
    /// After a fault of kind `Failed` the source is not polled again, and the run fails. After any
    /// other it is polled again later. A fault must leave its position as it was.
    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault>;

    /// Is called once for each page that `awaits_ack`, in their order, when that page is on disk.
    fn acknowledge(&mut self) {}

    /// Takes leave of its server after the last acknowledgement, if it is `endless`. A host that
    /// stops waits for this, and not for a drop. A reload only drops it.
    fn close(&mut self) {}

    /// Whether it has yet to move or delete input that it has read, and needs more polls for that.
    fn has_input_to_dispose_of(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Poll {
    pub now: Millis,
    /// The most messages wanted. A source also stops at about 256 KiB.
    pub limit: usize,
}

/// What one poll read. All of it is stored in one commit.
#[derive(Debug, Default)]
pub struct Fetched {
    /// The host stamps the messages with their time.
    pub batch: Batch,
    /// What could not be read as a message.
    pub scrap: Vec<Scrap>,
    /// Positions by name that have changed. `None` forgets one.
    pub positions: Vec<(String, Option<Vec<u8>>)>,
    /// With this batch, all that was there at this time has been read. Deadlines downstream wait
    /// for it, so that neither a restart nor a backlog cuts a build short.
    pub read_up_to: Option<Millis>,
    pub progress: Progress,
    /// The bytes read and the bytes in all, where they are known, for the progress bar.
    pub bytes: Option<(u64, u64)>,
    /// The sender repeats these until they are acknowledged. So if the source has `remember`, an id
    /// seen before is a duplicate.
    pub awaits_ack: bool,
    /// Given with the last page of each listing of files. Every file that has given a message so far
    /// has been read to its end and closed by its writer, but for those of these names.
    pub unfinished: Option<Vec<String>>,
    /// The files that had been set aside as `unreadable` scrap, and are now being read or have gone.
    pub mended: Vec<String>,
    /// How many rows of a table cannot be taken, as their cursor is NULL. It holds until the next count.
    pub null_cursors: Option<u64>,
    /// About how many more messages the broker has. It holds until the next count.
    pub lag: Option<u64>,
    /// When its schedule is next due.
    pub next_run: Option<Millis>,
    pub quiet: Option<Quiet>,
}

/// A source's word that further polls would find nothing, so that they need not be made.
#[derive(Clone, Debug)]
pub struct Quiet {
    pub until: Millis,
    /// The source sets this to take its word back.
    pub has_news: Arc<AtomicBool>,
    /// The longest that it takes to do so once input has come.
    pub lag: Millis,
}

/// What follows a poll.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    /// Poll again at once.
    #[default]
    More,
    /// Nothing is there now, but this is not the end of input. Poll again after this long.
    Paused(Duration),
    /// The end of input, for now. Poll again after this long, in case more has come.
    CaughtUp(Duration),
    /// The end of input, for good.
    Ended,
}
