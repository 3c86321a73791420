#!/bin/sh
# Usage: build.sh FOLDER OUTPUT
# Builds FOLDER/*.c, less *_test.c, into a component that exports the roles that they define.
set -eu

sdk=$(cd "$(dirname "$0")" && pwd)
folder=$1
output=$2

has() { command -v "$1" >/dev/null; }
missing() {
    printf '%s is missing. Install it by running this in %s:\n    %s\n' "$1" "$folder" "$2" >&2
    exit 1
}

# Zig's C compiler is Clang with WASI's C library, in one package for every system.
zig=$(command -v python-zig || command -v zig) ||
    missing zig "python3 -m venv .venv && .venv/bin/pip install ziglang==0.15.2"
has jco || missing jco "npm install --prefix . -D -E @bytecodealliance/jco@1.42.0"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Function names are kept for stack traces, and so are assertions.
compile() { "$zig" cc -target wasm32-wasi -O2 -g -UNDEBUG -Wall -I "$sdk/include" "$@"; }

for source in "$folder"/*.c; do
    case $source in
    *_test.c) ;;
    *) compile -c "$source" -o "$work/${source##*/}.o" ;;
    esac
done

exports=
set --
for role in stage finish builder builder_timeout builder_snapshot ready_predicate key_filter \
    result_consumer scrap_consumer task_source attempt; do
    if grep -q "mr_${role}_export" "$work"/*.o; then
        exports="$exports export millrace:plugin/$(echo "$role" | tr _ -)@1.0.0;"
        set -- "$@" "-DMR_HAS_$role"
    fi
done
[ -n "$exports" ] || {
    echo "The plugin in $folder has no role. Give it one, as with MR_EXPORT(stage, ...)." >&2
    exit 1
}

compile -mexec-model=reactor "$@" "$work"/*.o "$sdk"/src/*.c -o "$work/core.wasm"
mkdir -p "$work/wit/deps"
cp "$sdk/wit/plugin.wit" "$work/wit/deps"
# The component gets only the imports that its code calls.
imports="import millrace:plugin/log@1.0.0; import millrace:plugin/state@1.0.0;"
echo "package millrace:guest; world guest { $imports $exports }" >"$work/wit/guest.wit"
jco embed "$work/core.wasm" --wit "$work/wit" -o "$work/typed.wasm"
jco new "$work/typed.wasm" --wasi-reactor -o "$output"
