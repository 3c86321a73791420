//! A CPU-bound stage. It runs 64-bit FNV-1a over the value `config.rounds` times (1,000), each round
//! going on from the last, and emits `VALUE HASH` with the hash as 16 hexadecimal digits.
//!
//! Its time grows with the rounds times the value's length. The value must be text.

use millrace_guest::{Message, Output, Result, Stage};

const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01b3;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Spin {
    rounds: Option<u32>,
}

impl Stage for Spin {
    fn process(&mut self, message: &Message, out: &mut Output) -> Result {
        let value = message.text()?;
        let round = |hash, _| {
            value
                .bytes()
                .fold(hash, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME))
        };
        let hash = (0..self.rounds.unwrap_or(1000)).fold(FNV_OFFSET, round);
        out.emit(format_args!("{value} {hash:016x}"))?;
        Ok(())
    }
}

millrace_guest::export_stage!(Spin);
