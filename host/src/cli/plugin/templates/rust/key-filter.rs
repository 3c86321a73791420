use millrace_guest::Result;

fn is_urgent(key: &str) -> Result<bool> {
    Ok(key.starts_with('A'))
}

millrace_guest::export_key_filter!(fn is_urgent);

#[test]
fn chooses_by_the_first_letter() {
    assert_eq!(["A1", "B7"].map(is_urgent), [Ok(true), Ok(false)]);
}
