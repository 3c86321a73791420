//! From a file to linked code, with an error for each way in which a file is not a plugin.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fs, io, thread};

use parking_lot::Mutex;
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine};

use super::forms::{HAVE_PACKED, PACKED};
use super::sandbox::Sandbox;
use super::split::{self, Split};
use super::ticker::Ticker;
use super::{bindings, exchange, packed};
use crate::config::PluginSpec;
use crate::engine::roles::Role;
use crate::message::Id;

const PACKAGE: &str = "millrace:plugin/";

/// The imports that send requests. The rest of `wasi:http` only describes them.
pub const HTTP_IMPORTS: [&str; 2] = ["wasi:http/outgoing-handler", "millrace:plugin/http@"];

/// A compile that takes longer says so.
const QUIET_COMPILE: Duration = Duration::from_secs(1);

/// Enough to reach a guest's own code beneath its language's panic machinery.
const TRACE_FRAMES: Option<NonZeroUsize> = NonZeroUsize::new(48);

/// Why a file cannot be used as a plugin.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct LoadError {
    path: PathBuf,
    problem: Problem,
}

impl LoadError {
    pub(super) fn new(path: &Path, problem: Problem) -> Self {
        Self { path: path.to_owned(), problem }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot read the plugin: {0}; check the path, and that the plugin has been built")]
    Unreadable(io::Error),
    #[error("this is not WebAssembly; name the `.wasm` component that the plugin's build makes")]
    NotWasm,
    #[error(
        "this is a core WebAssembly module, and a plugin must be a component; build it for \
         `wasm32-wasip2`, or wrap it with `wasm-tools component new`"
    )]
    CoreModule,
    #[error("the component cannot be compiled: {0:#}; if the file is damaged, build it again")]
    Invalid(wasmtime::Error),
    #[error(
        "it was built for `{0}`, and this host takes version 1.x of `millrace:plugin`; build it \
         again with this release's SDK or WIT"
    )]
    Version(String),
    #[error(
        "it exports {found}, and a plugin must export a role of `millrace:plugin`, such as `stage` \
         or `builder`; add the SDK's export macro, or export the role in the plugin's world"
    )]
    NoRole { found: String },
    #[error("it exports the hook `{hook}` without the role `{role}`; export both")]
    LoneHook { hook: Role, role: Role },
    #[error(
        "it imports what this host does not have: {0:#}; a plugin can import only WASI 0.2 and \
         the imports of `millrace:plugin`, so remove the import, or compose in a component that provides it"
    )]
    Import(wasmtime::Error),
    #[error(
        "it imports `wasi:http`, and is granted no hosts; add `allow.http = [\"example.com\"]` to \
         `[plugins.{0}]`, with the hosts that it may call"
    )]
    HttpNotGranted(String),
    #[error("`allow.read` names the folder {}: {error}; create it, or correct the path", path.display())]
    Folder { path: PathBuf, error: io::Error },
    #[error(
        "its `{role}` differs from that of `millrace:plugin` 1.x: {error:#}; build it again with \
         this release's SDK or WIT"
    )]
    Signature { role: Role, error: wasmtime::Error },
    #[error("{0}")]
    Instance(String),
    #[error("WebAssembly cannot run on this machine: {0}")]
    Engine(String),
}

/// What all instances of all plugins share.
pub struct Shared {
    pub ticker: Ticker,
    http: OnceLock<Result<reqwest::Client, String>>,
}

impl Shared {
    pub fn http_client(&self) -> Result<reqwest::Client, String> {
        self.http.get_or_init(crate::net::http_client::new).clone()
    }
}

/// A component, compiled and linked.
pub struct Code {
    pub shared: Arc<Shared>,
    pub linked: InstancePre<Sandbox>,
    pub hash: Id,
    pub roles: Vec<Role>,
    pub wit_version: String,
    pub imports: Vec<String>,
}

