//! Loads WASM components, confines them, and calls them through the traits of
//! [`roles`](crate::engine::roles). Wasmtime appears nowhere else.
//!
//! Every call blocks. Make it from a thread that has entered a multi-thread tokio runtime, whose
//! workers drive a guest's timers and I/O.

#[allow(unsafe_code, reason = "wasmtime's `bindgen!` generates it")]
mod bindings;
mod builder;
mod compile;
mod crash;
mod exchange;
#[allow(unsafe_code, reason = "it implements wasmtime's unsafe traits for lifting and lowering")]
mod flat;
mod forms;
mod guest;
mod http;
mod inspect;
mod log;
mod packed;
mod pinned;
mod predicate;
mod reply;
mod request;
mod retry;
mod sandbox;
mod sink;
mod source;
mod split;
mod stage;
mod state;
#[cfg(test)]
mod tests;
mod ticker;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use compile::LoadError;
pub use inspect::{Import, Inspection};

use crate::config::PluginSpec;
use crate::engine::roles::{
    Attempt, Builder, ErrorCallback, Handler, KeyFilter, Predicate, Role, Source,
};
use crate::message::Id;
use compile::{Code, Compiler, Problem};

/// Loads plugins. It costs nothing until the first is loaded, and its clones share everything.
#[derive(Clone)]
pub struct Plugins {
    cache: Option<PathBuf>,
    compiler: Arc<OnceLock<Result<Compiler, String>>>,
}

impl Default for Plugins {
    fn default() -> Self {
        Self::new()
    }
}

impl Plugins {
    /// Keeps compiled code in the user's cache folder.
    pub fn new() -> Self {
        Self::with_cache(compile::user_cache())
    }

    fn with_cache(cache: Option<PathBuf>) -> Self {
        Self { cache, compiler: Arc::default() }
    }

    /// Compiles a plugin, unless that was done before, and checks that it can run as `spec` says.
    pub fn load(&self, spec: &PluginSpec) -> Result<Plugin, LoadError> {
        let load = || {
            let code = self.compiler()?.compile(&spec.path, &compile::read(&spec.path)?)?;
            code.check_grants(spec)?;
            let plugin = Plugin { code, spec: Arc::new(spec.clone()) };
            guest::check_signatures(&plugin)?;
            Ok(plugin)
        };
        load().map_err(|problem| LoadError::new(&spec.path, problem))
    }

    /// Loads a plugin, as a config's reader asks.
    pub fn roles(&self, spec: &PluginSpec) -> Result<Vec<Role>, String> {
        Ok(self.load(spec).map_err(|error| error.to_string())?.roles().to_vec())
    }

    /// Keeps in memory only the code of the files that `is_wanted`, and of plugins in use.
    pub fn retain(&self, is_wanted: impl Fn(&Path) -> bool) {
        if let Some(Ok(compiler)) = self.compiler.get() {
            compiler.compiled.lock().retain(|path, _| is_wanted(path));
        }
    }

    /// Describes a plugin without running any of it.
    pub fn inspect(&self, path: &Path) -> Result<Inspection, LoadError> {
        let inspect = || {
            let wasm = compile::read(path)?;
            Ok(Inspection::new(path, &wasm, &*self.compiler()?.compile(path, &wasm)?))
        };
        inspect().map_err(|problem| LoadError::new(path, problem))
    }

    fn compiler(&self) -> Result<&Compiler, Problem> {
        let start = || Compiler::new(self.cache.as_deref()).map_err(|error| format!("{error:#}"));
        self.compiler.get_or_init(start).as_ref().map_err(|error| Problem::Engine(error.clone()))
    }
}

/// What an instance is told of its place.
#[derive(Clone, Default)]
pub struct Context {
    pub node: String,
    /// The name and value of each retry that the node needs.
    pub needs: Vec<(String, String)>,
}

/// A compiled plugin, with its config, limits and grants.
///
/// Each role's method starts an instance, and fails if the plugin lacks the role or refuses its
/// settings. What it returns starts a new instance by itself after a crash.
#[derive(Clone)]
pub struct Plugin {
    code: Arc<Code>,
    spec: Arc<PluginSpec>,
}

impl Plugin {
    /// Its roles and hooks.
    pub fn roles(&self) -> &[Role] {
        &self.code.roles
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles().contains(&role)
    }

    /// Refuses a plugin that imports state, for work in a place that has none.
    pub fn require_stateless(&self) -> Result<(), String> {
        if !self.code.imports.iter().any(|name| name.starts_with(state::STATE_IMPORT)) {
            return Ok(());
        }
        Err(format!(
            "plugin `{}` uses state, so it must be a stage of a config that says whose that is; \
             give the stage `state = \"key\"` for each key's own, or `state = \"stage\"`",
            self.spec.name
        ))
    }

    pub fn spec(&self) -> &PluginSpec {
        &self.spec
    }

    /// The hash of its file.
    pub fn hash(&self) -> Id {
        self.code.hash
    }

    /// An error that the plugin gave, under its name.
    fn signed(&self, error: &str) -> String {
        format!("plugin `{}`: {error}", self.spec.name)
    }

    pub fn stage(&self, context: &Context) -> Result<Box<dyn Handler>, String> {
        Ok(Box::new(stage::PluginStage::start(self, context)?))
    }

    /// Reports of scrap go to its `scrap-consumer`, if it has one. All else goes to its
    /// `result-consumer`, or failing that to its `stage`, whose outputs are dropped.
    pub fn sink(&self, context: &Context) -> Result<Box<dyn Handler>, String> {
        if self.has(Role::Stage) && !self.has(Role::ResultConsumer) {
            self.require_stateless()?;
        }
        Ok(Box::new(sink::PluginSink::start(self, context)?))
    }

    pub fn builder(&self, context: &Context) -> Result<Box<dyn Builder>, String> {
        Ok(Box::new(builder::PluginBuilder::start(self, context)?))
    }

    pub fn predicate(&self, context: &Context) -> Result<Box<dyn Predicate>, String> {
        Ok(Box::new(predicate::PluginPredicate::start(self, context)?))
    }

    pub fn key_filter(&self, context: &Context) -> Result<Box<dyn KeyFilter>, String> {
        Ok(Box::new(predicate::PluginKeyFilter::start(self, context)?))
    }

    /// Its one position is named `cursor`. It can be polled again after it has ended.
    pub fn source(&self, context: &Context) -> Result<Box<dyn Source>, String> {
        Ok(Box::new(source::PluginSource::start(self, context)?))
    }

    pub fn attempt(&self, context: &Context) -> Result<Box<dyn Attempt>, String> {
        Ok(Box::new(retry::PluginAttempt::start(self, context)?))
    }

    pub fn error_callback(&self, context: &Context) -> Result<Box<dyn ErrorCallback>, String> {
        Ok(Box::new(retry::PluginErrorCallback::start(self, context)?))
    }
}

impl std::fmt::Debug for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Plugin").field("spec", &self.spec).field("roles", &self.roles()).finish()
    }
}
