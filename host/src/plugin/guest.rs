//! One role of one plugin at one node: an instance, which is replaced whenever it is lost.

use std::num::NonZeroUsize;

use wasmtime::component::Instance;
use wasmtime::{Result, Store};
use wasmtime_wasi::runtime::with_ambient_tokio_runtime;

use super::bindings::{self, Exports};
use super::compile::Problem;
use super::log::{Subject, one_line};
use super::pinned::{Moment, Pinned};
use super::reply::Breach;
use super::sandbox::Sandbox;
use super::{Context, Plugin, crash, ticker};
use crate::engine::roles::{Crash, Role};

/// A standard stream does not say which message a line is about. So a guest that prints to one gets
/// a message a call, until this many calls have printed nothing.
const CALLS_ALONE: u32 = 256;

pub struct Guest<E> {
    plugin: Plugin,
    context: Context,
    /// The clock and randomness of a role that must be repeatable.
    pinned: Option<Pinned>,
    live: Option<Live<E>>,
    /// The most messages a call that `start` asked for.
    wished_batch: Option<usize>,
    calls_alone: u32,
}

struct Live<E> {
    store: Store<Sandbox>,
    exports: E,
    /// Whether it has served a call since `start`.
    used: bool,
}

impl<E: Exports> Guest<E> {
    /// One whose instance is made when it is first needed.
    pub fn new(plugin: &Plugin, context: &Context) -> Self {
        Self {
            plugin: plugin.clone(),
            context: context.clone(),
            pinned: matches!(E::ROLE, Role::Builder | Role::ReadyPredicate).then(Pinned::default),
            live: None,
            wished_batch: None,
            calls_alone: 0,
        }
    }

    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        let mut guest = Self::new(plugin, context);
        guest.ensure_started().map_err(|crash| crash.error)?;
        Ok(guest)
    }

    pub fn plugin(&self) -> &Plugin {
        &self.plugin
    }

    pub fn wished_batch(&self) -> Option<usize> {
        self.wished_batch
    }

    pub fn memory_taken(&self) -> usize {
        self.live.as_ref().map_or(0, |live| live.store.data().memory_taken())
    }

    pub fn max_batch(&self) -> usize {
        let has_effects = self.pinned.is_none() && self.plugin.spec.allow.grants_io();
        self.wished_batch.unwrap_or(if has_effects || self.calls_alone > 0 {
            1
        } else {
            usize::MAX
        })
    }

    /// Drops the instance, and all that it holds.
    pub fn stop(&mut self) {
        self.live = None;
    }

    pub fn ensure_started(&mut self) -> Result<(), Crash> {
        if self.live.is_none() {
            self.live =
                Some(self.start_instance().map_err(|error| Crash { error, reused: false })?);
        }
        Ok(())
    }

    /// Makes one call, and has `read` check and convert its reply. After an error the instance
    /// is gone.
    pub fn call<R, T>(
        &mut self,
        subject: Subject<'_>,
        call: impl AsyncFnOnce(&E, &mut Store<Sandbox>) -> Result<R>,
        read: impl FnOnce(R) -> Result<T, Breach>,
    ) -> Result<T, Crash> {
        self.ensure_started()?;
        let Live { store, exports, used } = self.live.as_mut().expect("it was just started");
        let used = std::mem::replace(used, true);
        let result = run(&self.plugin, store, subject, used, async |s| call(exports, s).await)
            .and_then(|reply| read(reply).map_err(|breach| breach.by(&self.plugin.spec.name)));
        let has_printed = store.data().log.lock().has_printed();
        self.calls_alone =
            if has_printed { CALLS_ALONE } else { self.calls_alone.saturating_sub(1) };
        if result.is_err() {
            self.stop();
        }
        result
    }

    /// Does `work` with the guest's clock and randomness at `moment`, and says too whether the
    /// guest read either.
    pub fn at<T>(
        &mut self,
        moment: Moment,
        work: impl FnOnce(&mut Self) -> Result<T, Crash>,
    ) -> (Result<T, Crash>, bool) {
        if let Err(crash) = self.ensure_started() {
            return (Err(crash), false);
        }
        self.pinned.iter().for_each(|pinned| pinned.set(moment));
        (work(self), self.pinned.as_ref().is_some_and(Pinned::observed))
    }

    fn start_instance(&mut self) -> Result<Live<E>, String> {
        let Self { plugin, context, pinned, .. } = &*self;
        let name = &plugin.spec.name;
        if !plugin.has(E::ROLE) {
            return Err(lacks(plugin, &format!("`{}`", E::ROLE)));
        }
        pinned.iter().for_each(|pinned| pinned.set(Moment::default()));
        let (mut store, instance) = instantiate(plugin, &context.node, pinned.as_ref())?;
        let exports = E::find(&mut store, &instance).map_err(|error| format!("{error:#}"))?;

        let needs: Vec<_> = context.needs.iter().map(|(n, v)| (format!("needs.{n}"), v)).collect();
        let mut settings =
            vec![("config", &*plugin.spec.config.0), ("node", &context.node), ("plugin", name)];
        settings.extend(needs.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let start = async |store: &mut _| exports.start(store, &settings).await;
        let wishes = run(plugin, &mut store, Subject::Items(0), false, start)
            .map_err(while_starting)?
            .map_err(|why| format!("plugin `{name}` refused to start: {}", one_line(&why)))?;

        let batch = wishes.iter().find(|(wish, _)| wish == "batch").map(|(_, size)| {
            size.parse().map(NonZeroUsize::get).map_err(|_| {
                let size = one_line(size);
                format!("plugin `{name}` wished for a `batch` of `{size}`; it must be 1 or more")
            })
        });
        self.wished_batch = batch.transpose()?;
        Ok(Live { store, exports, used: false })
    }
}

