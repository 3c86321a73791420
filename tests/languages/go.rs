//! A stage in a language that has no SDK.

use millrace::engine::roles::{Fault, Handled};
use millrace::message::{Batch, Id, Message};
use millrace::plugin::Context;

use super::load;

/// It passes enough bytes for Go's collector to run many times.
#[test]
#[ignore = "needs `make plugins-all`"]
fn a_stock_go_stage_emits_and_fails_messages() {
    let mut stage = load("upper-go", "{}").stage(&Context::default()).unwrap();
    let long = "tea".repeat(100_000);
    let message = |value| Message { key: "k", value: str::as_bytes(value), ..Message::default() };
    let batch = Batch::from_iter(["café", "", &long].map(message));
    for _ in 0..200 {
        let mut out = Handled::new(Id::of("here"));
        stage.handle(&batch, &mut out).unwrap();
        assert_eq!(out.faults, [(1, Fault::failed("plugin `guest`: the value is empty"))]);
        let output = &out.outputs[0];
        assert_eq!(output.parents, [0, 2]);
        assert_eq!((output.batch.get(0).key, output.batch.get(0).value), ("k", "CAFÉ".as_bytes()));
        assert!(output.batch.get(1).value == "TEA".repeat(100_000).as_bytes());
    }
}
