use serde::{Deserialize, Serialize};

use super::{Accepted, MAX_NAME_BYTES, Offer};
use crate::engine::chain::{Callback, Chain, Hop, chain_of, lasting};
use crate::engine::conveyor::{
    Action, Commanded, ControlOp, Envelope, Failure, MAX_PROPERTY_BYTES, Product, Selector, Target,
    Timing,
};
use crate::engine::roles::Role;
use crate::engine::rows::NodeId;
use crate::engine::settings::ConveyorSettings;
use crate::message::{Id, MAX_MESSAGE_BYTES, Message, Millis, PropertiesBuf, Reason, rfc3339};
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::core::node::{Node, Nodes, Override, hidden_name};
use crate::runtime::nodes::conveyor::CLOSURES;
use crate::runtime::nodes::conveyor::commands::ConveyorCommand;
use crate::runtime::nodes::conveyor::placements::line_up;
use crate::runtime::remote::leases::proxy_name;
use crate::runtime::{
    Answer, Applied, Core, Error, Mode, NodeKind, Reply, Request, Scope, WorkerFactory,
};

fn check_timing(timing: &Timing, now: Millis) -> Result<(), Error> {
    match timing.deadline(now).filter(|&deadline| deadline <= now) {
        Some(past) => Err(Error::invalid(format!(
            "it has already expired, at {}; give a later time or a longer ttl",
            rfc3339(past)
        ))),
        None => Ok(()),
    }
}

fn check_selector(selector: Option<&Selector>) -> Result<(), Error> {
    match selector {
        Some(Selector::Glob(pattern)) => Selector::glob(pattern).map(drop).map_err(Error::invalid),
        _ => Ok(()),
    }
}

/// Refuses a plugin that the conveyor could not start in that role.
fn check_plugins(
    factory: &dyn WorkerFactory,
    builder: Option<&str>,
    selector: Option<&Selector>,
) -> Result<(), Error> {
    let filter = selector.and_then(|selector| match selector {
        Selector::Plugin(name) => Some((&**name, Role::KeyFilter)),
        _ => None,
    });
    let mut wanted = builder.map(|name| (name, Role::Builder)).into_iter().chain(filter);
    wanted.try_for_each(|(name, role)| factory.check_role(name, role)).map_err(Error::invalid)
}

/// Places parts, or one of the control operations that keep their order with parts. The answer
/// means stored.
#[derive(Debug, Default)]
pub struct PlaceParts {
    pub conveyor: String,
    /// Each message has the encoded `envelope`, and its key if the operation needs one.
    pub offer: Offer,
    pub envelope: Envelope,
    /// Is told when every message has been applied, or why one was not.
    pub applied: Reply<()>,
    /// Gets the product of the first message's build.
    pub product: Reply<Product>,
    /// Its sender is on a connection, and takes nothing for stored without an answer. So while it
    /// waits for room it can be refused, or dropped once the sender has gone.
    pub is_remote: bool,
}

impl PlaceParts {
    fn check(&self, core: &mut Core) -> Result<NodeId, Error> {
        let id = core.nodes().configured(&self.conveyor, NodeKind::Conveyor)?;
        let settings = &core.nodes()[id].driver.conveyor().expect("it is a conveyor").settings;
        self.check_for(settings, core.factory(), core.now())?;
        if !matches!(self.envelope.op, ControlOp::Await | ControlOp::DeleteStatic) {
            core.require_room(&self.conveyor, &self.offer)?;
        }
        Ok(id)
    }

    /// Gives `error` to those who wait for it to be applied, or for its product.
    pub(crate) fn refuse(self, error: Error) -> Error {
        self.applied.send(Err(error.clone()));
        self.product.send(Err(error.clone()));
        error
    }

