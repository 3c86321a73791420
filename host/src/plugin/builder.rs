//! The `builder` role and its hooks.

use std::sync::Arc;

use compact_str::CompactString;

use super::bindings::{self, builder as wit, builder_timeout};
use super::flat::{Flat, FlatAnswers, FlatProducts};
use super::guest::Guest;
use super::log::{Subject, one_line};
use super::pinned::Moment;
use super::reply::{Breach, Reply, one_each};
use super::request::Request;
use super::{Context, Plugin};
use crate::engine::roles::{Answer, Builder, Crash, Decision, EventKind, Events, Products, Role};
use crate::engine::slots::Slots;
use crate::message::{Id, MAX_MESSAGE_BYTES, Message, Millis};

type BuilderGuest = Guest<bindings::Builder>;

pub struct PluginBuilder {
    instance: Repeatable,
    request: Arc<Request>,
    events: Vec<Flat<wit::Event>>,
    /// By the builds' numbers.
    latest: Slots<Latest>,
    snapshot_version: Option<Id>,
}

/// A build's key, and its latest event.
#[derive(Default)]
struct Latest {
    key: CompactString,
    id: Id,
    time: Millis,
}

impl Latest {
    /// The key is in the seed because one static part, with one id, goes to every build.
    fn salted(&self, id: Id) -> Id {
        (u128::from(id) ^ u128::from(Id::of(&self.key))).into()
    }

    fn moment(&self) -> Moment {
        Moment { time: self.time, seed: self.salted(self.id) }
    }
}

/// A guest whose results do not depend on how its work is batched.
struct Repeatable {
    guest: BuilderGuest,
    /// It has read the wall clock or randomness, which can be right for only one item of a call.
    singly: bool,
}

impl Repeatable {
    fn max_batch(&self) -> usize {
        if self.singly { 1 } else { self.guest.max_batch() }
    }

    /// Makes a call about `count` items, the first of which is at `moment`.
    fn call<T>(
        &mut self,
        moment: Moment,
        count: usize,
        call: impl FnOnce(&mut BuilderGuest) -> Result<T, Crash>,
    ) -> Result<T, Crash> {
        let (result, observed) = self.guest.at(moment, call);
        self.singly |= observed;
        if observed && count > 1 {
            self.guest.stop();
            let name = &self.guest.plugin().spec.name;
            let error = format!(
                "plugin `{name}` reads the clock or randomness, so it now gets one event a call"
            );
            return Err(Crash { error, reused: true });
        }
        result
    }
}

impl PluginBuilder {
    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        let version = plugin.code.hash.child(Id::of(&plugin.spec.config.0), 0);
        Ok(Self {
            instance: Repeatable { guest: Guest::start(plugin, context)?, singly: false },
            request: Arc::default(),
            events: Vec::new(),
            latest: Slots::default(),
            snapshot_version: plugin.has(Role::BuilderSnapshot).then_some(version),
        })
    }

    fn keys_of(&mut self, builds: &[u32]) -> Vec<CompactString> {
        builds.iter().map(|&build| self.latest(build).key.clone()).collect()
    }

    #[inline]
    fn latest(&mut self, build: u32) -> &mut Latest {
        self.latest.entry(build).get_or_insert_default()
    }
}

impl Builder for PluginBuilder {
    fn apply(&mut self, events: &dyn Events) -> Result<Vec<Answer>, Crash> {
        let Self { instance, request, events: packed, latest, .. } = self;
        let mut answers = Vec::with_capacity(events.count());
        while answers.len() < events.count() {
            let first = answers.len();
            packed.clear();
            let messages = (first..events.count()).take(instance.max_batch()).map(|index| {
                let event = events.event(index);
                let latest = latest.entry(event.build).get_or_insert_default();
                (latest.id, latest.time) = (event.message.id, event.message.time);
                if event.first {
                    latest.key = event.message.key.into();
                }
                let kind = match event.kind {
                    EventKind::Create => wit::EventKind::Create,
                    EventKind::Part => wit::EventKind::Part,
                    EventKind::StaticPart => wit::EventKind::StaticPart,
                    EventKind::Properties => wit::EventKind::Properties,
                };
                packed.push(Flat(wit::Event { build: event.build, first: event.first, kind }));
                event.message
            });
            let count = Request::fill(request, messages);
            let Message { key, id, time, .. } = events.event(first).message;
            instance.call(Latest { key: key.into(), id, time }.moment(), count, |guest| {
                guest.call(
                    Subject::Messages(request),
                    async |builder, store| builder.role.apply(store, packed, request.batch()).await,
                    |reply| read_answers(reply, count, &mut answers),
                )
            })?;
        }
        for answer in &mut answers {
            if let Answer::Refused(error) | Answer::Failed(error) = answer {
                *error = instance.guest.plugin().signed(error);
            }
        }
        Ok(answers)
    }

    fn build(&mut self, mut builds: &[u32], keep: bool) -> Result<Products, Crash> {
        let mut products = Products::default();
        while let Some(some) = take(&mut builds, self.instance.max_batch()) {
            let (moment, keys) = (self.latest(some[0]).moment(), self.keys_of(some));
            self.instance.call(moment, some.len(), |guest| {
                guest.call(
                    Subject::Builds(&keys),
                    async |builder, store| builder.role.build(store, some, keep).await,
                    |reply| read_products(reply, some.len(), &mut products),
                )
            })?;
        }
        for error in products.products.iter_mut().filter_map(|product| product.as_mut().err()) {
            *error = self.instance.guest.plugin().signed(error);
        }
        Ok(products)
    }

