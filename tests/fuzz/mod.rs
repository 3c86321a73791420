//! Drives each fuzz target with seeded mutations of sound input, and with what `make fuzz` has found.

mod seeds;
mod targets;

use std::panic::catch_unwind;

const TOKENS: [&[u8]; 16] = [
    b"\"",
    b"\\",
    b",",
    b";",
    b"\n",
    b"\r",
    b"[",
    b"]",
    b"{",
    b"}",
    b"-",
    b"\xc3",
    b"\\ud83d",
    b"\xff\xff\xff\x7f",
    b"9223372036854775807",
    b"\xef\xbb\xbf",
];

/// It leaves the first `kept` bytes alone.
fn mutate(sound: &[u8], kept: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(kept..=bytes.len());
        let end = bytes.len().min(at + random.usize(1..24));
        match (random.u8(..8), bytes.get_mut(at)) {
            (0 | 1, Some(byte)) => *byte ^= 1 << random.u8(..8),
            (2, Some(byte)) => *byte = random.u8(..),
            (3, Some(byte)) => *byte = byte.wrapping_add(1),
            (4, _) => drop(bytes.drain(at..end)),
            (5, _) => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            (kind, _) => {
                let token = random.choice(TOKENS).unwrap().iter().copied();
                drop(bytes.splice(at..end.min(at + usize::from(kind % 2)), token));
            }
        }
    }
    bytes
}

fn fuzz(target: fn(&[u8]) -> bool, sound: &[Vec<u8>], kept: usize, rounds: usize) {
    assert!(sound.iter().all(|input| target(input)), "a sound input is refused");
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..rounds {
        let input = mutate(&sound[round % sound.len()], kept, &mut random);
        let shown = input[..input.len().min(2000)].escape_ascii();
        accepted += catch_unwind(|| target(&input) as usize)
            .unwrap_or_else(|_| panic!("round {round} gave it {shown}"));
    }
    assert!((1..rounds).contains(&accepted), "it accepted {accepted}");
}

/// For each target, how many of the first bytes choose its settings, and the number of rounds.
macro_rules! mutations {
    ($($target:ident: $kept:literal, $rounds:literal;)+) => {$(
        #[test]
        fn $target() {
            fuzz(targets::$target, &seeds::$target(), $kept, $rounds);
        }
    )+};
}

mutations! {
    batch: 0, 20_000;
    change: 0, 20_000;
    config: 0, 2000;
    envelope: 0, 10_000;
    file: 1, 3000;
    json: 0, 20_000;
    memento: 0, 2000;
    rows: 1, 300;
    scrap: 0, 20_000;
    template: 0, 5000;
    xlsx: 0, 500;
    xml: 1, 3000;
}
