//! A builder that only counts its parts, by which the benchmark sees what an SDK itself costs.

use millrace_guest::{Builder, Context, Message, NoConfig, Result, Value};

#[derive(Default)]
struct Counter(u32);

impl Builder for Counter {
    type Config = NoConfig;

    fn accept(&mut self, _: &Message, _: &Context) -> Result {
        self.0 += 1;
        Ok(())
    }

    fn build(&self, _: &Context) -> Result<impl Value> {
        Ok(self.0.to_string())
    }
}

millrace_guest::export_builder!(Counter);
