use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::config::Folder;
use crate::engine::roles::Role;

/// Why a file with these bytes is refused.
fn refusal(bytes: &[u8]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut spec = spec_at(folder.path().join("odd.wasm"));
    spec.limits.time = Duration::from_millis(200);
    fs::write(&spec.path, bytes).unwrap();
    let error = Plugins::with_cache(None).load(&spec).unwrap_err().to_string();
    assert!(error.starts_with(spec.path.to_str().unwrap()), "{error}");
    error
}

/// Why a component is refused that has `rest`, and exports an empty interface as `export`.
fn component_refusal(export: &str, rest: &str) -> String {
    let text = format!(r#"(component {rest} (instance $i) (export "{export}" (instance $i)))"#);
    refusal(&wat::parse_str(text).unwrap())
}

const STAGE: &str = "millrace:plugin/stage@1.0.0";

#[test]
fn a_file_that_is_no_component_is_named_for_what_it_is() {
    assert_says(refusal(b"fn main() {}"), &["not WebAssembly"]);
    assert_says(refusal(b""), &["not WebAssembly"]);
    let module = wat::parse_str("(module)").unwrap();
    assert_says(refusal(&module), &["core WebAssembly module", "wasm32-wasip2"]);
    let whole = fs::read(spec("echo").path).unwrap();
    assert_says(refusal(&whole[..whole.len() / 2]), &["cannot be compiled", "build it again"]);
    let missing = PLUGINS.load(&spec_at("absent.wasm".into())).unwrap_err();
    assert_says(missing, &["absent.wasm", "cannot read"]);
}

#[test]
fn a_wrong_wit_version_is_refused_with_both_versions() {
    for version in ["0.1.0", "2.0.0", "10.0.0"] {
        let error = component_refusal(&format!("millrace:plugin/stage@{version}"), "");
        assert_says(error, &[version, "1.x", "build it again"]);
    }
}

#[test]
fn exports_must_make_a_role() {
    assert_says(component_refusal("wasi:cli/run@0.2.0", ""), &["only `wasi:cli/run", "`stage`"]);
    let hook = component_refusal("millrace:plugin/finish@1.0.0", "");
    assert_says(hook, &["hook `finish` without the role `stage`"]);
    assert_says(component_refusal(STAGE, ""), &["its `stage` differs", "start"]);
}

#[test]
fn an_unknown_import_is_named() {
    let import = r#"(import "acme:db/query@1.0.0" (instance (export "run" (func))))"#;
    assert_says(component_refusal(STAGE, import), &["acme:db/query@1.0.0", "only WASI 0.2"]);
}

#[test]
fn limits_hold_while_an_instance_is_made() {
    let module = |body| format!("(core module $m {body}) (core instance (instantiate $m))");
    let spins = module("(func $f (loop (br 0))) (start $f)");
    assert_says(component_refusal(STAGE, &spins), &["while starting", "`limits.time` of 200ms"]);
    // Each of the two memories alone would fit.
    for body in ["(memory 2500) (memory 2500)", "(table 100000000 funcref)"] {
        assert_says(component_refusal(STAGE, &module(body)), &["`limits.memory` of 256.0 MiB"]);
    }
}

#[test]
fn http_without_a_grant_is_refused_with_the_line_to_add_but_can_be_inspected() {
    let spec = spec("reach");
    assert_says(PLUGINS.load(&spec).unwrap_err(), &["allow.http = [", "[plugins.reach]"]);
    let inspection = PLUGINS.inspect(&spec.path).unwrap();
    assert_says(&inspection, &["millrace:plugin@1.0.0", "roles    stage", "(needs allow.http)"]);
    assert_eq!(inspection.bytes, fs::metadata(&spec.path).unwrap().len());
}

#[test]
fn a_missing_folder_is_found_at_load() {
    let mut spec = spec("echo");
    spec.allow.read.push(Folder { name: "in".into(), path: "/no/such/in".into() });
    assert_says(PLUGINS.load(&spec).unwrap_err(), &["`allow.read`", "/no/such/in"]);
}

#[test]
fn a_role_that_is_missing_is_named_beside_those_that_are_there() {
    let error = load("echo").builder(&context()).err().unwrap();
    assert_says(error, &["must export `builder`", "only `stage`"]);
}

#[test]
fn a_file_is_compiled_again_only_when_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let copy = spec_at(folder.path().join("copy.wasm"));
    fs::copy(spec("echo").path, &copy.path).unwrap();
    let first = PLUGINS.load(&copy).unwrap();
    assert!(Arc::ptr_eq(&first.code, &PLUGINS.load(&copy).unwrap().code));

    fs::copy(spec("tally").path, &copy.path).unwrap();
    assert!(PLUGINS.load(&copy).unwrap().has(Role::Builder));
    assert_eq!(Arc::strong_count(&first.code), 1, "the old code is not kept");
}

#[test]
fn a_second_start_takes_its_code_from_a_private_cache() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let hits = || {
        let plugins = Plugins::with_cache(Some(folder.path().into()));
        plugins.load(&spec("echo")).unwrap();
        plugins.compiler().unwrap().cache_hits()
    };
    assert_eq!([hits(), hits()], [0, 1]);
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let plugins = Plugins::with_cache(Some(file.path().join("cache")));
    assert_eq!(plugins.load(&spec("echo")).unwrap().roles(), [Role::Stage]);
}
