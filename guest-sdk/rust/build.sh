#!/bin/sh
# Usage: build.sh FOLDER OUTPUT
# Builds the crate in FOLDER into a component.
set -eu

sdk=$(cd "$(dirname "$0")" && pwd)
artifacts=$(cd "$1" && sh "$sdk/cargo-wasm.sh" build --release --message-format json-render-diagnostics)
built=$(printf '%s\n' "$artifacts" | sed -n 's/.*"\([^"]*\.wasm\)".*/\1/p' | tail -n 1)
[ -n "$built" ] || {
    echo "The crate made no component. Put crate-type = [\"cdylib\"] under [lib] in Cargo.toml." >&2
    exit 1
}
cp "$built" "$2"
