//! A store that is cut short or has bytes flipped either opens whole or has the damage named, and
//! an export saves what is readable.

use std::collections::BTreeSet;

use millrace::store::{OpenError, Report, Snapshot, Store};
use serde_json::Value;

use super::json_lines;
use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

const CONFIG: &str = "conveyors.all.ready = { count = 1000 }";
/// How many messages wait in the queue, and how many parts in open builds.
const EACH: usize = 120;

fn value(kind: &str, number: usize) -> String {
    format!("<{kind} {number}>{}", ".".repeat(1500))
}

/// The store's file and its log, after a clean stop and after a crash.
fn stores() -> [(Vec<u8>, Option<Vec<u8>>); 2] {
    let mut host = Simulation::new(CONFIG);
    put(&mut host, "q", (0..25).map(|number| value("taken", number)));
    for round in 0..EACH / 10 {
        if round == EACH / 10 - 2 {
            // It is too large for the log, so the rounds so far go to redb with it.
            put(&mut host, "large", [".".repeat(200_000)]);
            drain(&mut host, "large");
        }
        let values = |kind| (0..10).map(move |index| value(kind, 10 * round + index));
        put(&mut host, "q", values("queued"));
        let parts = values("part").map(|value| (round.to_string(), value));
        ask(&mut host, |it| it.conveyor("all").unwrap().part().place_all(parts).applied());
    }
    ask(&mut host, |it| it.queue("q").take_many(25));
    put(&mut host, "last", ["last"]);
    let crashed = (host.folder.store_bytes(), host.folder.log_bytes());
    assert!(crashed.1.is_some());
    let folder = { host }.folder;
    [(folder.store_bytes(), folder.log_bytes()), crashed]
}

struct Aftermath {
    opens: bool,
    report: Report,
    /// The messages and parts that the export has, of those that were not finished.
    saved: BTreeSet<String>,
}

/// Checks all that must hold of any damage.
fn aftermath(folder: &Folder, bytes: &[u8], log: &Option<Vec<u8>>, what: &str) -> Aftermath {
    folder.write("data/store.redb", bytes);
    log.iter().for_each(|log| folder.write("data/store.wal", log));
    let mut export = Vec::new();
    let report = Snapshot::of_folder(&folder.path("data")).unwrap().export(&mut export).unwrap();
    let mut saved = BTreeSet::new();
    for line in json_lines(&text(&export)) {
        let value = line["value"].as_str().unwrap();
        if value.starts_with("<taken") {
            assert_eq!(line["uncertain"], Value::Bool(true), "{what}");
        } else if value.starts_with('<') {
            saved.insert(value.to_owned());
        }
    }
    let is_stored = |it: &String| {
        let (kind, number) = it[1..it.find('>').unwrap()].split_once(' ').unwrap();
        *it == value(kind, number.parse().unwrap())
    };
    assert!(saved.iter().all(is_stored), "{what}");
    let opens = match Store::open(&folder.path("data")) {
        Ok(_) => true,
        Err(OpenError::Damaged { .. } | OpenError::Log { .. }) => false,
        Err(error) => panic!("{what}: {error}"),
    };
    assert_eq!(opens, report.damage.is_empty(), "{what}: {report:?}");
    assert!(if opens { saved.len() == 2 * EACH } else { folder.store_bytes() == bytes }, "{what}");
    Aftermath { opens, report, saved }
}

#[test]
fn a_flipped_byte_costs_at_most_the_row_that_it_is_in() {
    let (folder, mut random) = (Folder::with_config(CONFIG), fastrand::Rng::with_seed(8));
    for (sound, log) in stores() {
        assert!(aftermath(&folder, &sound, &log, "no damage").opens);
        // A page's head says where all else in it is.
        let heads = (0..sound.len()).step_by(4096).filter(|&at| matches!(sound[at], 1 | 2));
        let mut places = Vec::from_iter(heads.map(|at| at + random.usize(..32)));
        places.extend((0..32).chain((64..320).step_by(24)));
        places.extend((0..30).map(|_| random.usize(..sound.len())));
        let mut refused = 0;
        for at in places {
            let mut bytes = sound.clone();
            bytes[at] ^= 1 << random.u8(..8);
            let Aftermath { opens, saved, .. } =
                aftermath(&folder, &bytes, &log, &format!("byte {at}"));
            assert!(saved.len() >= 2 * EACH - 40, "byte {at} has cost all but {}", saved.len());
            refused += usize::from(!opens);
        }
        assert!(refused > 20, "{refused}");
    }
}

