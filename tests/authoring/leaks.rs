//! A guest that leaks, and a host that reloads again and again.
#![cfg(target_os = "linux")]

use crate::support::{Folder, Running, eventually, plugin};

/// A number from the kernel's account of the process.
fn measure(host: &Running, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", host.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// The leaking guest with a custom section of its own, so that each version is compiled anew.
fn version(number: usize) -> Vec<u8> {
    let name = format!("{number:08}");
    [&std::fs::read(plugin("unruly")).unwrap(), &[0, 9, 8][..], name.as_bytes()].concat()
}

fn leak_and_reload(messages: usize, versions: usize) {
    let config = |file: &str| {
        format!(
            r#"plugins.leaky = {{ path = "{file}", config.leak = 1024, limits.memory = "64MiB" }}
            queues.in = {{ key = "id", to = "work" }}
            stages.work = {{ plugin = "leaky", to = "joins" }}
            conveyors.joins = {{ builder = "leaky", ready.count = 10, to = "out" }}
            queues.out = {{}}"#
        )
    };
    let folder = Folder::with_config(&config("0.wasm"));
    folder.write("0.wasm", version(0));
    let mut command = folder.command(&["run"]);
    let host = Running::start(command.env("XDG_CACHE_HOME", folder.path("cache"))).serving();
    let api = host.socket();
    let mut sent = 0;
    let mut pass = |count: usize| {
        let lines: String =
            (sent..sent + count).map(|n| format!("{{\"id\":{}}}\n", n / 10)).collect();
        let request = api.request("POST", "/v1/queues/in/messages");
        request.header("Content-Type", "application/x-ndjson").body(lines).send().is(200);
        sent += count;
    };
    let wait_for_products = |count: usize| {
        eventually("every product", || {
            assert_eq!(api.get("/v1/scrap").is(200).text(), "");
            (api.get("/v1/queues/out").json()["size"] == count).then_some(())
        })
    };
    (0..messages / 50_000).for_each(|_| pass(50_000));
    wait_for_products(messages / 10);

    // The least of several readings, as the threads of the last core take a moment to leave.
    let mut least = [[u64::MAX; 3]; 5];
    for reload in 0..500 {
        // Each version has a new path, and each reload finds a build open.
        let file = format!("{}.wasm", reload + 1);
        folder.write(&file, version((reload + 1) % versions));
        folder.configure(&config(&file));
        pass(5);
        api.post("/v1/reload", "").is(200);
        std::fs::remove_file(folder.path(&format!("{reload}.wasm"))).unwrap();
        let files = std::fs::read_dir(format!("/proc/{}/fd", host.id())).unwrap().count() as u64;
        let readings = [measure(&host, "RssAnon:"), measure(&host, "Threads:"), files];
        let least = &mut least[reload / 100];
        *least = std::array::from_fn(|at| least[at].min(readings[at]));
    }
    wait_for_products(messages / 10 + 250);
    let ([kib, threads, files], last) = (least[1], least[4]);
    // Keeping each version's code would add over 100 MiB.
    assert!(last[0] < kib + (32 << 10), "memory grows: {least:?}");
    assert!(last[1] <= threads + 2 && last[2] <= files + 2, "threads or files grow: {least:?}");
    println!("KiB, threads and files in each hundred reloads: {least:?}");
}

#[test]
fn a_leaking_guest_scraps_nothing_and_reloads_level_off() {
    leak_and_reload(200_000, 2);
}

#[test]
#[ignore = "it compiles a plugin 500 times"]
fn a_million_leaking_calls_and_500_new_plugins_level_off() {
    leak_and_reload(1_000_000, 500);
}
