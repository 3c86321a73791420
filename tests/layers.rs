//! The imports of host/src keep to its layers. Tests and comments may name anything.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::root;

/// Each module at the top of the crate, with those that it may import, all of which come before it.
const LAYERS: [(&str, &str); 17] = [
    ("terminal", ""),
    ("message", ""),
    ("engine", "message"),
    ("store", "message engine"),
    ("template", "message"),
    ("settings", "message engine template"),
    ("codec", "message engine settings"),
    ("net", "settings"),
    ("transform", "message engine settings net"),
    ("connector", "terminal message engine template settings codec net transform"),
    ("config", "message engine template settings codec net transform connector"),
    ("plugin", "terminal message engine settings net config"),
    ("runtime", "message engine store settings net transform connector config plugin"),
    ("cluster", "message engine store settings net connector config runtime"),
    ("client", "message engine store settings config plugin runtime cluster"),
    ("api", "message engine store settings net connector client"),
    ("cli", "terminal message engine store settings codec net connector config plugin client api"),
];

struct File {
    /// From host/src.
    path: PathBuf,
    /// Its module, as in `["runtime", "core"]`.
    module: Vec<String>,
    code: String,
}

impl File {
    fn new(path: &Path, text: &str) -> Self {
        let names = path.with_extension("");
        let names = names.iter().map(|name| name.to_str().unwrap().to_owned());
        let tests = Regex::new(r"(?ms)^#\[cfg\(test\)\]\n[^\n]*\{$.*?^\}$").unwrap();
        let text = tests.replace_all(text, "");
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        Self {
            path: path.to_owned(),
            module: names.filter(|name| name != "mod").collect(),
            code: Vec::from_iter(lines).join("\n"),
        }
    }

    /// The layers that its paths from the crate's root begin with.
    fn imports(&self) -> BTreeSet<&'static str> {
        let root = format!(r"\bcrate::|[^:]\b(super::){{{}}}", self.module.len());
        let mut imports = BTreeSet::new();
        for start in Regex::new(&root).unwrap().find_iter(&self.code) {
            for name in first_names(&self.code[start.end()..]) {
                let layer = LAYERS.iter().map(|layer| layer.0).find(|layer| *layer == name);
                imports.extend(layer.or((start.as_str() == "crate::").then(|| exporter(name))));
            }
        }
        imports
    }
}

/// The layer from which lib.rs exports `name`. Only `client` has its names exported by a glob.
fn exporter(name: &str) -> &'static str {
    let mut exports = include_str!("../host/src/lib.rs").split("pub use ").skip(1);
    let export = exports.find(|it| it.split(|it| !is_in_name(it)).any(|word| word == name));
    export.map_or("client", |export| first_names(export)[0])
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The first name of a path, or of each in a group such as `{a::{b, c}, d}`.
fn first_names(path: &str) -> Vec<&str> {
    let name_at = |start: usize| path[start..].trim_start().split(|it| !is_in_name(it)).next();
    let (mut names, mut depth) = (Vec::from_iter(name_at(0)), 0);
    for (at, character) in path.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => names.extend(name_at(at + 1)),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

fn files() -> Vec<File> {
    let source = root().join("host/src");
    let paths = walkdir::WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: PathBuf| {
        File::new(path.strip_prefix(&source).unwrap(), &std::fs::read_to_string(&path).unwrap())
    };
    let files = paths.filter(|path| path.extension().is_some_and(|it| it == "rs")).map(read);
    let is_product = |file: &File| {
        !file.module.iter().any(|name| ["lib", "main", "tests"].contains(&name.as_str()))
    };
    files.filter(is_product).collect()
}

/// The files whose code matches `pattern`.
fn matching(pattern: &str) -> Vec<PathBuf> {
    let pattern = Regex::new(pattern).unwrap();
    files().into_iter().filter(|file| pattern.is_match(&file.code)).map(|file| file.path).collect()
}

#[test]
fn each_module_imports_only_what_its_layer_allows() {
    let mut faults = Vec::new();
    for file in files() {
        let layer = LAYERS.iter().find(|layer| layer.0 == file.module[0]);
        let (name, allowed) = layer.unwrap_or_else(|| panic!("{:?} is in no layer", file.path));
        // `host test` steps a core itself, on a fake clock.
        let extra = file.path.starts_with("cli/test").then_some("runtime");
        let is_allowed = |import: &&str| {
            import == name || allowed.split(' ').chain(extra).any(|it| it == *import)
        };
        let others = file.imports().into_iter().filter(|import| !is_allowed(import));
        faults.extend(others.map(|import| format!("{} imports `{import}`", file.path.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_layers_have_no_cycle() {
    for (index, (name, allowed)) in LAYERS.iter().enumerate() {
        for import in allowed.split_whitespace() {
            assert!(LAYERS[..index].iter().any(|it| it.0 == import), "`{name}` and `{import}`");
        }
    }
}

#[test]
fn imports_are_found_however_they_are_written() {
    let text = "use crate::{\n    store::{api, b},\n    Books, Host,\n};\nuse super::super::config;\n\
                fn f() { crate::net::f(); super::plugin() }\n// crate::cli\n\
                #[cfg(test)]\nmod tests {\n    use crate::cluster;\n}\n";
    let imports = File::new(Path::new("engine/queue/mod.rs"), text).imports();
    assert_eq!(Vec::from_iter(imports), ["client", "config", "engine", "net", "store"]);
}

#[test]
fn only_plugin_uses_wasmtime_and_only_store_uses_redb() {
    for (library, owner) in [(r"\bwasmtime\w*::", "plugin"), (r"\bredb::", "store")] {
        let users = matching(library);
        assert!(!users.is_empty() && users.iter().all(|it| it.starts_with(owner)), "{users:#?}");
    }
}

#[test]
fn engines_have_no_threads_clock_or_io() {
    let mut users = matching(r"\b(thread|tokio|fs|process)::|\b(Instant|SystemTime)\b|::now\(");
    assert!(!users.is_empty());
    users.retain(|path| path.starts_with("engine") || path.starts_with("message"));
    assert!(users.is_empty(), "{users:#?}");
}

#[test]
fn at_most_six_files_lie_loose_in_runtime() {
    let paths = files().into_iter().map(|file| file.path);
    let loose = Vec::from_iter(paths.filter(|path| path.parent() == Some(Path::new("runtime"))));
    assert!((1..=6).contains(&loose.len()), "{loose:#?}");
}

#[test]
fn the_core_has_private_state_and_at_most_twelve_files() {
    let implementing = matching(r"\bimpl Core\b");
    assert!((1..=12).contains(&implementing.len()), "{implementing:#?}");
    assert!(implementing.iter().all(|it| it.starts_with("runtime/core")), "{implementing:#?}");
    assert_eq!(matching(r"\bstruct Core \{"), [Path::new("runtime/core/mod.rs")]);
    assert_eq!(matching(r"\bstruct Core \{[^}]*\bpub\b"), [] as [&Path; 0]);
}

/// The requests of a shared source lie beside its driver, and get the core as any request does.
#[test]
fn no_driver_is_given_the_core() {
    let mut users = matching(r"\bCore\b");
    users.retain(|it| it.starts_with("runtime/nodes"));
    assert!(users.iter().all(|it| it.starts_with("runtime/nodes/source/singleton")), "{users:#?}");
}
