//! The stage and the builder, whose batches a guest takes either as records or packed.

use wasmtime::component::{ComponentNamedList, Instance, Lift, Lower, TypedFunc};
use wasmtime::{Result, Store, format_err};

use super::bindings::builder::Event;
use super::bindings::types::Failure;
use super::bindings::{
    Exports, Started, builder, builder_snapshot, builder_timeout, finish, stage,
};
use super::flat::{self, Flat, FlatAnswers, FlatBatch, FlatProducts};
use super::packed::{self, Answers, Messages, Outputs, Products};
use super::sandbox::Sandbox;
use crate::engine::roles::Role;

/// Before the name of a role or hook, it makes the name of its packed form.
pub const PACKED: &str = "packed-";

/// The roles and hooks that have one.
pub const HAVE_PACKED: [Role; 3] = [Role::Stage, Role::Finish, Role::Builder];

pub enum Form<Records, Packed> {
    Records(Records),
    Packed(Packed),
}

pub type StageForm = Form<stage::Guest, PackedStage>;
pub type FinishForm = Form<finish::Guest, PackedFinish>;
pub type BuilderForm = Form<builder::Guest, PackedBuilder>;

type Start = TypedFunc<(Vec<(String, String)>,), (Started,)>;
type PackedFinish = TypedFunc<(u32,), (Result<(Outputs, bool), String>,)>;

pub struct PackedStage {
    start: Start,
    process: TypedFunc<(Messages,), ((Outputs, Vec<Failure>),)>,
}

pub struct PackedBuilder {
    start: Start,
    apply: TypedFunc<(Vec<u8>, Vec<u8>, Messages), (Answers,)>,
    build: TypedFunc<(Vec<u8>, bool), (Products,)>,
    discard: TypedFunc<(Vec<u32>,), ()>,
}

/// The packed form of a role, as one instance exports it.
struct Interface<'a> {
    store: &'a mut Store<Sandbox>,
    instance: &'a Instance,
    index: wasmtime::component::ComponentExportIndex,
}

impl<'a> Interface<'a> {
    fn find(store: &'a mut Store<Sandbox>, instance: &'a Instance, role: Role) -> Option<Self> {
        let name = format!("millrace:plugin/{PACKED}{role}@1.0.0");
        let index = instance.get_export_index(&mut *store, None, &name)?;
        Some(Self { store, instance, index })
    }

    fn function<Params, Reply>(&mut self, name: &str) -> Result<TypedFunc<Params, Reply>>
    where
        Params: ComponentNamedList + Lower,
        Reply: ComponentNamedList + Lift,
    {
        let index = self.instance.get_export_index(&mut *self.store, Some(&self.index), name);
        let index = index.ok_or_else(|| format_err!("it has no function `{name}`"))?;
        self.instance.get_typed_func(&mut *self.store, index)
    }
}

/// Loads an interface that the bindings generate.
macro_rules! load {
    ($interface:ident, $store:ident, $instance:ident) => {
        $interface::GuestIndices::new(&$instance.instance_pre(&*$store))?
            .load(&mut *$store, $instance)?
    };
}

pub struct Stage {
    pub role: StageForm,
    pub finish: Option<FinishForm>,
}

impl Exports for Stage {
    const ROLE: Role = Role::Stage;

    fn find(store: &mut Store<Sandbox>, instance: &Instance) -> Result<Self> {
        let role = match Interface::find(store, instance, Role::Stage) {
            Some(mut it) => Form::Packed(PackedStage {
                start: it.function("start")?,
                process: it.function("process")?,
            }),
            None => Form::Records(load!(stage, store, instance)),
        };
        if !store.data().plugin.has(Role::Finish) {
            return Ok(Self { role, finish: None });
        }
        let hook = match Interface::find(store, instance, Role::Finish) {
            Some(mut it) => Form::Packed(it.function("finish")?),
            None => Form::Records(load!(finish, store, instance)),
        };
        Ok(Self { role, finish: Some(hook) })
    }

