//! `peek`, and `listen --peek`.

use std::time::Duration;

use http::Method;

use super::statuses;
use super::style::Style;
use crate::Error;
use crate::api::form::{Form, row};
use crate::cli::call::{Call, Called, Fault, Reply};
use crate::cli::link::Link;
use crate::cli::signals::Signals;
use crate::cli::{Exit, Outcome, output};
use crate::client::requests::Handout;
use crate::message::Id;

const RECONNECT: Duration = Duration::from_millis(100);

fn print(heads: &[Handout], style: Style) -> Outcome<()> {
    let mut text = Vec::new();
    style.push_row(row(heads, 0), &mut text);
    output::bytes(&text)
}

pub async fn peek(link: &mut Link, name: Option<&str>, style: Style) -> Outcome {
    let heads = link.handouts(Call::queue(Method::GET, name, "peek")).await?;
    link.let_go().await;
    print(&heads, style).map(|()| if heads.is_empty() { Exit::NothingThere } else { Exit::Done })
}

/// Follows a host's stream while there is a host, and looks into the store while there is none.
struct Watcher<'a> {
    link: &'a mut Link,
    name: Option<&'a str>,
    stream: Option<Reply>,
    /// The heads that were last shown.
    shown: Vec<Id>,
    /// How many messages their queues held at the last look, if that was into the store.
    size: Option<u64>,
    /// Whether the next heads may be only a new look at the old.
    is_new_look: bool,
}

impl Watcher<'_> {
    /// The heads as they are or next change, and whether a put shows them again.
    async fn look(&mut self) -> Called<(Vec<Handout>, bool)> {
        if let Some(stream) = &mut self.stream {
            let heads = stream.handouts().await?;
            let is_put = !std::mem::take(&mut self.is_new_look);
            return if heads.is_empty() { Err(Error::Stopped.into()) } else { Ok((heads, is_put)) };
        }
        let queues = statuses(self.link, self.name).await?;
        let size = queues.iter().filter(|it| it.ok).map(|it| it.size).sum();
        if !self.link.has_store() {
            let watch = Call::queue(Method::GET, self.name, "watch").param("form", Form::Batch);
            self.stream = Some(self.link.send(&watch).await?);
            (self.size, self.is_new_look) = (None, size > 0);
            return Box::pin(self.look()).await;
        }
        let heads = match size {
            0 => Vec::new(),
            _ => self.link.handouts(Call::queue(Method::GET, self.name, "peek")).await?,
        };
        Ok((heads, self.size.replace(size).is_some_and(|before| before < size)))
    }

    async fn next(&mut self) -> Called<Vec<Handout>> {
        loop {
            let (heads, is_put) = match self.look().await {
                Err(fault) if fault.is_host_gone() => {
                    self.stream = None;
                    tokio::time::sleep(RECONNECT).await;
                    continue;
                }
                looked => looked?,
            };
            let ids = Vec::from_iter(row(&heads, 0).map(|(_, head)| head.id));
            let has_changed = std::mem::replace(&mut self.shown, ids) != self.shown;
            if !heads.is_empty() && (has_changed || is_put) {
                self.link.let_go().await;
                return Ok(heads);
            }
            self.link.rest(Duration::MAX).await;
        }
    }
}

pub async fn listen(link: &mut Link, name: Option<&str>, style: Style, most: usize) -> Outcome {
    let mut signals = Signals::new()?;
    let mut watcher =
        Watcher { link, name, stream: None, shown: Vec::new(), size: None, is_new_look: false };
    let listen = async {
        for _ in 0..most {
            let heads = watcher.next().await?;
            // On a thread of its own, so that a reader that has stalled cannot keep a signal waiting.
            let printed = tokio::task::spawn_blocking(move || print(&heads, style)).await;
            printed.map_err(Fault::failed)??;
        }
        Ok(Exit::Done)
    };
    tokio::select! {
        outcome = listen => outcome,
        () = signals.next() => Ok(Exit::Done),
    }
}
