//! `host run --watch`.

use std::io::Write;

use super::reload::{next_sum, part, tally};
use crate::support::{Folder, Running, eventually, plugin};

fn wait_for_reloads(host: &Running, count: usize) {
    let reloads = || host.stderr().matches("the host has reloaded").count();
    eventually("a reload", || (reloads() >= count).then_some(()));
    assert_eq!(reloads(), count);
}

#[test]
fn a_change_of_the_config_or_of_a_plugin_that_it_comes_to_name_reloads() {
    let folder = Folder::with_config(&tally(1));
    let mut host = folder.spawn(&["run", "--watch"]).serving();
    part(&folder, "a", "1");
    folder.configure(&tally(10).replace("@tally", "built/later.wasm"));
    host.wait_for_stderr("cannot read the plugin");
    folder.write("built/later.wasm", std::fs::read(plugin("tally")).unwrap());
    wait_for_reloads(&host, 1);
    part(&folder, "a", "2");
    assert_eq!(next_sum(&folder), 30);
}

#[test]
fn a_plugin_is_swapped_when_its_file_is() {
    let folder = Folder::with_config(
        r#"plugins.p.path = "p.wasm"
        queues.in.to = "work"
        stages.work = { plugin = "p", to = "out" }
        queues.out = {}"#,
    );
    let install = |name| folder.write("p.wasm", std::fs::read(plugin(name)).unwrap());
    let through = || {
        folder.run(&["queue", "put", "in", "word"]).ok();
        folder.run(&["queue", "take", "out", "--wait", "2m"]).ok().stdout
    };
    install("echo");
    let host = folder.spawn(&["run", "--watch"]).serving();
    assert_eq!(through(), "word\n");
    install("uppercase");
    wait_for_reloads(&host, 1);
    assert_eq!(through(), "WORD\n");
}

#[test]
#[cfg(target_os = "linux")]
fn half_a_config_is_not_loaded_even_if_it_is_valid() {
    let folder = Folder::with_config("queues.a = {}");
    let mut host = folder.spawn(&["run", "--watch"]).serving();
    let mut file = std::fs::File::create(folder.path("host.toml")).unwrap();
    file.write_all(b"queues.b = {}\n").unwrap();
    host.wait_for_stderr("still open for writing");
    file.write_all(b"queues.c = {}\n").unwrap();
    drop(file);
    wait_for_reloads(&host, 1);
    super::assert_says(&host.socket().get("/v1/status").text(), &[r#""name":"c""#]);
}
