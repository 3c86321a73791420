//! Logs that are renamed, copied, emptied and packed.

use std::fs::File;
use std::ops::Range;

use super::*;

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|n| format!("event {n}\n")).collect()
}

#[derive(Clone, Copy, Debug)]
struct Scheme {
    copies: bool,
    /// The number from which copies are packed.
    packs_from: usize,
}

impl Rig {
    fn of_logs(glob: &str, watch: bool) -> Self {
        Self { globs: vec![glob.into()], watch, ..Self::new() }
    }

    fn log(&self, numbers: Range<usize>) {
        append(&self.path("app.log"), lines(numbers));
    }

    fn rename(&self, old: &str, new: &str) {
        fs::rename(self.path(old), self.path(new)).unwrap();
    }

    fn copy_and_empty(&self, copy: &str) {
        fs::copy(self.path("app.log"), self.path(copy)).unwrap();
        File::create(self.path("app.log")).unwrap();
    }

    /// Packs a file as `gzip` does, which keeps its time.
    fn pack(&self, name: &str) {
        let (plain, packed) = (self.path(name), self.path(&format!("{name}.gz")));
        fs::write(&packed, gzip(fs::read(&plain).unwrap())).unwrap();
        let time = plain.metadata().unwrap().modified().unwrap();
        File::open(packed).unwrap().set_modified(time).unwrap();
        fs::remove_file(plain).unwrap();
    }

    /// Rotates the log as `logrotate` does, and keeps four copies.
    fn rotate(&self, scheme: Scheme) {
        for packing in ["", ".gz"] {
            let name = |n: usize| format!("app.log.{n}{packing}");
            fs::remove_file(self.path(&name(4))).ok();
            for n in (1..4).rev().filter(|&n| self.path(&name(n)).exists()) {
                self.rename(&name(n), &name(n + 1));
            }
        }
        if scheme.copies {
            self.copy_and_empty("app.log.1");
        } else {
            self.rename("app.log", "app.log.1");
            self.log(0..0);
        }
        let due = format!("app.log.{}", scheme.packs_from);
        if self.path(&due).exists() {
            self.pack(&due);
        }
    }

    /// Reads all that there is to read.
    fn catch_up(&mut self) -> Haul {
        if self.watch { self.run_for(7) } else { self.run() }
    }

    /// Reads some of it.
    fn read_a_little(&mut self, polls: usize) -> Haul {
        let mut haul = Haul::default();
        for _ in 0..polls {
            self.now += 300;
            haul.add(self.poll().unwrap());
        }
        haul
    }
}

/// Waits until a file written now has a later time than those written so far.
fn await_later_file_time(rig: &Rig) {
    let time = || {
        fs::write(rig.path(".clock"), "x").unwrap();
        rig.path(".clock").metadata().unwrap().modified().unwrap()
    };
    let before = time();
    while time() == before {}
}

#[test]
fn each_line_comes_once_however_and_whenever_a_log_is_rotated() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let scheme =
            Scheme { copies: random.bool(), packs_from: random.choice([1, 2, 9]).unwrap() };
        let mut rig =
            Rig::of_logs(random.choice(["app.log", "*.log", "*"]).unwrap(), random.bool());
        rig.log(0..0);
        rig.catch_up();
        let (mut written, mut unseen_rotations, mut hauls) = (0, 0, Vec::new());
        let mut steps = Vec::new();
        for _ in 0..24 {
            let step = random.usize(..10);
            steps.push(step);
            match step {
                0..=2 => {
                    let count = random.usize(1..30);
                    await_later_file_time(&rig);
                    rig.log(written..written + count);
                    written += count;
                }
                3..=4 if unseen_rotations < 3 => {
                    await_later_file_time(&rig);
                    rig.rotate(scheme);
                    unseen_rotations += 1;
                }
                5..=7 => {
                    rig.limit = random.usize(1..20);
                    hauls.push(rig.read_a_little(random.usize(1..4)));
                }
                8 => rig.restart(),
                _ => {
                    // A run that is under way takes a file as it was when it was opened.
                    hauls.extend([rig.catch_up(), rig.catch_up()]);
                    unseen_rotations = 0;
                }
            }
        }
        hauls.extend([rig.catch_up(), rig.catch_up()]);
        let case =
            format!("seed {seed}: {scheme:?}, {:?}, watch {}, {steps:?}", rig.globs, rig.watch);
        let number = |line: &str| line["event ".len()..].parse().unwrap();
        let mut numbers: Vec<usize> = hauls.iter().flat_map(Haul::values).map(number).collect();
        numbers.sort_unstable();
        assert!(numbers.iter().copied().eq(0..written), "{case}: {numbers:?} of {written}");
        for haul in &hauls {
            assert!(haul.scrap.is_empty(), "{case}: {}", haul.scrap[0].error);
            assert!(haul.revisions().iter().all(Option::is_none), "{case}");
        }
        let mut ids: Vec<_> = hauls.iter().flat_map(|it| it.batch.iter()).map(|it| it.id).collect();
        ids.sort_unstable();
        ids.dedup();
        assert_eq!(ids.len(), written, "{case}");
    }
}

#[test]
fn the_rest_of_a_copy_comes_before_the_new_log_and_in_the_logs_format() {
    let mut rig = Rig::keyed("id").with("a.csv", "id,n\n1,a\n");
    rig.globs = vec!["*.csv".into()];
    rig.run();
    append(&rig.path("a.csv"), "2,b\n");
    rig.rename("a.csv", "a.csv-20260101");
    rig.pack("a.csv-20260101");
    await_later_file_time(&rig);
    rig.write("a.csv-20260102", "id,n\n3,c\n");
    rig.write("a.csv", "id,n\n4,d\n");
    let haul = rig.run();
    assert_eq!(haul.keys(), ["2", "3", "4"]);
    assert_eq!(haul.places(), ["a.csv-20260101.gz:3", "a.csv-20260102:2", "a.csv:2"]);
}

