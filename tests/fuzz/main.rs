//! The program of `make fuzz`: libFuzzer on the target in `FUZZ_TARGET`, with its seeds written to
//! the folder `corpus`.

#![no_main]

mod seeds;
mod targets;

#[path = "../support"]
mod support {
    pub mod workbook;
}

use std::sync::LazyLock;

type Target = fn(&[u8]) -> bool;

macro_rules! choose {
    ($name:expr, $($target:ident)+) => {
        match $name {
            $(stringify!($target) => (targets::$target as Target, seeds::$target()),)+
            other => panic!("there is no target `{other}`"),
        }
    };
}

static CHOSEN: LazyLock<(Target, Vec<Vec<u8>>)> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap();
    choose!(&*name, batch change config envelope file json memento rows scrap template xlsx xml)
});

libfuzzer_sys::fuzz_target!(
    init: for (number, seed) in CHOSEN.1.iter().enumerate() {
        std::fs::write(format!("corpus/seed-{number}"), seed).unwrap();
    },
    |data: &[u8]| _ = CHOSEN.0(data)
);
