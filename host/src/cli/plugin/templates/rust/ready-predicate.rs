use millrace_guest::{BuildState, Result};

fn is_full(build: &BuildState) -> Result<bool> {
    Ok(build.count("part") >= 3)
}

millrace_guest::export_ready_predicate!(fn is_full);

#[test]
fn is_ready_at_three_parts() {
    use millrace_guest::{json, testing::collected};

    let with_parts = |count| collected("A1", vec![("part", json!({})); count]);
    assert_eq!(is_full(&with_parts(2)), Ok(false));
    assert_eq!(is_full(&with_parts(3)), Ok(true));
}
