//! Makes the messages of a `feed` step, as its source would.

use std::path::Path;

use crate::config::script::FeedStep;
use crate::config::{Graph, Naming};
use crate::connector::naming::{Shaper, scoped_id};
use crate::connector::{FileSource, OwnFiles, SourceCaps, name_batch};
use crate::engine::roles::{Fetched, Poll, Progress, Source};
use crate::message::field::FieldPath;
use crate::message::{Batch, Id, Message, Millis};

pub const PAGE: usize = 4096;

pub struct Feed<'a> {
    step: &'a FeedStep,
    /// What the source's connector does itself.
    naming: Naming,
    file: Option<FileSource>,
    shaper: Option<Shaper>,
    /// A webhook's `dedupe`. A request without that field may have an id in a header, so it is taken.
    optional_id: Option<FieldPath>,
    /// For a source of files: the file that the step's `values` stand for.
    file_name: &'static str,
    has_ended: bool,
}

impl<'a> Feed<'a> {
    pub fn open(graph: &Graph, step: &'a FeedStep) -> Result<Self, String> {
        let node = graph.node(&step.node);
        let input = node.and_then(|it| it.input());
        let mut naming = node.and_then(|it| it.naming()).cloned().unwrap_or_default();
        // A file need not have the column of a key that the step gives.
        if step.key.is_some() {
            (naming.key, naming.conveyor_key) = (None, None);
        }
        let optional_id =
            naming.dedupe.take_if(|_| node.is_some_and(|it| it.http_source().is_some()));
        let caps = input.map(|input| SourceCaps { applies_each: false, ..input.caps() });
        let shaper = caps.map(|caps| Shaper::new(&naming, caps, &step.node));
        let mut naming = naming.for_connector(false);
        naming.conveyor_key.take_if(|_| naming.each.is_some());
        let open = |path: &Path| {
            let reading = input.and_then(|it| it.reading()).cloned().unwrap_or_default();
            let base = path.parent().unwrap_or(Path::new(""));
            let name = Vec::from_iter(path.file_name().map(|it| it.to_string_lossy().into_owned()));
            FileSource::new(&step.node, base, &name, &reading, &naming, false, OwnFiles::default())
        };
        let file = step.file.as_deref().map(open).transpose()?;
        let file_name = if node.is_some_and(|it| it.reads_files()) { "values" } else { "" };
        Ok(Self { step, naming, file, shaper, optional_id, file_name, has_ended: false })
    }

    /// `fed` counts the test's records, which gives each an id that is the same in every run.
    pub fn next_page(&mut self, now: Millis, fed: &mut u64) -> Result<Option<Fetched>, String> {
        if self.has_ended {
            return Ok(None);
        }
        let Fetched { batch: records, scrap, progress, .. } = self.read(now)?;
        self.has_ended = progress != Progress::More;
        let (step, mut batch) = (self.step, Batch::default());
        let source = Id::of(&step.node);
        for record in records.iter() {
            let given = step.properties.iter().map(|(name, value)| (&**name, &**value));
            let own = record.properties.to_buf();
            let properties = own.with(given);
            let key = step.key.as_deref().unwrap_or(record.key);
            let id = Id::of("test").child(source, *fed);
            batch.push(Message { id, key, properties: properties.view(), ..record });
            *fed += 1;
        }
        let mut page = Fetched { batch, scrap, ..Fetched::default() };
        if let Some(shaper) = &self.shaper {
            page = shaper.shape(page);
        }
        let named = page.batch.iter().map(|message| {
            let id = self.optional_id.as_ref().map(|it| scoped_id(message.value, it, source));
            let label = step.label.as_deref().unwrap_or(message.label);
            Message { id: id.and_then(Result::ok).unwrap_or(message.id), label, ..message }
        });
        Ok(Some(Fetched { batch: named.collect(), ..page }))
    }

    fn read(&mut self, now: Millis) -> Result<Fetched, String> {
        if let Some(file) = &mut self.file {
            return file.poll(Poll { now, limit: PAGE }).map_err(|fault| fault.error);
        }
        let Naming { key, label, .. } = &self.naming;
        let (file, lines) = (self.file_name, self.step.values.iter().zip(1..));
        let values = lines.map(|(value, line)| Message { value, file, line, ..Message::default() });
        let batch = name_batch(values.collect(), key.as_ref(), label.as_deref());
        Ok(Fetched { batch, progress: Progress::Ended, ..Fetched::default() })
    }
}