/// The error for a plugin that is used in a role that it does not have.
pub fn lacks(plugin: &Plugin, wanted: &str) -> String {
    let roles: Vec<_> = plugin.roles().iter().map(|role| role.as_str()).collect();
    let (name, roles) = (&plugin.spec.name, roles.join("`, `"));
    format!("plugin `{name}` must export {wanted} to be used here, and exports only `{roles}`")
}

/// Signatures are known only to an instance. This one is granted nothing, and is not started.
pub fn check_signatures(plugin: &Plugin) -> Result<(), Problem> {
    let (mut store, instance) =
        instantiate(plugin, "", Some(&Pinned::default())).map_err(Problem::Instance)?;
    plugin.roles().iter().try_for_each(|&role| {
        bindings::check(role, &mut store, &instance)
            .map_err(|error| Problem::Signature { role, error })
    })
}

fn instantiate(
    plugin: &Plugin,
    node: &str,
    pinned: Option<&Pinned>,
) -> Result<(Store<Sandbox>, Instance), String> {
    let mut store = Sandbox::store(plugin, node, pinned)
        .map_err(|error| format!("plugin `{}` cannot start: {error:#}", plugin.spec.name))?;
    let instantiate = async |store: &mut _| plugin.code.linked.instantiate_async(store).await;
    let instance = run(plugin, &mut store, Subject::Items(0), false, instantiate);
    Ok((store, instance.map_err(while_starting)?))
}

fn while_starting(crash: Crash) -> String {
    format!("while starting, {crash}")
}

/// Runs guest code within its limits of time and log volume.
fn run<R>(
    plugin: &Plugin,
    store: &mut Store<Sandbox>,
    subject: Subject<'_>,
    used: bool,
    call: impl AsyncFnOnce(&mut Store<Sandbox>) -> Result<R>,
) -> Result<R, Crash> {
    let ticks = ticker::ticks(plugin.spec.limits.time);
    store.set_epoch_deadline(ticks);
    store.data().log.lock().begin_call(subject);
    // WASI panics outside a runtime, and loading a plugin needs none.
    let result = with_ambient_tokio_runtime(|| plugin.code.shared.ticker.run(ticks, call(store)));
    let mut log = store.data().log.lock();
    let result = result.map_err(|e| crash::explain(&plugin.spec, &e, log.last_words(), used));
    log.end_call();
    result
}
