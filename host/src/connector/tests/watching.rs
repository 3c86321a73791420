//! Writers, files that are set aside, and long lists of files.

use std::fs::File;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn it_has_caught_up_only_when_every_file_has_settled_and_been_read() {
    let mut rig = Rig::watching();
    let (start, haul) = (rig.now, rig.run());
    assert!(haul.is_caught_up());
    assert_eq!(haul.read_up_to, Some(start));
    rig.write("a.txt", "1\n2");
    let haul = rig.run_after(250);
    assert!(!haul.is_caught_up() && haul.batch.is_empty());
    assert_eq!(haul.read_up_to, Some(start));
    let haul = rig.run_for(2);
    assert!(haul.is_caught_up() && haul.unfinished.is_empty());
    assert_eq!((haul.values(), haul.read_up_to), (vec!["1", "2"], Some(rig.now)));
}

#[test]
fn a_file_is_finished_only_when_its_writer_has_closed_it() {
    let mut rig = Rig::watching();
    let [mut text, mut image] =
        ["a.txt", "b.bin"].map(|name| File::create(rig.path(name)).unwrap());
    text.write_all(b"1\n2").unwrap();
    image.write_all(b"\0a").unwrap();
    for values in [&["1"][..], &[]] {
        let haul = rig.run_for(30);
        assert!(!haul.is_caught_up());
        assert_eq!((&haul.values()[..], &haul.unfinished[..]), (values, &["a.txt".to_owned()][..]));
        rig.restart();
    }
    text.write_all(b"3").unwrap();
    image.write_all(b"b").unwrap();
    drop((text, image));
    let haul = rig.run_for(2);
    assert!(haul.is_caught_up() && haul.unfinished.is_empty());
    assert_eq!(haul.values(), ["23", "\0ab"]);
}

#[test]
fn an_open_log_gives_each_line_in_the_next_round_and_holds_no_deadline() {
    let mut rig = Rig::watching();
    let mut log = File::create(rig.path("a.log")).unwrap();
    rig.run_for(2);
    for line in ["1", "2"] {
        writeln!(log, "{line}").unwrap();
        assert_eq!(rig.run_after(250).values(), [line]);
        assert_eq!(rig.run_for(3).read_up_to, Some(rig.now));
    }
    let before = rig.now;
    write!(log, "half").unwrap();
    assert_eq!(rig.run_for(9).read_up_to, Some(before));
    let haul = rig.run_for(2);
    assert_eq!((haul.batch.len(), haul.read_up_to), (0, Some(rig.now)));
}

#[test]
fn files_are_finished_while_others_keep_coming() {
    let mut rig = Rig::watching();
    for n in 0..10 {
        rig.write(&format!("{n}.txt"), "line\n");
        let haul = rig.run_after(700);
        assert!(!haul.is_caught_up() && haul.unfinished.is_empty());
        assert_eq!(haul.batch.len(), usize::from(n >= 2));
    }
}

#[test]
fn a_file_that_is_saved_again_in_place_is_not_read_again() {
    let mut rig = Rig::watching().with("a.txt", "1\n2\n");
    rig.run_for(2);
    let mut file = File::create(rig.path("a.txt")).unwrap();
    assert!(rig.run_for(2).batch.is_empty());
    file.write_all(b"1\n2\n3\n").unwrap();
    let haul = rig.run_for(2);
    assert_eq!((haul.values(), haul.revisions()), (vec!["3"], vec![None]));
}

#[test]
fn a_busy_log_that_is_emptied_without_a_copy_is_read_anew() {
    let mut rig = Rig::watching().with("a.log", "old\n");
    rig.run_for(2);
    let (mut log, mut count) = (File::create(rig.path("a.log")).unwrap(), 0);
    for _ in 0..30 {
        writeln!(log, "new").unwrap();
        count += rig.run_after(250).batch.len();
    }
    assert_eq!(count, 30);
}

fn with_bad_file() -> Rig {
    let rig = Rig { watch: true, ..Rig::keyed("id") };
    rig.with("a.csv", "other,n\n1,2\n").with("b.csv", "id,n\n2,3\n")
}

#[test]
fn a_bad_file_is_set_aside_once_for_each_start_and_the_others_go_on() {
    let mut rig = with_bad_file();
    for keys in [&["2"][..], &[]] {
        let haul = rig.run_for(30);
        assert_eq!((&haul.keys()[..], haul.reasons()), (keys, vec![Reason::Unreadable]));
        let message = haul.scrap[0].messages.get(0);
        assert_eq!((message.file, message.key, message.value), ("a.csv", "", &b""[..]));
        assert_mentions(&haul.scrap[0].error, &["a.csv", "set `key`"]);
        assert!(!haul.is_caught_up() && haul.mended.is_empty());
        assert_eq!((haul.unfinished, haul.read_up_to), (vec!["a.csv".to_owned()], Some(rig.now)));
        rig.restart();
    }
}

