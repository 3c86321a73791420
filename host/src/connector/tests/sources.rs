use std::collections::HashSet;

use super::*;

fn ids(haul: &Haul) -> HashSet<Id> {
    haul.batch.iter().map(|message| message.id).collect()
}

#[test]
fn files_are_read_in_order_and_only_once() {
    let mut rig = Rig::new().with("b.txt", "same\n").with("a/z.txt", "same\nsame");
    rig.globs.push("*.txt".into());
    let haul = rig.run();
    assert_eq!(haul.places(), ["a/z.txt:1", "a/z.txt:2", "b.txt:1"]);
    assert_eq!((ids(&haul).len(), haul.progress), (3, Progress::Ended));
    assert!(rig.run().batch.is_empty());
}

#[test]
fn a_restart_resumes_exactly_with_the_same_ids() {
    let rows: String = (0..9_000).map(|n| format!("{n},\"é\r\n{}\"\r\n", "x".repeat(30))).collect();
    let table = format!("\u{feff}id,text\r\n{rows}");
    for (name, content) in [
        ("a.csv", table.clone().into_bytes()),
        ("a.csv", utf16(&table, u16::to_le_bytes)),
        ("a.csv.gz", gzip(&table)),
    ] {
        let mut rig = Rig::keyed("id").with(name, content);
        let straight = rig.run();
        assert_eq!((straight.batch.len(), straight.batch.get(8_999).line), (9_000, 18_000));
        rig.stored.clear();
        (rig.limit, rig.restarts) = (1_700, true);
        assert!(rig.run().batch == straight.batch);
    }
}

#[test]
fn an_appended_file_goes_on_and_a_replaced_one_starts_anew() {
    let mut rig = Rig::keyed("id").with("a.csv", "id\n1\n2");
    let first = rig.run();
    append(&rig.path("a.csv"), "\n3\n");
    assert_eq!(rig.run().places(), ["a.csv:4"]);
    rig.write("a.csv", "id\n1\n2\n3\n4\n");
    assert_eq!(rig.run().keys(), ["4"]);
    for (content, keys) in [("id\n1\n9\n3\n4\n", 4), ("id\n1", 1), ("id\n7", 1)] {
        rig.write("a.csv", content);
        let again = rig.run();
        assert_eq!(again.batch.len(), keys);
        assert!(ids(&again).is_disjoint(&ids(&first)));
    }
}

#[test]
fn the_rest_of_a_line_never_passes_for_a_line() {
    let mut rig = Rig::new().with("a.txt", "12").with("b.jsonl", "{\"a\":");
    assert_eq!(rig.run().scrap_places(), ["b.jsonl:1"]);
    append(&rig.path("a.txt"), "34\nnext\n");
    append(&rig.path("b.jsonl"), "1}\n");
    let haul = rig.run();
    assert_eq!(haul.values(), ["next", "{\"a\":1}"]);
    assert_eq!(haul.scrap[0].messages.get(0).value, b"1234");
}

#[test]
fn a_renamed_file_is_not_read_again() {
    let mut rig = Rig::new().with("a.log", "1\n");
    rig.run();
    append(&rig.path("a.log"), "2\n");
    let knows_birth = fs::metadata(rig.path("a.log")).unwrap().created().is_ok();
    fs::rename(rig.path("a.log"), rig.path("old.log")).unwrap();
    rig.write("a.log", "3\n");
    assert_eq!(rig.run().values(), if knows_birth { &["3", "2"][..] } else { &["3", "1", "2"] });
}

#[test]
fn matching_nothing_is_an_error_only_if_nothing_was_ever_read() {
    let mut rig = Rig::new();
    rig.globs = vec!["in/*.txt".into()];
    assert_mentions(&rig.error(), &["no file matches `in/*.txt`"]);
    rig.write("in/a.txt", "1\n");
    rig.run();
    fs::remove_file(rig.path("in/a.txt")).unwrap();
    for _ in 0..3 {
        assert_eq!(rig.run_after(30 * 24 * 3_600_000).progress, Progress::Ended);
    }
    assert_eq!(rig.stored.len(), 1);
}

#[test]
fn a_file_that_was_taken_away_and_is_delivered_again_is_new() {
    let mut rig = Rig::new().with("a.txt", "1\n");
    rig.run();
    fs::remove_file(rig.path("a.txt")).unwrap();
    rig.run();
    rig.write("a.txt", "1\n2\n");
    assert_eq!(rig.run_after(60_000).values(), ["1", "2"]);
}

