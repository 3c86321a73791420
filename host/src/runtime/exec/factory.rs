//! Makes the workers of each node: plugins and connectors.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::builders::BuilderPool;
use super::fingerprint::fingerprints;
use super::threads;
use crate::config::{Graph, Kind, Logic, Node, StageSpec};
use crate::connector::{OwnFiles, Resource, SinkCaps, SinkCx, SourceCx, StageCaps, shaped};
use crate::engine::conveyor::Toolbox;
use crate::engine::pipeline::Capabilities;
use crate::engine::roles::{
    Attempt, Builder, ErrorCallback, Handler, KeyFilter, Predicate, Role, Source,
};
use crate::engine::settings::Ready;
use crate::message::Id;
use crate::net::http_client;
use crate::net::otlp::Exporter;
use crate::net::tls::Acceptor;
use crate::plugin::{Context, Plugin, Plugins};
use crate::runtime::{Error, Mode, NodeKind};
use crate::transform::Jq;

/// The worker of a named retry.
pub struct Attempter {
    pub attempt: Box<dyn Attempt>,
    pub on_error: Option<Box<dyn ErrorCallback>>,
}

/// Makes the core's workers. Each method is called on the thread that will use what it returns, and
/// only for a node of the kind that fits.
pub trait WorkerFactory: Send + Sync {
    /// The capabilities of the handlers of a stage, looper or sink.
    fn capabilities(&self, node: &Node) -> Capabilities;
    fn source(&self, node: &Node, context: &Context) -> Result<Box<dyn Source>, String>;
    fn handler(&self, node: &Node, context: &Context) -> Result<Box<dyn Handler>, String>;
    fn toolbox(&self, context: &Context) -> Box<dyn Toolbox>;
    /// Refuses a plugin that does not exist or lacks the role.
    fn check_role(&self, plugin: &str, role: Role) -> Result<(), String>;
    fn attempter(&self, node: &Node, context: &Context) -> Result<Attempter, String>;

    /// Identifies what a node's workers are made from, apart from its config. A reload restarts the
    /// node if this changes.
    fn fingerprint(&self, _: &Node) -> Id {
        Id::default()
    }

    /// Where spans go, if any are wanted.
    fn exporter(&self) -> Option<&Exporter> {
        None
    }
}

/// The factory of a real host: a graph's compiled plugins, and the connectors.
pub struct StandardFactory {
    plugins: Shelf,
    own_files: OwnFiles,
    file_sources: usize,
    fingerprints: BTreeMap<String, Id>,
    /// By conveyor, where the config sets them.
    builder_workers: BTreeMap<String, usize>,
    watches: bool,
    exporter: Option<Exporter>,
    /// Made for the first HTTP call, as that reads the system's certificates.
    http: OnceLock<Result<reqwest::Client, String>>,
}

#[derive(Clone)]
struct Shelf(Arc<BTreeMap<String, Plugin>>);

impl Shelf {
    fn get(&self, name: &str) -> Result<&Plugin, String> {
        self.0.get(name).ok_or_else(|| {
            format!("the config has no plugin `{name}`; add it as `[plugins.{name}]`")
        })
    }
}

impl StandardFactory {
    /// Compiles every plugin of `graph`, unless `plugins` has done so before.
    pub fn new(graph: &Graph, plugins: &Plugins, mode: Mode) -> Result<Self, String> {
        let load = |(name, spec): (&String, _)| {
            Ok((name.clone(), plugins.load(spec).map_err(|error| error.to_string())?))
        };
        let plugins =
            Shelf(Arc::new(graph.plugins.iter().map(load).collect::<Result<_, String>>()?));
        let written = graph.nodes.iter().flat_map(Node::resources).filter_map(|it| match it {
            Resource::WriteFile(path) => Some(path.to_owned()),
            Resource::WriteFiles { base, template } => {
                let fixed = template.split('{').next()?;
                Some(base.join(fixed.rsplit_once('/')?.0))
            }
            _ => None,
        });
        let own_files = Vec::from_iter(written.chain(graph.data.clone()));
        let builder_workers = graph.nodes.iter().filter_map(|node| match &node.kind {
            Kind::Conveyor(settings) => Some((node.name.clone(), settings.workers?)),
            _ => None,
        });
        Ok(Self {
            builder_workers: builder_workers.collect(),
            fingerprints: fingerprints(graph, &plugins.0, &own_files),
            plugins,
            own_files: OwnFiles::new(own_files),
            file_sources: graph.nodes.iter().filter(|node| node.reads_files()).count(),
            watches: mode != Mode::Once,
            exporter: graph.tracing.clone().map(Exporter::new),
            http: OnceLock::new(),
        })
    }

