//! Builds whose parts come from files that are still written, or are written again.

use std::io::Write;

use millrace::message::Reason;

use super::rig::*;
use crate::support::Folder;

const INVOICES: &str = "builder = 'invoice'\nkey = 'No'";
const SOURCE: &str = "[sources.s]\nfile = 'in/*.csv'\nto = 'c'";
const HEADER: &str = "No,Quantity,UnitPrice\n";

#[test]
fn a_watching_host_refuses_to_take_a_pause_for_the_end() {
    let folder = Folder::with_config(&config(&[INVOICES, SOURCE]));
    folder.write("in/a.csv", format!("{HEADER}1,1,1\n"));
    let refusal = folder.run(&["run"]).exits(2).stderr;
    assert!(refusal.contains("`c` has no `ready`") && refusal.contains("end-of-file"), "{refusal}");
    folder.run(&["check"]).ok();
    folder.run(&["run", "--once"]).ok();
    assert!(folder.run(&["queue", "take", "out"]).ok().stdout.contains("1.00"));
}

#[test]
fn a_build_waits_for_the_writers_of_its_own_files_alone() {
    for (rule, at_first) in [("end-of-file", &["2=2.00"][..]), ("end-of-input", &[])] {
        let settings = [INVOICES, &format!("ready = '{rule}'"), SOURCE];
        let folder = Folder::with_config(&config(&settings));
        folder.write("in/b.csv", format!("{HEADER}1,1,1.00\n2,1,2.00\n"));
        let mut writer = std::fs::File::create(folder.path("in/a.csv")).unwrap();
        write!(writer, "{HEADER}1,1,10.00\n1,1,50").unwrap();
        let mut rig = Rig::of(crate::support::Simulation::start(&folder.setup(), folder, 0));
        rig.advance(seconds(30));
        assert_eq!(rig.totals(), at_first);
        rig.crash();
        rig.advance(seconds(30));
        assert_eq!(rig.totals(), NOTHING);

        writeln!(writer, "0.00").unwrap();
        drop(writer);
        let totals = crate::support::eventually("the close", || {
            Some(rig.totals()).filter(|it| !it.is_empty())
        });
        assert_eq!(totals[0], "1=511.00");
    }
}

#[test]
fn a_build_without_a_part_from_a_file_does_not_end_with_one() {
    let settings = [INVOICES, "ready = 'end-of-file'", SOURCE];
    let mut rig = Rig::with_files(&settings, &[]);
    rig.put("own", &[r#"{"Quantity":1,"UnitPrice":1}"#]);
    rig.folder.write("in/a.csv", format!("{HEADER}1,1,1.00\n"));
    let totals =
        crate::support::eventually("the file", || Some(rig.totals()).filter(|it| !it.is_empty()));
    assert_eq!((totals, rig.open()), (vec!["1=1.00".into()], vec!["own".into()]));
}

#[test]
fn a_rewritten_file_never_adds_to_a_build_of_its_earlier_version() {
    for (reopens, total) in [(false, "1=25.00"), (true, "1=35.00")] {
        let settings = [INVOICES, "idle = '1h'\non_timeout = 'emit'", SOURCE];
        let (a, b) = (format!("{HEADER}1,1,10.00\n3,1,3.00\n"), format!("{HEADER}1,1,5.00\n"));
        let mut rig = Rig::with_files(&settings, &[("in/a.csv", &a), ("in/b.csv", &b)]);
        rig.totals();
        rig.folder.write("in/a.csv", format!("{HEADER}1,1,20.00\n2,1,2.00\n"));
        rig.crash();
        rig.advance(seconds(3700));
        assert_eq!(rig.totals(), ["3=3.00", "2=2.00"]);
        assert_eq!(rig.reasons(), ["1 incomplete", "1 late", "1 superseded"]);

        assert_eq!(rig.ok(rig.host.scrap().replay_with(None, false)).count, 0);
        if !reopens {
            rig.ok(rig.host.scrap().reason(Reason::Superseded).discard());
        }
        rig.ok(rig.host.scrap().replay_with(None, reopens));
        rig.settle();
        rig.ok(rig.command("1").timeout());
        assert_eq!(rig.totals(), [total]);
    }
}

#[test]
fn a_file_that_cannot_be_read_is_set_aside_and_keeps_the_end_from_coming() {
    let settings = [INVOICES, "ready = 'end-of-input'", SOURCE];
    let good = format!("{HEADER}1,1,1.00\n");
    let mut rig =
        Rig::with_files(&settings, &[("in/a.csv", "Other,Quantity\n1,2\n"), ("in/b.csv", &good)]);
    for _ in 0..2 {
        assert_eq!((rig.totals().len(), rig.open()), (0, vec!["1".into()]));
        assert_eq!(rig.reasons(), [" unreadable"]);
        assert!(rig.node("s").problem.unwrap().contains("a.csv cannot be read"));
        rig.crash();
    }
    rig.folder.write("in/a.csv", &good);
    let totals =
        crate::support::eventually("the file", || Some(rig.totals()).filter(|it| !it.is_empty()));
    assert_eq!(
        (totals, rig.scrap().len(), rig.node("s").problem),
        (vec!["1=2.00".into()], 0, None)
    );
}
