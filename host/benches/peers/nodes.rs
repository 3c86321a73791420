//! What a thousand nodes cost beside ten, while nearly all of them are idle.

use std::time::Duration;

use crate::host::{Job, Server, block_on, plugin, stdout_of};
use crate::http::post_all;
use crate::report::{Figure, median_of_runs, rate, row, timed};

const NODES_IN_A_FLOW: usize = 6;
const PUTS: usize = 3000;
/// Long enough for spare threads to end.
const SETTLE: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(10);
const MOST_IDLE_CORES: f64 = 0.02;

/// Flows with a node of each kind, beside a plain queue. Another `buffer` restarts every stage.
fn config(nodes: usize, buffer: usize) -> String {
    let flow = |n| {
        format!(
            "sources.s{n} = {{ file = 'in/{n}/*.jsonl', to = 'q{n}' }}
            queues.q{n}.to = 't{n}'
            stages.t{n} = {{ decode = 'json', buffer = {buffer}, to = 'c{n}' }}
            conveyors.c{n} = {{ key = 'k', ready = 'always', to = 'o{n}' }}
            sinks.o{n}.file = 'out/{n}.jsonl'
            retries.r{n} = {{ plugin = 'login', delay = '1h' }}\n"
        )
    };
    let flows = String::from_iter((0..nodes.div_ceil(NODES_IN_A_FLOW)).map(flow));
    let login = plugin("conform-rust");
    format!(
        "plugins.login = {{ path = {login:?}, config.greeting = '' }}\nqueues.q = {{}}\n{flows}"
    )
}

fn job(nodes: usize) -> Job {
    let job = Job::new(&config(nodes, 100));
    for n in 0..nodes.div_ceil(NODES_IN_A_FLOW) {
        std::fs::create_dir_all(job.path(&format!("in/{n}"))).unwrap();
    }
    job
}

fn puts(name: &'static str, server: &Server, queue: &str) -> Figure {
    let (path, bodies) = (format!("/v1/queues/{queue}/messages"), [r#"{"k":1}"#; PUTS]);
    rate(name, PUTS, || timed(|| block_on(post_all(server.address, 1, &path, "", &bodies))))
}

fn reload(job: &Job) -> Duration {
    let path = job.path("host.toml");
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, text.replace("buffer = 1", "buffer = 11")).unwrap();
    timed(|| drop(stdout_of(&mut job.command("reload"))))
}

fn starts_and_reloads() {
    let [few, many] = [250, 1000].map(|nodes| {
        let job = job(nodes);
        let start = median_of_runs(|| timed(|| drop(job.serve())));
        let _server = job.serve();
        [start, median_of_runs(|| reload(&job))]
    });
    for (at, name) in ["A start with 1,000 nodes", "A reload of their stages"].iter().enumerate() {
        let ratio = (4 * few[at]).div_duration_f64(many[at]);
        row(name, &format!("{:.0?}", many[at]), "Four times that with 250", ratio, None);
    }
}

pub fn costs() {
    let (few, many) = (job(10), job(1000));
    let server = few.serve();
    let plain = puts("Single puts, 10 nodes", &server, "q").show();
    let flow = puts("Single puts into a flow, 10 nodes", &server, "q0").show();
    drop(server);

    let server = many.serve();
    std::thread::sleep(SETTLE);
    let before = server.processor_time();
    std::thread::sleep(IDLE);
    let cores = (server.processor_time() - before).div_duration_f64(IDLE);
    let result = format!("{cores:.3} of a core, {} threads", server.threads());
    let against = format!("{MOST_IDLE_CORES} of a core");
    row("An idle host, 1,000 nodes", &result, &against, MOST_IDLE_CORES / cores, Some(1.0));
    puts("Single puts, 1,000 nodes", &server, "q").against(plain, 0.9);
    puts("Single puts into a flow, 1,000 nodes", &server, "q0").against(flow, 0.9);
    drop(server);
    starts_and_reloads();
}
