use crate::bindings::types::Batch;
use crate::bindings::{finish, stage};
use crate::export::{Instance, with};
use crate::{Error, Message, Output, Progress, Result};

/// A page of [`Finish`] ends at about this size, however few its messages.
const PAGE_BYTES: usize = 4 << 20;

/// Turns each message into any number of messages. Also a looper's task function, and a sink.
///
/// A function with the signature of `process`, less `self`, is a stage. One with a config is a type:
///
/// ```
/// use millrace_guest::{Message, Output, Result, Stage, json, testing};
///
/// #[derive(serde::Deserialize)]
/// struct Split {
///     separator: char,
/// }
///
/// impl Stage for Split {
///     fn process(&mut self, message: &Message, out: &mut Output) -> Result {
///         for piece in message.text()?.split(self.separator) {
///             out.emit(piece)?;
///         }
///         Ok(())
///     }
/// }
///
/// millrace_guest::export_stage!(Split);
///
/// let mut split: Split = testing::start(json!({ "separator": ";" })).unwrap();
/// assert_eq!(testing::process(&mut split, "a;b").unwrap(), ["a", "b"]);
/// ```
pub trait Stage {
    /// Handles one message. To drop it, emit nothing.
    fn process(&mut self, message: &Message, out: &mut Output) -> Result;
}

impl<F: FnMut(&Message, &mut Output) -> Result> Stage for F {
    fn process(&mut self, message: &Message, out: &mut Output) -> Result {
        self(message, out)
    }
}

/// The hook of a stage that holds state, and emits it at the end of input.
///
/// If the instance is lost, the host gives a new one the same input again.
///
/// ```
/// use millrace_guest::{Finish, Message, Output, Progress, Result, Stage, testing};
///
/// #[derive(Default, serde::Deserialize)]
/// struct Reverse {
///     #[serde(skip)]
///     held: Vec<Vec<u8>>,
/// }
///
/// impl Stage for Reverse {
///     fn process(&mut self, message: &Message, _: &mut Output) -> Result {
///         self.held.push(message.bytes().to_vec());
///         Ok(())
///     }
/// }
///
/// impl Finish for Reverse {
///     fn finish(&mut self, out: &mut Output) -> Result<Progress> {
///         let Some(value) = self.held.pop() else { return Ok(Progress::Done) };
///         out.emit(value)?;
///         Ok(Progress::More)
///     }
/// }
///
/// millrace_guest::export_stage!(Reverse: Finish);
///
/// let mut reverse = Reverse::default();
/// testing::process(&mut reverse, "a").unwrap();
/// testing::process(&mut reverse, "b").unwrap();
/// assert_eq!(testing::finish(&mut reverse).unwrap(), ["b", "a"]);
/// ```
pub trait Finish: Stage {
    /// Emits some or all of what is held, and is called until it says [`Progress::Done`]. A little
    /// at a time lets the host take a large result in pages.
    fn finish(&mut self, out: &mut Output) -> Result<Progress>;
}

fn process_batch(stage: &mut impl Stage, batch: &Batch) -> stage::wire::Processed {
    // Most stages emit about what they take, and then the buffers never grow.
    let mut out = Output::with_capacity(batch.messages.len(), batch.data.len().min(PAGE_BYTES));
    let failures =
        batch.handle(|index, message| out.on_behalf_of(index, |out| stage.process(message, out)));
    stage::wire::Processed { outputs: out.wire, failures }
}

pub(crate) fn finish_page(stage: &mut impl Finish, limit: u32) -> Result<finish::wire::Page> {
    let mut out = Output::with_capacity(0, 0);
    loop {
        let more = stage.finish(&mut out)? == Progress::More;
        if !more || out.wire.outputs.len() >= limit as usize || out.wire.data.len() >= PAGE_BYTES {
            return Ok(finish::wire::Page { outputs: out.wire, more });
        }
    }
}

impl<I: Instance<State: Stage>> stage::wire::Guest for I {
    super::start!();

    fn process(messages: Batch) -> stage::wire::Processed {
        with::<I, _>(|stage| process_batch(stage, &messages))
    }
}

impl<I: Instance<State: Finish>> finish::wire::Guest for I {
    fn finish(limit: u32) -> Result<finish::wire::Page, String> {
        with::<I, _>(|stage| finish_page(stage, limit)).map_err(Error::into_text)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::bindings::types::FaultKind;
    use crate::testing::{Sample, batch, children};

    #[test]
    fn a_failure_takes_back_only_its_own_outputs() {
        let mut stage = |message: &Message, out: &mut Output| {
            out.emit(message.bytes())?.property("seen", message.text()?);
            match message.text()? {
                "bad" => Err(Error::retry("later").after(Duration::from_secs(2))),
                _ => Ok(()),
            }
        };
        let processed = process_batch(&mut stage, &batch(["a", "bad", "c"].map(Sample::new)));

        let emitted = children(&Sample::default(), &processed.outputs);
        assert_eq!(emitted, ["a", "c"].map(|text| Sample::new(text).property("seen", text)));
        assert_eq!(
            processed.outputs.outputs.iter().map(|output| output.parent).collect::<Vec<_>>(),
            [0, 2]
        );
        let [failure] = &processed.failures[..] else { panic!("one message fails") };
        assert_eq!(
            (failure.index, failure.fault.kind, failure.fault.delay_ms),
            (1, FaultKind::Retry, Some(2000))
        );
    }

    struct Countdown(u32);

    impl Stage for Countdown {
        fn process(&mut self, _: &Message, _: &mut Output) -> Result {
            Ok(())
        }
    }

    impl Finish for Countdown {
        fn finish(&mut self, out: &mut Output) -> Result<Progress> {
            out.emit(self.0.to_string())?;
            self.0 -= 1;
            Ok(if self.0 == 0 { Progress::Done } else { Progress::More })
        }
    }

    #[test]
    fn finish_fills_pages_up_to_the_limit() {
        let mut stage = Countdown(5);
        let pages = [(); 3].map(|()| finish_page(&mut stage, 2).unwrap());
        assert_eq!(
            pages.map(|page| (page.outputs.outputs.len(), page.more)),
            [(2, true), (2, true), (1, false)]
        );
    }
}
