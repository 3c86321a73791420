use millrace_guest::{Error, Result};

fn connect(number: u32) -> Result<String> {
    if number < 3 {
        return Err(Error::retry("the service is not up yet"));
    }
    Ok("connected".into())
}

millrace_guest::export_attempt!(fn connect);

#[test]
fn works_at_the_third_attempt() {
    assert!(connect(2).is_err());
    assert_eq!(connect(3).unwrap(), "connected");
}
