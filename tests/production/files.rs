//! A config in several files, with its variables.

use crate::support::traffic::assert_says;
use crate::support::{Folder, Running, eventually};

fn errors(folder: &Folder) -> Vec<String> {
    let found = folder.run(&["check", "--json"]).exits(2).json();
    let describe = |it: &serde_json::Value| {
        let [file, cause, fix] = ["file", "cause", "fix"].map(|name| it[name].as_str().unwrap());
        format!("{file}:{}: {cause}; {fix}", it["line"])
    };
    found["errors"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn included_files_make_one_config_and_hidden_ones_are_passed_over() {
    let folder =
        Folder::with_config("include = ['*.toml', 'flows/**/*.toml', 'env/${STAGE:-dev}.toml']");
    folder.write("flows/in.toml", "\u{feff}[sources.in]\r\nfile = 'in.txt'\r\nto = 'out'\r\n");
    folder.write("flows/deep/out.toml", "sinks.out.file = '${OUT:-out}.txt'");
    folder.write("flows/..data/in.toml", "sources.in = {}");
    std::os::unix::fs::symlink("nowhere", folder.path("flows/.#in.toml")).unwrap();
    folder.write("env/dev.toml", "data = 'dev'");
    folder.write("env/live.toml", "data = 'live'");
    folder.write("in.txt", "a\n");
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.run(&["status", "--json"]).ok().json()["nodes"][1]["books"]["received"], 1);
    Running::start(folder.command(&["run", "--once"]).env("STAGE", "live").env("OUT", ""))
        .wait()
        .ok();
    assert_eq!(folder.lines("out.txt"), ["a", "a"]);
    assert!(folder.path("dev").exists() && folder.path("live").exists());
}

#[test]
fn an_error_names_its_own_file_and_line() {
    let folder = Folder::with_config("include = 'flows/*.toml'\nzone = 'UTC'\n[queues.q]");
    folder.write("flows/a.toml", "# é\n[sinks.q]\nstdout = true\n[queues.r]\nto = 'nowhere'");
    folder.write("flows/b.toml", "zone = 'UTC'\ninclude = 'c.toml'\n\n[queues.r]");
    let expected = [
        "flows/a.toml:2: `q` is already the name of a queue",
        "flows/a.toml:5: no node is named `nowhere`",
        "flows/b.toml:1: `zone` is defined twice; keep this one, or the one in host.toml, line 2",
        "flows/b.toml:2: `include` is defined twice",
        "flows/b.toml:4: `queues.r` is defined twice; keep this one, or the one in flows/a.toml, line 4",
    ];
    let found = errors(&folder);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    found.iter().zip(expected).for_each(|(found, expected)| assert_says(found, expected));

    folder.write("flows/b.toml", "\ntoken = \"hunter2");
    assert_says(errors(&folder).concat(), "flows/b.toml:2: this is not TOML");
    assert!(!folder.run(&["check"]).stderr.contains("hunter2"));
    for (config, why) in [
        ("include = 'flow/*.toml'", "cannot look in"),
        ("include = 'absent.toml'", "cannot read absent.toml"),
        ("token = '${file:absent}'", "cannot read the file `absent`"),
    ] {
        folder.configure(config);
        assert_says(errors(&folder).concat(), &format!("host.toml:1: {why}"));
    }
}

#[test]
fn watch_follows_includes_new_files_and_secrets_and_nothing_else() {
    let folder =
        Folder::with_config("include = '*.toml'\nlisten = '127.0.0.1:0'\ntoken = '${file:token}'");
    folder.write("token", "first");
    let host = folder.spawn(&["run", "--watch"]).serving();
    let has = |name: &str| host.socket().get("/v1/status").text().contains(name).then_some(());
    folder.write("more.toml", "[queues.added]");
    eventually("the new file", || has("added"));
    folder.write("more.toml", "[queues.edited]");
    eventually("the edit", || has("edited"));
    folder.write("unrelated.txt", "");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    folder.write("token", "second");
    eventually("the token", || {
        (host.tcp().token(Some("second")).get("/v1/status").status == 200).then_some(())
    });
    assert_eq!(host.stop().stderr.matches("the host has reloaded").count(), 3);
}

#[test]
fn graph_shows_every_route_and_a_name_stays_text() {
    let folder = Folder::with_config(
        r#"sources.in = { stdin = true, to = { all = ["s", "q"] } }
           stages.s = { route = '"x"', to = { x = { any = ["q", '"]<b>'] } }, scrap = "q" }
           queues.q = {}
           sinks.'"]<b>'.stdout = true"#,
    );
    let expected = [
        "flowchart LR",
        r#"  n1(["source in"])"#,
        r#"  n2["stage s"]"#,
        r#"  n3[("queue q")]"#,
        r##"  n4[["sink #34;#93;#60;b#62;"]]"##,
        r#"  n1 -->|"all"| n3"#,
        r#"  n1 -->|"all"| n2"#,
        r#"  n2 -->|"x, any"| n3"#,
        r#"  n2 -->|"x, any"| n4"#,
        r#"  n2 -.->|"scrap"| n3"#,
    ];
    assert_eq!(folder.run(&["graph"]).ok().lines(), expected);
}
