//! A jq expression that concurrent calls share.

use std::num::NonZero;

use tokio::sync::Semaphore;

use crate::engine::roles::{Fault, Handled, Handler};
use crate::message::{Batch, Id, Message};
use crate::transform::{Jq, JqSpec};

/// An expression takes far less time than a call, so a few threads serve any number of workers.
const MAX_THREADS: usize = 4;

pub struct Expression {
    /// The name of its setting.
    name: &'static str,
    jq: Jq,
    turns: Semaphore,
}

impl Expression {
    pub fn start(name: &'static str, code: &str) -> Result<Self, String> {
        let spec = JqSpec { jq: Some(code.to_owned()), ..JqSpec::default() };
        let jq = Jq::start(&spec).map_err(|error| format!("cannot run `{name}`: {error}"))?;
        let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
        let turns = Semaphore::new(processors.min(MAX_THREADS));
        Ok(Self { name, jq, turns })
    }

    /// The JSON of each value that it yields for `message`.
    pub async fn run(&self, message: Message<'_>) -> Result<Vec<String>, Fault> {
        self.try_run(message).await.map_err(|fault| Fault {
            error: format!("`{}` has no result ({fault})", self.name),
            ..fault
        })
    }

    async fn try_run(&self, message: Message<'_>) -> Result<Vec<String>, Fault> {
        let _turn = self.turns.acquire().await.map_err(Fault::unavailable)?;
        let mut jq = self.jq.clone();
        let batch = Batch::from_iter([message]);
        let run = move || {
            let mut out = Handled::new(Id::default());
            jq.handle(&batch, &mut out).map(|()| out)
        };
        let mut out = tokio::task::spawn_blocking(run).await.map_err(Fault::unavailable)??;
        if let Some((_, fault)) = out.faults.pop() {
            return Err(fault);
        }
        let results = out.outputs.iter().flat_map(|output| output.batch.iter());
        Ok(results.map(|it| String::from_utf8_lossy(it.value).into_owned()).collect())
    }
}