impl Code {
    pub fn check_grants(&self, spec: &PluginSpec) -> Result<(), Problem> {
        let allow = &spec.allow;
        if allow.http.is_empty() && self.imports.iter().any(|name| sends_requests(name)) {
            return Err(Problem::HttpNotGranted(spec.name.clone()));
        }
        // A folder that may be written is made when an instance starts.
        for folder in allow.read.iter().filter(|folder| !allow.write.contains(folder)) {
            fs::read_dir(&folder.path)
                .map_err(|error| Problem::Folder { path: folder.path.clone(), error })?;
        }
        Ok(())
    }
}

pub struct Compiler {
    linker: Linker<Sandbox>,
    shared: Arc<Shared>,
    /// Only the latest code of each file, so that reloads do not pile up.
    pub compiled: Mutex<HashMap<PathBuf, Arc<Code>>>,
    cache: Option<Cache>,
}

impl Compiler {
    pub fn new(cache: Option<&Path>) -> wasmtime::Result<Self> {
        let cache = cache.and_then(|folder| {
            let unusable = |error: &wasmtime::Error| {
                let folder = folder.display();
                tracing::info!("plugins are compiled anew: cannot cache in {folder}: {error:#}");
            };
            open_cache(folder).inspect_err(unusable).ok()
        });
        let engine = Engine::new(
            Config::new()
                .epoch_interruption(true)
                .concurrency_support(false)
                .relaxed_simd_deterministic(true)
                .wasm_backtrace_max_frames(TRACE_FRAMES)
                .cache(cache.clone()),
        )?;
        let mut linker = Linker::new(&engine);
        exchange::link(&mut linker)?;
        packed::link_utf8(&mut linker)?;
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        bindings::log::add_to_linker::<_, HasSelf<_>>(&mut linker, |sandbox| sandbox)?;
        bindings::state::add_to_linker::<_, HasSelf<_>>(&mut linker, |sandbox| sandbox)?;
        let shared = Arc::new(Shared { ticker: Ticker::start(engine)?, http: OnceLock::new() });
        Ok(Self { linker, shared, compiled: Mutex::default(), cache })
    }

    /// How many components so far came from the cache.
    pub fn cache_hits(&self) -> usize {
        self.cache.as_ref().map_or(0, Cache::cache_hits)
    }

    /// `wasm` is what the file at `path` holds now.
    pub fn compile(&self, path: &Path, wasm: &[u8]) -> Result<Arc<Code>, Problem> {
        let hash = Id::of(wasm);
        if let Some(code) = self.compiled.lock().get(path).filter(|code| code.hash == hash) {
            return Ok(code.clone());
        }
        let engine = self.linker.engine();
        let (component, linker) = announced(path, || match self.compile_split(wasm) {
            Some(compiled) => Ok(compiled),
            None => Component::from_binary(engine, wasm).map(|it| (it, self.linker.clone())),
        })
        .map_err(Problem::Invalid)?;
        tracing::debug!(path = %path.display(), cache_hits = self.cache_hits(), "loaded a plugin");
        let ty = component.component_type();
        let imports = ty.imports(engine).map(|(name, _)| name.to_owned());
        let imports: Vec<_> = imports.filter(|it| !it.starts_with(split::IMPORT_PREFIX)).collect();
        let exports: Vec<_> = ty.exports(engine).map(|(name, _)| name.to_owned()).collect();
        let other_version =
            |name: &&String| interface(name).is_some_and(|(_, version)| !version.starts_with("1."));
        if let Some(name) = exports.iter().chain(&imports).find(other_version) {
            return Err(Problem::Version(name.clone()));
        }
        let (roles, wit_version) = find_roles(&exports)?;
        let linked = linker.instantiate_pre(&component).map_err(Problem::Import)?;
        let shared = self.shared.clone();
        let code = Arc::new(Code { shared, linked, hash, roles, wit_version, imports });
        self.compiled.lock().insert(path.to_owned(), code.clone());
        Ok(code)
    }

