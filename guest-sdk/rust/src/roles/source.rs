use crate::bindings::task_source::wire::{self, Task};
use crate::bindings::types::{self, Fault, Outputs, Span};
use crate::export::{Instance, with};
use crate::{Emitted, ErrorKind, Output, Progress, Result, Value};

/// Hands out work a page at a time: a looper's tasks, or a pipeline's input.
///
/// The host stores the cursor with the tasks, so a source needs no memory of its own.
///
/// ```
/// use millrace_guest::{Page, Progress, Result, testing};
///
/// fn shops(cursor: Option<&str>, page: &mut Page) -> Result<Progress> {
///     for shop in ["Bath", "Leeds", "York"].into_iter().filter(|&shop| Some(shop) > cursor) {
///         page.push(shop, format_args!("count the stock in {shop}"))?.key(shop);
///     }
///     Ok(Progress::Done)
/// }
///
/// millrace_guest::export_task_source!(fn shops);
///
/// let page = testing::fetch(&mut shops, Some("Bath"), 1).unwrap();
/// assert_eq!(page.tasks, ["count the stock in Leeds"]);
/// assert_eq!((page.cursor.as_deref(), page.progress), (Some("Leeds"), Progress::More));
/// ```
pub trait TaskSource {
    /// Fills the page with the tasks that follow `cursor`, which is `None` at the very start.
    ///
    /// [`Progress::Done`] ends a pipeline's input. A looper asks again all the same, after its
    /// `idle` time if the page was empty.
    fn fetch(&mut self, cursor: Option<&str>, page: &mut Page) -> Result<Progress>;
}

impl<F: FnMut(Option<&str>, &mut Page) -> Result<Progress>> TaskSource for F {
    fn fetch(&mut self, cursor: Option<&str>, page: &mut Page) -> Result<Progress> {
        self(cursor, page)
    }
}

/// Where a [`TaskSource`] puts its tasks.
pub struct Page {
    /// A task is held as an output whose name is its cursor.
    tasks: Output,
    limit: usize,
}

impl Page {
    /// How many tasks the host has room for. Any beyond that are dropped, and fetched next time.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Adds a task. `cursor` says where to go on from after it. A looper knows a task by its key
    /// and cursor, and takes it once.
    pub fn push(&mut self, cursor: &str, value: impl Value) -> Result<Emitted<'_, Self>> {
        if cursor.is_empty() {
            return Err("a task's cursor cannot be empty".into());
        }
        self.tasks.push(cursor, value)
    }

    pub(crate) fn fill(
        source: &mut impl TaskSource,
        cursor: Option<&str>,
        limit: u32,
    ) -> Result<(Outputs, Progress)> {
        let mut page = Self { tasks: Output::with_capacity(0, 0), limit: limit as usize };
        let mut progress = source.fetch(cursor, &mut page)?;
        let mut tasks = page.tasks.wire;
        if tasks.outputs.len() > page.limit {
            tasks.outputs.truncate(page.limit);
            progress = Progress::More;
        }
        Ok((tasks, progress))
    }
}

impl<I: Instance<State: TaskSource>> wire::Guest for I {
    super::start!();

    fn fetch(cursor: Option<String>, limit: u32) -> Result<wire::Page, Fault> {
        let (Outputs { data, outputs, properties }, progress) =
            with::<I, _>(|source| Page::fill(source, cursor.as_deref(), limit))
                .map_err(|error| error.into_fault(ErrorKind::Failed))?;
        let task = |types::Output { name, key, label, value, properties, .. }| Task {
            key: key.unwrap_or(Span::EMPTY),
            label: label.unwrap_or(Span::EMPTY),
            value,
            cursor: name,
            properties,
        };
        let tasks = outputs.into_iter().map(task).collect();
        Ok(wire::Page { data, tasks, properties, more: progress == Progress::More })
    }
}
