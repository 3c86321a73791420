//! The WIT package as Rust types, and each role's exports behind one trait.

use wasmtime::component::Instance;
use wasmtime::{Result, Store};

pub use super::forms::{Builder, Stage};
use super::sandbox::Sandbox;
use crate::engine::roles::Role;

mod generated {
    wasmtime::component::bindgen!({
        world: "all-roles",
        ownership: Borrowing { duplicate_if_necessary: true },
        imports: { "millrace:plugin/state": trappable },
        exports: { default: async },
    });
}

pub use generated::exports::millrace::plugin::{
    attempt, builder, builder_snapshot, builder_timeout, finish, key_filter, ready_predicate,
    result_consumer, scrap_consumer, stage, task_source,
};
pub use generated::millrace::plugin::{log, state, types};

/// What a role's `start` returns: its wishes, or its refusal.
pub type Started = Result<Vec<(String, String)>, String>;

/// The functions of one role, and of the hooks that come with it.
pub trait Exports: Sized + Send {
    const ROLE: Role;

    /// Finds the functions and checks their signatures.
    fn find(store: &mut Store<Sandbox>, instance: &Instance) -> Result<Self>;

    async fn start(&self, store: &mut Store<Sandbox>, settings: &[(&str, &str)])
    -> Result<Started>;
}

macro_rules! role {
    ($role:ident, $interface:ident) => {
        pub struct $role {
            pub role: $interface::Guest,
        }

        impl Exports for $role {
            const ROLE: Role = Role::$role;

            fn find(store: &mut Store<Sandbox>, instance: &Instance) -> Result<Self> {
                let linked = instance.instance_pre(&*store);
                let role = $interface::GuestIndices::new(&linked)?.load(&mut *store, instance)?;
                Ok(Self { role })
            }

            async fn start(
                &self,
                store: &mut Store<Sandbox>,
                settings: &[(&str, &str)],
            ) -> Result<Started> {
                self.role.call_start(store, settings).await
            }
        }
    };
}

role!(ReadyPredicate, ready_predicate);
role!(KeyFilter, key_filter);
role!(ResultConsumer, result_consumer);
role!(ScrapConsumer, scrap_consumer);
role!(TaskSource, task_source);
role!(Attempt, attempt);

/// Checks the signatures of a role and its hooks. A hook alone is checked with its role.
pub fn check(role: Role, store: &mut Store<Sandbox>, instance: &Instance) -> Result<()> {
    match role {
        Role::Stage => Stage::find(store, instance).map(drop),
        Role::Builder => Builder::find(store, instance).map(drop),
        Role::ReadyPredicate => ReadyPredicate::find(store, instance).map(drop),
        Role::KeyFilter => KeyFilter::find(store, instance).map(drop),
        Role::ResultConsumer => ResultConsumer::find(store, instance).map(drop),
        Role::ScrapConsumer => ScrapConsumer::find(store, instance).map(drop),
        Role::TaskSource => TaskSource::find(store, instance).map(drop),
        Role::Attempt => Attempt::find(store, instance).map(drop),
        Role::Finish | Role::BuilderTimeout | Role::BuilderSnapshot => Ok(()),
    }
}

/// The role that a hook belongs to. `None` for a role.
pub fn owner(hook: Role) -> Option<Role> {
    match hook {
        Role::Finish => Some(Role::Stage),
        Role::BuilderTimeout | Role::BuilderSnapshot => Some(Role::Builder),
        _ => None,
    }
}
