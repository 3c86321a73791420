//! Scrap in bulk.

mod steps;

use millrace::message::{Id, Reason};
use millrace::{Error, ScrapFilter, Scraps};
use serde_json::{Value, json};

use super::{typed, wait_until};
use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

const PLANT: &str = r#"
    plugins.unruly.path = "@unruly"
    queues = { in = { to = "step", on_failure = "scrap" }, out = {} }
    stages.step = { plugin = "unruly", to = "out" }
    conveyors.pairs = { ready.count = 2, to = "out" }
"#;

fn paged(host: &mut Simulation, scrap: &Scraps, max: usize, newest: bool) -> Vec<Id> {
    let (mut ids, mut from) = (Vec::new(), None::<String>);
    loop {
        let page = host.wait(scrap.page(max, from.as_deref(), newest)).unwrap();
        assert!(page.scrap.len() == max || page.next.is_none());
        ids.extend(page.scrap.iter().map(|piece| piece.id));
        from = page.next;
        if from.is_none() {
            return ids;
        }
    }
}

#[test]
fn pages_in_either_direction_have_each_piece_once_across_segments_and_holes() {
    let mut host = Simulation::new(PLANT);
    // Large enough for a listing to take several steps.
    let value = json!({ "do": "error", "padding": "x".repeat(20_000) }).to_string();
    put(&mut host, "in", (0..500).map(|number| (number.to_string(), &*value)));
    let all = host.host.scrap();
    let matching =
        |glob: &str| all.matching(ScrapFilter { glob: Some(glob.into()), ..Default::default() });
    assert_eq!(host.wait(matching("*[05]").discard()), Ok(100));
    for (scrap, count) in [(all.clone(), 400), (matching("{1,499}"), 2), (matching("none"), 0)] {
        let mut ids = Vec::from_iter(host.wait(scrap.list()).unwrap().iter().map(|it| it.1.id));
        assert_eq!(ids.len(), count);
        for newest in [false, true] {
            for max in [1, 7, 400, 1000] {
                assert_eq!(paged(&mut host, &scrap, max, newest), ids, "{max} {newest}");
            }
            ids.reverse();
        }
    }
    assert_says(host.wait(all.page(1001, None, false)).unwrap_err(), "1 to 1000");
    assert_says(host.wait(matching("[").discard()).unwrap_err(), "glob");
}

#[test]
fn time_and_error_narrow_down_a_summary_and_a_drop() {
    let mut host = Simulation::new(PLANT);
    put(&mut host, "in", ["error", "error", "panic"]);
    host.advance(HOUR);
    let then = Some(host.now());
    put(&mut host, "in", ["error"]);
    let all = host.host.scrap();
    let mut counts = |filter| {
        let tallies = host.wait(all.matching(filter).summary()).unwrap();
        Vec::from_iter(tallies.into_iter().map(|it| (it.reason, it.count)))
    };
    assert_eq!(counts(ScrapFilter::default()), [(Reason::Failed, 3), (Reason::Trapped, 1)]);
    assert_eq!(counts(ScrapFilter { since: then, ..Default::default() }), [(Reason::Failed, 1)]);
    let old = ScrapFilter { before: then, error: Some("to error".into()), ..Default::default() };
    assert_eq!(host.wait(all.matching(old).discard()), Ok(2));
    assert_eq!(scrap(&mut host).len(), 2);
    host.assert_balanced();
}

#[test]
fn corrections_replay_together_or_not_at_all() {
    let mut host = Simulation::new(PLANT);
    put(&mut host, "in", ["error", "error"]);
    let all = host.host.scrap();
    let ids = Vec::from_iter(host.wait(all.list()).unwrap().iter().map(|it| it.1.id));
    let fixed = |id: Id, count| (id, vec![b"fixed".to_vec(); count]);
    let absent = all.replay_corrected([fixed(ids[0], 1), fixed(Id::of("absent"), 1)].into());
    assert!(matches!(host.wait(absent), Err(Error::NotFound { .. })));
    let too_many = all.replay_corrected([fixed(ids[0], 1), fixed(ids[1], 2)].into());
    assert!(matches!(host.wait(too_many), Err(Error::Invalid { .. })));
    assert_eq!(host.wait(all.replay_corrected([].into())), Ok(0));
    assert_eq!(scrap(&mut host).len(), 2);
    assert_eq!(host.wait(all.replay_corrected([fixed(ids[1], 1)].into())), Ok(1));
    assert_eq!(drain(&mut host, "out"), ["fixed"]);
    host.assert_balanced();
}

#[test]
fn an_edited_listing_is_replayed_with_its_changes_and_the_rest_byte_for_byte() {
    let folder = Folder::with_config(PLANT);
    let _host = folder.serve();
    // JSON with a line break is listed with its exact bytes as well.
    for _ in 0..2 {
        typed(&folder, "host queue put in '{\"do\":\n\"error\"}'").ok();
    }
    typed(&folder, "host conveyor part pairs --id 7 --applied wrong").ok();
    typed(&folder, "host conveyor cancel pairs --id 7").ok();
    wait_until(&folder, "step", |node| node.scrap == 2);
    let listed = typed(&folder, "host scrap list --json --since 1h").ok();
    let mut pieces: Vec<Value> = listed.lines().iter().map(|it| it.parse().unwrap()).collect();
    pieces.sort_by_key(|piece| piece["node"].to_string());
    pieces[0]["messages"][0]["value"] = json!("right");
    pieces[1]["messages"][0]["value"]["do"] = json!("nothing");
    let lines: String = pieces.iter().map(|piece| format!("{piece}\n")).collect();

    let replay = |lines: &str| folder.run_with(&["scrap", "replay", "--edited"], lines);
    assert_says(replay(&format!("{lines}oops")).exits(2).stderr, "line 4");
    assert_says(replay(&lines.repeat(2)).exits(2).stderr, "earlier line");
    assert_eq!(replay(&lines).ok().stdout, "3\n");
    wait_until(&folder, "step", |node| node.books.scraps == 3);
    assert_eq!(typed(&folder, "host queue take out").ok().stdout, "{\"do\":\"nothing\"}\n");
    assert_says(typed(&folder, "host why pairs 7").ok().stdout, "\"right\"");
    let again = typed(&folder, "host scrap list --json").ok().json();
    assert_eq!(again["messages"][0]["value_base64"], pieces[2]["messages"][0]["value_base64"]);

    assert_says(typed(&folder, "host scrap summary").ok().stdout, "told to error");
    assert_eq!(typed(&folder, "host scrap list --newest 5").ok().lines().len(), 1);
    typed(&folder, "host scrap drop --error ''").exits(2);
    assert_eq!(typed(&folder, "host scrap drop --before 1h").ok().stdout, "0\n");
}
