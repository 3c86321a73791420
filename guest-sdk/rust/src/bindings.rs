//! Bindings generated from the WIT package.
//!
//! Each role has a world of its own, so that a component declares only the roles that it exports.

#![allow(missing_docs)]

mod shared {
    wit_bindgen::generate!({
        path: "wit",
        inline: "
            package millrace:guest;
            world shared {
                import millrace:plugin/types@1.0.0;
                import millrace:plugin/log@1.0.0;
                import millrace:plugin/state@1.0.0;
            }
        ",
        generate_all,
        generate_unused_types: true,
    });
}

#[cfg(target_arch = "wasm32")]
pub use shared::millrace::plugin::state;
pub use shared::millrace::plugin::{log, types};

macro_rules! bind {
    ($module:ident, $world:literal, { $($shared:tt)* }) => {
        pub mod $module {
            wit_bindgen::generate!({ path: "wit", world: $world, pub_export_macro: true, with: { $($shared)* } });

            pub use exports::millrace::plugin::$module as wire;

            /// Makes a native build, which exports nothing, check the plugin's types all the same.
            pub const fn check<T: wire::Guest>() {}
        }
    };
    ($module:ident, $world:literal) => {
        bind!($module, $world, {
            "millrace:plugin/types@1.0.0": crate::bindings::types,
            "millrace:plugin/log@1.0.0": crate::bindings::log,
        });
    };
}

bind!(stage, "stage-plugin");
bind!(builder, "builder-plugin");
bind!(ready_predicate, "ready-predicate-plugin");
bind!(key_filter, "key-filter-plugin");
bind!(result_consumer, "result-consumer-plugin");
bind!(scrap_consumer, "scrap-consumer-plugin");
bind!(task_source, "task-source-plugin");
bind!(attempt, "attempt-plugin");
bind!(finish, "finish-hook", { "millrace:plugin/types@1.0.0": crate::bindings::types });
bind!(builder_timeout, "builder-timeout-hook", {});
bind!(builder_snapshot, "builder-snapshot-hook", {});
