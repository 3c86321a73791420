//! A guest's wrong pointers end its call, and never reach the copying in `flat`.

use super::*;

const MEMORY_BYTES: u32 = 1 << 16;
const MESSAGE_BYTES: u32 = 56;
const OUTPUT_BYTES: u32 = 52;

/// What a stage tells the host. Its memory is otherwise zeros, which read as an empty output.
#[derive(Clone, Copy, Debug)]
struct Pointers {
    /// Where its allocator has room for the list of messages.
    messages: u32,
    outputs: u32,
    output_count: u32,
    /// Whether the output at `outputs` has a key: 0 or 1.
    key_tag: u32,
}

/// Each list ends with the last byte of the memory.
const SOUND: Pointers = Pointers {
    messages: MEMORY_BYTES - MESSAGE_BYTES,
    outputs: MEMORY_BYTES - OUTPUT_BYTES,
    output_count: 1,
    key_tag: 0,
};

/// How many outputs the stage gives for one message.
fn outputs_of(
    Pointers { messages, outputs, output_count, key_tag }: Pointers,
) -> Result<usize, String> {
    let last_output = SOUND.outputs;
    let text = format!(
        r#"(component
        (core module $module
            (memory (export "memory") 1)
            (func (export "realloc") (param i32 i32) (param $align i32) (param i32) (result i32)
                (select (i32.const {messages}) (i32.const 1024) (i32.eq (local.get $align) (i32.const 8))))
            (func (export "start") (param i32 i32) (result i32) (i32.const 0))
            (func (export "process") (param i32 i32 i32 i32 i32 i32) (result i32)
                (memory.fill (i32.const {last_output}) (i32.const 0) (i32.const {OUTPUT_BYTES}))
                (i32.store offset=12 (i32.const {last_output}) (i32.const {key_tag}))
                (i32.store (i32.const 24) (i32.const {outputs}))
                (i32.store (i32.const 28) (i32.const {output_count}))
                (i32.const 16)))
        (core instance $core (instantiate $module))
        (alias core export $core "memory" (core memory $memory))
        (alias core export $core "realloc" (core func $realloc))
        (type $span (record (field "start" u32) (field "len" u32)))
        (type $property (record (field "name" $span) (field "value" $span)))
        (type $message (record (field "id-high" u64) (field "id-low" u64) (field "time" s64)
            (field "key" $span) (field "label" $span) (field "value" $span) (field "properties" $span)))
        (type $batch (record (field "data" (list u8)) (field "messages" (list $message))
            (field "properties" (list $property))))
        (type $kind (enum "retry" "unavailable" "failed"))
        (type $fault (record (field "kind" $kind) (field "delay-ms" (option u32)) (field "error" string)))
        (type $failure (record (field "index" u32) (field "fault" $fault)))
        (type $output (record (field "parent" u32) (field "name" $span) (field "key" (option $span))
            (field "label" (option $span)) (field "value" $span) (field "properties" $span)))
        (type $outputs (record (field "data" (list u8)) (field "outputs" (list $output))
            (field "properties" (list $property))))
        (type $processed (record (field "outputs" $outputs) (field "failures" (list $failure))))
        (type $pairs (list (tuple string string)))
        (func $start (param "settings" $pairs) (result (result $pairs (error string)))
            (canon lift (core func $core "start") (memory $memory) (realloc $realloc)))
        (func $process (param "messages" $batch) (result $processed)
            (canon lift (core func $core "process") (memory $memory) (realloc $realloc)))
        (instance $stage
            (export "span" (type $span)) (export "property" (type $property))
            (export "message" (type $message)) (export "batch" (type $batch))
            (export "fault-kind" (type $kind)) (export "fault" (type $fault))
            (export "failure" (type $failure)) (export "output" (type $output))
            (export "outputs" (type $outputs)) (export "processed" (type $processed))
            (export "start" (func $start)) (export "process" (func $process)))
        (export "millrace:plugin/stage@1.0.0" (instance $stage)))"#
    );
    let folder = tempfile::tempdir().unwrap();
    let spec = spec_at(folder.path().join("pointers.wasm"));
    std::fs::write(&spec.path, wat::parse_str(text).unwrap()).unwrap();
    let mut stage = Plugins::with_cache(None).load(&spec).unwrap().stage(&context()).unwrap();
    handle(&mut *stage, &["a"]).map(|out| values(&out).len()).map_err(|crash| crash.error)
}

#[test]
fn lists_may_end_where_the_memory_does() {
    assert_eq!(outputs_of(SOUND), Ok(1));
}

#[test]
fn room_for_messages_must_be_aligned_and_inside_the_memory() {
    for (messages, why) in [
        (SOUND.messages + 8, "beyond end of memory"),
        (u32::MAX - 7, "beyond end of memory"),
        (2052, "not aligned"),
    ] {
        assert_says(outputs_of(Pointers { messages, ..SOUND }).unwrap_err(), &["trapped", why]);
    }
}

#[test]
fn outputs_must_be_aligned_well_formed_and_inside_the_memory() {
    for (pointers, why) in [
        (Pointers { outputs: SOUND.outputs + 4, ..SOUND }, "out of bounds"),
        (Pointers { outputs: u32::MAX - 3, ..SOUND }, "out of bounds"),
        (Pointers { output_count: 2, ..SOUND }, "out of bounds"),
        // In 32 bits, this many take 0 bytes.
        (Pointers { output_count: 1 << 30, ..SOUND }, "out of bounds"),
        (Pointers { outputs: 2049, ..SOUND }, "not aligned"),
        (Pointers { key_tag: 2, ..SOUND }, "invalid discriminant"),
    ] {
        assert_says(outputs_of(pointers).unwrap_err(), &["trapped", why]);
    }
}