    /// Starts each plugin in the role that `graph` gives it, and returns what is wrong. A node that
    /// waits for the value of a retry cannot be tried. It must not be called from async code.
    pub fn rehearse(&self, graph: &Graph) -> Result<(), Error> {
        let reactor = threads::reactor(1)?;
        let _context = reactor.enter();
        let errors = graph.nodes.iter().filter(|node| node.needs().is_empty()).filter_map(|node| {
            let error = self
                .rehearse_node(node, &Context { node: node.name.clone(), needs: Vec::new() })
                .err()?;
            Some(format!("{} `{}`: {error}", NodeKind::of(&node.kind), node.name))
        });
        let of_api = graph.tls.iter().filter_map(|tls| Acceptor::new(tls).err());
        let of_tracing = graph.tracing.iter().filter_map(|spec| spec.client().err());
        Some(of_api.chain(of_tracing).chain(errors).collect::<Vec<_>>().join("\n"))
            .filter(|errors| !errors.is_empty())
            .map_or(Ok(()), |it| Err(Error::invalid(it)))
    }

    fn rehearse_node(&self, node: &Node, context: &Context) -> Result<(), String> {
        if let Some(tls) = node.http_source().and_then(|spec| spec.tls.as_ref()) {
            Acceptor::new(tls)?;
        }
        if node.input().is_some_and(|input| input.caps().checked_by_building) {
            self.source(node, context)?;
        }
        match &node.kind {
            Kind::Looper(looper) => {
                looper.task_function.iter().try_for_each(|_| self.handler(node, context).map(drop))
            }
            Kind::Stage(_) | Kind::Sink(_) => self.handler(node, context).map(drop),
            Kind::Retry(_) => self.attempter(node, context).map(drop),
            Kind::Conveyor(settings) => {
                let (mut tools, mut predicates) = (self.toolbox(context), Vec::new());
                settings.ready.visit(&mut |rule| {
                    predicates.extend(if let Ready::Plugin(name) = rule {
                        Some(name)
                    } else {
                        None
                    })
                });
                predicates.into_iter().try_for_each(|name| tools.predicate(name).map(drop))?;
                settings.builder.iter().try_for_each(|name| tools.builder(name).map(drop))
            }
            Kind::Source(_) | Kind::Queue(_) => Ok(()),
        }
    }
}

/// The plugin that does a stage's or a looper's work.
fn stage_plugin(node: &Node) -> Option<&str> {
    match &node.kind {
        Kind::Stage(stage) => match &stage.logic {
            Logic::Plugin(name) => Some(name),
            Logic::Jq(_) | Logic::Connector(_) => None,
        },
        Kind::Looper(looper) => looper.task_function.as_deref(),
        _ => None,
    }
}

impl WorkerFactory for StandardFactory {
    fn capabilities(&self, node: &Node) -> Capabilities {
        if let Kind::Sink(sink) = &node.kind {
            let SinkCaps { delivery, batch, .. } = sink.destination.caps();
            return Capabilities { sink: true, outward: true, delivery, batch, keeps: false };
        }
        if let Kind::Stage(StageSpec { logic: Logic::Connector(stage), .. }) = &node.kind {
            let StageCaps { outward, delivery, .. } = stage.caps();
            return Capabilities { outward, delivery, ..Capabilities::default() };
        }
        let Some(plugin) = stage_plugin(node).and_then(|name| self.plugins.get(name).ok()) else {
            return Capabilities::default();
        };
        Capabilities {
            outward: plugin.spec().allow.grants_io(),
            keeps: plugin.has(Role::Finish),
            ..Capabilities::default()
        }
    }