#[test]
fn a_store_that_is_cut_short_gives_up_what_is_before_the_cut() {
    let folder = Folder::with_config(CONFIG);
    for (sound, log) in stores() {
        let used = sound.iter().rposition(|&byte| byte != 0).unwrap();
        let cuts = [0, 1, 319, 4096].into_iter().chain((1..=16).map(|step| used * step / 16));
        let mut most = 0;
        for len in cuts.chain([sound.len() - 1]) {
            let Aftermath { saved, report, .. } =
                aftermath(&folder, &sound[..len], &log, &format!("{len} bytes"));
            assert!(saved.len() >= most, "{len} bytes: {report:?}");
            most = saved.len();
        }
        assert_eq!(most, 2 * EACH);
    }
}

#[test]
fn every_command_names_the_damage_and_the_export_says_what_is_lost() {
    let (folder, [(mut bytes, _), _]) = (Folder::with_config(CONFIG), stores());
    for at in Vec::from_iter(memchr::memmem::find_iter(&bytes, "<queued 55>")) {
        bytes[at] ^= 1;
    }
    folder.write("data/store.redb", &bytes);
    for line in ["run", "queue drain q", "store compact", "store check", "store backup copy"] {
        let error = folder.line(line).exits(1).stderr;
        assert_says(&error, "is damaged");
        assert_says(&error, "host store export");
    }
    assert!(folder.store_bytes() == bytes && !folder.path("copy/store.redb").exists());
    let export = folder.line("store export").exits(1);
    assert_says(&export.stderr, "`q` has lost some or all of the segment");
    assert_eq!(export.lines().len(), 2 * EACH + 1 - 10);
}

#[test]
fn a_check_finds_damage_under_a_running_host() {
    use std::os::unix::fs::FileExt;

    let (folder, [(bytes, _), _]) = (Folder::with_config(CONFIG), stores());
    folder.write("data/store.redb", &bytes);
    let _host = folder.serve();
    folder.line("store check").ok();
    let export = folder.line("store export").ok().stdout;
    let file = std::fs::File::options().write(true).open(folder.path("data/store.redb")).unwrap();
    for at in memchr::memmem::find_iter(&bytes, "<part 55>") {
        file.write_all_at(b"?", at as u64).unwrap();
    }
    assert_says(folder.line("store check").exits(1).stderr, "the page at byte");

    // The host still has the sound page in its cache.
    folder.line("store backup copy").ok();
    assert_eq!(folder.line("store export --data copy").ok().stdout, export);
}

#[test]
fn a_running_host_makes_no_backup_that_lacks_a_row_and_exports_the_rest() {
    use std::os::unix::fs::FileExt;

    // The queue is larger than the host's cache, so its first message is read from the file.
    let folder = Folder::with_config("queues.q = {}");
    let host = folder.serve();
    for number in 0..40 {
        let value = format!("<queued {number}>{}", ".".repeat(1 << 20));
        host.socket().post("/v1/queues/q/messages", value);
    }
    let file = std::fs::File::options().write(true).open(folder.path("data/store.redb")).unwrap();
    for at in memchr::memmem::find_iter(&folder.store_bytes(), "<queued 0>") {
        file.write_all_at(b"?", at as u64).unwrap();
    }
    assert_says(folder.line("store backup copy").exits(1).stderr, "is damaged");
    assert!(!folder.path("copy/store.redb").exists());
    assert_eq!(folder.line("store export").exits(1).lines().len(), 39);
}
