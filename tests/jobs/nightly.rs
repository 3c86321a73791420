use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{assert_same_in_any_order, example, random, run_once_with_kills};
use crate::calls::server::{Server, ok};
use crate::support::{Folder, eventually};

const PAGE: usize = 10;

/// Three items share each time, so that equal cursors lie across pages and runs.
fn updated_at(id: usize) -> String {
    Timestamp::from_second(1_770_000_000 + id as i64 / 3).unwrap().to_string()
}

/// Lists the first `count` items.
fn api(count: Arc<AtomicUsize>) -> Server {
    Server::start(move |call| {
        let (since, page) = (&call.query["updated_since"], call.number("page").unwrap_or(0));
        let ids = (0..count.load(Ordering::SeqCst)).filter(|id| updated_at(*id) >= *since);
        let item = |id| json!({ "id": id, "name": "Jug, large", "updated_at": updated_at(id) });
        let data = Vec::from_iter(ids.skip(page * PAGE).take(PAGE).map(item));
        ok(json!({ "next": (data.len() == PAGE).then_some(page + 1), "data": data }))
    })
}

fn todays_file() -> String {
    format!("items-{}.csv", Timestamp::now().in_tz("Europe/London").unwrap().date())
}

fn item_files(folder: &Folder) -> impl Iterator<Item = String> {
    folder.names("out").into_iter().filter(|name| name.starts_with("items-"))
}

/// The rows below the headers. There are two files if midnight has passed.
fn exported(folder: &Folder) -> Vec<String> {
    let rows = |name| folder.lines(&format!("out/{name}")).into_iter().skip(1);
    item_files(folder).flat_map(rows).collect()
}

fn rows(ids: Range<usize>) -> Vec<String> {
    ids.map(|id| format!(r#"{id},"Jug, large",{}"#, updated_at(id))).collect()
}

#[test]
fn each_scheduled_run_exports_what_has_changed_since_the_last() {
    let (count, mut random) = (Arc::new(AtomicUsize::new(0)), random());
    let (api, first_file) = (api(count.clone()), todays_file());
    let stand_ins = [("http://127.0.0.1:8081", &*api.fill("URL")), ("0 2 * * *", "* * * * * *")];
    let folder = example("nightly", &stand_ins);

    for (before, listed) in [(0, 400), (400, 800)] {
        count.store(listed, Ordering::SeqCst);
        let first_call = api.calls().len();
        for _ in 0..3 {
            let (host, calls) = (folder.serve(), api.calls().len() + random.usize(1..10));
            eventually("more pages", || (api.calls().len() >= calls).then_some(()));
            std::thread::sleep(Duration::from_micros(random.u64(..5000)));
            host.kill();
        }
        let host = folder.serve();
        eventually("the rows", || (exported(&folder).len() >= listed).then_some(()));
        // The next listing shows that this one has ended.
        let cursor = updated_at(listed - 1);
        let has_moved = || api.calls().last().unwrap().query["updated_since"] == cursor;
        eventually("the next run", || has_moved().then_some(()));
        host.stop().ok();

        assert_eq!(exported(&folder), rows(0..listed));
        let since =
            if before == 0 { "2026-01-01T00:00:00Z".into() } else { updated_at(before - 1) };
        assert_eq!(api.calls()[first_call].query["updated_since"], since);
    }
    for name in item_files(&folder) {
        assert!(name == first_file || name == todays_file(), "{name}");
        assert_eq!(folder.lines(&format!("out/{name}"))[0], "id,name,updated_at");
    }
}

#[test]
fn each_dropped_file_is_read_once_and_moved_whole() {
    let api = api(Arc::new(AtomicUsize::new(200)));
    let folder = example("nightly", &[("http://127.0.0.1:8081", &api.fill("URL"))]);
    let (mut files, mut stock) = (Vec::new(), Vec::new());
    for file in 0..40 {
        let (place, text) = if file % 8 == 3 {
            ("error", "sku;count\nmug;1,5\n".to_owned())
        } else {
            stock.extend((0..200).map(|row| format!(r#"{{"sku":"s{file}","count":"{row}"}}"#)));
            let rows = String::from_iter((0..200).map(|row| format!("s{file},{row}\n")));
            ("done", format!("sku,count\n{rows}"))
        };
        folder.write(&format!("in/{file}.csv"), &text);
        files.push((format!("{place}/{file}.csv"), text));
    }

    run_once_with_kills(&folder, &mut random());

    assert_same_in_any_order(folder.lines("out/stock.jsonl"), stock);
    assert_eq!(exported(&folder), rows(0..200));
    assert_eq!(["in", "done", "error"].map(|path| folder.names(path).len()), [0, 35, 5]);
    for (path, text) in files {
        assert_eq!(std::fs::read_to_string(folder.path(&path)).unwrap(), text, "{path}");
    }
    let scrap = folder.run(&["scrap", "list", "--json"]).stdout;
    let reason = |piece| serde_json::from_str::<Value>(piece).unwrap()["reason"].clone();
    assert_eq!(Vec::from_iter(scrap.lines().map(reason)), ["gone"; 5], "{scrap}");
}