    fn source(&self, node: &Node, context: &Context) -> Result<Box<dyn Source>, String> {
        let (input, naming) = node.input().zip(node.naming()).ok_or("it is not a source")?;
        let source = input.build(&SourceCx {
            node: &node.name,
            naming: &naming.for_connector(input.caps().applies_each),
            watches: self.watches,
            idle: if let Kind::Looper(it) = &node.kind { it.settings.idle } else { Duration::ZERO },
            own_files: &self.own_files,
            file_sources: self.file_sources,
            http: &|| self.http.get_or_init(http_client::new).clone(),
            plugin: &|name| self.plugins.get(name)?.source(context),
        })?;
        Ok(shaped(source, naming, input.caps(), &node.name))
    }

    fn handler(&self, node: &Node, context: &Context) -> Result<Box<dyn Handler>, String> {
        let cx = SinkCx {
            node: &node.name,
            http: &|| self.http.get_or_init(http_client::new).clone(),
            plugin: &|name| self.plugins.get(name)?.sink(context),
            stand_in: None,
        };
        match &node.kind {
            Kind::Sink(sink) => sink.destination.build(&cx),
            Kind::Stage(StageSpec { logic: Logic::Connector(stage), .. }) => stage.build(&cx),
            Kind::Stage(StageSpec { logic: Logic::Jq(spec), .. }) => {
                Ok(Box::new(Jq::start(spec).map_err(|error| error.to_string())?))
            }
            kind => {
                let plugin = self.plugins.get(stage_plugin(node).ok_or("it has no plugin")?)?;
                if !matches!(kind, Kind::Stage(stage) if stage.work.state.is_some()) {
                    plugin.require_stateless()?;
                }
                plugin.stage(context)
            }
        }
    }

    fn fingerprint(&self, node: &Node) -> Id {
        self.fingerprints.get(&node.name).copied().unwrap_or_default()
    }

    fn exporter(&self) -> Option<&Exporter> {
        self.exporter.as_ref()
    }

    fn toolbox(&self, context: &Context) -> Box<dyn Toolbox> {
        let workers = self.builder_workers.get(&context.node).copied();
        Box::new(Tools { plugins: self.plugins.clone(), context: context.clone(), workers })
    }

    fn check_role(&self, plugin: &str, role: Role) -> Result<(), String> {
        let has_role = self.plugins.get(plugin)?.has(role);
        has_role
            .then_some(())
            .ok_or_else(|| format!("the plugin `{plugin}` does not export `{role}`"))
    }

    fn attempter(&self, node: &Node, context: &Context) -> Result<Attempter, String> {
        let Kind::Retry(retry) = &node.kind else { return Err("it is not a retry".into()) };
        let on_error =
            retry.on_error.as_ref().map(|name| self.plugins.get(name)?.error_callback(context));
        Ok(Attempter {
            attempt: self.plugins.get(&retry.plugin)?.attempt(context)?,
            on_error: on_error.transpose()?,
        })
    }
}

struct Tools {
    plugins: Shelf,
    context: Context,
    workers: Option<usize>,
}

impl Toolbox for Tools {
    fn builder(&mut self, name: &str) -> Result<Box<dyn Builder>, String> {
        Ok(Box::new(BuilderPool::start(self.plugins.get(name)?, &self.context, self.workers)?))
    }

    fn predicate(&mut self, name: &str) -> Result<Box<dyn Predicate>, String> {
        self.plugins.get(name)?.predicate(&self.context)
    }

    fn key_filter(&mut self, name: &str) -> Result<Box<dyn KeyFilter>, String> {
        self.plugins.get(name)?.key_filter(&self.context)
    }
}
