#!/bin/sh
# Runs `cargo COMMAND ARGS...` for whichever installed target can make a component.
set -eu

command -v cargo >/dev/null || {
    echo "cargo is missing. Install rustup, and then: rustup default stable" >&2
    exit 1
}

has_target() { [ -d "$(rustc --print target-libdir --target "$1")" ]; }

if has_target wasm32-wasip2; then
    export CARGO_BUILD_TARGET=wasm32-wasip2
elif has_target wasm32-unknown-unknown; then
    # This linker makes a component, where the target's own makes a core module.
    linker=$(dirname "$(rustc --print target-libdir)")/bin/wasm-component-ld
    export CARGO_BUILD_TARGET=wasm32-unknown-unknown CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER="$linker"
else
    echo "Rust's wasm32-wasip2 target is missing. Install it with: rustup target add wasm32-wasip2" >&2
    exit 1
fi

# Flags meant for the host's processor would break a WASM build.
unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
export CARGO_BUILD_RUSTFLAGS="-C target-feature=+simd128"
exec cargo "$@"
