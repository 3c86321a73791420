//! Where a looper is in its API. A listing is one walk through the pages, from one cursor.
//!
//! Each page's items are stored in one commit with the way to the next page.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::HttpLooperSpec;
use super::id_log::IdLog;
use super::pager::{Ask, Page};
use crate::engine::roles::{Fault, Fetched};
use crate::message::field::{self, FieldPath};
use crate::message::{Id, Message, Millis, Reason, Scrap};

/// The position that operators see and set.
const CURSOR: &str = "cursor";
const WALK: &str = "listing";

/// A listing begins again at most this often, so that an error which stays is seen to stay.
const RESTART_PAUSE: Millis = 3_600_000;

/// The listing that is under way.
#[derive(Default, Serialize, Deserialize)]
struct Walk {
    /// Identifies the settings that its pages belong to.
    settings: Id,
    began: Millis,
    /// The same by the server's clock, once a page has been taken.
    began_there: Option<Millis>,
    /// The page to fetch, unless that is the first.
    page: Option<String>,
    /// Whether that page has been taken, and leads nowhere.
    is_stuck: bool,
    /// The cursor that the listing will end with.
    highest: Option<String>,
}

pub struct Listing {
    spec: HttpLooperSpec,
    settings: Id,
    node: Id,
    key: Option<FieldPath>,
    cursor: Option<String>,
    walk: Option<Walk>,
    /// The items of the listing that set the cursor, and of those since.
    known: IdLog,
    /// The items and the pages of this listing so far.
    listed: IdLog,
    pages: IdLog,
    restarted_at: Option<Millis>,
}

impl Listing {
    /// `key` is the field that holds an item's key.
    pub fn new(spec: &HttpLooperSpec, node: &str, key: Option<FieldPath>) -> Self {
        let url = spec.call.url.fill(Message { key: "x", ..Message::default() });
        let settings = (url.map(String::from), &spec.next, &spec.cursor, &spec.start);
        Self {
            spec: spec.clone(),
            settings: Id::of(format!("{settings:?}")),
            node: Id::of(node),
            key,
            cursor: None,
            walk: None,
            known: IdLog::new("known"),
            listed: IdLog::new("listed"),
            pages: IdLog::new("pages"),
            restarted_at: None,
        }
    }

    pub fn restore(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let positions = BTreeMap::from_iter(positions);
        let walk = positions.get(WALK).map(|bytes| serde_json::from_slice(bytes)).transpose();
        self.walk = walk.map_err(|why| Fault::failed(format!("its position is damaged: {why}")))?;
        self.cursor = positions.get(CURSOR).map(|it| String::from_utf8_lossy(it).into_owned());
        for log in [&mut self.known, &mut self.listed, &mut self.pages] {
            log.restore(&positions);
        }
        if self.walk.as_ref().is_some_and(|walk| walk.settings != self.settings) {
            self.restart();
        }
        Ok(())
    }

    pub fn is_under_way(&self) -> bool {
        self.walk.is_some()
    }

    /// What to fetch next. It begins a listing if none has got anywhere.
    pub fn ask(&mut self, now: Millis) -> Ask {
        self.walk.take_if(|walk| walk.began_there.is_none());
        let walk = self.walk.get_or_insert(Walk {
            settings: self.settings,
            began: now,
            ..Walk::default()
        });
        let cursor = self.cursor.as_ref().unwrap_or(&self.spec.start).clone();
        Ask { cursor, time: walk.began, page: walk.page.clone() }
    }

    /// The token of a page can expire, so a later page that is refused begins the listing again.
    pub fn handle_fault(&mut self, fault: &Fault, now: Millis) {
        if fault.is_final()
            && self.walk.as_ref().is_some_and(|walk| walk.page.is_some())
            && self.restarted_at.is_none_or(|at| now - at >= RESTART_PAUSE)
        {
            self.restarted_at = Some(now);
            self.restart();
        }
    }

    /// Goes back to the first page. Items keep their ids, so the host takes none twice.
    fn restart(&mut self) {
        self.pages.clear();
        if let Some(walk) = &mut self.walk {
            (walk.settings, walk.page, walk.is_stuck, walk.highest) =
                (self.settings, None, false, None);
        }
    }

    /// Takes the page that was last asked for. A fault changes nothing.
    pub fn handle_page(&mut self, page: Page) -> Result<Fetched, Fault> {
        self.check_cursor_field(&page.items)?;
        let mut walk = self.walk.take().expect("`ask` has begun a listing");
        let marks = self.marks(&walk, &page);
        let next = page.next.and_then(|next| self.check_cycle(next, &marks));
        if let Some(why) = next.as_ref().err().filter(|_| walk.is_stuck) {
            self.walk = Some(walk);
            return Err(Fault::failed(why));
        }

        let mut fetched = Fetched::default();
        walk.began_there = walk.began_there.or(page.date).or(Some(walk.began));
        page.items.iter().for_each(|item| self.take_item(item, &mut walk, &mut fetched));
        match next {
            Ok(Some(next)) => {
                self.pages.extend(marks);
                self.walk = Some(Walk { page: Some(next), is_stuck: false, ..walk });
            }
            Ok(None) => self.end(walk, &mut fetched),
            // Its items are good, so the error waits for the next fetch.
            Err(_) => self.walk = Some(Walk { is_stuck: true, ..walk }),
        }
        let walk = self.walk.as_ref().map(|walk| json!(walk).to_string().into_bytes());
        fetched.positions.push((WALK.to_owned(), walk));
        for log in [&mut self.known, &mut self.listed, &mut self.pages] {
            log.store(&mut fetched.positions);
        }
        Ok(fetched)
    }