#[test]
fn a_log_emptied_in_mid_read_is_finished_from_its_copy() {
    let mut rig = Rig::of_logs("*.log", false);
    rig.log(0..60_000);
    rig.limit = 1_000;
    let first = rig.read_a_little(1);
    rig.copy_and_empty("app.log.1");
    rig.log(60_000..130_000);
    let rest = rig.run();
    assert!([first.values(), rest.values()].concat().into_iter().eq(lines(0..130_000).lines()));
    assert!(rest.scrap.is_empty());
}

#[test]
fn a_writer_that_keeps_a_renamed_log_open_is_followed() {
    let mut rig = Rig::of_logs("app.log", true);
    let mut writer = File::create(rig.path("app.log")).unwrap();
    writer.write_all(b"1\n").unwrap();
    assert_eq!(rig.catch_up().values(), ["1"]);
    rig.rename("app.log", "app.log.1");
    rig.catch_up();
    rig.restart();
    writer.write_all(b"2\n").unwrap();
    let haul = rig.catch_up();
    assert_eq!(haul.values(), ["2"]);
    assert_eq!(haul.unfinished, ["app.log", "app.log.1"]);
    drop(writer);
    let haul = rig.catch_up();
    assert!(haul.is_caught_up() && haul.unfinished.is_empty());
}

#[test]
fn the_nul_bytes_before_an_emptied_logs_text_are_skipped() {
    for name in ["app.log", "messages"] {
        let mut rig = Rig::of_logs(name, true);
        let mut writer = File::create(rig.path(name)).unwrap();
        for start in [0, 2_000, 4_000] {
            writer.write_all(lines(start..start + 1_000).as_bytes()).unwrap();
            let first = rig.catch_up();
            writer.write_all(lines(start + 1_000..start + 2_000).as_bytes()).unwrap();
            fs::copy(rig.path(name), rig.path(&format!("{name}.1"))).unwrap();
            File::create(rig.path(name)).unwrap();
            let rest = rig.catch_up();
            let values = [first.values(), rest.values()].concat();
            assert!(values.into_iter().eq(lines(start..start + 2_000).lines()), "{name} {start}");
        }
    }
}

#[test]
fn lines_read_between_the_copying_and_the_emptying_are_not_repeated() {
    let mut rig = Rig::of_logs("*", true);
    rig.log(0..20);
    assert_eq!(rig.catch_up().batch.len(), 20);
    fs::copy(rig.path("app.log"), rig.path("app.log.1")).unwrap();
    rig.log(20..22);
    assert_eq!(rig.catch_up().values(), ["event 20", "event 21"]);
    fs::write(rig.path("app.log"), "next\n").unwrap();
    assert_eq!(rig.catch_up().values(), ["next"]);
    rig.pack("app.log.1");
    let haul = rig.catch_up();
    assert!(haul.batch.is_empty() && haul.scrap.is_empty() && haul.is_caught_up());
}

#[test]
fn a_log_that_begins_as_the_last_did_is_read_from_its_start() {
    let mut rig = Rig::of_logs("app.log", false).with("app.log", "started\n");
    rig.run();
    await_later_file_time(&rig);
    append(&rig.path("app.log"), "1\n");
    rig.copy_and_empty("app.log.1");
    append(&rig.path("app.log"), "started\n2\n");
    assert_eq!(rig.run().values(), ["1", "started", "2"]);
}

#[test]
fn another_file_with_equal_content_is_read() {
    let mut rig = Rig::of_logs("*", false).with("app.log", "1\n");
    rig.run();
    rig.copy_and_empty("other.log");
    rig.write("app.log2", "1\n");
    assert_eq!(rig.run().places(), ["app.log2:1", "other.log:1"]);
}

#[test]
fn lines_that_are_gone_are_one_piece_of_scrap() {
    let mishaps: [fn(&Rig); 2] = [
        |rig| fs::remove_file(rig.path("app.log")).unwrap(),
        |rig| fs::write(rig.path("app.log"), "new\n").unwrap(),
    ];
    for (watch, mishap) in
        [false, true].into_iter().flat_map(|it| mishaps.map(|mishap| (it, mishap)))
    {
        let mut rig = Rig::of_logs("*.log", watch);
        rig.log(0..100);
        rig.limit = 10;
        while rig.read_a_little(1).batch.is_empty() {}
        rig.restart();
        mishap(&rig);
        let haul = rig.catch_up();
        assert_eq!(haul.reasons(), [Reason::Gone]);
        let message = haul.scrap[0].messages.get(0);
        assert_eq!((message.file, message.properties.get(KEYS_PROPERTY)), ("app.log", Some("{}")));
        rig.restart();
        assert!(rig.catch_up().scrap.is_empty());
    }
}

#[test]
fn a_log_packed_in_a_way_that_cannot_be_read_is_reported() {
    let mut rig = Rig::of_logs("*.log", false).with("app.log", "1\n");
    rig.run();
    await_later_file_time(&rig);
    rig.write("app.log.1.xz", b"\xfd7zXZ\0");
    rig.write("app.log", "3\n");
    let haul = rig.run();
    assert_eq!((haul.values(), haul.reasons()), (vec!["3"], vec![Reason::Gone]));
}
