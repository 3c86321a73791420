//! Callers, failures and crashes together, on a queue that is delivering.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::support::traffic::*;

fn config(random: &mut fastrand::Rng) -> String {
    let mut stage = || {
        let (buffer, order) =
            ([0, 3, 50][random.usize(..3)], ["input", "key", "none"][random.usize(..3)]);
        format!(
            "buffer = {buffer}, order = '{order}', workers = {}, retry.attempts = 2",
            random.u8(1..4)
        )
    };
    format!(
        r#"
        plugins.unruly.path = "@unruly"
        plugins.picky = {{ path = "@unruly", config.fail_on = {{ value = "late", kind = "flaky:2" }} }}
        queues = {{ q.to = "first", out = {{}} }}
        stages.first = {{ plugin = "unruly", to = "second", {} }}
        stages.second = {{ plugin = "picky", to = "out", {} }}
    "#,
        stage(),
        stage()
    )
}

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut host = seeded(&config(&mut random), seed);
    let queue = host.host.queue("q");
    let (mut sent, mut gone, mut leases) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..150 {
        let (count, key) = (random.usize(1..8), random.char('a'..='d').to_string());
        match random.u8(..16) {
            0..=6 => {
                let message = |number| {
                    let key = random.char('a'..='d');
                    let command =
                        ["flaky:1", "late", "error"].get(random.usize(..25)).unwrap_or(&"");
                    (
                        key.to_string(),
                        format!(r#"{{"k":"{key}","n":"{number:04}","do":"{command}"}}"#),
                    )
                };
                let messages: Vec<_> = (sent.len()..sent.len() + count).map(message).collect();
                host.wait(queue.put_all(&messages)).unwrap();
                sent.extend(messages.into_iter().map(|(_, value)| value));
            }
            7 => gone.extend(
                host.wait(queue.take_many(count)).into_iter().flatten().flat_map(|it| texts(&it)),
            ),
            8 | 9 => {
                leases.extend(host.wait(queue.receive(count, 24 * HOUR)).into_iter().flatten())
            }
            10 | 11 => {
                if let Some(lease) = leases.pop().filter(|_| count < 3) {
                    gone.extend(texts(lease.messages()));
                    host.wait(lease.acknowledge()).unwrap();
                }
            }
            12 => drop(queue.key(&key).skip_error()),
            13 if count < 3 => drop(queue.mark_error("")),
            13 | 14 => drop(queue.resolve_error()),
            _ => {
                host.crash(Duration::ZERO).unwrap();
                leases.clear();
            }
        }
        steps(&mut host, random.usize(..8));
    }
    drop(leases);
    host.wait(queue.resolve_error()).unwrap();
    for _ in 0..sent.len() {
        host.wait(queue.skip_error()).unwrap();
        host.advance(10 * SECOND);
    }
    assert_eq!(size(&mut host, "q"), 0);
    host.assert_balanced();

    let mut latest = BTreeMap::new();
    for value in drain(&mut host, "out") {
        let earlier = latest.insert(value[..8].to_owned(), value.clone());
        assert!(earlier.as_ref() < Some(&value), "{value} came after {earlier:?}");
        gone.push(value);
    }
    gone.extend(scrap(&mut host).into_iter().map(|(value, ..)| value));
    gone.sort();
    sent.sort();
    assert_eq!(gone, sent);
}

#[test]
fn each_message_leaves_once_and_each_key_is_delivered_in_order() {
    for seed in 0..8 {
        println!("seed {seed}");
        run(seed);
    }
}
