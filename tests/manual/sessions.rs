//! Types each page's commands into a shell, from top to bottom, and compares what they print.

use std::process::Command;
use std::time::{Duration, Instant};

use super::assert_none;
use super::page::{Block, Page, Step};
use super::shell::{Shell, Typed};
use crate::support::process::installed;
use crate::support::{Nats, root};

const TIMEOUT: Duration = Duration::from_secs(60);

/// These only look, so they are typed again until the host has caught up, as a reader would find it.
const LOOKS: [&str; 7] = [
    "cat ",
    "host status",
    "host why",
    "host messages",
    "host scrap list",
    "host scrap summary",
    "host queue size",
];

/// In a page's output, it stands for any one word.
const ANYTHING: &str = "…";

/// The server of a page that has a cluster.
const NATS_URL: &str = "nats://127.0.0.1:4222";

/// The words and marks of an output, with what differs between runs made alike.
fn words(output: &str) -> Vec<&str> {
    let is_mark = |char: char| "\",{}[]()".contains(char);
    let pieces = output.split_whitespace().flat_map(|it| it.split_inclusive(is_mark));
    let words =
        pieces.flat_map(|it| <[_; 2]>::from(it.split_at(it.trim_end_matches(is_mark).len())));
    words.filter(|word| !word.is_empty()).map(steady).collect()
}

fn steady(word: &str) -> &str {
    if word.parse::<jiff::Timestamp>().is_ok() {
        "TIME"
    } else if [16, 32].contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        "ID"
    } else if millrace::settings::parse_duration(word).is_ok() {
        "AGE"
    } else {
        word
    }
}

fn is_alike(shown: &str, printed: &str) -> bool {
    let (shown, printed) = (words(shown), words(printed));
    shown.len() == printed.len()
        && shown.iter().zip(printed).all(|(a, b)| *a == b || *a == ANYTHING)
}

fn take(shell: &mut Shell, Step { command, shown }: &Step) -> Result<(), String> {
    let in_background = command.split(" #").next().unwrap().trim_end().ends_with('&');
    let only_looks = LOOKS.iter().any(|start| command.starts_with(start)) && shown.is_some();
    let shown = shown.as_ref().map(|shown| shell.localise(shown));
    let is_right = |typed: &Typed| {
        typed.code == 0
            && (!in_background || typed.stderr().contains("the host is running"))
            && shown.as_ref().is_none_or(|shown| is_alike(shown, &typed.stdout()))
    };
    let (began, mut typed) = (Instant::now(), shell.run(command));
    while !is_right(&typed) {
        if !(in_background || only_looks) || began.elapsed() > TIMEOUT {
            let (code, stdout, stderr) = (typed.code, typed.stdout(), typed.stderr());
            return Err(format!("`{command}` exited with {code}, and printed:\n{stdout}{stderr}"));
        }
        std::thread::sleep(Duration::from_millis(100));
        if only_looks {
            typed = shell.run(command);
        }
    }
    Ok(())
}

fn follow<'a>(mut shell: Shell, blocks: impl Iterator<Item = &'a Block>) -> Result<(), String> {
    let mut servers = Vec::new();
    for block in blocks.filter(|block| !block.is_excused) {
        if let Some(name) = block.file_name() {
            if block.text.contains(NATS_URL) {
                servers.push(Nats::start(1));
                shell.stand_in(NATS_URL, servers[0].urls().remove(0));
            }
            shell.save(name, &block.text);
        }
        for step in block.steps() {
            take(&mut shell, &step).map_err(|fault| format!("{}: {fault}", block.place))?;
        }
    }
    Ok(())
}

fn needs_tools(block: &Block) -> bool {
    block.mark == "tools" || (block.file_name().is_some() && block.text.contains(NATS_URL))
}

/// Pages mostly wait, so they go side by side.
fn each_page(
    is_chosen: fn(&Block) -> bool,
    bash: impl Fn() -> Command + Sync,
    is_reached: fn(&&Block) -> bool,
) {
    let faults = |page: &Page| {
        let sessions = page.sessions().filter(|blocks| blocks.iter().any(is_chosen));
        Vec::from_iter(sessions.filter_map(|blocks| {
            let mut shell = Shell::open(bash());
            if page.has_sections_apart() {
                shell.run("mkdir empty && cd empty");
            }
            follow(shell, blocks.iter().take_while(is_reached)).err()
        }))
    };
    let pages =
        Vec::from_iter(Page::all().into_iter().filter(|it| it.blocks.iter().any(is_chosen)));
    assert!(pages.len() > 3, "only {} were found", pages.len());
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(pages.iter().map(|page| scope.spawn(|| faults(page))));
        assert_none(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
    });
}

#[test]
fn each_page_does_as_it_says_until_it_needs_other_tools() {
    each_page(|it| !it.steps().is_empty(), || Command::new("bash"), |it| !needs_tools(it));
}

#[test]
#[ignore = "needs curl, jq, openssl, sqlite3, nats-server and other languages"]
fn each_page_that_needs_other_tools_does_as_it_says() {
    let packages = ["manual-tools-1", "curl", "jq=1.8", "openssl", "sqlite"];
    let tools = installed("conda-install", &packages);
    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    // Its first run installs, which a shell would not wait for.
    let with_tools = root().join("scripts/with-tools");
    assert!(Command::new(&with_tools).arg("true").status().unwrap().success());
    let _turn = crate::languages::take_turn();
    let bash = || {
        let mut bash = Command::new(&with_tools);
        bash.arg("bash").env("PATH", &path);
        bash
    };
    each_page(needs_tools, bash, |_| true);
}

#[test]
fn a_wrong_output_or_exit_code_is_caught_and_times_and_ids_are_not() {
    let mut shell = Shell::open(Command::new("bash"));
    let mut take = |command: &str, shown: &str| {
        take(&mut shell, &Step { command: command.into(), shown: Some(shown.into()) })
    };
    take("host queue put q '{\"n\":1}' --data d", "").unwrap();
    take("host queue peek q --data d", "{\"n\":2}").unwrap_err();
    take("host queue peek q --data d", "").unwrap_err();
    take("host queue take q --data d", "{\"n\":1}").unwrap();
    take("host queue take q --data d", "").unwrap_err();
    take("echo '(2030-01-01T00:00:00Z, 4s ago)'", "(2031-02-03T04:05:06Z,  2m ago)").unwrap();
}