    /// A misspelt field would leave the cursor at its start for ever.
    fn check_cursor_field(&self, items: &[String]) -> Result<(), Fault> {
        let is_proven =
            self.cursor.is_some() || self.walk.as_ref().is_some_and(|it| it.page.is_some());
        let Some(path) = self.spec.cursor.as_ref().filter(|_| !is_proven && !items.is_empty())
        else {
            return Ok(());
        };
        let has_field = |item: &String| matches!(field::find(item.as_bytes(), path), Ok(Some(_)));
        match items.iter().any(has_field) {
            true => Ok(()),
            false => Err(Fault::failed(format_args!(
                "no item of the first page has the field `{path}`; check `cursor` and `each`"
            ))),
        }
    }

    /// What a page is known by. Counted pages always differ in number, so their items tell.
    fn marks(&self, walk: &Walk, page: &Page) -> Vec<Id> {
        let mut marks = vec![Id::of(walk.page.as_ref().unwrap_or(&page.own))];
        if self.spec.next.counts() {
            marks.push(Id::of(page.items.join("\n")));
        }
        marks
    }

    fn check_cycle(&self, next: Option<String>, marks: &[Id]) -> Result<Option<String>, String> {
        let Some(id) = next.as_ref().map(Id::of) else { return Ok(None) };
        if self.pages.is_full() {
            return Err("the listing has too many pages to end; check `next`".to_owned());
        }
        match marks.contains(&id) || marks.iter().chain([&id]).any(|it| self.pages.contains(*it)) {
            true => Err("the pages go round in a cycle; check `next`".to_owned()),
            false => Ok(next),
        }
    }

    fn take_item(&mut self, item: &str, walk: &mut Walk, fetched: &mut Fetched) {
        let (value, content) = (item.as_bytes(), Id::of(item));
        let fields = field::extract(value, [self.key.as_ref(), self.spec.cursor.as_ref()]);
        let [key, cursor] = fields.unwrap_or_default();
        // Some fields differ in each answer, so between listings a key and a cursor are enough.
        let version =
            key.zip(cursor.as_ref()).map(|(key, at)| Id::of(&*key).child(Id::of(&**at), 0));
        let version = version.unwrap_or(content);
        if let Some(cursor) = &cursor
            && self.can_move_to(cursor, version, walk)
            && walk.highest.as_ref().is_none_or(|highest| compare(cursor, highest).is_gt())
        {
            walk.highest = Some(cursor.to_string());
            // The last items are the ones that the next listing will have again.
            if self.listed.is_full() {
                self.listed.clear();
            }
        }
        let is_repeat = self.listed.contains(version);
        self.listed.extend([version]);
        if self.known.contains(version) && !self.spec.snapshot {
            return;
        }
        // With no cursor, an item that changes back has the content of an earlier task.
        let listing = if cursor.is_some() { 0 } else { walk.began.cast_unsigned() };
        let message =
            Message { id: content.child(self.node, listing), value, ..Message::default() };
        if self.spec.cursor.is_none() || item.starts_with('{') {
            fetched.batch.push(message);
        } else if !is_repeat {
            let error = "the item is not a JSON object, so it has no cursor";
            fetched.scrap.push(Scrap::of(message, Reason::Malformed, error));
        }
    }

    /// While a listing is under way, an item can come to a page that has been read, and then one to
    /// a later page. A cursor that moved to the second would skip the first.
    fn can_move_to(&self, cursor: &str, version: Id, walk: &Walk) -> bool {
        match cursor.parse::<Timestamp>() {
            Ok(time) => Some(time.as_millisecond()) <= walk.began_there,
            // Counting goes on past a page that was not yet full.
            Err(_) if self.spec.next.counts() => {
                walk.page.is_none() || self.known.contains(version)
            }
            Err(_) => true,
        }
    }

    fn end(&mut self, walk: Walk, fetched: &mut Fetched) {
        let is_later =
            |new: &String| self.cursor.as_ref().is_none_or(|it| compare(new, it).is_gt());
        let moved = walk.highest.filter(is_later);
        if moved.is_some() || self.spec.cursor.is_none() {
            self.known.clear();
        }
        if let Some(cursor) = moved {
            fetched.positions.push((CURSOR.to_owned(), Some(cursor.clone().into_bytes())));
            self.cursor = Some(cursor);
        }
        if !self.spec.snapshot {
            self.known.extend(self.listed.iter());
        }
        self.listed.clear();
        self.pages.clear();
        self.restarted_at = None;
    }
}

/// As numbers or as times if both are such, and otherwise as text.
fn compare(one: &str, other: &str) -> Ordering {
    fn as_type<T: std::str::FromStr + PartialOrd>(one: &str, other: &str) -> Option<Ordering> {
        one.parse::<T>().ok()?.partial_cmp(&other.parse().ok()?)
    }
    as_type::<i128>(one, other)
        .or_else(|| as_type::<f64>(one, other))
        .or_else(|| as_type::<Timestamp>(one, other))
        .unwrap_or_else(|| one.cmp(other))
}
