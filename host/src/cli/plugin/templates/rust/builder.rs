use millrace_guest::{Builder, Context, Message, NoConfig, Result, Value, json};

#[derive(serde::Deserialize)]
struct Line {
    count: u32,
}

#[derive(Default)]
struct Order {
    items: u64,
}

impl Builder for Order {
    type Config = NoConfig;

    fn accept(&mut self, part: &Message, _: &Context) -> Result {
        self.items += u64::from(part.json::<Line>()?.count);
        Ok(())
    }

    fn build(&self, context: &Context) -> Result<impl Value> {
        Ok(json!({ "items": self.items, "order": context.key }))
    }
}

millrace_guest::export_builder!(Order);

#[test]
fn adds_up_the_lines() -> Result {
    let mut order = millrace_guest::testing::Build::<Order>::new("A1");
    order.accept(json!({ "count": 2 }))?;
    order.accept(json!({ "count": 4 }))?;
    assert_eq!(order.product()?, r#"{"items":6,"order":"A1"}"#);
    Ok(())
}
