#!/bin/sh
# Usage: build.sh OUTPUT
# Builds the stage in this folder into a component. It needs go and jco.
set -eu

folder=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

GOOS=wasip1 GOARCH=wasm go build -C "$folder" -buildmode=c-shared -buildvcs=false -o "$work/core.wasm"
# jco takes only a package with one world.
mkdir -p "$work/wit/deps"
cp "$folder/../../../wit/plugin.wit" "$work/wit/deps"
echo "package test:upper; world upper { export millrace:plugin/stage@1.0.0; }" >"$work/wit/upper.wit"
jco embed "$work/core.wasm" --wit "$work/wit" -o "$work/typed.wasm"
jco new "$work/typed.wasm" --wasi-reactor -o "$1"
