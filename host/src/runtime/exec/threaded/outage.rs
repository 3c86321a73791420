//! After an I/O error, opens the store again and rebuilds every node from it.

use std::sync::Weak;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use super::{CoreInput, Driver, error_of, failure, now};
use crate::config::Graph;
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::request::failing_with;
use crate::runtime::{Core, Error, Mode, Plan, Reply, Summary, channel};
use crate::store::OpenError;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(5);

/// What the latest core has left behind.
#[derive(Default)]
pub(super) struct Aftermath {
    /// It was on its way to its end, whatever became of the store.
    pub was_ending: bool,
    /// Each of its workers holds this.
    pub workers: Weak<Runtime>,
}

/// Whether a new core could go on where the store stands. Standard input cannot be read again.
fn can_start_over(graph: &Graph, mode: Mode) -> bool {
    mode == Mode::Serve && !graph.nodes.iter().any(|node| node.reads_stdin())
}

impl Driver {
    pub(super) fn run_through_outages(
        &mut self,
        mut plan: Plan,
        started: &mut Reply<()>,
    ) -> Summary {
        let (mut since, mut delay) = (Instant::now(), FIRST_DELAY);
        let mut summary = self.run(&mut plan, started);
        let mut is_down = !started.is_awaited() && self.store.has_failed();
        while is_down
            && !self.aftermath.was_ending
            && can_start_over(&plan.graph, self.options.mode)
        {
            if since.elapsed() > 2 * MAX_DELAY {
                delay = FIRST_DELAY;
            }
            let cause = error_of(&summary);
            tracing::error!("{cause}; trying again in {delay:?}");
            if !self.turn_callers_away(&plan, &cause, delay) {
                break;
            }
            delay = MAX_DELAY.min(2 * delay);
            let reopened = self.store.reopen();
            since = Instant::now();
            match reopened {
                Ok(()) => {
                    tracing::info!("the store is open again");
                    // What has failed the store may still keep some node from starting.
                    let (mut restarted, _listening) = channel();
                    summary = self.run(&mut plan, &mut restarted);
                    is_down = restarted.is_awaited() || self.store.has_failed();
                }
                Err(error) => {
                    is_down = matches!(error, OpenError::Failed { .. });
                    summary = failure(error.into());
                }
            }
        }
        plan.factory.exporter().inspect(|exporter| exporter.flush());
        summary
    }

    /// Waits for `delay`, and until no old worker can still write to a sink. It returns false if
    /// the host is told to stop.
    fn turn_callers_away(&mut self, plan: &Plan, cause: &Error, delay: Duration) -> bool {
        let Ok(mut placeholder) = Core::placeholder(plan, self.options.clone(), now()) else {
            return false;
        };
        let error = Error::Store { error: format!("{cause}; the host will open its store again") };
        let until = Instant::now() + delay;
        failing_with(error, || {
            while Instant::now() < until || self.aftermath.workers.strong_count() > 0 {
                let timeout = FIRST_DELAY / 4;
                if let Some(CoreInput::Request(event)) =
                    self.held.pop_front().or_else(|| self.receive(timeout))
                {
                    placeholder.handle(event, now());
                }
                if placeholder.phase() == Phase::Stopped {
                    return false;
                }
            }
            true
        })
    }
}
