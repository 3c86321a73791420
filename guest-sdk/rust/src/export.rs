//! The macros that turn a function or a type into a component's exports.

use std::cell::RefCell;
use std::thread::LocalKey;

use crate::bindings::types;
use crate::{Error, Result, Settings, logging};

/// Where an instance keeps its state between calls.
pub type Slot<T> = LocalKey<RefCell<Option<T>>>;

/// The one instance of a role. Each role implements its generated `Guest` trait for these.
pub trait Instance {
    /// The plugin's own type, or what wraps it.
    type State: 'static;

    /// Makes the state.
    fn create(settings: &mut Settings) -> Result<Self::State>;

    /// A static cannot be generic, so the macro declares it.
    fn slot() -> &'static Slot<Self::State>;
}

pub(crate) fn start<I: Instance>(settings: types::Settings) -> Result<types::Wishes, String> {
    logging::install();
    let mut settings = Settings::from_iter(settings);
    I::slot().set(Some(I::create(&mut settings).map_err(Error::into_text)?));
    Ok(settings.into_wishes())
}

pub(crate) fn with<I: Instance, T>(work: impl FnOnce(&mut I::State) -> T) -> T {
    I::slot().with_borrow_mut(|state| work(state.as_mut().expect("the host calls `start` first")))
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ([$role:ident] fn $function:path as $signature:ty) => {
        $crate::__export!([$role] $signature, |_| ::core::result::Result::Ok($function as $signature));
    };
    ([$($interface:ident)+] $state:ty) => {
        $crate::__export!([$($interface)+] $state, <$state as $crate::Start>::start);
    };
    ([$($interface:ident)+] $state:ty, $create:expr) => {
        const _: () = {
            struct __Exported;

            impl $crate::__private::Instance for __Exported {
                type State = $state;

                fn create(settings: &mut $crate::Settings) -> $crate::Result<$state> {
                    let create: fn(&mut $crate::Settings) -> $crate::Result<$state> = $create;
                    create(settings)
                }

                fn slot() -> &'static $crate::__private::Slot<$state> {
                    ::std::thread_local! {
                        static SLOT: ::core::cell::RefCell<::core::option::Option<$state>> =
                            const { ::core::cell::RefCell::new(::core::option::Option::None) };
                    }
                    &SLOT
                }
            }

            $(
                $crate::__private::$interface::check::<__Exported>();
                // A native linker refuses the names of a component's exports.
                #[cfg(target_arch = "wasm32")]
                $crate::__private::$interface::export!(__Exported with_types_in $crate::__private::$interface);
            )+
        };
    };
}

/// Exports a [`Stage`](crate::Stage): `fn name`, `Type`, or `Type: Finish` with its hook.
#[macro_export]
macro_rules! export_stage {
    (fn $function:path) => {
        $crate::__export!([stage] fn $function as fn(&$crate::Message, &mut $crate::Output) -> $crate::Result);
    };
    ($plugin:ty) => { $crate::__export!([stage] $plugin); };
    ($plugin:ty: Finish) => { $crate::__export!([stage finish] $plugin); };
}

/// Exports a [`Builder`](crate::Builder): `Type`, or with its hooks `Type: Timeout`,
/// `Type: Snapshot` or `Type: Timeout + Snapshot`.
#[macro_export]
macro_rules! export_builder {
    (@ $plugin:ty, $($hook:ident)*) => { $crate::__export!([builder $($hook)*] $crate::__private::Builds<$plugin>); };
    ($plugin:ty) => { $crate::export_builder!(@ $plugin,); };
    ($plugin:ty: Timeout) => { $crate::export_builder!(@ $plugin, builder_timeout); };
    ($plugin:ty: Snapshot) => { $crate::export_builder!(@ $plugin, builder_snapshot); };
    ($plugin:ty: Timeout + Snapshot) => { $crate::export_builder!(@ $plugin, builder_timeout builder_snapshot); };
    ($plugin:ty: Snapshot + Timeout) => { $crate::export_builder!($plugin: Timeout + Snapshot); };
}

/// Exports a [`ReadyPredicate`](crate::ReadyPredicate): `fn name` or `Type`.
#[macro_export]
macro_rules! export_ready_predicate {
    (fn $function:path) => {
        $crate::__export!([ready_predicate] fn $function as fn(&$crate::BuildState) -> $crate::Result<bool>);
    };
    ($plugin:ty) => { $crate::__export!([ready_predicate] $plugin); };
}

/// Exports a [`KeyFilter`](crate::KeyFilter): `fn name` or `Type`.
#[macro_export]
macro_rules! export_key_filter {
    (fn $function:path) => { $crate::__export!([key_filter] fn $function as fn(&str) -> $crate::Result<bool>); };
    ($plugin:ty) => { $crate::__export!([key_filter] $plugin); };
}

/// Exports a [`ResultConsumer`](crate::ResultConsumer): `fn name` or `Type`.
#[macro_export]
macro_rules! export_result_consumer {
    (fn $function:path) => {
        $crate::__export!([result_consumer] fn $function as fn(&$crate::Message) -> $crate::Result);
    };
    ($plugin:ty) => { $crate::__export!([result_consumer] $plugin); };
}

/// Exports a [`ScrapConsumer`](crate::ScrapConsumer): `fn name` or `Type`.
#[macro_export]
macro_rules! export_scrap_consumer {
    (fn $function:path) => {
        $crate::__export!([scrap_consumer] fn $function as fn(&$crate::Scrap) -> $crate::Result);
    };
    ($plugin:ty) => { $crate::__export!([scrap_consumer] $plugin); };
}

/// Exports a [`TaskSource`](crate::TaskSource): `fn name` or `Type`.
#[macro_export]
macro_rules! export_task_source {
    (fn $function:path) => {
        $crate::__export!([task_source] fn $function
            as fn(::core::option::Option<&str>, &mut $crate::Page) -> $crate::Result<$crate::Progress>);
    };
    ($plugin:ty) => { $crate::__export!([task_source] $plugin); };
}

/// Exports an [`Attempt`](crate::Attempt): `fn name` or `Type`.
#[macro_export]
macro_rules! export_attempt {
    (fn $function:path) => {
        $crate::__export!([attempt] fn $function as fn(u32) -> $crate::Result<::std::string::String>);
    };
    ($plugin:ty) => { $crate::__export!([attempt] $plugin); };
}
