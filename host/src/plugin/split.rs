//! Compiles a component's libraries apart from the rest of it, so that each has its own entry in
//! the cache.
//!
//! Most of a Python component's code is the interpreter, which is a module that no edit changes:
//! all of the plugin is in another module's data. Wasmtime caches only what it is given whole, so
//! each such module is taken out, and the component is made to import it in the same place.
//!
//! The bytes are those of the component model's binary format. Its integers, names and vectors
//! are encoded as postcard's are.

use serde::Serialize;
use wasmtime::{Engine, ExternType, Module, Mutability, ValType};

/// How the names of the added imports begin.
pub const IMPORT_PREFIX: &str = "millrace-library-n";

/// A smaller module is compiled about as soon as it is found in the cache.
const LEAST_BYTES: usize = 256 << 10;

const HEADER_BYTES: usize = 8;

// The sections of a component.
const CORE_MODULE: u8 = 1;
const CORE_TYPE: u8 = 3;
const IMPORT: u8 = 10;

/// A section of a module.
const DATA: u8 = 11;

pub struct Split {
    pub component: Vec<u8>,
    /// What it imports, by name.
    pub libraries: Vec<(String, Module)>,
}

/// `None` if the component has no library, or cannot be split. It is then compiled whole, which
/// also gives the right error for one that is damaged.
pub fn split(engine: &Engine, wasm: &[u8]) -> Option<Split> {
    let sections = sections(wasm)?;
    // The added core types are numbered from 0, and would renumber any of the component's own.
    if sections.iter().any(|&(id, _)| id == CORE_TYPE) || !sections.iter().any(is_library) {
        return None;
    }
    let mut split = Split { component: wasm[..HEADER_BYTES].to_vec(), libraries: Vec::new() };
    for section in &sections {
        if !is_library(section) {
            put(&mut split.component, section);
            continue;
        }
        let module = Module::from_binary(engine, section.1).ok()?;
        let index = split.libraries.len();
        let name = format!("{IMPORT_PREFIX}{index}");
        // One import, with a plain name, of a core module of the type at `index`.
        let mut import = vec![1, 0];
        put(&mut import, (&name, 0x00u8, 0x11u8, index));
        put(&mut split.component, (CORE_TYPE, type_section(&module)?, IMPORT, import));
        split.libraries.push((name, module));
    }
    Some(split)
}

fn sections(wasm: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let (mut sections, mut rest) = (Vec::new(), wasm.get(HEADER_BYTES..)?);
    while !rest.is_empty() {
        let (section, after) = postcard::take_from_bytes(rest).ok()?;
        sections.push(section);
        rest = after;
    }
    Some(sections)
}

fn is_library(&(id, body): &(u8, &[u8])) -> bool {
    id == CORE_MODULE
        && body.len() >= LEAST_BYTES
        && sections(body).is_some_and(|inner| inner.iter().all(|&(id, _)| id != DATA))
}

fn put(out: &mut Vec<u8>, value: impl Serialize) {
    postcard::to_io(&value, out).expect("a vector takes any write");
}

/// A section with one core type, which has all of the module's imports and exports.
fn type_section(module: &Module) -> Option<Vec<u8>> {
    let mut declarations = Declarations::default();
    for import in module.imports() {
        declarations.add((0x00u8, import.module(), import.name()), &import.ty())?;
    }
    for export in module.exports() {
        declarations.add((0x03u8, export.name()), &export.ty())?;
    }
    let mut section = vec![1, 0x50];
    put(&mut section, declarations.count);
    section.extend(declarations.bytes);
    Some(section)
}

#[derive(Default)]
struct Declarations {
    bytes: Vec<u8>,
    count: usize,
    function_types: usize,
}

impl Declarations {
    /// Declares what linked C has: functions and globals of numbers, a table and a memory. What it
    /// declares wrongly of anything rarer fails the check of the module against its type.
    fn add(&mut self, head: impl Serialize, ty: &ExternType) -> Option<()> {
        let out = &mut self.bytes;
        match ty {
            ExternType::Func(function) => {
                let params: Vec<u8> =
                    function.params().map(|it| number(&it)).collect::<Option<_>>()?;
                let results: Vec<u8> =
                    function.results().map(|it| number(&it)).collect::<Option<_>>()?;
                put(out, (0x01u8, 0x60u8, params, results));
                put(out, (head, 0x00u8, self.function_types));
                self.function_types += 1;
                self.count += 1;
            }
            ExternType::Table(table) => {
                put(out, (head, 0x01u8, 0x70u8));
                put_limits(out, table.minimum(), table.maximum());
            }
            ExternType::Memory(memory) => {
                put(out, (head, 0x02u8));
                put_limits(out, memory.minimum(), memory.maximum());
            }
            ExternType::Global(global) => {
                let is_mutable = global.mutability() == Mutability::Var;
                put(out, (head, 0x03u8, number(global.content())?, is_mutable));
            }
            ExternType::Tag(_) => return None,
        }
        self.count += 1;
        Some(())
    }
}

fn put_limits(out: &mut Vec<u8>, least: u64, most: Option<u64>) {
    match most {
        Some(most) => put(out, (0x01u8, least, most)),
        None => put(out, (0x00u8, least)),
    }
}

fn number(ty: &ValType) -> Option<u8> {
    match ty {
        ValType::I32 => Some(0x7f),
        ValType::I64 => Some(0x7e),
        ValType::F32 => Some(0x7d),
        ValType::F64 => Some(0x7c),
        ValType::V128 => Some(0x7b),
        ValType::Ref(_) => None,
    }
}