#[test]
fn a_file_that_is_set_aside_is_mended_by_a_change_to_it_or_to_the_settings() {
    type Cure = fn(&mut Rig);
    let cures: [(Cure, &[&str]); 4] = [
        (|rig| rig.write("a.csv", "id,n\n1,2\n"), &["1"]),
        (|rig| fs::remove_file(rig.path("a.csv")).unwrap(), &[]),
        (|rig| fs::rename(rig.path("a.csv"), rig.path("a.csv.bad")).unwrap(), &[]),
        (|rig| (rig.naming.key, rig.source) = (Some(FieldPath::new("n")), None), &["2"]),
    ];
    for (restarts, (cure, keys)) in
        [false, true].into_iter().flat_map(|it| cures.map(|cure| (it, cure)))
    {
        let mut rig = Rig { globs: vec!["*.csv".into()], ..with_bad_file() };
        rig.run_for(2);
        if restarts {
            rig.restart();
        }
        cure(&mut rig);
        let haul = rig.run_for(3);
        assert_eq!((&haul.keys()[..], &haul.mended[..]), (keys, &["a.csv".to_owned()][..]));
        assert!(haul.is_caught_up() && haul.scrap.is_empty() && haul.unfinished.is_empty());
    }
}

#[test]
fn a_file_that_cannot_be_opened_is_set_aside() {
    let mut rig = Rig::watching().with("b.txt", "2\n");
    std::os::unix::fs::symlink("a.txt", rig.path("a.txt")).unwrap();
    let haul = rig.run_for(30);
    assert_eq!((haul.values(), haul.reasons()), (vec!["2"], vec![Reason::Unreadable]));
    rig.write("a.txt", "1\n");
    let haul = rig.run_for(3);
    assert_eq!((haul.values(), &haul.mended[..]), (vec!["1"], &["a.txt".to_owned()][..]));
}

#[test]
fn changes_among_many_files_are_found() {
    let mut rig = Rig::watching();
    for n in 0..1_100 {
        fs::write(rig.path(&format!("{n}.log")), "old\n").unwrap();
    }
    assert_eq!(rig.run_for(2).batch.len(), 1_100);
    let elsewhere = Rig::new().with("target.log", "linked\n");
    type Change<'a> = &'a dyn Fn(&Rig);
    let changes: [(Change, &str); 6] = [
        (&|rig| rig.write("new.log", "new\n"), "new"),
        (&|rig| append(&rig.path("7.log"), "more\n"), "more"),
        (&|rig| rig.write("deep/er/a.log", "deep\n"), "deep"),
        (&|rig| append(&rig.path("deep/er/a.log"), "deeper\n"), "deeper"),
        (
            &|rig| std::os::unix::fs::symlink(elsewhere.path("target.log"), rig.path("l")).unwrap(),
            "linked",
        ),
        (&|_| append(&elsewhere.path("target.log"), "unnotified\n"), "unnotified"),
    ];
    for (change, line) in changes {
        change(&rig);
        let given_up = Instant::now() + Duration::from_secs(60);
        let haul = std::iter::repeat_with(|| rig.run_for(1))
            .find(|haul| !haul.batch.is_empty() || Instant::now() > given_up);
        assert_eq!(haul.unwrap().values(), [line]);
    }
}

#[test]
fn a_file_that_is_edited_after_a_dated_backup_is_a_new_version_and_no_rotation() {
    for (next, is_revised) in [("id,n\n1,a\n2,B\n", true), ("id,n\n3,c\n", false)] {
        let mut rig = Rig::watching().with("a.csv", "id,n\n1,a\n2,b\n");
        rig.globs = vec!["*.csv".into()];
        rig.run_for(2);
        std::fs::copy(rig.path("a.csv"), rig.path("a.csv.20300101")).unwrap();
        std::fs::write(rig.path("a.csv"), next).unwrap();
        assert_eq!(rig.run_for(3).revisions()[0].is_some(), is_revised, "{next}");
    }
}

#[test]
fn each_source_of_a_folder_ends_its_quiet_at_any_change_there() {
    let rig = Rig::watching();
    let path = |name| rig.path(name);
    fs::create_dir(path("in")).unwrap();
    std::os::unix::fs::symlink("in", path("link")).unwrap();
    let source = |glob: &str| {
        let (base, Rig { reading, naming, own, .. }) = (rig.folder.path(), &rig);
        let source =
            FileSource::new("in", base, &[glob.into()], reading, naming, true, own.clone());
        source.unwrap().among(1000)
    };
    let quiet = |source: &mut FileSource| source.poll(Poll { now: 0, limit: 10 }).unwrap().quiet;
    let mut sources = ["in/*.csv", "in/*.txt", "link/*.csv"].map(source);
    let (mut gone, mut of_parent) = (source("in/*.xml"), source("*.csv"));
    assert!(quiet(&mut gone).is_some() && quiet(&mut of_parent).is_some());
    let mut after = |change: &mut dyn FnMut()| {
        let all = sources.each_mut().map(|source| quiet(source).unwrap());
        change();
        let given_up = Instant::now() + Duration::from_secs(60);
        while !all.iter().all(|it| it.has_news.load(std::sync::atomic::Ordering::Relaxed)) {
            assert!(Instant::now() < given_up, "a source has not been notified");
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    after(&mut || fs::create_dir(path("in/a")).unwrap());
    drop(gone);
    after(&mut || fs::create_dir(path("in/b")).unwrap());
    after(&mut || {
        fs::rename(path("in"), path("away")).unwrap();
        fs::rename(path("away"), path("in")).unwrap();
    });
    after(&mut || fs::create_dir(path("in/c")).unwrap());
    after(&mut || fs::write(path("in/a.csv"), "id\n1\n").unwrap());
}
