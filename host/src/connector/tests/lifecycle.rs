//! Files that are moved or deleted once they have been read, or have failed.

use super::*;
use crate::connector::file::lifecycle::{Disposal, HIDDEN_PREFIX};

impl Rig {
    /// Reads `in`, and moves its files to `done` and `error`.
    fn dropping(mut self) -> Self {
        let [done, failed] = ["done", "error"].map(|it| Some(Disposal::Move(self.path(it))));
        (self.globs, self.disposals) = (vec!["in/**/*".to_owned()], Disposals { done, failed });
        self
    }

    fn deleting(mut self) -> Self {
        self.globs = vec!["in/**/*".to_owned()];
        self.disposals = Disposals { done: Some(Disposal::Delete), failed: None };
        self
    }

    /// Polls until a claim is stored, and returns the path that its file is to be hidden at.
    fn claim(&mut self) -> PathBuf {
        while !self.poll().unwrap().awaits_ack {}
        let name = self.stored.keys().find(|name| name.contains(HIDDEN_PREFIX)).unwrap();
        self.path("in").join(name.rsplit('/').next().unwrap())
    }

    #[track_caller]
    fn assert_has(&self, files: &[(&str, &str)]) {
        assert_tree(self.folder.path(), files);
    }
}

#[test]
fn a_watched_file_is_moved_after_ten_quiet_seconds_and_not_while_it_is_open() {
    let mut rig = Rig::watching().dropping().with("in/may/a.txt", "1\n");
    let haul = rig.run_for(8);
    assert_eq!(haul.batch.get(0).properties.get("file.name"), Some("a.txt"));
    append(&rig.path("in/may/a.txt"), "2\n");
    assert_eq!(rig.run_for(8).values(), ["2"]);
    let writer = fs::OpenOptions::new().append(true).open(rig.path("in/may/a.txt")).unwrap();
    assert!(rig.run_for(30).is_caught_up());
    rig.assert_has(&[("in/may/a.txt", "1\n2\n")]);
    drop(writer);
    let haul = rig.run_for(11);
    assert!(haul.is_caught_up() && haul.batch.is_empty() && haul.scrap.is_empty());
    rig.assert_has(&[("done/may/a.txt", "1\n2\n")]);
    assert_eq!(Vec::from_iter(rig.stored.keys()), ["."]);
}

#[test]
fn nothing_is_taken_before_its_claim_is_on_disk() {
    let mut rig = Rig::new().deleting().with("in/a.txt", "1\n");
    while !rig.fetch().unwrap().awaits_ack {}
    for _ in 0..3 {
        assert!(matches!(rig.fetch().unwrap().progress, Progress::Paused(_)));
    }
    rig.restart();
    rig.assert_has(&[("in/a.txt", "1\n")]);
    assert_eq!(rig.run().values(), ["1"]);
    rig.assert_has(&[]);
}

#[test]
fn a_crash_that_loses_any_page_gives_each_line_and_each_failure_once() {
    for lost in 0..12 {
        let mut rig = Rig::keyed("id").dropping().with("in/a.csv", "id\n1\n2\n");
        rig.write("in/b.csv", "other\nx\n");
        rig.limit = 1;
        let mut haul = Haul::default();
        for number in 0.. {
            if number == lost {
                rig.fetch().unwrap();
                rig.restart();
            }
            haul.add(rig.poll().unwrap());
            if haul.progress == Progress::Ended {
                break;
            }
        }
        assert_eq!((haul.keys(), haul.reasons()), (vec!["1", "2"], vec![Reason::Gone]), "{lost}");
        assert_mentions(&haul.scrap[0].error, &["in/b.csv", "`failed`", "no column `id`"]);
        rig.assert_has(&[("done/a.csv", "id\n1\n2\n"), ("error/b.csv", "other\nx\n")]);
    }
}

#[test]
fn a_new_file_under_the_name_is_read_though_it_is_equal_and_replaces_no_other() {
    for crashes in [false, true] {
        let mut rig = Rig::new().dropping().with("in/a.txt.gz", gzip("1\n"));
        rig.claim();
        if crashes {
            rig.fetch().unwrap();
            rig.restart();
        } else {
            rig.run();
        }
        for seconds in [1, 2] {
            rig.write("in/a.txt.gz", gzip("1\n"));
            let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
            fs::File::open(rig.path("in/a.txt.gz")).unwrap().set_modified(time).unwrap();
            assert_eq!(rig.run().revisions(), [None]);
        }
        let names = Vec::from_iter(tree(&rig.path("done")).into_iter().map(|(name, _)| name));
        assert_eq!(names, ["a.txt.gz", "a~19700101T001640Z-2.txt.gz", "a~19700101T001640Z.txt.gz"]);
    }
}

#[test]
fn what_is_written_as_a_file_is_taken_is_read_before_it_goes() {
    for (is_hidden, is_name_taken) in [(false, false), (true, false), (true, true)] {
        let mut rig = Rig::watching().deleting().with("in/a.txt", "1\n");
        assert_eq!(rig.run_for(9).values(), ["1"]);
        rig.now += 3_000;
        let hidden = rig.claim();
        let mut writer = fs::OpenOptions::new().append(true).open(rig.path("in/a.txt")).unwrap();
        if is_hidden {
            fs::rename(rig.path("in/a.txt"), hidden).unwrap();
            rig.restart();
        }
        if is_name_taken {
            rig.write("in/a.txt", "new\n");
        }
        let mut haul = rig.run_for(2);
        writer.write_all(b"2\n").unwrap();
        drop(writer);
        let later = rig.run_for(45);
        haul.batch.extend(later.batch.iter());
        assert_eq!(haul.values(), if is_name_taken { &["new", "2"][..] } else { &["2"] });
        assert_eq!((haul.reasons(), later.reasons()), (vec![], vec![]));
        rig.assert_has(&[]);
    }
}

