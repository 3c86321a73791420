//! A retry's error callback. It logs `attempt N failed: ERROR`, and cancels the retry once
//! `config.after` attempts have failed.

use millrace_guest::{Result, Scrap, ScrapConsumer, info};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct GiveUp {
    after: u32,
}

impl ScrapConsumer for GiveUp {
    fn consume_scrap(&mut self, failure: &Scrap) -> Result {
        info!("attempt {} failed: {}", failure.attempts, failure.error);
        Ok(())
    }

    fn cancels(&mut self, failure: &Scrap) -> bool {
        failure.attempts >= self.after
    }
}

millrace_guest::export_scrap_consumer!(GiveUp);
