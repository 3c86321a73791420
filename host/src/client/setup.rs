use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Host;
use crate::cluster::Link;
use crate::config::{self, Graph, Inspect, OneLine};
use crate::message::Scrap;
use crate::plugin::Plugins;
use crate::runtime::{self, Error, Mode, Options, Pending, Plan, StandardFactory, channel};
use crate::settings::ConfigErrors;
use crate::store::Store;

/// A valid config with its plugins compiled, from which hosts start.
///
/// Making one blocks while plugins that are not in the cache compile.
#[derive(Clone)]
pub struct Setup {
    pub(super) graph: Arc<Graph>,
    plugins: Plugins,
    options: Options,
    /// How the graph was read, so that a reload can do it again.
    recipe: Arc<Recipe>,
    /// The data folder, if it overrides the config's.
    data: Option<PathBuf>,
}

type Recipe = dyn Fn(Inspect) -> Result<Graph, ConfigErrors> + Send + Sync;

/// Does blocking work on a thread of its own, which suits any async runtime.
pub(super) fn in_background<T: Send + 'static>(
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
        recipe: impl Fn(Inspect) -> Result<Graph, ConfigErrors> + Send + Sync + 'static,
    ) -> Result<Self, ConfigErrors> {
        Self::unread(recipe).reread()
    }

    fn unread(
        recipe: impl Fn(Inspect) -> Result<Graph, ConfigErrors> + Send + Sync + 'static,
    ) -> Self {
        let (graph, plugins, options, data) = Default::default();
        Self { graph, plugins, options, recipe: Arc::new(recipe), data }
    }

    pub(super) fn reread(&self) -> Result<Self, ConfigErrors> {
        let mut graph = (self.recipe)(&|spec| self.plugins.roles(spec))?;
        graph.data = self.data.clone().or(graph.data);
        Ok(Self { graph: Arc::new(graph), ..self.clone() })
    }

    pub(super) fn run_like(self, running: &Self) -> Self {
        Self { options: running.options.clone(), ..self }
    }

    /// Frees the code of the plugins that only earlier or refused configs named.
    pub(super) fn forget_other_plugins(&self) {
        self.plugins.retain(|path| self.graph.plugins.values().any(|spec| spec.path == path));
    }

    /// Reads the config file at `path`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigErrors> {
        let path = path.as_ref().to_owned();
        Self::read(move |inspect| config::load(&path, inspect))
    }

    /// Reads a config whose paths, the data folder's included, are relative to `base`.
    pub fn parse(text: &str, base: impl AsRef<Path>) -> Result<Self, ConfigErrors> {
        let (text, base) = (text.to_owned(), base.as_ref().to_owned());
        Self::read(move |inspect| config::parse(&text, "config", &base, inspect))
    }

    #[doc(hidden)]
    pub fn wire(line: &OneLine) -> Result<Self, ConfigErrors> {
        let line = line.clone();
        Self::read(move |inspect| config::wire(&line, inspect)).map(Self::once)
    }

    /// A host of a data folder alone. It serves the queues and the scrap, and moves nothing.
    pub fn store(folder: impl AsRef<Path>) -> Self {
        let options = Options { mode: Mode::Offline, on_scrap: None };
        Self { options, ..Self::unread(|_| Ok(Graph::default())) }.data(folder)
    }

    /// Keeps the host's state in `folder`, whatever the config says.
    #[must_use]
    pub fn data(mut self, folder: impl AsRef<Path>) -> Self {
        self.data = Some(folder.as_ref().to_owned());
        Arc::make_mut(&mut self.graph).data.clone_from(&self.data);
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

    pub(super) fn factory(&self) -> Result<StandardFactory, Error> {
        StandardFactory::new(&self.graph, &self.plugins, self.options.mode).map_err(Error::invalid)
    }

    #[doc(hidden)]
    pub fn plan(&self) -> Result<(Plan, Options), Error> {
        Ok((
            Plan { graph: self.graph.clone(), factory: Arc::new(self.factory()?) },
            self.options.clone(),
        ))
    }

    /// Starts each plugin once, to see that it takes its config. It touches no file or store.
    pub fn check(&self) -> Pending<()> {
        let setup = self.clone();
        in_background(move || setup.factory()?.rehearse(&setup.graph))
    }

    /// Opens the store, recovers what it holds, and starts every node.
    ///
    /// It fails with [`Error::Conflict`] while another host has the data folder.
    pub async fn start(&self) -> Result<Host, Error> {
        let folder = self.graph.data.clone();
        let open =
            move || Ok(folder.as_deref().map_or_else(|| Ok(Store::in_memory()), Store::open)?);
        self.start_with(async { in_background(open).await }).await
    }

    #[doc(hidden)]
    pub async fn start_on(&self, store: Arc<Store>) -> Result<Host, Error> {
        self.start_with(async { Ok(store) }).await
    }

    pub(super) fn check_watching(&self) -> Result<(), Error> {
        match self.options.mode {
            Mode::Serve => self.graph.check_watching().map_err(Error::invalid),
            _ => Ok(()),
        }
    }

    /// A host that its cluster refuses has not opened `store`, so its earlier release still can.
    async fn start_with(
        &self,
        store: impl Future<Output = Result<Arc<Store>, Error>>,
    ) -> Result<Host, Error> {
        self.check_watching()?;
        let link = match &self.graph.cluster {
            Some(_) if self.options.mode == Mode::Once => {
                return Err(Error::invalid(
                    "a host of a cluster cannot end with its input, as another may always have \
                     more; run it without `--once`",
                ));
            }
            Some(spec) => Some(Link::open(spec).await?),
            None => None,
        };
        let setup = self.clone();
        let opened = async { Ok((store.await?, in_background(move || setup.plan()).await?)) };
        let (store, (plan, options)) = match opened.await {
            Ok(opened) => opened,
            Err(error) => {
                link.into_iter().for_each(Link::close);
                return Err(error);
            }
        };
        let (handle, started) = runtime::start(plan.clone(), store, options);
        let joined = link.map(|link| link.join(plan, &handle));
        let host = Host::new(handle, self.clone());
        started.await?;
        if let Some(joined) = joined {
            joined.await?;
        }
        Ok(host)
    }
}
