use std::path::Path;
use std::sync::Arc;

use super::Host;
use crate::config::{self, ConfigErrors, Graph, Inspect, OneLine, PluginSpec};
use crate::message::Scrap;
use crate::plugin::Plugins;
use crate::runtime::{self, Error, Mode, Options, Pending, Plan, Workshop, channel};
use crate::store::{OpenError, Store};

/// A valid config with its plugins compiled, from which hosts start.
///
/// Making one blocks while plugins that are not in the cache compile.
#[derive(Clone)]
pub struct Setup {
    graph: Arc<Graph>,
    plugins: Plugins,
    options: Options,
}

/// Does blocking work on a thread of its own, which suits any async runtime.
fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Pending<T> {
    let (reply, pending) = channel();
    match std::thread::Builder::new().spawn(move || reply.send(work())) {
        Ok(_) => pending,
        Err(error) => Pending::ready(Err(Error::failed(format!("cannot start a thread: {error}")))),
    }
}

impl Setup {
    fn read(
        read: impl FnOnce(Inspect) -> Result<Graph, ConfigErrors>,
    ) -> Result<Self, ConfigErrors> {
        let plugins = Plugins::new();
        let roles = |spec: &PluginSpec| {
            Ok(plugins.load(spec).map_err(|error| error.to_string())?.roles().to_vec())
        };
        let graph = read(&roles)?;
        Ok(Self { graph: Arc::new(graph), plugins, options: Options::default() })
    }

    /// Reads the config file at `path`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigErrors> {
        Self::read(|inspect| config::load(path.as_ref(), inspect))
    }

    /// Reads a config whose paths, the data folder's included, are relative to `base`.
    pub fn parse(text: &str, base: impl AsRef<Path>) -> Result<Self, ConfigErrors> {
        Self::read(|inspect| config::parse(text, "config", base.as_ref(), inspect))
    }

    #[doc(hidden)]
    pub fn wire(line: &OneLine) -> Result<Self, ConfigErrors> {
        Self::read(|inspect| config::wire(line, inspect)).map(Self::once)
    }

    /// A host of a data folder alone. It serves the queues and the scrap, and moves nothing.
    pub fn store(folder: impl AsRef<Path>) -> Self {
        let graph = Arc::new(Graph { data: Some(folder.as_ref().to_owned()), ..Graph::default() });
        Self {
            graph,
            plugins: Plugins::new(),
            options: Options { mode: Mode::Offline, on_scrap: None },
        }
    }

    /// Keeps the host's state in `folder`, whatever the config says.
    #[must_use]
    pub fn data(mut self, folder: impl AsRef<Path>) -> Self {
        Arc::make_mut(&mut self.graph).data = Some(folder.as_ref().to_owned());
        self
    }

    /// Has the host take files as they are, and end when its sources are exhausted and nothing
    /// more can move.
    #[must_use]
    pub fn once(mut self) -> Self {
        self.options.mode = Mode::Once;
        self
    }

    /// Shows `observe` each piece of scrap as it is made, with its node's name. It must not block.
    /// A host without a store then does not also keep its scrap in memory.
    #[must_use]
    pub fn on_scrap(mut self, observe: impl Fn(&str, &Scrap) + Send + Sync + 'static) -> Self {
        self.options.on_scrap = Some(Arc::new(observe));
        self
    }

    #[doc(hidden)]
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    fn workshop(&self) -> Result<Workshop, Error> {
        Workshop::new(&self.graph, &self.plugins, self.options.mode).map_err(Error::invalid)
    }

    #[doc(hidden)]
    pub fn plan(&self) -> Result<(Plan, Options), Error> {
        Ok((
            Plan { graph: self.graph.clone(), staff: Arc::new(self.workshop()?) },
            self.options.clone(),
        ))
    }

    /// Starts each plugin once, to see that it takes its config. It touches no file or store.
    pub fn check(&self) -> Pending<()> {
        let setup = self.clone();
        in_background(move || setup.workshop()?.rehearse(&setup.graph))
    }

    /// Opens the store, recovers what it holds, and starts every node.
    ///
    /// It fails with [`Error::Conflict`] while another host has the data folder.
    pub async fn start(&self) -> Result<Host, Error> {
        let folder = self.graph.data.clone();
        let open = move || match folder.as_deref().map(Store::open) {
            Some(Err(error @ OpenError::InUse(_))) => Err(Error::conflict(error)),
            Some(Err(error)) => Err(Error::Store { error: error.to_string() }),
            Some(Ok(store)) => Ok(store),
            None => Ok(Store::in_memory()),
        };
        self.start_on(in_background(open).await?).await
    }

    #[doc(hidden)]
    pub async fn start_on(&self, store: Arc<Store>) -> Result<Host, Error> {
        let setup = self.clone();
        let (plan, options) = in_background(move || setup.plan()).await?;
        let (handle, started) = runtime::start(plan, store, options);
        let host = Host::new(handle);
        started.await.map(|()| host)
    }
}