#[test]
fn a_glob_passes_over_hidden_files_and_the_hosts_own() {
    let mut rig = Rig::new();
    for name in ["in [1].txt", "out.txt", "data/store", ".upload.txt", "~$lock.txt", ".git/a"] {
        rig.write(name, name);
    }
    for (target, link) in [("data", "link"), (".", "loop"), ("gone", "dead")] {
        std::os::unix::fs::symlink(rig.path(target), rig.path(link)).unwrap();
    }
    rig.own.paths = vec![rig.path("data/../out.txt"), rig.path("data"), rig.path("later")];
    for glob in ["**/*", "in [1].txt", ".", &rig.path("*.txt").to_string_lossy()] {
        rig.globs = vec![glob.into()];
        rig.stored.clear();
        assert_eq!(rig.run().values(), ["in [1].txt"], "{glob}");
    }
}

#[test]
fn a_file_written_in_two_halves_gives_each_row_once_and_whole() {
    let content = "id,amount\n1,100\n2,\"2\n00\"\n3,300\n";
    for cut in 0..content.len() {
        let mut rig = Rig::watching().with("a.csv", &content[..cut]);
        let mut values = Vec::new();
        for (wait, more) in [(0, ""), (1_500, ""), (5_000, &content[cut..]), (10, ""), (1_500, "")]
        {
            let haul = rig.run_after(wait);
            assert!(haul.scrap.is_empty());
            values.extend(haul.values().into_iter().map(str::to_owned));
            if !more.is_empty() {
                append(&rig.path("a.csv"), more);
            }
        }
        let expected = [("1", "100"), ("2", "2\\n00"), ("3", "300")]
            .map(|(id, amount)| format!(r#"{{"id":"{id}","amount":"{amount}"}}"#));
        assert_eq!(values, expected, "cut at {cut}");
    }
}

#[test]
fn it_has_caught_up_only_when_every_file_has_settled_and_been_read() {
    let mut rig = Rig::watching();
    let (start, haul) = (rig.now, rig.run());
    assert!(matches!(haul.progress, Progress::CaughtUp(_)));
    assert_eq!(haul.read_up_to, Some(start));
    rig.write("a.txt", "1\n2");
    rig.write("b.jsonl", "{}");
    for (wait, values) in [(250, &[][..]), (1_000, &["1", "{}"]), (8_000, &[])] {
        let haul = rig.run_after(wait);
        assert!(matches!(haul.progress, Progress::Paused(_)));
        assert_eq!((&haul.values()[..], haul.read_up_to), (values, Some(start)));
    }
    let haul = rig.run_after(1_000);
    assert!(matches!(haul.progress, Progress::CaughtUp(_)));
    assert_eq!((haul.values(), haul.read_up_to), (vec!["2"], Some(rig.now)));
}

#[test]
fn a_backlog_holds_back_the_time_that_it_has_read_up_to() {
    let mut rig = Rig::new().with("a.txt", "1\n2\n3\n");
    rig.limit = 2;
    let start = rig.now;
    assert_eq!(rig.poll().unwrap().read_up_to, None);
    assert_eq!(rig.run_after(60_000).read_up_to, Some(start));
}

#[test]
fn a_log_that_never_settles_is_still_read() {
    let mut rig = Rig::watching().with("a.log", "li");
    let (mut lines, mut read_up_to) = (0, None);
    for _ in 0..60 {
        append(&rig.path("a.log"), "ne\nli");
        let haul = rig.run_after(500);
        assert!(haul.values().iter().all(|line| *line == "line"));
        (lines, read_up_to) = (lines + haul.batch.len(), haul.read_up_to);
    }
    assert!(lines >= 50 && read_up_to >= Some(rig.now - 10_000), "{lines} {read_up_to:?}");
}

#[test]
fn a_file_rewritten_in_mid_read_gives_no_spliced_line() {
    for count in [10, 50_000] {
        let mut rig = Rig::new().with("a.txt", "old line\n".repeat(40_000));
        rig.limit = 1_000;
        rig.poll().unwrap();
        fs::write(rig.path("a.txt"), "a newer line\n".repeat(count)).unwrap();
        let haul = rig.run();
        let lines: Vec<_> = haul.values().into_iter().filter(|line| *line != "old line").collect();
        assert!(lines == vec!["a newer line"; count]);
    }
}
