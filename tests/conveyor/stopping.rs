//! A stop, with and without time for open builds to finish.

use std::time::Duration;

use millrace::{Error, Summary};

use super::rig::*;
use crate::support::{Folder, Simulation};

fn ended(rig: &Rig) -> Summary {
    rig.summary().expect("the host has stopped")
}

#[test]
fn a_stop_answers_everyone_and_keeps_the_open_builds() {
    let mut rig = Rig::new(&[THREE]);
    let product = rig.part(1, "a").place_for_product();
    let queued = rig.command(1).check();
    rig.host.begin_stop(Duration::ZERO);
    rig.settle();
    assert!(!ended(&rig).builds_finished);
    assert_eq!(rig.error(product), Error::Stopped);
    assert!(matches!(rig.wait(queued), Ok(_) | Err(Error::Stopped)));
    rig.crash();
    assert_eq!(rig.so_far(1), "a");
}

#[tokio::test]
async fn a_host_that_has_stopped_refuses_parts_and_commands() {
    let folder = Folder::with_config(&config(&[]));
    let host = folder.setup().start().await.unwrap();
    let conveyor = host.conveyor("c").unwrap();
    assert!(host.stop_within(seconds(600)).await.unwrap().builds_finished);
    assert_eq!(conveyor.part().id(1).place().await, Err(Error::Stopped));
    assert_eq!(conveyor.command().id(1).check().await, Err(Error::Stopped));
}

#[test]
fn with_time_to_finish_every_build_is_completed_or_expires() {
    let mut rig = Rig::new(&[THREE, "ttl = '100ms'"]);
    (0..100).for_each(|key| rig.put(key, &["a", "b", "c"][key % 2..]));
    rig.host.begin_stop(seconds(60));
    rig.host.begin_stop(seconds(60));
    rig.advance(millis(100));
    assert!(ended(&rig).builds_finished);
    rig.crash();
    assert_eq!((rig.products().len(), rig.scraps().len()), (50, 50));
}

#[test]
fn while_builds_finish_only_new_keys_are_refused() {
    let mut rig = Rig::new(&[THREE]);
    rig.put("open", &["a"]);
    let whole = (0..3000).map(|part| ((part / 3).to_string(), "x"));
    let queued = rig.conveyor.part().place_all(whole);
    rig.host.begin_stop(seconds(60));
    assert_eq!(rig.error(rig.part("new", "a").place()), Error::Stopped);
    assert_eq!(rig.error(rig.command("new").create()), Error::Stopped);
    assert_eq!(rig.ok(queued).accepted, 3000);
    rig.put("open", &["b", "c"]);
    rig.settle();
    assert!(ended(&rig).builds_finished);
    rig.crash();
    assert_eq!((rig.products().len(), rig.scraps().len()), (1001, 0));
}

#[test]
fn a_build_that_cannot_finish_holds_a_stop_only_until_its_limit() {
    let mut rig = Rig::new(&[THREE]);
    rig.put(1, &["a"]);
    rig.host.begin_stop(seconds(10));
    rig.advance(millis(9999));
    assert!(rig.summary().is_none());
    rig.advance(millis(1));
    assert!(!ended(&rig).builds_finished);
    rig.crash();
    assert_eq!(rig.open(), ["1"]);
}

#[test]
fn without_a_store_a_stop_makes_scrap_of_open_builds_and_waiting_parts() {
    let mut rig = Rig::of(Simulation::new(&format!("data = false\n{}", config(&[THREE]))));
    rig.put(1, &["a", "b"]);
    rig.suspend();
    rig.put(2, &["a"]);
    rig.host.begin_stop(Duration::ZERO);
    rig.advance(seconds(10));
    let node = ended(&rig).nodes.into_iter().find(|node| node.name == "c").unwrap();
    assert_eq!((node.books.scrapped, node.scrap, node.held), (3, 2, 0));
}
