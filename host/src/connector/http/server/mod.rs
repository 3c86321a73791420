//! The server of HTTP sources. It outlives a core, so that a reload refuses no connection.

mod body;
mod connection;
mod intake;
mod response;
mod site;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

pub use self::intake::{Asked, Intake, Outcome, Receipt, Rejection, Stored};
pub(crate) use self::response::output as reply_with;
use self::site::Site;
use super::source::HttpSourceSpec;
use crate::codec::Naming;
use crate::net::tls::Acceptor;

/// How long the last replies have, once a port is closed.
const FAREWELL: Duration = Duration::from_secs(2);

/// An HTTP source.
#[derive(Clone)]
pub struct Webhook {
    pub name: String,
    pub spec: HttpSourceSpec,
    pub naming: Naming,
}

/// Call `bind` before a graph starts, and `serve` once it has. Neither is for async code.
pub struct Server {
    /// By the address in the config, whose port may be 0.
    open: BTreeMap<SocketAddr, Port>,
    closing: Vec<JoinHandle<()>>,
    runtime: Runtime,
}

struct Port {
    address: SocketAddr,
    /// For the next site.
    tls: Option<Arc<Acceptor>>,
    /// Dropping it closes the port.
    site: watch::Sender<Option<Arc<Site>>>,
    released: oneshot::Receiver<()>,
    task: JoinHandle<()>,
}

impl Server {
    pub fn new(runtime: Runtime) -> Self {
        Self { open: BTreeMap::new(), closing: Vec::new(), runtime }
    }

    /// Holds the addresses that `webhooks` need, and no others. Callers at a new one wait for `serve`.
    pub fn bind(&mut self, webhooks: &[Webhook]) -> Result<(), String> {
        self.close(|address| webhooks.iter().all(|it| it.spec.address != *address));
        for Webhook { name, spec, .. } in webhooks {
            let port = self.open.get_mut(&spec.address);
            let known = port.as_ref().and_then(|port| port.tls.clone());
            let tls = match (&spec.tls, known) {
                (None, _) => None,
                (Some(wanted), Some(known)) if known.spec == *wanted => Some(known),
                (Some(wanted), _) => Some(
                    Acceptor::new(wanted)
                        .map_err(|error| format!("source `{name}`: {error}"))?
                        .into(),
                ),
            };
            if let Some(port) = port {
                port.tls = tls;
                continue;
            }
            let bound = self.runtime.block_on(TcpListener::bind(spec.address));
            let bound = bound.and_then(|listener| Ok((listener.local_addr()?, listener)));
            let (address, listener) = bound.map_err(|error| {
                format!(
                    "source `{name}`: cannot listen on {}: {error}; give its `http` another address",
                    spec.address
                )
            })?;
            let ((site, sites), (release, released)) = (watch::channel(None), oneshot::channel());
            let task = self.runtime.spawn(accept(listener, sites, release));
            self.open.insert(spec.address, Port { address, tls, site, released, task });
        }
        Ok(())
    }

    /// Returns where each source listens.
    pub fn serve(
        &self,
        webhooks: &[Webhook],
        intake: Arc<dyn Intake>,
    ) -> BTreeMap<String, SocketAddr> {
        let mut addresses = BTreeMap::new();
        for (configured, Port { address, tls, site, .. }) in &self.open {
            let sources = || webhooks.iter().filter(|it| it.spec.address == *configured);
            site.send_replace(Some(Arc::new(Site::new(sources(), tls.clone(), intake.clone()))));
            let scheme = if tls.is_some() { "https" } else { "http" };
            for Webhook { name, spec, .. } in sources() {
                tracing::info!("`{name}` listens on {scheme}://{address}{}", spec.written_path());
                for header in spec.keep_headers.iter().filter(|it| spec.guard.is_credential(it)) {
                    tracing::warn!("`{name}` does not keep `{header}`, which is a credential");
                }
                addresses.insert(name.clone(), *address);
            }
        }
        addresses
    }

    /// Returns once the addresses are free, while their last replies may still be going out.
    fn close(&mut self, chosen: impl Fn(&SocketAddr) -> bool) {
        self.closing.retain(|task| !task.is_finished());
        for (_, port) in self.open.extract_if(.., |address, _| chosen(address)) {
            drop(port.site);
            _ = port.released.blocking_recv();
            self.closing.push(port.task);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.close(|_| true);
        self.runtime.block_on(join_all(self.closing.drain(..)));
    }
}

async fn accept(
    mut listener: TcpListener,
    mut sites: watch::Receiver<Option<Arc<Site>>>,
    release: oneshot::Sender<()>,
) {
    let mut connections = JoinSet::new();
    loop {
        let most = sites.borrow_and_update().as_ref().map_or(0, |site| site.max_connections);
        tokio::select! {
            // This form waits out a lack of descriptors.
            (stream, _) = Listener::accept(&mut listener), if connections.len() < most => {
                connections.spawn(connection::converse(stream, sites.clone()));
            }
            Some(_) = connections.join_next() => {}
            changed = sites.changed() => if changed.is_err() { break },
        }
    }
    drop((listener, release));
    let last_replies = async { while connections.join_next().await.is_some() {} };
    _ = tokio::time::timeout(FAREWELL, last_replies).await;
}
