//! The sample systemd unit.

use std::process::Command;

use crate::support::process::installed;
use crate::support::{Folder, root};

/// The unit, with its binary and folders moved to where a test has them.
fn unit(folder: &Folder) -> String {
    let unit = std::fs::read_to_string(root().join("docs/examples/millrace.service")).unwrap();
    unit.replace("/usr/local/bin/host", env!("CARGO_BIN_EXE_host"))
        .replace("/etc/millrace", folder.root().to_str().unwrap())
        .replace("/var/lib/millrace", folder.path("state").to_str().unwrap())
}

#[test]
fn its_commands_start_reload_and_stop_a_host() {
    let folder = Folder::with_config("[queues.first]");
    let unit = unit(&folder);
    let setting = |key| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let arguments = |key| Vec::from_iter(setting(key).split(' ').skip(1));

    let host = folder.spawn(&arguments("ExecStart=")).serving();
    folder.configure("[queues.first]\n[queues.second]");
    let reloaded = folder.run(&arguments("ExecReload=")).ok();
    assert!((reloaded.stdout + &reloaded.stderr).contains("second"));
    folder.configure("[queues.first]\nto = 'nowhere'");
    folder.run(&arguments("ExecReload=")).exits(2);
    host.stop().ok();
    assert!(folder.path("state/store.redb").exists() && !folder.path("data").exists());
}

#[test]
fn it_restarts_a_host_whose_database_was_not_yet_there() {
    let folder = Folder::with_config("sinks.db = { sql = 'sqlite:shop.db', table = 't' }");
    let unit = unit(&folder);
    let setting = |key| unit.lines().find_map(|line| line.strip_prefix(key));
    let arguments = Vec::from_iter(setting("ExecStart=").unwrap().split(' ').skip(1));
    assert_ne!(folder.run(&arguments).code, Some(0));
    let rules =
        ["Restart=", "StartLimitIntervalSec=", "RestartPreventExitStatus=", "SuccessExitStatus="];
    assert_eq!(rules.map(setting), [Some("on-failure"), Some("0"), None, None]);

    let database = rusqlite::Connection::open(folder.path("shop.db")).unwrap();
    database.execute_batch("CREATE TABLE t (n integer)").unwrap();
    folder.spawn(&arguments).serving().stop().ok();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_it() {
    let programs = installed("debian-install", &["systemd", "systemd"]);

    let folder = Folder::with_config("");
    folder.write("millrace.service", unit(&folder));
    let mut verify = Command::new(programs.join("systemd-analyze"));
    // The units that it refers to are the package's, as the machine may have none.
    let units =
        ["lib", "usr/lib"].map(|it| format!("{}/../root/{it}/systemd/system", programs.display()));
    verify.env("SYSTEMD_UNIT_PATH", units.join(":") + ":");
    let output = verify.arg("verify").arg(folder.path("millrace.service")).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