    fn discard(&mut self, builds: &[u32]) -> Result<(), Crash> {
        self.instance.guest.call(
            Subject::Items(builds.len()),
            async |builder, store| builder.role.discard(store, builds).await,
            Ok,
        )
    }

    fn has_timeout_hook(&self) -> bool {
        self.instance.guest.plugin().has(Role::BuilderTimeout)
    }

    fn on_timeout(&mut self, mut builds: &[u32], now: Millis) -> Result<Vec<Decision>, Crash> {
        if !self.has_timeout_hook() {
            return Ok(vec![Decision::Expire; builds.len()]);
        }
        builds.iter().for_each(|&build| self.latest(build).time = now);
        let mut decisions = Vec::with_capacity(builds.len());
        while let Some(some) = take(&mut builds, self.instance.max_batch()) {
            let (moment, keys) = (self.latest(some[0]).moment(), self.keys_of(some));
            let reply = self.instance.call(moment, some.len(), |guest| {
                guest.call(
                    Subject::Builds(&keys),
                    async |builder, store| {
                        let hook = builder.builder_timeout.as_ref().expect("it has the hook");
                        hook.call_on_timeout(store, some, now).await
                    },
                    |reply| one_each(reply, some.len()),
                )
            })?;
            decisions.extend(reply.into_iter().map(|decision| match decision {
                builder_timeout::Decision::Finish => Decision::Finish,
                builder_timeout::Decision::Extend(time) if time > now => Decision::Extend(time),
                builder_timeout::Decision::Fail(error) => {
                    Decision::Fail(self.instance.guest.plugin().signed(&one_line(&error)))
                }
                builder_timeout::Decision::Expire | builder_timeout::Decision::Extend(_) => {
                    Decision::Expire
                }
            }));
        }
        Ok(decisions)
    }

    fn snapshot_version(&self) -> Option<Id> {
        self.snapshot_version
    }

    /// The build's moment is saved before the guest's state, since `build` may read the clock.
    fn save(&mut self, build: u32) -> Result<Option<Vec<u8>>, Crash> {
        if self.snapshot_version.is_none() {
            return Ok(None);
        }
        let moment = self.latest(build).moment();
        let save = async |builder: &bindings::Builder, store: &mut _| {
            let hook = builder.builder_snapshot.as_ref().expect("it has the hook");
            hook.call_save(store, build).await
        };
        let (state, _) = self.instance.guest.at(moment, |g| g.call(Subject::Items(1), save, Ok));
        Ok(state?.ok().filter(|state| state.len() <= MAX_MESSAGE_BYTES).map(|state| {
            [postcard::to_stdvec(&moment).expect("a vector takes any write"), state].concat()
        }))
    }

    fn load(&mut self, build: u32, key: &str, state: &[u8]) -> Result<bool, Crash> {
        let (Some(_), Ok((moment, state))) =
            (self.snapshot_version, postcard::take_from_bytes(state))
        else {
            return Ok(false);
        };
        let Moment { time, seed } = moment;
        let latest = self.latest(build);
        latest.key = key.into();
        (latest.id, latest.time) = (latest.salted(seed), time);
        let load = async |builder: &bindings::Builder, store: &mut _| {
            let hook = builder.builder_snapshot.as_ref().expect("it has the hook");
            hook.call_load(store, build, key, state).await
        };
        let (loaded, _) = self.instance.guest.at(moment, |g| g.call(Subject::Items(1), load, Ok));
        Ok(loaded?.is_ok())
    }

    fn memory_taken(&self) -> usize {
        self.instance.guest.memory_taken()
    }
}

/// Takes up to `most` from the front of `builds`, unless there are none.
fn take<'a>(builds: &mut &'a [u32], most: usize) -> Option<&'a [u32]> {
    builds.split_off(..most.min(builds.len())).filter(|some| !some.is_empty())
}

fn read_answers(reply: FlatAnswers, count: usize, all: &mut Vec<Answer>) -> Result<(), Breach> {
    let mut data = Reply::new(&reply.data, &[]);
    for Flat(answer) in one_each(reply.answers, count)? {
        let deadline = (answer.deadline != 0).then_some(answer.deadline);
        all.push(match answer.verdict {
            wit::Verdict::Accepted => Answer::Accepted { ready: false, deadline },
            wit::Verdict::Ready => Answer::Accepted { ready: true, deadline },
            wit::Verdict::Refused => Answer::Refused(data.error(answer.error)?),
            wit::Verdict::Failed => Answer::Failed(data.error(answer.error)?),
        });
    }
    Ok(())
}

fn read_products(reply: FlatProducts, count: usize, all: &mut Products) -> Result<(), Breach> {
    let mut data = Reply::new(&reply.data, &[]);
    let offset = all.data.len();
    all.products.reserve(count);
    for Flat(product) in one_each(reply.products, count)? {
        all.products.push(if product.built {
            let range = data.range(product.value)?;
            Ok(offset + range.start..offset + range.end)
        } else {
            Err(data.error(product.value)?)
        });
    }
    if offset == 0 {
        all.data = reply.data;
    } else {
        all.data.extend_from_slice(&reply.data);
    }
    Ok(())
}
