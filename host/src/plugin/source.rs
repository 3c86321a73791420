//! The `task-source` role.

use std::time::Duration;

use super::bindings::{self, task_source::Page};
use super::guest::Guest;
use super::log::Subject;
use super::reply::{Breach, Reply};
use super::request::MAX_PAGE;
use super::{Context, Plugin};
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::{Id, Message, Properties, PropertiesBuf};

const POSITION: &str = "cursor";

/// The wait after an empty page that promises more.
const PAUSE: Duration = Duration::from_millis(100);

pub struct PluginSource {
    guest: Guest<bindings::TaskSource>,
    node: Id,
    cursor: Option<String>,
}

impl PluginSource {
    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        let node = Id::of(&context.node);
        Ok(Self { guest: Guest::start(plugin, context)?, node, cursor: None })
    }
}

impl Source for PluginSource {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.into_iter().find(|(name, _)| name == POSITION);
        self.cursor = stored
            .map(|(_, cursor)| String::from_utf8(cursor))
            .transpose()
            .map_err(|_| Fault::failed("the stored cursor is not UTF-8; reset it"))?;
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        let limit = poll.limit.min(self.guest.wished_batch().unwrap_or(usize::MAX)).min(MAX_PAGE);
        if limit == 0 {
            return Ok(Fetched::default());
        }
        let page = self.guest.call(
            Subject::Items(limit),
            async |source, store| {
                source.role.call_fetch(store, self.cursor.as_deref(), limit as u32).await
            },
            |page| match page {
                Ok(page) => read_page(&page, self.node, limit).map(Ok),
                Err(fault) => Ok(Err(Fault::from(fault))),
            },
        )?;
        let (mut fetched, cursor) = page
            .map_err(|fault| Fault { error: self.guest.plugin().signed(&fault.error), ..fault })?;
        if let Some(cursor) = cursor {
            fetched.positions.push((POSITION.to_owned(), Some(cursor.clone().into_bytes())));
            self.cursor = Some(cursor);
        }
        fetched.read_up_to = (fetched.progress != Progress::More).then_some(poll.now);
        Ok(fetched)
    }
}

/// A page's tasks, and the cursor of the last.
fn read_page(page: &Page, node: Id, limit: usize) -> Result<(Fetched, Option<String>), Breach> {
    if page.tasks.len() > limit {
        return Err(Breach::Count { found: page.tasks.len(), wanted: limit });
    }
    let progress = match page.more {
        true if page.tasks.is_empty() => Progress::Paused(PAUSE),
        true => Progress::More,
        false => Progress::Ended,
    };
    let mut fetched = Fetched { progress, ..Fetched::default() };
    let mut reply = Reply::new(&page.data, &page.properties);
    let mut last = None;
    for task in &page.tasks {
        let key = reply.text(task.key, "a key")?;
        let cursor = reply.text(task.cursor, "a cursor")?;
        if cursor.is_empty() {
            return Err(Breach::NoCursor);
        }
        let properties = reply.properties(task.properties, Properties::default())?;
        fetched.batch.push(Message {
            id: node.child(Id::of(key), 0).child(Id::of(cursor), 0),
            key,
            label: reply.text(task.label, "a label")?,
            value: reply.bytes(task.value)?,
            properties: properties.as_ref().map(PropertiesBuf::view).unwrap_or_default(),
            ..Message::default()
        });
        last = Some(cursor);
    }
    Ok((fetched, last.map(str::to_owned)))
}
