//! The sink that writes a remote file for each message.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::mpsc;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::paths::Paths;
use super::store::{File, Store, Target};
use super::{side_by_side, write_fault};
use crate::codec::FileType;
use crate::connector::file::each::earlier_version;
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::{Batch, Id, Message};

/// A call begins no file after this long, so that it cannot hold up a stop.
const CALL_TIME: Duration = Duration::from_secs(1);

pub struct EachSink {
    pub store: Arc<dyn Store>,
    pub paths: Paths,
    pub file_type: FileType,
}

impl EachSink {
    async fn deliver(&self, url: &str, message: Message<'_>) -> Result<(), Fault> {
        let content = self.file_type.encode_alone(message.value).map_err(Fault::failed)?;
        let (path, content) = (&url[self.paths.root.len()..], content.into_owned().into());
        let id = message.id.child(Id::of(url), 0);
        self.place(path, content, id).await.map_err(|error| write_fault(url, &error))
    }

    /// Other content that was at `path` is kept beside it, under a name that derives from that
    /// content, so that doing the same again leaves the same files.
    async fn place(&self, path: &str, content: Bytes, id: Id) -> io::Result<()> {
        match self.store.create(path, content.clone(), id).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return created,
        }
        let beside = |hash| earlier_version(Path::new(path), hash).to_string_lossy().into_owned();
        let new_hash = xxh3_64(&content);
        if let Some(old) = self.find(path).await? {
            let old_hash = self.hash_of(&old).await?;
            if old_hash == new_hash {
                return Ok(());
            }
            let kept = beside(old_hash);
            let is_kept = self.store.stat(&kept).await?.is_some();
            let target = if is_kept { Target::Nowhere } else { Target::Path(&kept) };
            self.store.take(&old, target, id).await?;
        }
        self.store.create(path, content, id).await?;
        if let Some(copy) = self.find(&beside(new_hash)).await? {
            self.store.take(&copy, Target::Nowhere, Id::random()).await?;
        }
        Ok(())
    }

    async fn find(&self, path: &str) -> io::Result<Option<File>> {
        Ok(self.store.stat(path).await?.map(|version| File { path: path.to_owned(), version }))
    }

    async fn hash_of(&self, file: &File) -> io::Result<u64> {
        let mut hasher = Xxh3Default::new();
        if file.version.len > 0 {
            let (sender, mut chunks) = mpsc::channel::<Bytes>(1);
            let hash = async {
                while let Some(chunk) = chunks.recv().await {
                    hasher.update(&chunk);
                }
            };
            tokio::join!(self.store.read(file, 0..file.version.len, sender), hash).0?;
        }
        Ok(hasher.digest())
    }
}

impl Handler for EachSink {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let (sink, is_down, mut urls) = (&*self, &Cell::new(false), HashSet::new());
        let until = Instant::now() + CALL_TIME;
        let deliveries = batch.iter().map(|message| {
            let url = sink.paths.fill(message).and_then(|url| {
                let may_begin = !is_down.get() && Instant::now() < until;
                // Two that have one path would race.
                if may_begin && urls.insert(url.clone()) { Ok(url) } else { Err(Fault::deferred()) }
            });
            async move {
                let delivered = sink.deliver(&url?, message).await;
                delivered.inspect_err(|fault| is_down.set(is_down.get() || !fault.is_final()))
            }
        });
        let faults = (0..).zip(side_by_side(deliveries));
        out.faults.extend(faults.filter_map(|(index, result)| Some((index, result.err()?))));
        Ok(())
    }
}
