use std::collections::BTreeMap;

use http::{HeaderMap, Method, header};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::pager::next_link;
use super::*;
use crate::message::Id;
use crate::net::http_client;
use crate::net::http_client::test_server::{RUNTIME, Server};
use crate::template::{Piece, Template, UrlTemplate};

/// A listing that is restored from its store before each page, and has no other memory of ids.
struct Rig {
    spec: HttpLooperSpec,
    stored: BTreeMap<String, Vec<u8>>,
    now: Millis,
    ids: Vec<Id>,
}

impl Rig {
    fn new(cursor: Option<&str>) -> Self {
        let url = Template::parse(&[Piece::Written("http://a.test")], &TimeZone::UTC).unwrap();
        let call = CallSpec::new(Method::GET, UrlTemplate::new(url).unwrap());
        let (cursor, start) = (cursor.map(FieldPath::new), "start".to_owned());
        let spec = HttpLooperSpec {
            call,
            next: Next::Link,
            cursor,
            start,
            snapshot: false,
            remember: Memory::default(),
        };
        Self { spec, stored: BTreeMap::new(), now: 1_800_000_000_000, ids: Vec::new() }
    }

    fn listing(&self) -> Listing {
        let mut listing = Listing::new(&self.spec, "node", Some(FieldPath::new("id")));
        listing.restore(Vec::from_iter(self.stored.clone())).unwrap();
        listing
    }

    /// Returns how many of `items` are taken.
    fn page(&mut self, items: Value, next: Option<&str>) -> usize {
        let mut listing = self.listing();
        self.now += 1;
        listing.ask(self.now);
        let items = items.as_array().unwrap().iter().map(Value::to_string).collect();
        let page = Page { items, own: "/".into(), next: Ok(next.map(Into::into)), date: None };
        let fetched = listing.handle_page(page).unwrap();
        for (name, position) in fetched.positions {
            self.stored.remove(&name);
            self.stored.extend(position.map(|position| (name, position)));
        }
        self.ids.extend(fetched.batch.iter().map(|message| message.id));
        fetched.batch.len()
    }

    fn cursor(&self) -> String {
        self.listing().ask(self.now).cursor
    }
}

#[test]
fn the_ids_at_the_cursor_are_kept_until_it_moves() {
    let mut rig = Rig::new(Some("at"));
    let items = |count, nonce| {
        Value::from_iter((0..count).map(|id| json!({ "id": id, "at": 5, "nonce": nonce })))
    };
    assert_eq!(rig.page(items(2500, 1), Some("/2")), 2500);
    assert_eq!(rig.cursor(), "start");
    assert_eq!((rig.page(json!([]), None), rig.cursor()), (0, "5".into()));
    assert_eq!(rig.page(json!([]), None), 0);
    assert_eq!(rig.page(items(2501, 2), None), 1);
    assert_eq!(rig.page(items(2501, 3), None), 0);
    assert_eq!(rig.page(json!([{ "id": 1, "at": 10 }]), None), 1);
    assert_eq!(Vec::from_iter(rig.stored.keys()), ["cursor", "known.0"]);
}

#[test]
fn cursors_compare_as_what_they_are() {
    for (values, greatest) in [
        (json!(["9", "10"]), "10"),
        (json!([9007199254740993u64, 9007199254740992u64]), "9007199254740993"),
        (json!([1.5, 1.25]), "1.5"),
        (json!(["2026-01-01T09:30:00Z", "2026-01-01T10:00:00+01:00"]), "2026-01-01T09:30:00Z"),
        (json!(["2026-01-01T00:00:00.5Z", "2026-01-01T00:00:00Z"]), "2026-01-01T00:00:00.5Z"),
        (json!(["2026-01-02", null, "2026-01-01"]), "2026-01-02"),
    ] {
        let (mut rig, values) = (Rig::new(Some("at")), values.as_array().unwrap().clone());
        assert_eq!(
            rig.page(values.iter().map(|at| json!({ "at": at })).collect(), None),
            values.len()
        );
        assert_eq!(rig.cursor(), greatest);
    }
}

#[test]
fn an_item_that_changes_during_a_listing_does_not_move_the_cursor_past_another() {
    let mut rig = Rig::new(Some("at"));
    let began = rig.now;
    let time = |after| jiff::Timestamp::from_millisecond(began + after).unwrap().to_string();
    let item = |id, after| json!({ "id": id, "at": time(after) });
    rig.page(json!([item(1, -5)]), Some("/2"));
    rig.page(json!([item(2, 200)]), None);
    assert_eq!(rig.cursor(), time(-5));
    rig.now += 1000;
    assert_eq!(rig.page(json!([item(1, 100), item(2, 200)]), None), 1);
    assert_eq!(rig.cursor(), time(200));
}

#[test]
fn items_that_share_a_key_and_a_cursor_are_tasks_of_their_own() {
    let mut rig = Rig::new(Some("at"));
    rig.page(json!([{ "id": 1, "at": 1, "line": 1 }, { "id": 1, "at": 1, "line": 2 }]), None);
    assert_ne!(rig.ids[0], rig.ids[1]);
}

#[test]
fn with_no_cursor_a_listing_is_compared_with_the_last() {
    let mut rig = Rig::new(None);
    let taken =
        ["a", "a", "b", "a"].map(|state| rig.page(json!([{ "id": 1, "state": state }]), None));
    assert_eq!(taken, [1, 0, 1, 1]);
    assert_ne!(rig.ids[0], rig.ids[2]);
}

#[test]
fn a_page_of_other_settings_is_not_asked_for() {
    let mut rig = Rig::new(None);
    rig.page(json!([1]), Some("/2"));
    assert_eq!(rig.listing().ask(0).page.as_deref(), Some("/2"));
    rig.spec.next = Next::Query { name: "page".into(), from: None };
    assert_eq!(rig.listing().ask(0).page, None);
}

#[test]
fn the_next_link_is_found_among_others() {
    for (values, next) in [
        (&[r#"</1>; rel="prev", </3?a=1,2;b>; rel="next""#][..], Some("/3?a=1,2;b")),
        (&["</1>;rel=prev", "</3>;REL=Next"], Some("/3")),
        (&[r#"</1>; title="a, <b>; rel=next"; rel=last, </3>; rel="last next""#], Some("/3")),
        (&[r#"</1>; rel="next-archive""#, "nonsense <"], None),
    ] {
        let headers =
            HeaderMap::from_iter(values.iter().map(|it| (header::LINK, it.parse().unwrap())));
        assert_eq!(next_link(&headers), next);
    }
}

#[test]
fn a_wait_that_the_server_names_holds_the_next_fetch() {
    let server = Server::start();
    let url =
        Template::parse(&[Piece::Written(&server.url("status=429&retry-after=7"))], &TimeZone::UTC);
    let mut rig = Rig::new(None);
    rig.spec.call.url = UrlTemplate::new(url.unwrap()).unwrap();
    let pager = Pager::new(&rig.spec, None, http_client::new().unwrap()).unwrap();
    let mut looper = HttpLooper::new(pager, rig.listing(), Duration::ZERO);
    let _runtime = RUNTIME.enter();
    for (now, requests) in [(0, 1), (6999, 1), (7000, 2)] {
        while looper.poll(Poll { now, limit: 1 }).is_ok() || looper.fetch.is_some() {}
        assert_eq!(server.received().len(), requests, "at {now}");
    }
}
