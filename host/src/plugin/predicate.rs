//! The `ready-predicate` and `key-filter` roles.

use super::bindings::{self, ready_predicate as wit};
use super::guest::Guest;
use super::log::{Subject, one_line};
use super::pinned::Moment;
use super::reply::one_each;
use super::request::FULL_BYTES;
use super::{Context, Plugin};
use crate::engine::roles::{BuildState, Crash, KeyFilter, Predicate, Verdict};
use crate::message::Id;

pub struct PluginPredicate {
    guest: Guest<bindings::ReadyPredicate>,
    /// It has read the wall clock or randomness, which can be right for only one build of a call.
    singly: bool,
}

impl PluginPredicate {
    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        Ok(Self { guest: Guest::start(plugin, context)?, singly: false })
    }

    /// How many of `builds` go in the next call.
    fn call_size(&self, builds: &[BuildState<'_>]) -> usize {
        let most = if self.singly { 1 } else { self.guest.max_batch() };
        let mut bytes = 0;
        let fitting = builds.iter().take(most).take_while(|build| {
            bytes += size_of_val(*build) + build.key.len() + build.product.map_or(0, <[u8]>::len);
            bytes <= FULL_BYTES
        });
        fitting.count().max(1)
    }
}

impl Predicate for PluginPredicate {
    fn check(&mut self, mut builds: &[BuildState<'_>]) -> Result<Vec<Verdict>, Crash> {
        let mut verdicts = Vec::with_capacity(builds.len());
        while let Some(first) = builds.first() {
            let (some, rest) = builds.split_at(self.call_size(builds));
            let moment = Moment { time: first.updated, seed: Id::of(first.key) };
            let (answers, observed) = self.guest.at(moment, |guest| ask(guest, some));
            self.singly |= observed;
            if observed && some.len() > 1 {
                continue;
            }
            verdicts.extend(answers?.into_iter().map(|answer| match answer {
                wit::Readiness::NotReady => Verdict::NotReady,
                wit::Readiness::Ready => Verdict::Ready,
                wit::Readiness::NeedProduct => Verdict::NeedProduct,
                wit::Readiness::Failed(error) => {
                    Verdict::Failed(self.guest.plugin().signed(&one_line(&error)))
                }
            }));
            builds = rest;
        }
        Ok(verdicts)
    }
}

fn ask(
    guest: &mut Guest<bindings::ReadyPredicate>,
    builds: &[BuildState<'_>],
) -> Result<Vec<wit::Readiness>, Crash> {
    let properties: Vec<Vec<_>> = builds.iter().map(|b| b.properties.iter().collect()).collect();
    let states = builds.iter().zip(&properties).map(|(build, properties)| wit::BuildState {
        key: build.key,
        counts: &build.counts,
        properties,
        created: build.created,
        updated: build.updated,
        deadline: build.deadline,
        product: build.product,
    });
    let states: Vec<_> = states.collect();
    let keys = Vec::from_iter(builds.iter().map(|build| build.key.into()));
    guest.call(
        Subject::Builds(&keys),
        async |predicate, store| predicate.role.call_check(store, &states).await,
        |answers| one_each(answers, builds.len()),
    )
}

pub struct PluginKeyFilter(Guest<bindings::KeyFilter>);

impl PluginKeyFilter {
    const MAX_KEYS: usize = 4096;

    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        Guest::start(plugin, context).map(Self)
    }
}

impl KeyFilter for PluginKeyFilter {
    fn matches(&mut self, keys: &[&str]) -> Result<Vec<bool>, String> {
        let mut chosen = Vec::with_capacity(keys.len());
        for keys in keys.chunks(self.0.max_batch().min(Self::MAX_KEYS)) {
            let answers = self.0.call(
                Subject::Items(keys.len()),
                async |filter, store| filter.role.call_matches(store, keys).await,
                |answers| match answers {
                    Ok(answers) => one_each(answers, keys.len()).map(Ok),
                    Err(error) => Ok(Err(one_line(&error))),
                },
            );
            let answers = answers.map_err(|crash| crash.error)?;
            chosen.extend(answers.map_err(|error| self.0.plugin().signed(&error))?);
        }
        Ok(chosen)
    }
}
