//! All the open builds of one instance.

use smol_str::SmolStr;

use crate::bindings::builder::wire::{
    self, Answer, Answers, Event, EventKind, Product, Products, Verdict,
};
use crate::bindings::builder_snapshot::wire as snapshot;
use crate::bindings::builder_timeout::wire as timeout;
use crate::bindings::types::{Batch, Span};
use crate::export::{Instance, with};
use crate::slab::Slab;
use crate::{
    Builder, Context, Decision, Error, ErrorKind, Message, Result, Settings, Snapshot, Start,
    Timeout, logging, value,
};

/// The state of a builder's instance.
pub struct Builds<B: Builder> {
    config: B::Config,
    /// A key of up to 23 bytes is held inline, so most builds need no allocation.
    open: Slab<(SmolStr, B)>,
}

impl<B: Builder> Start for Builds<B> {
    fn start(settings: &mut Settings) -> Result<Self> {
        Ok(Self { config: B::Config::start(settings)?, open: Slab::new() })
    }
}

impl<B: Builder> Builds<B> {
    pub(crate) fn open(&mut self, number: u32, key: &str, build: B) {
        *self.open.slot(number) = Some((key.into(), build));
    }

    fn close(&mut self, number: u32) {
        *self.open.slot(number) = None;
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, number: u32) -> Result<(&mut B, Context<'_, B::Config>)> {
        let (key, build) =
            self.open.slot(number).as_mut().ok_or("the build has already failed or ended")?;
        Ok((build, Context { key, config: &self.config }))
    }

    /// Runs `work` on a build, and ends the build on any error but a refusal.
    pub(crate) fn change<T>(
        &mut self,
        number: u32,
        work: impl FnOnce(&mut B, &Context<B::Config>) -> Result<T>,
    ) -> Result<T> {
        let (build, context) = self.get(number)?;
        work(build, &context).inspect_err(|error| {
            if error.kind() != ErrorKind::Refused {
                self.close(number);
            }
        })
    }

    pub(crate) fn write_product(&mut self, number: u32, data: &mut Vec<u8>) -> Result<Span> {
        let (build, context) = self.get(number)?;
        value::append(data, build.build(&context)?)
    }

    fn answer(&mut self, event: &Event, message: &Message, errors: &mut Vec<u8>) -> Answer {
        if event.first {
            self.open(event.build, message.key(), B::default());
        }
        let mut deadline = None;
        let is_ready = self.change(event.build, |build, context| {
            let taken = match event.kind {
                EventKind::Part => build.accept(message, context),
                EventKind::StaticPart => build.accept_static(message, context),
                EventKind::Create => build.create(message, context),
                EventKind::Properties => build.add_properties(message, context),
            };
            deadline = build.deadline(context);
            taken.map(|()| build.is_ready(context))
        });
        let (verdict, error) = match is_ready {
            Ok(false) => (Verdict::Accepted, Span::EMPTY),
            Ok(true) => (Verdict::Ready, Span::EMPTY),
            Err(error) => {
                let verdict = if error.kind() == ErrorKind::Refused {
                    Verdict::Refused
                } else {
                    Verdict::Failed
                };
                (verdict, Span::append(errors, &error.into_text()))
            }
        };
        // On the wire 0 means no deadline, and 1 is just as far past.
        Answer { verdict, deadline: deadline.map_or(0, |time| time.max(1)), error }
    }

    fn apply(&mut self, events: &[Event], messages: &Batch) -> Answers {
        let (mut data, mut answers) = (Vec::new(), Vec::with_capacity(events.len()));
        for (event, (index, message)) in events.iter().zip(messages.iter()) {
            answers.push(logging::about(index, || self.answer(event, &message, &mut data)));
        }
        Answers { data, answers }
    }

    fn build(&mut self, numbers: &[u32], keep: bool) -> Products {
        let (mut data, mut products) = (Vec::new(), Vec::with_capacity(numbers.len()));
        for (index, &number) in (0..).zip(numbers) {
            products.push(match logging::about(index, || self.write_product(number, &mut data)) {
                Ok(value) => Product { built: true, value },
                Err(error) => {
                    Product { built: false, value: Span::append(&mut data, &error.into_text()) }
                }
            });
            if !keep {
                self.close(number);
            }
        }
        Products { data, products }
    }
}

impl<B: Builder, I: Instance<State = Builds<B>>> wire::Guest for I {
    super::start!();

    fn apply(events: Vec<Event>, messages: Batch) -> Answers {
        with::<I, _>(|builds| builds.apply(&events, &messages))
    }

