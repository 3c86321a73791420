use std::collections::BTreeMap;

use super::{
    assert_no_scrap, assert_same_in_any_order, example, example_file, money, random,
    run_once_with_kills,
};

/// Of the customers 1 to 5. `crm.sql` lacks the last.
const COUNTRIES: [Option<&str>; 5] =
    [Some("Brazil"), Some("Germany"), Some("Germany"), Some("Norway"), None];

#[test]
fn each_sale_is_counted_once_in_its_country_and_hour() {
    let (folder, mut random) = (example("hourly", &[]), random());
    let database = rusqlite::Connection::open(folder.path("crm.db")).unwrap();
    database.execute_batch(&example_file("hourly", "crm.sql")).unwrap();

    let (mut events, mut unknown) = (Vec::new(), Vec::new());
    let mut totals = BTreeMap::<_, (usize, usize)>::new();
    for id in 0..10_000 {
        let (customer, hour, pence) = (random.usize(1..=5), random.u8(..24), random.usize(..5000));
        let (time, amount) = (format!("2026-03-01T{hour:02}:{:02}:00Z", id % 60), money(pence));
        let event = format!(
            r#"{{"event_id":"e{id}","customer_id":{customer},"time":"{time}","amount":{amount}}}"#
        );
        events.extend(std::iter::repeat_n(event.clone(), random.usize(1..=2)));
        match COUNTRIES[customer - 1] {
            Some(country) => {
                let (count, total) = totals.entry((country, hour)).or_default();
                (*count, *total) = (*count + 1, *total + pence);
            }
            None => unknown.push(event),
        }
    }
    random.shuffle(&mut events);
    for (name, events) in events.chunks(4000).enumerate() {
        folder.write(&format!("in/{name}.jsonl"), events.join("\n") + "\n");
    }

    run_once_with_kills(&folder, &mut random);

    let mut rows = folder.lines("out/totals.csv");
    assert_eq!(rows.remove(0), "country,hour,events,total");
    let expected = totals.into_iter().map(|((country, hour), (count, pence))| {
        format!("{country},2026-03-01T{hour:02}:00Z,{count},{}", money(pence))
    });
    assert_same_in_any_order(rows, expected.collect());
    assert_same_in_any_order(folder.lines("out/unknown.jsonl"), unknown);
    assert_no_scrap(&folder);
}
