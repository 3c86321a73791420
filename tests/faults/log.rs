//! The write-ahead log as real files: after a stop or a kill, and when it is lost, swapped or
//! damaged. `simulation::store` tears it.

use std::os::unix::fs::FileExt;

use millrace::engine::rows::{Rows, Table};
use millrace::store::{LogFault, OpenError, Snapshot, Store, WriteSet};

use super::json_lines;
use crate::support::traffic::assert_says;
use crate::support::{Folder, Running};

const COUNT: usize = 30;
const BLOCK: usize = 4096;

fn value(number: usize) -> String {
    format!("<{number}>")
}

fn put(host: &Running, numbers: std::ops::Range<usize>) {
    numbers.for_each(|number| _ = host.socket().post("/v1/queues/q/messages", value(number)));
}

/// A host whose latest puts are only in its log.
fn logging() -> (Folder, Running) {
    let folder = Folder::with_config("queues.q = {}");
    let host = folder.serve();
    put(&host, 0..COUNT);
    assert!(memchr::memmem::find(&folder.store_bytes(), value(COUNT - 1).as_bytes()).is_none());
    (folder, host)
}

fn killed() -> Folder {
    let (folder, host) = logging();
    host.kill();
    folder
}

fn assert_drains(folder: &Folder, data: &str, count: usize) {
    let drained = folder.line(&format!("queue drain q --data {data}")).ok();
    assert_eq!(drained.lines(), Vec::from_iter((0..count).map(value)));
}

/// Every command refuses the folder for this `cause`, and leaves it as it is.
#[track_caller]
fn assert_refused(folder: &Folder, cause: &str, fix: &str) {
    let before = (folder.store_bytes(), folder.log_bytes());
    for line in ["run", "queue size q", "store compact"] {
        let error = folder.line(line).exits(1).stderr;
        assert_says(&error, &format!("store.wal {cause}"));
        assert_says(&error, fix);
    }
    for line in ["store check", "store backup refused", "store export"] {
        assert_says(folder.line(line).exits(1).stderr, &format!("store.wal {cause}"));
    }
    assert!((folder.store_bytes(), folder.log_bytes()) == before);
}

/// The values that the export of a damaged store has, all of which it must mark.
fn salvaged(folder: &Folder) -> Vec<String> {
    let lines = json_lines(&folder.line("store export").exits(1).stdout);
    assert!(lines.iter().all(|line| line["uncertain"] == true));
    lines.iter().map(|line| line["value"].as_str().unwrap().to_owned()).collect()
}

/// Where the record is that first had this value.
fn record_of(log: &[u8], number: usize) -> usize {
    memchr::memmem::find(log, value(number).as_bytes()).unwrap()
}

#[test]
fn a_stopped_store_is_one_file_and_a_short_command_makes_no_log() {
    let (folder, host) = logging();
    host.stop().ok();
    assert!(folder.log_bytes().is_none());
    folder.write("copy/store.redb", folder.store_bytes());
    assert_drains(&folder, "copy", COUNT);

    let store = Store::open(&folder.path("short")).unwrap();
    let mut write_set = WriteSet::new(store.clone());
    for number in 0..4 {
        write_set.put(Table::Books.row(1, number), vec![1]);
        store.commit(&write_set.take()).unwrap();
    }
    assert_eq!(folder.names("short"), ["store.lock", "store.redb"]);
}

#[test]
fn checks_exports_backups_and_compaction_have_what_is_only_in_the_log() {
    let (folder, host) = logging();
    let export = folder.line("store export").ok().stdout;
    assert_eq!(export.lines().count(), COUNT);
    assert_eq!(folder.line("store check --json").ok().json()["messages"], COUNT);
    folder.line("store backup running").ok();
    host.kill();

    let before = (folder.store_bytes(), folder.log_bytes());
    assert_eq!(folder.line("store export").ok().stdout, export);
    assert_eq!(folder.line("store check --json").ok().json()["messages"], COUNT);
    folder.line("store backup killed").ok();
    assert!((folder.store_bytes(), folder.log_bytes()) == before);
    folder.line("store compact").ok();
    assert!(folder.log_bytes().is_none());
    ["running", "killed", "data"].iter().for_each(|data| assert_drains(&folder, data, COUNT));
}

#[test]
fn a_log_that_has_gone_round_many_times_gives_back_only_its_latest_commits() {
    let folder = Folder::with_config("queues.q = {}");
    let host = folder.serve();
    for number in 0..100 {
        host.socket().post("/v1/queues/other/messages", ".".repeat(100_000 - 500 * number));
        host.socket().post("/v1/queues/other/take", "");
        put(&host, number..number + 1);
    }
    host.kill();
    assert_eq!(folder.log_bytes().unwrap().len(), 2 << 20);
    assert_eq!(folder.line("queue size other").ok().stdout, "0\n");
    assert_drains(&folder, "data", 100);
}