#[test]
fn a_crash_between_a_copy_and_the_removal_leaves_one_file() {
    let mut rig = Rig::new().dropping().with("in/a.txt", "1\n");
    let hidden = rig.claim();
    fs::rename(rig.path("in/a.txt"), &hidden).unwrap();
    rig.write("done/a.txt", "1\n");
    let time = hidden.metadata().unwrap().modified().unwrap();
    fs::File::open(rig.path("done/a.txt")).unwrap().set_modified(time).unwrap();
    rig.restart();
    assert!(rig.run().batch.is_empty());
    rig.assert_has(&[("done/a.txt", "1\n")]);
}

#[test]
fn a_hidden_file_gets_its_name_back_when_the_config_no_longer_takes_it() {
    let mut rig = Rig::new().deleting().with("in/a.txt", "1\n");
    fs::rename(rig.path("in/a.txt"), rig.claim()).unwrap();
    (rig.disposals, rig.source) = Default::default();
    assert!(rig.run().batch.is_empty());
    rig.assert_has(&[("in/a.txt", "1\n")]);
}

#[test]
fn a_file_is_copied_to_another_file_system_and_so_is_what_a_link_leads_to() {
    let other = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut rig = Rig::new().dropping().with("in/a.txt", "1\n").with("kept.txt", "2\n");
    let device = |path: &Path| std::os::unix::fs::MetadataExt::dev(&path.metadata().unwrap());
    assert_ne!(device(other.path()), device(rig.folder.path()));
    std::os::unix::fs::symlink("../kept.txt", rig.path("in/b.txt")).unwrap();
    rig.disposals.done = Some(Disposal::Move(other.path().to_owned()));
    assert_eq!(rig.run().values(), ["1", "2"]);
    rig.assert_has(&[("kept.txt", "2\n")]);
    assert_eq!(fs::read_dir(rig.path("in")).unwrap().count(), 0);
    assert_tree(other.path(), &[("a.txt", "1\n"), ("b.txt", "2\n")]);
}

#[test]
fn a_destination_that_is_blocked_leaves_the_file_until_it_is_free() {
    let mut rig = Rig::new().dropping().with("in/a.txt", "1\n").with("done", "");
    assert_mentions(&rig.error(), &["cannot move in/a.txt", "done is a file, and not a folder"]);
    rig.watch = true;
    assert!(rig.run_for(15).batch.is_empty());
    rig.assert_has(&[("done", ""), ("in/a.txt", "1\n")]);
    fs::remove_file(rig.path("done")).unwrap();
    assert!(rig.run_for(11).batch.is_empty());
    rig.assert_has(&[("done/a.txt", "1\n")]);
}

#[test]
fn a_failed_file_that_is_mended_and_put_back_goes_on_from_its_fault() {
    let text = |price| format!("id;price\n1;2\n2;3\n3;{price}\n4;5\n");
    let mut rig = Rig { watch: true, ..Rig::keyed("id") }.dropping().with("in/a.csv", text("2,5"));
    let haul = rig.run_for(13);
    assert_eq!(
        (haul.keys(), haul.reasons()),
        (vec!["1", "2"], vec![Reason::Unreadable, Reason::Gone])
    );
    assert!(haul.is_caught_up() && haul.mended == ["in/a.csv"]);
    rig.assert_has(&[("error/a.csv", &text("2,5"))]);
    rig.restart();
    assert!(rig.run_for(5).is_caught_up());

    fs::remove_file(rig.path("error/a.csv")).unwrap();
    rig.write("in/a.csv", text("2.5"));
    let haul = rig.run_for(13);
    assert_eq!((haul.keys(), haul.reasons()), (vec!["3", "4"], vec![]));
    rig.assert_has(&[("done/a.csv", &text("2.5"))]);
}

#[test]
fn another_file_under_the_name_of_a_failed_one_is_read_whole() {
    let mut rig = Rig::keyed("id").dropping().with("in/a.csv", "id;price\n1;2\n2;3\n3;2,5\n");
    rig.run();
    rig.write("in/a.csv", "id;price\n7;2\n8;3\n9;4\n");
    let haul = rig.run();
    assert_eq!((haul.keys(), haul.reasons()), (vec!["7", "8", "9"], vec![]));
}

#[test]
fn a_file_whose_scrap_lacks_some_of_it_is_never_deleted() {
    let mut rig = Rig::new().deleting().with("in/bad-row.jsonl", "{\n{}\n");
    rig.write("in/torn.txt.gz", &gzip("1\n2\n")[..15]);
    rig.write("in/large.bin", "\0");
    let large = fs::OpenOptions::new().write(true).open(rig.path("in/large.bin")).unwrap();
    large.set_len(crate::message::MAX_MESSAGE_BYTES as u64 + 1).unwrap();
    drop(large);
    assert_eq!(rig.run().scrap.len(), 3);
    assert!(rig.run().scrap.is_empty());
    let count = |rig: &Rig, folder| fs::read_dir(rig.path(folder)).unwrap().count();
    assert!(count(&rig, "in") == 2 && !rig.path("in/bad-row.jsonl").exists());
    rig.disposals.failed = Some(Disposal::Move(rig.path("error")));
    assert!(rig.run().scrap.is_empty());
    assert_eq!((count(&rig, "in"), count(&rig, "error")), (0, 2));
}
