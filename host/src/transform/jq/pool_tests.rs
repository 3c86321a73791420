//! Stages that share a pool's processes.

use super::tests::{run, spec};
use super::*;

fn pool(processors: usize) -> &'static Pool {
    Box::leak(Box::new(Pool::new(processors)))
}

#[test]
fn many_busy_stages_keep_few_processes_and_their_own_programs() {
    let pool = pool(2);
    let stages = (0..60).map(|number| Jq::start_in(pool, &spec(&format!(". + {number}"))).unwrap());
    let stages = Vec::from_iter(stages);
    assert_eq!(pool.idle().len(), 1);
    std::thread::scope(|scope| {
        for (number, mut stage) in stages.into_iter().enumerate() {
            scope.spawn(move || {
                for _ in 0..5 {
                    let found = run(&mut stage, &["100"]).unwrap();
                    assert_eq!(found, [format!("0 default {}", 100 + number)]);
                }
            });
        }
    });
    assert!((1..=8).contains(&pool.idle().len()));
}

#[test]
fn a_process_that_died_while_idle_costs_no_message() {
    let pool = pool(2);
    let kill = || {
        let mut idle = pool.idle();
        assert_eq!(idle.len(), 1);
        idle[0].child().kill().and_then(|()| idle[0].child().wait()).unwrap();
    };
    let mut stage = Jq::start_in(pool, &spec(". + 1")).unwrap();
    kill();
    assert_eq!(run(&mut stage, &["1"]).unwrap(), ["0 default 2"]);
    kill();
    let mut other = Jq::start_in(pool, &spec(". + 2")).unwrap();
    assert_eq!(run(&mut other, &["1"]).unwrap(), ["0 default 3"]);
}

#[test]
#[cfg(target_os = "linux")]
fn each_stage_has_its_own_limit_on_memory() {
    let pool = pool(2);
    let [mut small, mut large] = [16 << 20, 512 << 20].map(|memory| {
        let limits = Limits { memory, time: Duration::from_secs(300) };
        Jq::start_in(pool, &JqSpec { limits, ..spec(r#""x" * . | utf8bytelength"#) }).unwrap()
    });
    for _ in 0..2 {
        assert_eq!(run(&mut large, &["100000000"]).unwrap(), ["0 default 100000000"]);
        let crash = run(&mut small, &["100000000"]).unwrap_err();
        assert!(crash.error.ends_with("`limits.memory` of 16.0 MiB") && !crash.reused, "{crash}");
    }
}

#[test]
fn a_costly_batch_is_divided_among_the_processors_with_the_same_result() {
    let pool = pool(3);
    let code = r#"if . == "deep" then def f: 1 + f; f else .[] | 6 / . end"#;
    let mut stage = Jq::start_in(pool, &spec(code)).unwrap();
    let values = ["[1,2]", "[]", "[3,0]", "[6]", "{", "[2,3]", "[1]"];
    let whole = run(&mut stage, &values).unwrap();
    assert_eq!((whole.len(), pool.idle().len()), (8, 1));

    let mut costly = |values| {
        stage.cost = Duration::from_secs(1);
        run(&mut stage, values)
    };
    assert_eq!(costly(&values).unwrap(), whole);
    assert_eq!(pool.idle().len(), 3);
    // The last part's reply is never read, and must not be taken for that of a later call.
    let crash = costly(&["[1]", r#""deep""#, "[2]"]).unwrap_err();
    assert!(crash.error.contains("overflowed its stack"), "{crash}");
    assert_eq!(costly(&values).unwrap(), whole);
}
