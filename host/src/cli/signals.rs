use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Failure, Outcome};

const TIDY_UP: Duration = Duration::from_secs(10);

pub fn listen(kind: SignalKind) -> Outcome<Signal> {
    signal(kind).map_err(|error| Failure::cannot("listen for signals", &error))
}

/// SIGINT and SIGTERM. Once this is made, they no longer end the process.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> Outcome<Self> {
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    /// For a command that tidies up after a signal. If it is stuck, the process ends without it.
    pub fn with_deadline() -> Outcome<Self> {
        let mut watchdog = Self::new()?;
        tokio::spawn(async move {
            watchdog.next().await;
            tokio::time::sleep(TIDY_UP).await;
            let cause = "a signal stopped it; the last messages that it printed may come again";
            std::process::exit(Failure::failed(cause).report() as i32);
        });
        Self::new()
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
