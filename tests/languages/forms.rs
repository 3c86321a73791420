//! The records of `millrace:plugin` 1.0 and the packed form, and components that are compiled in parts.

use millrace::engine::roles::Handled;
use millrace::message::{Batch, Id, Message, PropertiesBuf};
use millrace::plugin::{Context, Plugins};

use super::conformance::handle;
use super::{assert_says, load, spec, take_turn};
use crate::support::{Folder, Running, plugin, root};

#[test]
fn a_plugin_of_the_first_release_gives_the_same_bytes() {
    let folder = Folder::with_config("");
    let released = root().join("tests/fixtures/0.1.0/uppercase.wasm");
    for path in [released, plugin("uppercase")] {
        let args = ["run", "--plugin", path.to_str().unwrap()];
        assert_eq!(folder.run_with(&args, "tea\nscones 2\n").ok().stdout, "TEA\nSCONES 2\n");
    }
}

/// Rust's guest takes records. Every message differs from the last, in each way that one can.
#[test]
#[ignore = "needs `make plugins-all`"]
fn both_forms_give_the_same_messages() {
    let texts = ["", "a", "é\0\"\\👋", &"long".repeat(300)];
    let commands: [&[u8]; 8] =
        [b"describe", b"route", b"twice", b"json", b"drop", b"retry", b"\xff\0", b"plain"];
    let (mut batch, mut random) = (Batch::new(), fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        let [key, label, p] = [(); 3].map(|()| random.choice(texts).unwrap());
        let value = random.choice(commands).unwrap();
        let has_properties = value == b"describe" || random.bool();
        let properties = PropertiesBuf::from_iter(has_properties.then_some(("p", p)));
        let (id, time) = (random.u128(..).into(), random.i64(-9..1 << 50));
        let properties = properties.view();
        batch.push(Message { id, time, key, label, value, properties, ..Message::default() });
    }
    let results = |name| {
        let mut stage = load(name, r#"{"greeting":"hi"}"#).stage(&Context::default()).unwrap();
        let mut out = Handled::new(Id::of("here"));
        stage.handle(&batch, &mut out).unwrap();
        let outputs = out.outputs.iter().flat_map(|output| {
            let messages = output.batch.iter().zip(&output.parents);
            messages.map(move |message| format!("{} {message:?}", output.name))
        });
        (Vec::from_iter(outputs), out.faults)
    };
    let (expected, faults) = results("conform-rust");
    for name in ["conform-py", "conform-js"] {
        let found = results(name);
        assert_eq!(found.0.iter().zip(&expected).find(|(ours, theirs)| ours != theirs), None);
        assert_eq!((found.0.len(), &found.1), (expected.len(), &faults));
    }
}

/// A packed stage whose one output has these `changes`, and whose items have these offsets.
fn packed_stage(changes: u8, offsets: &[u8]) -> Vec<u8> {
    let words =
        |words: &[u8]| String::from_iter(words.iter().map(|it| format!("\\{it:02x}\\00\\00\\00")));
    let size = 4 * offsets.len() as u8;
    let reply = words(&[100, 4, 104, 4, 108, size, 96, 4, 0, 0]);
    let columns = words(&[&[0, changes][..], offsets].concat());
    let list = "(list u8)";
    let text = format!(
        r#"(component
          (core module $code
            (memory (export "memory") 2)
            (global $free (mut i32) (i32.const 1024))
            (data (i32.const 32) "{reply}") (data (i32.const 96) "abcd{columns}")
            (func (export "realloc") (param i32 i32 i32 i32) (result i32)
              (global.set $free (i32.add (global.get $free) (i32.const 256))) (global.get $free))
            (func (export "start") (param i32 i32) (result i32) (i32.const 0))
            (func (export "process") (param i32) (result i32) (i32.const 32)))
          (core instance $core (instantiate $code))
          (alias core export $core "memory" (core memory $memory))
          (alias core export $core "realloc" (core func $realloc))
          (type $pairs (list (tuple string string)))
          (type $column (record (field "offsets" {list}) (field "data" {list})))
          (type $messages (record (field "ids" {list}) (field "times" {list}) (field "keys" $column)
            (field "labels" $column) (field "values" $column) (field "property-sets" {list})
            (field "properties" $column)))
          (type $outputs (record (field "parents" {list}) (field "changes" {list}) (field "items" $column)))
          (type $kind (enum "retry" "unavailable" "failed"))
          (type $fault (record (field "kind" $kind) (field "delay-ms" (option u32)) (field "error" string)))
          (type $failure (record (field "index" u32) (field "fault" $fault)))
          (func $start (param "settings" $pairs) (result (result $pairs (error string)))
            (canon lift (core func $core "start") (memory $memory) (realloc $realloc)))
          (func $process (param "messages" $messages) (result (tuple $outputs (list $failure)))
            (canon lift (core func $core "process") (memory $memory) (realloc $realloc)))
          (instance $stage
            (export "column" (type $column)) (export "messages" (type $messages))
            (export "outputs" (type $outputs)) (export "kind" (type $kind))
            (export "fault" (type $fault)) (export "failure" (type $failure))
            (export "start" (func $start)) (export "process" (func $process)))
          (export "millrace:plugin/packed-stage@1.0.0" (instance $stage)))"#
    );
    wat::parse_str(text).unwrap()
}

#[test]
fn a_packed_reply_whose_columns_disagree_is_refused() {
    let (folder, plugins) = (Folder::with_config(""), Plugins::new());
    let stage = |changes, offsets: &[u8]| {
        folder.write("packed.wasm", packed_stage(changes, offsets));
        let mut spec = spec("uppercase", "{}", Vec::new());
        spec.path = folder.path("packed.wasm");
        plugins.load(&spec).unwrap().stage(&Context::default()).unwrap()
    };
    let out = handle(&mut *stage(2, &[0, 3, 4]), &["x"]);
    let output = out.outputs[0].batch.get(0);
    assert_eq!((output.value, output.key), (&b"abc"[..], "d"));

    let mut batch = Batch::new();
    batch.push(Message::default());
    let cases: [(u8, &[u8], &str); 5] = [
        (0, &[], "too few entries"),
        (2, &[0, 3], "too few entries"),
        (248, &[0, 1, 2, 3], "too few entries"),
        (0, &[3, 1], "outside its buffer"),
        (0, &[0, 5], "outside its buffer"),
    ];
    for (changes, offsets, says) in cases {
        let crash = stage(changes, offsets).handle(&batch, &mut Handled::new(Id::of("here")));
        assert_says(&crash.unwrap_err().error, &["gave a bad reply", says]);
    }
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn python_is_compiled_once_for_all_plugins_and_says_so() {
    let (_turn, folder) = (take_turn(), Folder::with_config(""));
    let inspect = |name| {
        let mut command = folder.command(&["plugin", "inspect", plugin(name).to_str().unwrap()]);
        command.env("XDG_CACHE_HOME", folder.path("cache")).env("HOST_LOG", "millrace=debug");
        Running::start(&mut command).wait().ok()
    };
    assert_says(&inspect("invoice-py").stderr, &["cache_hits=0", "invoice-py.wasm to native code"]);
    let second = inspect("conform-py");
    assert!(!second.stderr.contains("cache_hits=0") && !second.stderr.contains("whole"));
    assert!(!second.stdout.contains("library"), "{}", second.stdout);
}
