//! `done` and `failed`, through the whole host.

use std::time::Duration;

use super::{assert_mentions, assert_refused};
use crate::support::{Cluster, Folder, eventually};

const DROP: &str = "
    [sources.in]
    file = 'in/*.csv'
    key = 'id'
    done = { move = 'done/' }
    failed = { move = 'error/' }
    to = 'out'

    [sinks.out]
    file = 'out/{.group}.csv'
    append = true
";

#[test]
fn one_run_moves_each_file_and_keeps_the_cause_of_a_failure() {
    let folder = Folder::with_config(DROP);
    folder.write("in/a.csv", "id,group\n1,x\n2,x,extra\n");
    folder.write("in/b.csv", "other,group\n3,x\n");
    folder.run(&["run", "--once"]).exits(3);
    assert_eq!(
        ["in", "done", "error"].map(|it| folder.names(it).join(" ")),
        ["", "a.csv", "b.csv"]
    );
    let scrap = folder.run(&["scrap", "list", "--json"]).stdout;
    assert_mentions(&scrap, &["in/a.csv:3", "in/b.csv: there is no column `id`"]);
    folder.run(&["run", "--once"]);

    std::fs::rename(folder.path("done/a.csv"), folder.path("in/a.csv")).unwrap();
    folder.run(&["run", "--once"]).exits(3);
    assert_eq!(folder.lines("out/x.csv"), ["id,group", "1,x", "1,x"]);
}

#[test]
fn every_row_is_written_once_and_every_file_moved_once_through_kills() {
    let folder = Folder::with_config(DROP);
    let mut expected = vec![vec!["id,group".to_owned()]; 7];
    for file in 0..120 {
        let mut text = "id,group\n".to_owned();
        for row in 0..50 {
            // Equal rows, which only their count tells apart.
            let (group, line) = ((file + row) % 7, format!("{},{}", row % 2, (file + row) % 7));
            text += &format!("{line}\n");
            expected[group].push(line);
        }
        folder.write(&format!("next/{file:03}.csv"), text);
    }
    std::fs::create_dir(folder.path("in")).unwrap();
    for files in folder.names("next").chunks(10) {
        for name in files {
            let [from, to] = ["next", "in"].map(|it| folder.path(&format!("{it}/{name}")));
            std::fs::rename(from, to).unwrap();
        }
        let progress = || (folder.lines("out/0.csv").len(), folder.names("in"));
        let (before, mut host) = (progress(), folder.spawn(&["run", "--once"]));
        eventually("some work", || (progress() != before || host.has_ended()).then_some(()));
        std::thread::sleep(Duration::from_millis(fastrand::u64(..15)));
        host.kill();
    }
    folder.run(&["run", "--once"]).ok();
    assert_eq!((folder.names("in").len(), folder.names("done").len()), (0, 120));
    for (group, rows) in expected.iter().enumerate() {
        assert_eq!(&folder.lines(&format!("out/{group}.csv")), rows);
    }
}

#[test]
fn a_serving_host_deletes_what_it_has_stored_while_the_destination_is_away() {
    let folder = Folder::with_config(&DROP.replace("{ move = 'done/' }", "'delete'"));
    std::os::unix::fs::symlink("share", folder.path("out")).unwrap();
    folder.write("in/a.csv", "id,group\n1,x\n");
    let host = folder.serve();
    eventually("the deletion", || folder.names("in").is_empty().then_some(()));
    host.kill();
    std::fs::create_dir(folder.path("share")).unwrap();
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out/x.csv"), ["id,group", "1,x"]);
}

#[test]
fn a_source_with_a_schedule_each_and_dedupe_takes_its_files_away_too() {
    let folder = Folder::with_config(
        "sinks.out.file = 'out.jsonl'
         [sources.in]
         file = 'in/*.json'
         every = '1s'
         each = 'events'
         dedupe = { field = 'id' }
         done = 'delete'
         to = 'out'",
    );
    folder.write("in/a.json", r#"{"events":[{"id":1},{"id":2}]}"#);
    folder.write("in/b.json", r#"{"events":[{"id":2},{"id":3}]}"#);
    let host = folder.serve();
    eventually("the deletions", || folder.names("in").is_empty().then_some(()));
    host.stop().ok();
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out.jsonl"), [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_shared_source_moves_a_file_once_the_cluster_has_its_rows() {
    let config = DROP.replace("key = 'id'", "shared = true");
    let cluster = Cluster::start(1, 1, &format!("{config}\n[cluster]\npartitions = 1"));
    let folder = &cluster.members["host-1"].folder;
    folder.write("in/a.csv", "id,group\n1,x\n");
    eventually("the move", || folder.names("done").pop());
    eventually("the row", || (folder.lines("out/x.csv") == ["id,group", "1,x"]).then_some(()));
}

#[test]
fn a_destination_that_a_source_reads_is_refused() {
    let config = |glob: &str, folder: &str| {
        format!("sources.a = {{ file = {glob}, failed.move = '{folder}', to = 'q' }}\n[queues.q]")
    };
    for (glob, folder) in [
        ("'in/*.csv'", "in"),
        ("'in/**/*.csv'", "./in/error/"),
        ("'in'", "x/../in"),
        ("'in/a.csv'", "in/"),
        ("'**/*.csv'", "error"),
        ("['in/*.csv', 'in/old/*.csv']", "in/old"),
    ] {
        assert_refused(&config(glob, folder), &["`a` would read the files that `a` moves"]);
    }
    for (glob, folder) in [("'in/*.csv'", "in/error"), ("'in'", "in/error"), ("'in/new/*'", "in")] {
        Folder::with_config(&config(glob, folder)).run(&["check"]).ok();
    }
    let linked = Folder::with_config(&config("'in/*.csv'", "error"));
    linked.write("in/a.csv", "");
    std::os::unix::fs::symlink("in", linked.path("error")).unwrap();
    linked.run(&["check"]).exits(2);
}

#[test]
fn files_that_two_sources_can_match_are_not_taken_away() {
    for (one, other, overlap) in [
        ("in/*.csv", "in/*.csv", true),
        ("in/a*", "./in/*.csv", true),
        ("in/may/a.csv", "in/**/*.{tsv,csv}", true),
        ("in/[a-c]?.csv", "in/b*", true),
        ("in/*.csv", "in/*.{json,tsv}", false),
        ("in/[0-9]*.csv", "in/[!0-9]*.csv", false),
        ("in/*.csv", "in/*/*.csv", false),
    ] {
        let folder = Folder::with_config(&format!(
            "sources.a = {{ file = '{one}', done = 'delete', to = 'q' }}
             sources.b = {{ file = '{other}', to = 'q' }}
             [queues.q]"
        ));
        let checked = folder.run(&["check"]).exits(if overlap { 2 } else { 0 });
        assert_eq!(checked.stderr.contains("before `b` has read it"), overlap, "{one} {other}");
    }
}

#[test]
fn mistakes_in_done_and_failed_are_refused() {
    for (top, setting, error) in [
        ("data = false", "done = 'delete'", "could lose the files that it takes"),
        ("", "done = 'done/'", r#"write `{ move = "done/" }` or "delete""#),
        ("", "failed = 'delete'", r#"write `{ move = "error/" }`"#),
        ("", "done = {}", "has no `move`"),
        ("", "done.move = 'done/{time:%Y}'", "without placeholders"),
    ] {
        let source = format!("sources.a = {{ file = 'in', {setting}, to = 'out' }}");
        assert_refused(&format!("{top}\n{source}\nsinks.out.stdout = true"), &[error]);
    }
}