    fn build(numbers: Vec<u32>, keep: bool) -> Products {
        with::<I, _>(|builds| builds.build(&numbers, keep))
    }

    fn discard(numbers: Vec<u32>) {
        with::<I, _>(|builds| numbers.into_iter().for_each(|number| builds.close(number)));
    }
}

impl<B: Timeout, I: Instance<State = Builds<B>>> timeout::Guest for I {
    fn on_timeout(numbers: Vec<u32>, now: i64) -> Vec<timeout::Decision> {
        with::<I, _>(|builds| {
            let decide = |(index, number)| match logging::about(index, || {
                builds.change(number, |build, context| build.on_timeout(now, context))
            }) {
                Ok(Decision::Expire) => timeout::Decision::Expire,
                Ok(Decision::Finish) => timeout::Decision::Finish,
                Ok(Decision::Extend(until)) => timeout::Decision::Extend(until),
                Err(error) => timeout::Decision::Fail(error.into_text()),
            };
            (0..).zip(numbers).map(decide).collect()
        })
    }
}

impl<B: Snapshot, I: Instance<State = Builds<B>>> snapshot::Guest for I {
    fn save(number: u32) -> Result<Vec<u8>, String> {
        with::<I, _>(|builds| builds.get(number)?.0.save()).map_err(Error::into_text)
    }

    fn load(number: u32, key: String, state: Vec<u8>) -> Result<(), String> {
        with::<I, _>(|builds| {
            builds.close(number);
            B::load(&state).map(|build| builds.open(number, &key, build)).map_err(Error::into_text)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{self, Sample};
    use crate::{NoConfig, Value, json};

    #[derive(Default)]
    struct Join(String);

    impl Builder for Join {
        type Config = NoConfig;

        fn accept(&mut self, part: &Message, _: &Context) -> Result {
            match part.text()? {
                "refuse" => return Err(Error::refuse("not this one")),
                "fail" => return Err("none of them".into()),
                text => self.0 += text,
            }
            Ok(())
        }

        fn build(&self, context: &Context) -> Result<impl Value> {
            Ok(format!("{}={}", context.key, self.0))
        }

        fn is_ready(&self, _: &Context) -> bool {
            self.0.ends_with('.')
        }
    }

    fn started() -> Builds<Join> {
        testing::start(json!({})).unwrap()
    }

    /// Each part is its build's number, whether it is the first, and its value.
    fn apply(builds: &mut Builds<Join>, parts: &[(u32, bool, &str)]) -> Vec<Verdict> {
        let events: Vec<_> = parts
            .iter()
            .map(|&(build, first, _)| Event { build, first, kind: EventKind::Part })
            .collect();
        let batch = testing::batch(
            parts.iter().map(|(build, _, value)| Sample::new(value).key(&format!("k{build}"))),
        );
        builds.apply(&events, &batch).answers.iter().map(|answer| answer.verdict).collect()
    }

    fn products(builds: &mut Builds<Join>, numbers: &[u32], keep: bool) -> Vec<Option<String>> {
        let Products { data, products } = builds.build(numbers, keep);
        products
            .iter()
            .map(|product| product.built.then(|| product.value.text(&data).to_owned()))
            .collect()
    }

    #[test]
    fn a_refusal_keeps_the_build_and_a_failure_ends_only_its_own() {
        use Verdict::*;
        let mut builds = started();
        let parts = [
            (0, true, "a"),
            (1, true, "fail"),
            (0, false, "refuse"),
            (1, false, "b"),
            (0, false, "."),
        ];
        assert_eq!(apply(&mut builds, &parts), [Accepted, Failed, Refused, Failed, Ready]);
        assert_eq!(products(&mut builds, &[0, 1], false), [Some("k0=a.".into()), None]);
    }

    #[test]
    fn a_reused_number_starts_afresh() {
        let mut builds = started();
        apply(
            &mut builds,
            &[(70_000, true, "old"), (3, true, "fail"), (70_000, true, "new"), (3, true, "b")],
        );
        assert_eq!(
            products(&mut builds, &[70_000, 3], false),
            [Some("k70000=new".into()), Some("k3=b".into())]
        );
    }

    #[test]
    fn a_peek_keeps_the_build_and_the_last_product_frees_it() {
        let mut builds = started();
        apply(&mut builds, &[(0, true, "a")]);
        let built = [true, false, false].map(|keep| products(&mut builds, &[0], keep)[0].is_some());
        assert_eq!(built, [true, true, false]);
    }
}