#[test]
fn a_killed_hosts_store_is_refused_without_its_log() {
    let folder = killed();
    let log = folder.log_bytes().unwrap();
    std::fs::remove_file(folder.path("data/store.wal")).unwrap();
    assert_refused(&folder, "is missing", "put back store.redb and store.wal");
    assert_eq!(salvaged(&folder)[0], value(0));

    folder.write("data/store.wal", killed().log_bytes().unwrap());
    assert_refused(&folder, "is not the log that store.redb names", "restore a backup");
    folder.write("data/store.wal", log);
    assert_drains(&folder, "data", COUNT);
}

#[test]
fn a_backup_that_is_copied_over_a_killed_hosts_store_waits_for_the_log_to_go() {
    let (folder, host) = logging();
    folder.line("store backup before").ok();
    put(&host, COUNT..COUNT + 1);
    host.kill();
    std::fs::remove_file(folder.path("data/store.redb")).unwrap();
    assert_says(folder.line("run").exits(1).stderr, "delete store.wal");
    std::fs::copy(folder.path("before/store.redb"), folder.path("data/store.redb")).unwrap();
    assert_refused(&folder, "was left by another store.redb", "delete store.wal");
    std::fs::remove_file(folder.path("data/store.wal")).unwrap();
    assert_drains(&folder, "data", COUNT);
}

#[test]
fn files_that_were_copied_from_a_running_host_at_different_times_are_refused() {
    let (folder, host) = logging();
    let (early_store, early_log) = (folder.store_bytes(), folder.log_bytes().unwrap());
    put(&host, COUNT..COUNT + 1);
    host.socket().post("/v1/queues/large/messages", ".".repeat(1 << 20));
    put(&host, COUNT + 1..COUNT + 2);
    host.kill();
    let (store, log) = (folder.store_bytes(), folder.log_bytes().unwrap());

    folder.write("data/store.redb", early_store);
    assert_refused(&folder, "follows a commit that store.redb lacks", "put back");
    folder.write("data/store.redb", store);
    folder.write("data/store.wal", early_log);
    assert_refused(&folder, "lacks a commit that store.redb has", "put back");
    folder.write("data/store.wal", log);
    assert_drains(&folder, "data", COUNT + 2);
}

#[test]
fn damage_in_the_middle_of_the_log_is_refused_and_the_export_reads_past_it() {
    let folder = killed();
    let mut log = folder.log_bytes().unwrap();
    let at = record_of(&log, COUNT - 5);
    log[at] ^= 1;
    folder.write("data/store.wal", log);
    assert_refused(&folder, "is damaged: its commit", "host store export");
    assert_eq!(salvaged(&folder), Vec::from_iter((0..COUNT).map(value)));
}

#[test]
fn no_flipped_bit_or_cut_loses_more_than_the_last_commit_unseen() {
    let (folder, mut random) = (killed(), fastrand::Rng::with_seed(3));
    let (data, store, log) =
        (folder.path("data"), folder.store_bytes(), folder.log_bytes().unwrap());
    let last = record_of(&log, COUNT - 1) / BLOCK;
    let open = |log: &[u8]| {
        folder.write("data/store.redb", &store);
        folder.write("data/store.wal", log);
        let report = Snapshot::of_folder(&data).unwrap().check().unwrap();
        let fault = match Store::open(&data) {
            Ok(_) => None,
            Err(OpenError::Log { fault, .. }) => Some(fault),
            Err(error) => panic!("{error}"),
        };
        assert_eq!(fault.is_none(), report.damage.is_empty(), "{report:?}");
        (fault, report.messages as usize)
    };
    for block in 0..=last + 1 {
        let mut damaged = log.clone();
        damaged[block * BLOCK + random.usize(..56)] ^= 1 << random.u8(..8);
        match open(&damaged) {
            (Some(LogFault::Header), COUNT) => assert_eq!(block, 0),
            (Some(LogFault::Unreadable(_)), COUNT) => assert!((1..last).contains(&block)),
            (None, count) if block >= last => assert_eq!(count, COUNT - usize::from(block == last)),
            outcome => panic!("block {block}: {outcome:?}"),
        }
    }
    for len in [0, 10, BLOCK, last * BLOCK, log.len() - 1] {
        assert!(open(&log[..len]).0.is_some(), "a log of {len} bytes");
    }
}

#[test]
fn a_check_finds_damage_to_the_log_of_a_running_host_which_a_compaction_mends() {
    let (folder, host) = logging();
    let (path, log) = (folder.path("data/store.wal"), folder.log_bytes().unwrap());
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(b"?", record_of(&log, COUNT - 1) as u64).unwrap();
    assert_says(folder.line("store check").exits(1).stderr, "store.wal is damaged");
    std::fs::remove_file(path).unwrap();
    assert_says(folder.line("store check").exits(1).stderr, "store.wal is missing");
    folder.line("store compact").ok();
    folder.line("store check").ok();
    host.kill();
    assert_drains(&folder, "data", COUNT);
}

#[test]
fn a_host_that_cannot_make_its_log_goes_on_without_one() {
    let folder = Folder::with_config("queues.q = {}");
    let host = folder.serve();
    std::fs::create_dir(folder.path("data/store.wal")).unwrap();
    put(&host, 0..COUNT);
    host.kill();
    std::fs::remove_dir(folder.path("data/store.wal")).unwrap();
    assert_drains(&folder, "data", COUNT);
}
