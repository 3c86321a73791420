use std::time::Duration;

use millrace::{Error, LooperChange, LooperStatus, NodeState};

use super::counting_to;
use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

fn settings(status: &LooperStatus) -> (usize, usize, u64, usize) {
    (status.workers, status.limit, status.idle_ms, status.buffer)
}

#[test]
fn settings_changed_under_load_hold_until_the_config_changes_them() {
    let config = counting_to(1000, "task = 'echo'\nrate = '100/s'\nbuffer = 10\nlimit = 5");
    let mut host = Simulation::new(&config);
    let looper = host.host.looper("it");
    host.advance(SECOND);
    assert!(host.wait(looper.status()).unwrap().held <= 10);

    let (workers, limit, idle, buffer) = (Some(4), Some(50), Some(7 * MILLI), Some(200));
    host.wait(looper.set(LooperChange { workers, limit, idle, buffer, ..Default::default() }))
        .unwrap();
    crash(&mut host);
    let status = host.wait(looper.status()).unwrap();
    assert_eq!((settings(&status), status.held > 100), ((4, 50, 7, 200), true));

    let mut host = reconfigured(host, &config.replace("limit = 5", "limit = 9"));
    assert_eq!(settings(&ask(&mut host, |it| it.looper("it").status())), (4, 9, 7, 200));
    host.advance(20 * SECOND);
    assert_eq!(drain(&mut host, "out"), numbers(1..=1000));
}

#[test]
fn a_bad_setting_changes_nothing() {
    let mut host = Simulation::new(&counting_to(1, ""));
    let looper = host.host.looper("it");
    let good = LooperChange { buffer: Some(5), ..Default::default() };
    for bad in [
        LooperChange { workers: Some(0), ..good.clone() },
        LooperChange { limit: Some(0), ..good.clone() },
        LooperChange { idle: Some(Duration::ZERO), ..good.clone() },
        LooperChange { idle: Some(MILLI / 2), ..good.clone() },
    ] {
        assert!(matches!(host.wait(looper.set(bad)), Err(Error::Invalid { .. })));
    }
    assert_eq!(settings(&host.wait(looper.status()).unwrap()), (1, 100, 1000, 1000));
    assert!(matches!(host.wait(host.host.looper("out").stop()), Err(Error::NotFound { .. })));
}

#[test]
fn a_stop_keeps_the_fetched_tasks_and_holds_across_a_crash() {
    let mut host = Simulation::new(&counting_to(50, "task = 'echo'\nrate = '1/s'\nbuffer = 10"));
    host.settle();
    assert!(!ask(&mut host, |it| it.looper("it").stop()).running);
    for _ in 0..2 {
        host.advance(HOUR);
        let looper = node(&mut host, "it");
        assert_eq!(
            (looper.state, looper.held, size(&mut host, "out")),
            (NodeState::Suspended, 9, 1)
        );
        crash(&mut host);
    }
    ask(&mut host, |it| it.looper("it").start());
    host.advance(60 * SECOND);
    assert_eq!(drain(&mut host, "out"), numbers(1..=50));
}

/// The most that `random_change` lets a looper hold: `buffer + (workers + 1) * limit`.
const BOUND: u64 = 1000 + 5 * 400;

fn random_change(random: &mut fastrand::Rng) -> LooperChange {
    LooperChange {
        workers: random.bool().then(|| random.usize(1..=4)),
        limit: random.bool().then(|| random.usize(1..=400)),
        idle: random.bool().then(|| random.u32(1..50) * MILLI),
        buffer: random.choice([None, Some(0), Some(30), Some(1000), Some(1000)]).flatten(),
        running: Some(random.u8(..5) > 0),
        cursor: None,
    }
}

fn churn(last: usize, task: &str, seed: u64) {
    let (mut host, mut random) =
        (seeded(&counting_to(last, task), seed), fastrand::Rng::with_seed(seed));
    let looper = host.host.looper("it");
    let (mut passed, mut crashes) = (0, 0);
    while passed < last as u64 {
        drop(looper.set(random_change(&mut random)));
        for _ in 0..random.usize(1..20) {
            steps(&mut host, random.usize(..4));
            let status = host.wait(looper.status()).unwrap();
            assert!(status.held <= BOUND, "{status:?}");
            passed = status.books.passed;
        }
        if crashes < passed * 25 / last as u64 {
            host.crash(Duration::ZERO).unwrap();
            crashes += 1;
        }
    }
    host.wait(looper.start()).unwrap();
    assert!(drain(&mut host, "out") == numbers(1..=last) && crashes > 10, "seed {seed}");
    host.assert_balanced();
}

#[test]
fn retuned_stopped_and_crashed_at_random_it_delivers_each_task_once() {
    churn(30_000, "task = 'echo'", 1);
    churn(20_000, "", 2);
}

#[test]
#[ignore = "takes a minute"]
fn a_million_tasks_are_each_delivered_once() {
    churn(1_000_000, "task = 'echo'", 3);
}

#[tokio::test]
async fn its_threads_come_and_go_under_load() {
    let folder = Folder::with_config(&counting_to(20_000, "task = 'echo'"));
    let host = folder.setup().start().await.unwrap();
    let (looper, mut random) = (host.looper("it"), fastrand::Rng::with_seed(4));
    let retune = async {
        while looper.set(random_change(&mut random)).await.unwrap().books.passed < 20_000 {
            tokio::time::sleep(5 * MILLI).await;
        }
    };
    tokio::time::timeout(120 * SECOND, retune).await.unwrap();
    let all = host.queue("out").take_many(20_000).await.unwrap().unwrap();
    assert!(texts(&all) == numbers(1..=20_000));
    host.stop().await.unwrap();
}