    /// Refuses what is wrong whatever the conveyor holds.
    pub(crate) fn check_for(
        &self,
        settings: &ConveyorSettings,
        factory: &dyn WorkerFactory,
        now: Millis,
    ) -> Result<(), Error> {
        let Envelope { op, timing, .. } = &self.envelope;
        self.offer.check()?;
        check_timing(timing, now)?;
        check_selector(op.selector())?;
        let builder =
            if let ControlOp::Create { builder } = op { builder.as_deref() } else { None };
        check_plugins(factory, builder, op.selector())?;
        let batch = &self.offer.batch;
        let Some(index) = batch.first_keyless().filter(|_| op.needs_key()) else {
            return Ok(());
        };
        let cause = match op {
            ControlOp::Part => settings.explain_no_key(batch.get(index).value),
            _ => "it needs the key of a build; give it an id".to_owned(),
        };
        Err(Error::invalid(if batch.len() > 1 {
            format!("part {}: {cause}", index + 1)
        } else {
            cause
        }))
    }
}

impl Request for PlaceParts {
    type Reply = Accepted;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.conveyor)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<Accepted>) -> Applied<Accepted> {
        let id = match self.check(core) {
            Ok(id) => id,
            Err(error) => return Err(self.refuse(error)),
        };
        core.change(id, |cx| line_up(cx, self, reply.take()))?;
        core.admit_placements(id)?;
        Ok(Answer::Later)
    }
}

/// Gives a conveyor the command that `make` makes of the reply.
pub(super) fn command<T>(
    core: &mut Core,
    conveyor: &str,
    reply: &mut Reply<T>,
    make: impl FnOnce(Reply<T>) -> ConveyorCommand,
) -> Applied<T> {
    let (id, now) = (core.nodes().configured(conveyor, NodeKind::Conveyor)?, core.now());
    core.node_mut(id).conveyor_driver().command(make(reply.take()), now);
    Ok(Answer::Later)
}

/// Acts on builds ahead of the parts that wait.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub conveyor: String,
    /// Its own id, from which that of a build that it opens derives.
    pub id: Id,
    pub target: Target,
    pub action: Action,
    /// It is refused unless the one build that it names has this version.
    #[serde(default)]
    pub if_version: Option<String>,
}