    /// The component without its libraries, and a linker that has them.
    fn compile_split(&self, wasm: &[u8]) -> Option<(Component, Linker<Sandbox>)> {
        let Split { component, libraries } = split::split(self.linker.engine(), wasm)?;
        let compile = || -> wasmtime::Result<_> {
            let component = Component::from_binary(self.linker.engine(), &component)?;
            let mut linker = self.linker.clone();
            for (name, module) in &libraries {
                linker.root().module(name, module)?;
            }
            linker.instantiate_pre(&component)?;
            Ok((component, linker))
        };
        compile().inspect_err(|error| tracing::debug!("compiling it whole, as {error:#}")).ok()
    }
}

fn announced<T>(path: &Path, compile: impl FnOnce() -> T) -> T {
    let (running, finished) = mpsc::channel::<()>();
    let path = path.display().to_string();
    // Without the thread, all that is lost is the line.
    let _ = thread::Builder::new().name("compile-notice".into()).spawn(move || {
        if finished.recv_timeout(QUIET_COMPILE) == Err(RecvTimeoutError::Timeout) {
            tracing::info!("compiling {path} to native code, which is done once for each build");
        }
    });
    let compiled = compile();
    drop(running);
    compiled
}

pub fn sends_requests(import: &str) -> bool {
    HTTP_IMPORTS.iter().any(|start| import.starts_with(start))
}

/// Reads a file that must begin as a component does.
pub fn read(path: &Path) -> Result<Vec<u8>, Problem> {
    let wasm = fs::read(path).map_err(Problem::Unreadable)?;
    match wasm.strip_prefix(b"\0asm") {
        Some([1, 0, 0, 0, ..]) => Err(Problem::CoreModule),
        Some(_) => Ok(wasm),
        None => Err(Problem::NotWasm),
    }
}

/// The name and version of an import or export, if it is an interface of our package.
fn interface(name: &str) -> Option<(&str, &str)> {
    let rest = name.strip_prefix(PACKAGE)?;
    Some(rest.split_once('@').unwrap_or((rest, "")))
}

/// The roles and hooks among `exports`, and the version of the WIT that they were built for.
fn find_roles(exports: &[String]) -> Result<(Vec<Role>, String), Problem> {
    let mut ours: HashMap<_, _> = exports.iter().filter_map(|name| interface(name)).collect();
    for role in HAVE_PACKED {
        if let Some(&version) = ours.get(format!("{PACKED}{role}").as_str()) {
            ours.insert(role.as_str(), version);
        }
    }
    let roles: Vec<_> = Role::ALL.into_iter().filter(|r| ours.contains_key(r.as_str())).collect();
    for &hook in &roles {
        if let Some(role) = bindings::owner(hook).filter(|role| !roles.contains(role)) {
            return Err(Problem::LoneHook { hook, role });
        }
    }
    match roles.first().map(|role| ours[role.as_str()]) {
        Some(version) => Ok((roles, version.to_owned())),
        None if exports.is_empty() => Err(Problem::NoRole { found: "nothing".into() }),
        None => Err(Problem::NoRole { found: format!("only `{}`", exports.join("`, `")) }),
    }
}

pub fn user_cache() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("millrace"))
}

/// The cache holds native code that runs unchecked, so nobody else may be able to write there.
fn open_cache(folder: &Path) -> wasmtime::Result<Cache> {
    // Wasmtime deletes what it does not recognise, so it gets a folder to itself.
    let compiled = folder.join("compiled");
    for folder in [folder, &compiled] {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if fs::metadata(folder)?.uid() != rustix::process::geteuid().as_raw() {
            wasmtime::bail!("the folder belongs to another user");
        }
        if fs::metadata(folder)?.mode() & 0o077 != 0 {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        }
    }
    let mut config = CacheConfig::new();
    config.with_directory(compiled);
    Cache::new(config)
}
