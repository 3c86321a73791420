use millrace_guest::{Result, Scrap, warn};

fn alert(scrap: &Scrap) -> Result {
    warn!("{} was {}", scrap.key, scrap.reason);
    Ok(())
}

millrace_guest::export_scrap_consumer!(fn alert);

#[test]
fn logs_the_reason() {
    let scrap = Scrap { key: "B7".into(), reason: "late".into(), ..Scrap::default() };
    assert_eq!(millrace_guest::testing::logs(|| alert(&scrap).unwrap()), ["B7 was late"]);
}
