//! All that one instance can reach, and the limits on it.

use std::sync::Arc;
use std::{env, fs};

use parking_lot::Mutex;
use wasmtime::component::ResourceTable;
use wasmtime::error::Context as _;
use wasmtime::{ResourceLimiter, Result, Store};
use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::http::Outbound;
use super::log::{Log, Pipe, Stream};
use super::pinned::Pinned;
use super::reply::MAX_REPLY_BYTES;
use super::state::Access;
use super::{Plugin, bindings};
use crate::config::Allow;

/// The most files, streams, requests and the like that an instance can hold open. Each costs the
/// host memory or a descriptor, which `limits.memory` does not see.
pub const MAX_HANDLES: usize = 512;

/// Each memory reserves gigabytes of address space, however small it is.
const MAX_MEMORIES: usize = 16;

pub struct Sandbox {
    pub plugin: Plugin,
    pub log: Arc<Mutex<Log>>,
    /// Only while a stage with state handles messages.
    pub state: Option<Access>,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    pub outbound: Outbound,
    handles: ResourceTable,
    memory: Memory,
}

impl Sandbox {
    /// A store for one instance. With `pinned` for its clock and chance, it is granted nothing.
    pub fn store(plugin: &Plugin, node: &str, pinned: Option<&Pinned>) -> Result<Store<Self>> {
        let spec = plugin.spec();
        let log = Arc::new(Mutex::new(Log::new(&spec.name, node)));
        let mut wasi = WasiCtx::builder();
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        wasi.stdout(Pipe::new(&log, Stream::Out)).stderr(Pipe::new(&log, Stream::Err));
        let mut client = None;
        if let Some(pinned) = pinned {
            pinned.install(&mut wasi);
        } else {
            grant(&spec.allow, &mut wasi)?;
            if !spec.allow.http.is_empty() {
                client = Some(plugin.code.shared.http_client().map_err(wasmtime::Error::msg)?);
            }
        }
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        let sandbox = Self {
            plugin: plugin.clone(),
            state: None,
            wasi: wasi.build(),
            http: WasiHttpCtx::new(),
            outbound: Outbound { client, spec: plugin.spec.clone(), log: log.clone() },
            log,
            handles,
            memory: Memory { left: spec.limits.memory },
        };
        let mut store = Store::new(plugin.code.linked.engine(), sandbox);
        store.limiter(|sandbox| &mut sandbox.memory);
        store.set_hostcall_fuel(MAX_REPLY_BYTES);
        Ok(store)
    }

    /// How much of `limits.memory` the instance has taken.
    pub fn memory_taken(&self) -> usize {
        self.plugin.spec.limits.memory - self.memory.left
    }
}

fn grant(allow: &Allow, wasi: &mut WasiCtxBuilder) -> Result<()> {
    for name in &allow.env {
        if let Some(value) = env::var_os(name) {
            wasi.env(name, value.to_string_lossy());
        }
    }
    for folder in &allow.write {
        let context =
            || format!("cannot open {}, which is in `allow.write`", folder.path.display());
        fs::create_dir_all(&folder.path).with_context(context)?;
        wasi.preopened_dir(&folder.path, &folder.name, FsPerms::ReadWrite).with_context(context)?;
    }
    for folder in allow.read.iter().filter(|folder| !allow.write.contains(folder)) {
        let context = || format!("cannot open {}, which is in `allow.read`", folder.path.display());
        wasi.preopened_dir(&folder.path, &folder.name, FsPerms::ReadOnly).with_context(context)?;
    }
    Ok(())
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

impl WasiHttpView for Sandbox {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.handles, hooks: &mut self.outbound }
    }
}

impl bindings::log::Host for Sandbox {
    fn log(&mut self, level: bindings::log::Level, about: Option<u32>, text: String) {
        self.log.lock().line(level, about, &text);
    }
}

#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
pub struct OutOfMemory;

/// One allowance for all of an instance's memories and tables.
struct Memory {
    left: usize,
}

impl Memory {
    /// A refusal traps. A guest that was only told "no" might blame the message in hand for what
    /// earlier ones leaked.
    fn grow(&mut self, from: usize, to: usize, most: Option<usize>, unit: usize) -> Result<bool> {
        let bytes = to.saturating_sub(from).saturating_mul(unit);
        let left = self.left.checked_sub(bytes).ok_or(OutOfMemory)?;
        let possible = most.is_none_or(|most| to <= most);
        if possible {
            self.left = left;
        }
        Ok(possible)
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, from: usize, to: usize, most: Option<usize>) -> Result<bool> {
        self.grow(from, to, most, 1)
    }

    fn table_growing(&mut self, from: usize, to: usize, most: Option<usize>) -> Result<bool> {
        self.grow(from, to, most, size_of::<usize>())
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
