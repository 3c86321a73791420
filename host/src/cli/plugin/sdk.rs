//! The SDKs and the WIT, which the binary carries so that a plugin needs no checkout.
//!
//! They are read through the links in `host/sdk`, which put them in the crate's package. Cargo leaves
//! out a folder that has a `Cargo.toml`, so the Rust SDK's manifests are linked under other names.

use std::path::{Path, PathBuf};

use super::language::Language;
use super::{Outcome, write};

/// Each file's path and text.
pub type Files = &'static [(&'static str, &'static str)];

const WIT: Files = &[
    ("wit/plugin.wit", include_str!("../../../wit/plugin.wit")),
    ("wit/packed.wit", include_str!("../../../wit/packed.wit")),
    ("wit/http.wit", include_str!("../../../wit/http.wit")),
];

/// The whole package as one file, which may name it only once.
pub fn wit() -> String {
    let rest = WIT[1..].iter().flat_map(|(_, text)| text.split_inclusive('\n').skip(1));
    std::iter::once(WIT[0].1).chain(rest).collect()
}

macro_rules! files {
    ($folder:literal: $($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../../../sdk/", $folder, "/", $path)))),*]
    };
}

const RUST: Files = files! { "rust":
    "build.sh", "cargo-wasm.sh", "src/bindings.rs", "src/error.rs", "src/export.rs",
    "src/http.rs", "src/lib.rs", "src/logging.rs", "src/message.rs", "src/output.rs",
    "src/roles/attempt.rs", "src/roles/builder.rs", "src/roles/builds.rs",
    "src/roles/consumer.rs", "src/roles/key_filter.rs", "src/roles/mod.rs",
    "src/roles/predicate.rs", "src/roles/source.rs", "src/roles/stage.rs", "src/scan.rs",
    "src/settings.rs", "src/slab.rs", "src/state.rs", "src/testing.rs", "src/value.rs",
};

/// The SDK inherits its version and dependencies from the workspace above it.
const RUST_MANIFESTS: Files = &[
    ("Cargo.toml", include_str!("../../../sdk/rust/workspace.toml")),
    ("sdk/Cargo.toml", include_str!("../../../sdk/rust/manifest.toml")),
];

const PYTHON: Files = files! { "python":
    "build.py", "millrace_guest/__init__.py", "millrace_guest/_builds.py",
    "millrace_guest/_draws.py", "millrace_guest/_exports.py", "millrace_guest/_http.py",
    "millrace_guest/_late.py",
    "millrace_guest/_packed.py", "millrace_guest/_state.py", "millrace_guest/_wire.py",
    "millrace_guest/errors.py", "millrace_guest/http.py", "millrace_guest/log.py",
    "millrace_guest/messages.py", "millrace_guest/py.typed", "millrace_guest/roles.py",
    "millrace_guest/state.py",
};

const JS: Files = files! { "js":
    "build.js", "engine.js", "package.json", "src/builds.ts", "src/exports.ts",
    "src/host-state.ts", "src/host.d.ts", "src/index.js", "src/packed.ts", "src/quickjs.ts",
    "src/registry.js", "src/state.js", "src/steps.ts", "src/values.js", "src/wire.ts",
    "types/index.d.ts", "types/state.d.ts",
};

const C: Files = files! { "c":
    "build.sh", "include/millrace.h", "src/builds.c", "src/json.c", "src/millrace.c",
    "src/roles.c", "src/state.c", "src/wire.c", "src/wire.h",
};

/// Writes this release's SDK into a plugin's folder, and returns where it is.
pub fn install(language: Language, plugin: &Path) -> Outcome<PathBuf> {
    let (files, manifests): (Files, Files) = match language {
        Language::Rust => (RUST, RUST_MANIFESTS),
        Language::Python => (PYTHON, &[]),
        Language::Js => (JS, &[]),
        Language::C => (C, &[]),
    };
    let ours = plugin.join(".millrace");
    for (path, text) in manifests.iter().chain(&[(".gitignore", "*\n")]) {
        write(&ours.join(path), text)?;
    }
    let sdk = ours.join("sdk");
    for (path, text) in files.iter().chain(WIT) {
        write(&sdk.join(path), text)?;
    }
    Ok(sdk)
}
