//! A stage and a builder written from the WIT alone, with no SDK, that break its rules on command.
//!
//! The stage passes values on, and the builder joins them with commas, but for these values:
//!
//! | Value | As a stage | As a builder |
//! |---|---|---|
//! | `bad-span` | a value that ends past the data | a refusal whose error does |
//! | `wrapping-span` | a value whose end overflows 32 bits | a refusal whose error does |
//! | `bad-utf8` | a key that is not UTF-8 | a refusal whose error is not |
//! | `bad-properties` | properties past the end of their list | |
//! | `bad-parent` | a parent that is not in the batch | |
//! | `bad-order` | its output ahead of those of earlier messages | |
//! | `bad-failure` | a failure whose index is not in the batch | |
//! | `too-few`, `too-many` | | no answer, or two |
//! | `build:bad-span`, `build:bad-utf8` | | a product past the data; an error that is not UTF-8 |
//! | `build:too-few`, `build:too-many` | | no product, or two |

// A native linker refuses the names of a component's exports.
#![cfg(target_arch = "wasm32")]

use std::cell::RefCell;
use std::collections::BTreeMap;

use exports::millrace::plugin::builder::{
    self, Answer, Answers, Event, EventKind, Product, Products, Verdict,
};
use exports::millrace::plugin::stage::{self, Processed};
use millrace::plugin::types::{
    Batch, Failure, Fault, FaultKind, Output, Outputs, Settings, Span, Wishes,
};

wit_bindgen::generate!({
    path: "../../../wit",
    inline: "
        package test:raw;
        world raw {
            export millrace:plugin/stage@1.0.0;
            export millrace:plugin/builder@1.0.0;
        }
    ",
    generate_all,
});

const EMPTY: Span = Span { start: 0, len: 0 };
const PAST_THE_END: Span = Span { start: 0, len: 1 << 30 };
const WRAPPING: Span = Span { start: u32::MAX, len: 2 };
const NOT_UTF8: &[u8] = b"\xff\xfe";

thread_local! {
    static BUILDS: RefCell<BTreeMap<u32, Vec<Vec<u8>>>> = RefCell::default();
}

struct Raw;

fn values(batch: &Batch) -> impl Iterator<Item = &[u8]> {
    batch
        .messages
        .iter()
        .map(|message| &batch.data[message.value.start as usize..][..message.value.len as usize])
}

fn append(data: &mut Vec<u8>, bytes: &[u8]) -> Span {
    let start = data.len() as u32;
    data.extend(bytes);
    Span { start, len: bytes.len() as u32 }
}

impl stage::Guest for Raw {
    fn start(_: Settings) -> Result<Wishes, String> {
        Ok(Vec::new())
    }

    fn process(batch: Batch) -> Processed {
        let (mut data, mut outputs, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        let outside = batch.messages.len() as u32;
        for (parent, command) in (0..).zip(values(&batch)) {
            let value = append(&mut data, command);
            let mut output =
                Output { parent, name: EMPTY, key: None, label: None, value, properties: EMPTY };
            match command {
                b"bad-span" => output.value = PAST_THE_END,
                b"wrapping-span" => output.value = WRAPPING,
                b"bad-utf8" => output.key = Some(append(&mut data, NOT_UTF8)),
                b"bad-properties" => output.properties = PAST_THE_END,
                b"bad-parent" => output.parent = outside,
                b"bad-failure" => failures.push(Failure {
                    index: outside,
                    fault: Fault {
                        kind: FaultKind::Failed,
                        delay_ms: None,
                        error: "nobody's failure".into(),
                    },
                }),
                _ => {}
            }
            outputs.insert(if command == b"bad-order" { 0 } else { outputs.len() }, output);
        }
        Processed { outputs: Outputs { data, outputs, properties: Vec::new() }, failures }
    }
}

impl builder::Guest for Raw {
    fn start(_: Settings) -> Result<Wishes, String> {
        Ok(Vec::new())
    }

    fn apply(events: Vec<Event>, batch: Batch) -> Answers {
        let (mut data, mut answers) = (Vec::new(), Vec::new());
        let accepted = Answer { verdict: Verdict::Accepted, deadline: 0, error: EMPTY };
        let refused = |error| Answer { verdict: Verdict::Refused, error, ..accepted };
        for (event, value) in events.iter().zip(values(&batch)) {
            BUILDS.with_borrow_mut(|builds| {
                let parts = builds.entry(event.build).or_default();
                if event.first {
                    parts.clear();
                }
                if matches!(event.kind, EventKind::Part | EventKind::StaticPart) {
                    parts.push(value.to_vec());
                }
            });
            match value {
                b"bad-span" => answers.push(refused(PAST_THE_END)),
                b"wrapping-span" => answers.push(refused(WRAPPING)),
                b"bad-utf8" => answers.push(refused(append(&mut data, NOT_UTF8))),
                b"too-few" => {}
                b"too-many" => answers.extend([accepted; 2]),
                _ => answers.push(accepted),
            }
        }
        Answers { data, answers }
    }

    fn build(numbers: Vec<u32>, keep: bool) -> Products {
        let (mut data, mut products) = (Vec::new(), Vec::new());
        for number in &numbers {
            let parts = BUILDS.with_borrow(|builds| builds[number].clone());
            let product = Product { built: true, value: append(&mut data, &parts.join(&b',')) };
            match parts.iter().find_map(|part| part.strip_prefix(b"build:")) {
                Some(b"bad-span") => products.push(Product { value: PAST_THE_END, ..product }),
                Some(b"bad-utf8") => {
                    products.push(Product { built: false, value: append(&mut data, NOT_UTF8) })
                }
                Some(b"too-few") => {}
                Some(b"too-many") => products.extend([product; 2]),
                _ => products.push(product),
            }
        }
        if !keep {
            Self::discard(numbers);
        }
        Products { data, products }
    }

    fn discard(numbers: Vec<u32>) {
        BUILDS
            .with_borrow_mut(|builds| numbers.iter().for_each(|number| _ = builds.remove(number)));
    }
}

export!(Raw);
