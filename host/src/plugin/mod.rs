//! Loads, sandboxes and calls WASM components. wasmtime appears nowhere else.
