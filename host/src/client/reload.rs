//! Swaps the config and the plugins of a running host.

use std::sync::Arc;

use super::setup::in_background;
use super::{Client, Setup};
use crate::runtime::{Error, Handle, Pending, Plan, Reload, Reloaded, check_change};

const REFUSED: &str = "the reload is refused, and the host runs on as it was";

impl Client {
    /// Reads the config and its plugins again, and carries on with them.
    ///
    /// Only the nodes that have changed restart, and after an error the host is as it was. Nothing is
    /// lost or repeated: open builds, waits, listeners, leases and closures carry over. A wait on a
    /// node that is removed fails with [`Error::NotFound`].
    ///
    /// A change of `data`, `listen` or `tls` is [`Error::Invalid`], like any mistake in the config.
    /// A host that has no store, or reads standard input, answers [`Error::Conflict`], and so does
    /// one where a node that must restart is still busy after 60 s.
    pub fn reload(&self) -> Pending<Reloaded> {
        self.swap(None, || true)
    }

    /// The same, with another config, which later reloads read again. What [`Setup::once`] and
    /// [`Setup::on_scrap`] set stays as it was when the host started.
    pub fn reload_with(&self, setup: Setup) -> Pending<Reloaded> {
        self.swap(Some(setup), || true)
    }

    /// `is_whole` is asked once the files have been read, and says that none has changed meanwhile.
    pub(crate) fn swap(
        &self,
        next: Option<Setup>,
        is_whole: impl FnOnce() -> bool + Send + 'static,
    ) -> Pending<Reloaded> {
        let (handle, Some(setup)) = (self.handle.clone(), self.setup.clone()) else {
            return Pending::ready(Err(Error::conflict(
                "only the host's own clients can reload it",
            )));
        };
        in_background(move || {
            // It is held throughout, so that an earlier reading cannot overtake a later one.
            let mut running = setup.lock();
            let swapped = next.map_or_else(|| reread(&running), Ok).and_then(|next| {
                let next = next.run_like(&running);
                let reloaded = start(&handle, &next, is_whole).map_err(refused)?;
                *running = next;
                Ok(reloaded)
            });
            running.forget_other_plugins();
            swapped.inspect(announce)
        })
    }
}

fn reread(setup: &Setup) -> Result<Setup, Error> {
    setup.reread().map_err(|errors| Error::invalid(format!("{REFUSED}\n\n{errors}")))
}

fn start(
    handle: &Handle,
    next: &Setup,
    is_whole: impl FnOnce() -> bool,
) -> Result<Reloaded, Error> {
    check_change(&handle.graph(), next.graph())?;
    next.check_watching()?;
    let factory = next.factory()?;
    factory.rehearse(next.graph())?;
    if !is_whole() {
        return Err(Error::conflict("a file changed while it was being read"));
    }
    handle.send_here(Reload(Plan { graph: next.graph.clone(), factory: Arc::new(factory) })).wait()
}

fn refused(error: Error) -> Error {
    match error {
        Error::Invalid { error } | Error::Failed { error } => {
            Error::invalid(format!("{REFUSED}: {error}"))
        }
        Error::Conflict { error } => Error::conflict(format!("{REFUSED}: {error}")),
        error => error,
    }
}

fn announce(reloaded: &Reloaded) {
    for node in &reloaded.kept {
        tracing::warn!(
            node = node.name,
            messages = node.held,
            scrap = node.scrap,
            "the config no longer has this {}, and the store keeps what it held",
            node.kind
        );
    }
    tracing::info!("the host has reloaded");
}