impl Command {
    fn check(&self, core: &mut Core) -> Result<(), Error> {
        if matches!(self.action, Action::Create { .. } | Action::Restore(_)) {
            core.require_room(&self.conveyor, &Offer::default())?;
        }
        match &self.target {
            Target::Key(key) if key.is_empty() => {
                return Err(Error::invalid("the command needs the key of a build; give it an id"));
            }
            Target::Key(key) if key.len() > MAX_NAME_BYTES => {
                return Err(Error::invalid("the key is too long"));
            }
            Target::Each(_) | Target::Listed(_)
                if self.action.needs_key() || self.if_version.is_some() =>
            {
                return Err(Error::invalid("this command is for one build; give it an id"));
            }
            Target::Each(selector) => check_selector(Some(selector)).and(check_plugins(
                core.factory(),
                None,
                Some(selector),
            ))?,
            Target::Key(_) | Target::Listed(_) => {}
        }
        match &self.action {
            Action::Extend(
                Timing { created: Some(_), .. } | Timing { ttl: None, expires: None, .. },
            ) => {
                Err(Error::invalid("give the time to extend to, as `ttl` from now or as `expires`"))
            }
            Action::Create { timing, .. } | Action::Reschedule(timing) | Action::Extend(timing) => {
                check_timing(timing, core.now())
            }
            Action::Complete(value) if value.len() > MAX_MESSAGE_BYTES => Err(Error::invalid(
                format!("the product is past the limit of {} MiB", MAX_MESSAGE_BYTES >> 20),
            )),
            Action::AddProperties(properties)
                if properties
                    .iter()
                    .map(|(name, value)| name.len() + value.len())
                    .sum::<usize>()
                    > MAX_PROPERTY_BYTES =>
            {
                Err(Error::invalid(format!(
                    "a build's properties are at most {MAX_PROPERTY_BYTES} bytes"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Request for Command {
    type Reply = Commanded;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.conveyor)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<Commanded>) -> Applied<Commanded> {
        core.nodes().configured(&self.conveyor, NodeKind::Conveyor)?;
        self.check(core)?;
        let Self { conveyor, id, target, action, if_version } = self;
        let only_reads = action.only_reads();
        let only_open = core.phase() != Phase::Running;
        let may_sweep = !matches!(target, Target::Key(_)) && !only_reads;
        command(core, &conveyor, reply, |reply| {
            ConveyorCommand::turn(may_sweep, move |conveyor, turn| {
                if let (Target::Key(key), Some(version)) = (&target, &if_version)
                    && let Err(error) = conveyor.check_version(key, version)
                {
                    return Ok(Box::new(|_| reply.send(Err(Error::conflict(error)))));
                }
                let answer = conveyor.handle_command(id, &target, action, only_open, turn)?;
                let answer = answer.map_err(|failure| match failure {
                    Failure::Scrapped { reason: Reason::Refused, error } => {
                        Error::Invalid { error }
                    }
                    failure => failure.into(),
                });
                Ok(Box::new(move |commits| match only_reads {
                    true => reply.send(answer),
                    false => commits.reply_when_durable(reply, answer),
                }))
            })
        })
    }
}

/// Suspends or resumes a conveyor. The answer says whether that changed anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suspend {
    pub conveyor: String,
    pub suspended: bool,
}

impl Request for Suspend {
    type Reply = bool;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.conveyor)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<bool>) -> Applied<bool> {
        command(core, &self.conveyor, reply, |reply| {
            ConveyorCommand::Suspend(self.suspended, reply)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Consumer {
    Node(String),
    #[serde(skip)]
    Closure(Callback),
}

/// A chain of consumers, made from the one in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConsumerEdit {
    /// What takes the place of the chain in force, if anything.
    pub first: Option<Vec<Consumer>>,
    pub then: Vec<Consumer>,
}

impl Nodes {
    fn edit_chain(
        &self,
        id: NodeId,
        current: Option<&Chain>,
        edit: &ConsumerEdit,
        mode: Mode,
    ) -> Result<Chain, Error> {
        let step = |consumer: &Consumer| match consumer {
            Consumer::Closure(callback) => Ok(Hop {
                node: hidden_name(self[id].name(), CLOSURES),
                callback: Some(callback.clone()),
            }),
            Consumer::Node(name)
                if mode == Mode::Partition
                    && self.get(&proxy_name(name)).is_some_and(|it| it.spec.is_some()) =>
            {
                Ok(Hop::node(proxy_name(name)))
            }
            Consumer::Node(name) => {
                match self.get(name).filter(|it| it.spec.is_some() || it.driver.queue().is_some()) {
                    Some(node) if node.inbox().is_some() && node.driver.source().is_none() => {
                        Ok(Hop::node(name))
                    }
                    Some(node) => Err(Error::invalid(format!(
                        "`{name}` is a {}, which takes no messages",
                        node.record.kind
                    ))),
                    None => Err(Error::not_found(format!(
                        "there is no node `{name}`; a consumer is a stage, sink, queue or conveyor"
                    ))),
                }
            }
        };
        let added: Vec<_> =
            edit.first.iter().flatten().chain(&edit.then).map(step).collect::<Result<_, _>>()?;
        if let Some(name) = self.closes_cycle(id, &added) {
            return Err(Error::closes_cycle(name));
        }
        let kept = current
            .filter(|_| edit.first.is_none())
            .into_iter()
            .flat_map(|chain| chain.iter().cloned());
        Ok(kept.chain(added).collect())
    }
}

/// What is stored of a chain that was set at run time.
fn stored_form(chain: Option<&Chain>, configured: Vec<String>) -> Option<Override<Vec<String>>> {
    let set = lasting(chain?)?.iter().map(|step| step.node.clone()).collect();
    Some(Override { configured, set })
}

/// Sets where products go. The answer means stored.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SetResultConsumers {
    pub conveyor: String,
    /// Which open builds. `None` is the conveyor's own chain, which each new build gets.
    pub target: Option<Target>,
    /// `None` goes back to the config's `to`.
    pub edit: Option<ConsumerEdit>,
    /// The rest is for a change to open builds, which waits its turn among the parts.
    pub id: Id,
    pub priority: i64,
    pub timing: Timing,
    pub properties: PropertiesBuf,
    #[serde(skip)]
    pub applied: Reply<()>,
}

impl Request for SetResultConsumers {
    type Reply = Accepted;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.conveyor)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<Accepted>) -> Applied<Accepted> {
        let Self { conveyor, target, edit, priority, timing, applied, .. } = self;
        let id = core.nodes().configured(&conveyor, NodeKind::Conveyor)?;
        let chain = edit
            .map(|edit| {
                core.nodes().edit_chain(id, core.nodes()[id].consumers(), &edit, core.mode())
            })
            .transpose()?;
        // Builds keep the chain that they have, whatever is set later.
        let in_use = chain
            .iter()
            .flat_map(|chain| chain.iter())
            .map(|step| step.node.clone())
            .collect::<Vec<_>>();
        let answer = match target {
            None => {
                let node = core.node_mut(id);
                node.record.changed.consumers =
                    stored_form(chain.as_ref(), node.configured_consumers());
                node.conveyor_driver().consumers = chain;
                core.commits().reply_when_durable(applied, Ok(()));
                Answer::Durable(Accepted { accepted: 1, duplicates: 0, id: self.id })
            }
            Some(target) => {
                let (key, each) = match target {
                    Target::Key(key) => (key, None),
                    Target::Each(selector) => (String::new(), Some(selector)),
                    Target::Listed(_) => return Err(Error::invalid("a listing only reads")),
                };
                let envelope =
                    Envelope { op: ControlOp::Consumers { chain, each }, priority, timing };
                let (text, properties) = (envelope.encode(), self.properties.view());
                let message = Message {
                    id: self.id,
                    key: &key,
                    envelope: &text,
                    properties,
                    ..Message::default()
                };
                let offer = Offer { batch: [message].into_iter().collect(), identified: false };
                PlaceParts { conveyor, offer, envelope, applied, ..PlaceParts::default() }
                    .apply(core, reply)?
            }
        };
        core.node_mut(id).conveyor_driver().handle_new_consumers();
        let known = &mut core.node_mut(id).record.changed.build_consumers;
        if in_use.into_iter().filter(|name| known.insert(name.clone())).count() > 0 {
            core.map_upstream();
        }
        Ok(answer)
    }
}

/// Sets who is told of a conveyor's scrap.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetScrapConsumers {
    pub conveyor: String,
    /// `None` goes back to the config's `scrap`.
    pub edit: Option<ConsumerEdit>,
}

impl Request for SetScrapConsumers {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.conveyor)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let id = core.nodes().configured(&self.conveyor, NodeKind::Conveyor)?;
        let chain = self
            .edit
            .map(|edit| {
                core.nodes().edit_chain(id, Some(&core.nodes()[id].scrap_route), &edit, core.mode())
            })
            .transpose()?;
        let node = core.node_mut(id);
        let configured = node.spec.as_ref().map(|spec| spec.scrap.clone()).unwrap_or_default();
        node.record.changed.scrap_consumers = stored_form(chain.as_ref(), configured.clone());
        node.scrap_route = chain.unwrap_or_else(|| chain_of(&configured));
        core.map_upstream();
        Ok(Answer::Durable(()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListConsumers {
    pub conveyor: String,
}

/// The chains that new builds, and scrap, go along. A closure shows as `(closure)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ConsumerLists {
    pub results: Vec<String>,
    pub scraps: Vec<String>,
}

impl Request for ListConsumers {
    type Reply = ConsumerLists;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.conveyor)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<ConsumerLists>) -> Applied<ConsumerLists> {
        let node = &core.nodes()[core.nodes().configured(&self.conveyor, NodeKind::Conveyor)?];
        let name = |step: &Hop| match &step.callback {
            Some(closure) => format!("{closure:?}"),
            None => match core.nodes().get(&step.node) {
                Some(node) if node.spec.is_some() => node.owner().to_owned(),
                node => node.map_or_else(|| step.node.clone(), Node::shown_name),
            },
        };
        let results = node.consumers().iter().flat_map(|chain| chain.iter()).map(name).collect();
        Ok(Answer::Now(ConsumerLists {
            results,
            scraps: node.scrap_route.iter().map(name).collect(),
        }))
    }
}
