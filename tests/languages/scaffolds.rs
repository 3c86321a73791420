//! `host plugin new`, `build` and `wit`, in a folder outside the checkout.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::{assert_says, take_turn};
use crate::support::{Folder, Running, root};

/// Each role, with the exit code of its example and something that the example prints.
const ROLES: [(&str, i32, &str); 8] = [
    ("stage", 0, r#""ITEM":"SCONES""#),
    ("builder", 0, r#"{"items":6,"order":"A1"}"#),
    ("ready-predicate", 0, r#"{"key":"B7""#),
    ("key-filter", 0, "orders"),
    ("result-consumer", 0, r#"built {"key":"A1""#),
    ("scrap-consumer", 3, "B7 was late"),
    ("task-source", 0, "lay table 3"),
    ("attempt", 0, "scones"),
];

fn scaffold(language: &str, role: &str) -> Folder {
    let folder = Folder::with_config("");
    folder.run(&["plugin", "new", "my-plugin", "--lang", language, "--role", role]).ok();
    folder
}

/// Runs a command in the plugin's folder, with its language's tools installed.
fn with_tools(folder: &Folder, language: &str, command: &[&str]) {
    let script = if language == "rust" { "scripts/with-wasm-rust" } else { "scripts/with-tools" };
    let mut run = Command::new(root().join(script));
    run.args(command).current_dir(folder.path("my-plugin"));
    let ran = run.env("CARGO_TARGET_DIR", root().join("target/scaffolds")).output().unwrap();
    let said = [ran.stdout, ran.stderr].concat();
    assert!(ran.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&said));
}

/// Tests the example of every role, and builds and runs the first `built` of them.
fn works_from_nothing(language: &str, test: &str, built: usize) {
    let _turn = take_turn();
    for (index, (role, code, printed)) in ROLES.into_iter().enumerate() {
        let folder = scaffold(language, role);
        with_tools(&folder, language, &["sh", "-c", test]);
        if index >= built {
            continue;
        }
        with_tools(&folder, language, &[env!("CARGO_BIN_EXE_host"), "plugin", "build"]);
        let run = |args: &[&str]| {
            let mut command = folder.command(args);
            command.env("XDG_CACHE_HOME", folder.path("cache")).env("HOST_LOG", "millrace=debug");
            Running::start(&mut command).wait()
        };

        let first = run(&["plugin", "inspect", "my-plugin/my-plugin.wasm", "--json"]).ok();
        assert_eq!(first.json()["roles"], serde_json::json!([role]));
        assert_eq!(first.json()["hooks"], serde_json::json!([]));
        assert_says(&first.stderr, &["cache_hits=0"]);

        // The second start is from the cache, and default limits fit the guest.
        let second = run(&["run", "my-plugin/host.toml", "--once"]).exits(code);
        assert!(!second.stderr.contains("cache_hits=0"));
        assert_says(&(second.stdout + &second.stderr), &["cache_hits=", printed]);
    }
}

#[test]
#[ignore = "builds the SDK again"]
fn a_rust_plugin_works_from_nothing() {
    works_from_nothing("rust", "cargo test", ROLES.len());
}

#[test]
#[ignore = "needs Python"]
fn a_python_plugin_works_from_nothing() {
    works_from_nothing("python", "pytest", 1);
}

#[test]
#[ignore = "needs Node.js"]
fn a_javascript_plugin_works_from_nothing() {
    works_from_nothing("js", "npm install --omit dev --no-package-lock --no-audit && npm test", 1);
}

/// Stand-ins for the two componentizers write their own names in place of a component.
#[test]
#[ignore = "needs Node.js"]
fn a_javascript_plugin_gets_the_engine_that_it_needs() {
    let folder = scaffold("js", "stage");
    for tool in ["componentize-js", "componentize-qjs"] {
        let path = format!("my-plugin/node_modules/.bin/{tool}");
        let script =
            format!("#!/bin/sh\nwhile [ \"$1\" != -o ]; do shift; done; echo {tool} >\"$2\"");
        folder.write(&path, script);
        fs::set_permissions(folder.path(&path), fs::Permissions::from_mode(0o755)).unwrap();
    }
    folder.write("my-plugin/library.js", "export const id = () => crypto.randomUUID();");
    let cases = [
        ("(it) => { const URL = it.json().fetch; console.log(URL); return btoa(URL); }", "qjs"),
        ("(it) => new URL(it.text()).host", "js"),
        ("async (it) => it.text()", "js"),
        ("(it) => globalThis[it.key]()", "js"),
        ("(it) => console.table(it)", "js"),
        ("id", "js"),
    ];
    for (function, engine) in cases {
        let imports = "import { stage } from 'millrace-guest'; import { id } from './library.js';";
        folder.write("my-plugin/plugin.js", format!("{imports} stage({function});"));
        with_tools(&folder, "js", &[env!("CARGO_BIN_EXE_host"), "plugin", "build"]);
        let built = folder.lines("my-plugin/my-plugin.wasm");
        assert_eq!(built, [format!("componentize-{engine}")], "{function}");
    }
}

#[test]
#[ignore = "needs Python and Node.js"]
fn a_test_without_a_host_has_state_for_each_key() {
    let python = "import sys; sys.path.append('.millrace/sdk'); from millrace_guest import state
state.set('n', [1]); state.fake.key = 'B'; assert state.get('n', 0) == 0
state.fake.key = ''; assert state.get('n') == [1]; state.fake.clear(); assert not state.get('n')";
    with_tools(&scaffold("python", "stage"), "python", &["python3", "-c", python]);
    let js = "import { state } from './.millrace/sdk/src/state.js'; import is from 'node:assert';
        state.set('n', 1); state.fake.key = 'B'; is(!state.get('n'));
        state.fake.key = ''; is(state.get('n') === 1); state.fake.clear(); is(!state.get('n'));";
    with_tools(&scaffold("js", "stage"), "js", &["node", "--input-type=module", "-e", js]);
}

#[test]
#[ignore = "needs a C compiler"]
fn a_c_plugin_works_from_nothing() {
    works_from_nothing("c", "make test", ROLES.len());
}

#[test]
fn the_binary_carries_every_source_file_of_each_sdk() {
    for (language, sources) in
        [("rust", "src"), ("python", "millrace_guest"), ("js", "src"), ("c", "src")]
    {
        let (folder, sdk) = (scaffold(language, "stage"), root().join("guest-sdk").join(language));
        for entry in walkdir::WalkDir::new(sdk.join(sources)) {
            let path = entry.unwrap().into_path();
            let copy =
                folder.path("my-plugin/.millrace/sdk").join(path.strip_prefix(&sdk).unwrap());
            let is_cache = path.iter().any(|name| name == "__pycache__");
            assert!(is_cache || fs::read(&path).ok() == fs::read(copy).ok(), "{path:?}");
        }
    }
}

#[test]
fn wit_prints_the_package() {
    let printed = Folder::with_config("").run(&["plugin", "wit"]).ok().stdout;
    const NAME: &str = "package millrace:plugin@1.0.0;\n";
    assert_eq!(printed.matches(NAME).count(), 1);
    for file in fs::read_dir(root().join("wit")).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        assert!(printed.contains(text.trim_start_matches(NAME)));
    }
}

#[test]
fn new_keeps_existing_files_and_refuses_a_bad_name() {
    let folder = Folder::with_config("");
    folder.write("mine/README.md", "mine");
    assert_says(&folder.run(&["plugin", "new", "mine"]).exits(2).stderr, &["already holds files"]);
    assert_eq!(folder.lines("mine/README.md"), ["mine"]);
    assert_says(&folder.run(&["plugin", "new", "a\"b"]).exits(2).stderr, &["cannot name a plugin"]);
    assert_says(&folder.run(&["plugin", "build", "mine"]).exits(2).stderr, &["plugin.py"]);
}

#[test]
fn a_missing_tool_is_named_with_its_install_command_and_the_last_build_is_kept() {
    let cases = [
        ("rust", "cargo is missing", "rustup"),
        ("python", "python3 is missing", "apt install python3-venv"),
        ("js", "node is missing", "apt install npm"),
        ("c", "zig is missing", "pip install ziglang"),
    ];
    for (language, missing, install) in cases {
        let folder = scaffold(language, "stage");
        folder.write("my-plugin/my-plugin.wasm", "the last build");
        fs::create_dir(folder.path("bin")).unwrap();
        for tool in ["/bin/sh", "/usr/bin/dirname"].map(Path::new) {
            let link = folder.path("bin").join(tool.file_name().unwrap());
            std::os::unix::fs::symlink(tool, link).unwrap();
        }
        let mut build = folder.command(&["plugin", "build", "my-plugin"]);
        let ran = Running::start(build.env("PATH", folder.path("bin"))).wait().exits(1);
        assert_says(&ran.stderr, &[missing, install]);
        assert_eq!(folder.lines("my-plugin/my-plugin.wasm"), ["the last build"]);
    }
}
