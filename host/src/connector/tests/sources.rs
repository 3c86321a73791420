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
fn a_file_that_the_globs_no_longer_have_is_left_where_it_stands() {
    let mut rig = Rig::new().with("a.txt", "1\n2\n").with("b.log", "3\n");
    rig.limit = 1;
    rig.poll().unwrap();
    for (glob, line) in [("*.log", "3"), ("*", "2")] {
        rig.restart();
        rig.globs = vec![glob.into()];
        let haul = rig.run_after(60_000);
        assert_eq!((haul.values(), haul.scrap.len()), (vec![line], 0));
    }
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
    rig.own = OwnFiles::new(["data/../out.txt", "data", "later"].map(|it| rig.path(it)).into());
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
        let _writer = fs::File::options().append(true).open(rig.path("a.csv")).unwrap();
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

#[test]
fn each_version_of_a_file_has_its_own_revision_and_the_first_has_none() {
    let mut rig = Rig::keyed("id").with("a.csv", "id,n\n1,a\n2,b\n");
    assert_eq!(rig.run().revisions(), [None, None]);
    let mut seen = HashSet::new();
    for content in ["id,n\n1,x\n2,b\n", "id,n\n1,y\n2,b\n", "id,n\n1,x\n2,b\n"] {
        // An editor's backup does not make the file a log.
        fs::copy(rig.path("a.csv"), rig.path("a.csv.bak")).unwrap();
        rig.globs = vec!["*.csv".into()];
        rig.write("a.csv", content);
        let haul = rig.run();
        let revision = haul.revisions()[0].unwrap();
        assert_eq!((haul.keys(), haul.scrap.len()), (vec!["1", "2"], 0));
        assert!(seen.insert(revision.to_owned()));
        append(&rig.path("a.csv"), "3,c\n4,too,wide\n");
        let later = rig.run();
        assert_eq!(later.revisions(), [Some(revision)]);
        assert_eq!(
            later.scrap[0].messages.get(0).properties.get(REVISION_PROPERTY),
            Some(revision)
        );
    }
}

#[test]
fn nothing_comes_from_a_gzip_member_that_fails_its_checksum_or_lacks_it() {
    let sound = [gzip("1\n"), gzip("2\n".repeat(200_000)), gzip("3\n")];
    let mut wrong = sound.clone();
    let checksum_at = wrong[1].len() - 8;
    wrong[1][checksum_at] ^= 1;
    for damaged in [wrong.concat(), [&sound[0], &sound[1][..checksum_at]].concat()] {
        let mut rig = Rig::new().with("a.log.gz", damaged);
        let haul = rig.run();
        assert_eq!((haul.values(), haul.reasons()), (vec!["1"], vec![Reason::Malformed]));
        let message = haul.scrap[0].messages.get(0);
        assert_eq!((message.file, message.properties.get(KEYS_PROPERTY)), ("a.log.gz", Some("{}")));
        rig.write("a.log.gz", sound.concat());
        assert_eq!(rig.run().batch.len(), 200_001);
    }
}

#[test]
fn a_run_ends_with_the_error_of_a_bad_file_after_the_others_are_read() {
    let mut rig = Rig::keyed("id").with("a.csv", "other,n\n1,2\n").with("b.csv", "id,n\n2,3\n");
    let fetched = rig.poll().unwrap();
    assert_eq!((fetched.batch.len(), fetched.scrap.len()), (1, 0));
    assert_mentions(&rig.error(), &["a.csv", "`id`"]);
    rig.write("a.csv", "id,n\n1,2\n");
    let haul = rig.run();
    assert_eq!((haul.keys(), haul.scrap.len()), (vec!["1"], 0));
}

/// How many bytes this thread has read from files.
fn bytes_read() -> u64 {
    let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_large_file_that_has_only_grown_is_not_read_again_and_any_other_is_checked_in_full() {
    let line = format!("{}\n", "x".repeat(99_999));
    let plain: fn(&str) -> Vec<u8> = |text| text.into();
    for (mark, encode) in [(&b""[..], plain), (b"\xff\xfe", |text| utf16(text, u16::to_le_bytes))] {
        let count = (17 << 20) / encode(&line).len();
        let mut rig = Rig::new().with("a.log", [mark, &encode(&line).repeat(count)].concat());
        assert_eq!(rig.run().batch.len(), count);
        let before = bytes_read();
        for short in ["é", "b"] {
            append(&rig.path("a.log"), encode(&format!("{short}\n")));
            assert_eq!(rig.run().values(), [short]);
        }
        assert!(bytes_read() - before < 1 << 20);
        let mut content = fs::read(rig.path("a.log")).unwrap();
        rig.write("a.log", &content);
        assert!(rig.run().batch.is_empty());
        content[8 << 20] = b'y';
        fs::write(rig.path("a.log"), content).unwrap();
        assert_eq!(rig.run().batch.len(), count + 2);
    }
}

#[test]
fn the_positions_that_the_first_release_stored_are_continued() {
    let mut rig = Rig::new()
        .with("in/a.csv", "id,n\n1,a\n2,b\n3,c\n")
        .with("in/b.log.1", "one\ntwo\nthree\n")
        .with("in/b.log", "four\n")
        .with("in/c.bin", "\0\x01whole")
        .with("in/d.jsonl.gz", [gzip("{\"n\":1}\n"), gzip("{\"n\":2}\n")].concat());
    // It had read up to `2,b`, up to `two` as `b.log`, all of `c.bin`, and one member.
    let stored = [
        (
            "in/a.csv",
            "d641655757d9268cbf94e0123fb758c09183a80501b5cb97d694f3bbfb180cb5cb97d694f3bbfb18ea96\
             afaca9e6f7f631090200000001032c0002026964016e02026964016e0201038299abdebadaddc0f50100\
             c7a6cecd82afc88d790100",
        ),
        (
            "in/b.log",
            "17245ded3680b0a4c1d19f25454e64eea183a80501b5cb97d694f3bbfb1808b5cb97d694f3bbfb18ea96\
             afaca9e6f7f63108020000000100009d8093d19c85a1b16e0100",
        ),
        (
            "in/c.bin",
            "9f5f7092dbf5b1bbdc523e8c5fac6983b183a80501b5cb97d694f3bbfb1807b5cb97d694f3bbfb18ea96\
             afaca9e6f7f631000000000000008987c2afd2898cae4a0100",
        ),
        (
            "in/d.jsonl.gz",
            "0f52e5bf12315b56e4427d20f8db64fdc183a80501b5cb97d694f3bbfb181cb5dd8bd894f3bbfb18eaba\
             97b0a9e6f7f6310801000000010100efa8b2b8c8b8c5400100",
        ),
    ];
    rig.stored = stored.map(|(name, bytes)| (name.into(), hex::decode(bytes).unwrap())).into();
    // The copy must not be older than the stored times, whatever this machine's clock says.
    let later = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_900_000_000);
    fs::File::open(rig.path("in/b.log.1")).unwrap().set_modified(later).unwrap();
    let haul = rig.run();
    let mut values = haul.values();
    values.sort_unstable();
    assert_eq!(values, ["four", "three", r#"{"id":"3","n":"c"}"#, r#"{"n":2}"#]);
    assert!(haul.scrap.is_empty() && rig.run().batch.is_empty());
}
