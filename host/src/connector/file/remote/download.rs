//! One version of a remote file, as bytes that can be read from any offset.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, Bytes};
use tokio::sync::mpsc::{self, Receiver};
use tokio::task::JoinHandle;

use super::block_on;
use super::store::{File, Store};

/// A file up to this long is fetched once, however often a pass goes over it.
const SMALL_BYTES: u64 = 4 << 20;
/// How much of a longer one is kept, as a pass looks at the start several times.
const HEAD_BYTES: u64 = 64 << 10;
/// How many chunks are fetched ahead of the reader. None has more than about 400 KiB.
const CHUNKS_AHEAD: usize = 32;

/// The cause of a reader's error, so that it is not taken for damage to the data.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
struct TransferError(String);

pub fn is_transfer_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<TransferError>())
}

pub struct Download {
    store: Arc<dyn Store>,
    file: File,
    head: Bytes,
    offset: AtomicU64,
}

impl Download {
    pub(super) fn start(store: &Arc<dyn Store>, file: &File) -> io::Result<Arc<Self>> {
        let with_head = |head: Bytes| {
            Arc::new(Self { store: store.clone(), file: file.clone(), head, offset: 0.into() })
        };
        let len = if file.version.len <= SMALL_BYTES { file.version.len } else { HEAD_BYTES };
        let mut head = Vec::with_capacity(len as usize);
        with_head(Bytes::new()).reader(0..len).read_to_end(&mut head)?;
        Ok(with_head(head.into()))
    }

    /// How far into the file its last reader has come.
    pub fn offset(&self) -> u64 {
        self.offset.load(Relaxed)
    }

    /// It gives all of `range` or fails. It asks the store for nothing until it needs to.
    pub fn reader(self: &Arc<Self>, range: Range<u64>) -> impl Read + Send + use<> {
        let in_head = |offset: u64| offset.min(self.head.len() as u64) as usize;
        let chunk = self.head.slice(in_head(range.start.min(range.end))..in_head(range.end));
        Reader { download: self.clone(), range, chunk, transfer: None, failure: None }
    }
}

struct Reader {
    download: Arc<Download>,
    /// What is left to read. It starts with `chunk`.
    range: Range<u64>,
    chunk: Bytes,
    transfer: Option<(Receiver<Bytes>, JoinHandle<io::Result<()>>)>,
    failure: Option<(ErrorKind, TransferError)>,
}

impl Reader {
    fn next_chunk(&mut self) -> io::Result<Bytes> {
        let (chunks, task) = self.transfer.get_or_insert_with(|| {
            let (download, range) = (self.download.clone(), self.range.clone());
            let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
            let read = async move { download.store.read(&download.file, range, sender).await };
            (chunks, tokio::spawn(read))
        });
        block_on(async {
            if let Some(chunk) = chunks.recv().await {
                return Ok(chunk);
            }
            task.await??;
            Err(io::Error::other("the server sent less than the file has"))
        })
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() && !self.range.is_empty() {
            if let Some((kind, cause)) = &self.failure {
                return Err(io::Error::new(*kind, cause.clone()));
            }
            match self.next_chunk() {
                Ok(chunk) => self.chunk = chunk,
                Err(error) => {
                    // Callers take some kinds, such as `Interrupted`, for no failure.
                    let kind = match error.kind() {
                        kind @ (ErrorKind::NotFound | ErrorKind::PermissionDenied) => kind,
                        _ => ErrorKind::Other,
                    };
                    self.failure = Some((kind, TransferError(error.to_string())));
                }
            }
        }
        let left = self.range.end.saturating_sub(self.range.start);
        let len = left.min(buffer.len().min(self.chunk.len()) as u64);
        self.chunk.copy_to_slice(&mut buffer[..len as usize]);
        self.range.start += len;
        self.download.offset.store(self.range.start, Relaxed);
        Ok(len as usize)
    }
}
