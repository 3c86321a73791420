use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Failure, Outcome};

/// SIGINT and SIGTERM. Once this is made, they no longer end the process.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> Outcome<Self> {
        let listen =
            |kind| signal(kind).map_err(|error| Failure::cannot("listen for signals", &error));
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    pub async fn ignore_for(&mut self, time: Duration) {
        let ignore = async {
            loop {
                self.next().await;
            }
        };
        _ = tokio::time::timeout(time, ignore).await;
    }
}
