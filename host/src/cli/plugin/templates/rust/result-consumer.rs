use millrace_guest::{Message, Result, info};

fn announce(product: &Message) -> Result {
    info!("built {}", product.text()?);
    Ok(())
}

millrace_guest::export_result_consumer!(fn announce);

#[test]
fn logs_the_product() {
    use millrace_guest::testing::{consume, logs};

    assert_eq!(logs(|| consume(&mut announce, "tea").unwrap()), ["built tea"]);
}
