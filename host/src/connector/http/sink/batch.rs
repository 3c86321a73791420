//! Sends messages together, as JSON arrays.

use std::ops::Range;

use super::Sender;
use crate::connector::http::call::{List, Request};
use crate::engine::roles::{Fault, FaultKind};
use crate::engine::settings::Batching;
use crate::message::{Batch, Id, Message, json_or_text};

/// The index of the first message that is not delivered, and the reason. None after it is either.
type Stop = (usize, Fault);

/// Neighbours whose URL and headers are the same.
struct Run {
    head: Request,
    /// The index of the first.
    start: usize,
    elements: Vec<String>,
    /// The length of their array.
    bytes: usize,
}

impl Run {
    fn takes(&self, head: &Request, element: &str, limits: Batching) -> bool {
        self.bytes + element.len() < limits.bytes
            && self.elements.len() < limits.count
            && (&self.head.url, &self.head.headers) == (&head.url, &head.headers)
    }

    /// The request for some of its elements. The same messages give the same `Idempotency-Key`.
    fn request(&self, part: Range<usize>, batch: &Batch) -> Request {
        let (mut list, mut id) = (List::default(), Id::default());
        for at in part {
            list.push(self.elements[at].as_bytes());
            id = id.child(batch.get(self.start + at).id, 0);
        }
        Request { body: Some(list.finish().into()), id, ..self.head.clone() }
    }
}

impl Sender {
    /// Delivers `batch` in order, in as few requests as `limits` and the templates allow.
    pub(super) async fn send_arrays(&self, batch: &Batch, limits: Batching) -> Result<(), Stop> {
        let mut open: Option<Run> = None;
        for index in 0..batch.len() {
            let next = self.element(batch.get(index)).await;
            let is_closed = |run: &mut Run| {
                !next.as_ref().is_ok_and(|(head, element)| run.takes(head, element, limits))
            };
            if let Some(run) = open.take_if(is_closed) {
                self.send_run(&run, batch).await?;
            }
            let (head, element) = next.map_err(|fault| (index, fault))?;
            let run =
                open.get_or_insert(Run { head, start: index, elements: Vec::new(), bytes: 1 });
            run.bytes += element.len() + 1;
            run.elements.push(element);
        }
        match open {
            Some(run) => self.send_run(&run, batch).await,
            None => Ok(()),
        }
    }

    async fn element(&self, message: Message<'_>) -> Result<(Request, String), Fault> {
        let head = self.caller.spec.fill(message)?;
        let value = || Some(json_or_text(message.value)?.get().to_owned());
        let element = self.caller.made_body(message).await?.or_else(value);
        let cannot = || Fault::failed("the value is not UTF-8, so it cannot stand in a JSON array");
        Ok((head, element.ok_or_else(cannot)?))
    }

    /// Halving finds the message that an array is refused for, so that it costs no other its tries.
    async fn send_run(&self, run: &Run, batch: &Batch) -> Result<(), Stop> {
        let mut pending = Vec::from_iter(std::iter::once(0..run.elements.len()));
        while let Some(part) = pending.pop() {
            let first = run.start + part.start;
            let request = run.request(part.clone(), batch);
            let Err(fault) = self.deliver(&request, batch.get(first)).await else { continue };
            if part.len() == 1 || !matches!(fault.kind, FaultKind::Failed | FaultKind::Retry) {
                return Err((first, fault));
            }
            let middle = part.start + part.len() / 2;
            pending.extend([middle..part.end, part.start..middle]);
        }
        Ok(())
    }
}