    async fn start(
        &self,
        store: &mut Store<Sandbox>,
        settings: &[(&str, &str)],
    ) -> Result<Started> {
        match &self.role {
            Form::Records(role) => role.call_start(store, settings).await,
            Form::Packed(role) => flat::call_flat(*role.start.func(), store, (settings,)).await,
        }
    }
}

impl PackedStage {
    pub async fn process(
        &self,
        store: &mut Store<Sandbox>,
        messages: FlatBatch<'_>,
    ) -> Result<stage::Processed> {
        let (outputs, failures) = self.process.call_async(store, (messages.into(),)).await?.0;
        Ok(stage::Processed { outputs: outputs.unpack()?, failures })
    }
}

impl FinishForm {
    pub async fn call_finish(
        &self,
        store: &mut Store<Sandbox>,
        limit: u32,
    ) -> Result<Result<finish::Page, String>> {
        match self {
            Self::Records(hook) => hook.call_finish(store, limit).await,
            Self::Packed(hook) => Ok(match hook.call_async(store, (limit,)).await?.0 {
                Ok((outputs, more)) => Ok(finish::Page { outputs: outputs.unpack()?, more }),
                Err(error) => Err(error),
            }),
        }
    }
}

pub struct Builder {
    pub role: BuilderForm,
    pub builder_timeout: Option<builder_timeout::Guest>,
    pub builder_snapshot: Option<builder_snapshot::Guest>,
}

impl Exports for Builder {
    const ROLE: Role = Role::Builder;

    fn find(store: &mut Store<Sandbox>, instance: &Instance) -> Result<Self> {
        let role = match Interface::find(store, instance, Role::Builder) {
            Some(mut it) => Form::Packed(PackedBuilder {
                start: it.function("start")?,
                apply: it.function("apply")?,
                build: it.function("build")?,
                discard: it.function("discard")?,
            }),
            None => Form::Records(load!(builder, store, instance)),
        };
        let mut found = Self { role, builder_timeout: None, builder_snapshot: None };
        if store.data().plugin.has(Role::BuilderTimeout) {
            found.builder_timeout = Some(load!(builder_timeout, store, instance));
        }
        if store.data().plugin.has(Role::BuilderSnapshot) {
            found.builder_snapshot = Some(load!(builder_snapshot, store, instance));
        }
        Ok(found)
    }

    async fn start(
        &self,
        store: &mut Store<Sandbox>,
        settings: &[(&str, &str)],
    ) -> Result<Started> {
        match &self.role {
            Form::Records(role) => role.call_start(store, settings).await,
            Form::Packed(role) => flat::call_flat(*role.start.func(), store, (settings,)).await,
        }
    }
}

impl BuilderForm {
    pub async fn apply(
        &self,
        store: &mut Store<Sandbox>,
        events: &[Flat<Event>],
        messages: FlatBatch<'_>,
    ) -> Result<FlatAnswers> {
        match self {
            Self::Records(role) => {
                flat::call_flat(*role.func_apply().func(), store, (events, messages)).await
            }
            Self::Packed(role) => {
                let (builds, kinds) = packed::pack_events(events);
                let reply = role.apply.call_async(store, (builds, kinds, messages.into())).await?;
                Ok(reply.0.unpack()?)
            }
        }
    }

    pub async fn build(
        &self,
        store: &mut Store<Sandbox>,
        builds: &[u32],
        keep: bool,
    ) -> Result<FlatProducts> {
        match self {
            Self::Records(role) => {
                flat::call_flat(*role.func_build().func(), store, (builds, keep)).await
            }
            Self::Packed(role) => {
                let builds = packed::pack_numbers(builds.iter().copied());
                Ok(role.build.call_async(store, (builds, keep)).await?.0.unpack()?)
            }
        }
    }

    pub async fn discard(&self, store: &mut Store<Sandbox>, builds: &[u32]) -> Result<()> {
        match self {
            Self::Records(role) => role.call_discard(store, builds).await,
            Self::Packed(role) => role.discard.call_async(store, (builds.to_vec(),)).await,
        }
    }
}
