//! The ports of HTTP sources. They outlive a core, so that a reload refuses no connection.

mod connection;
mod site;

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

use self::site::Site;
use super::exec::threads;
use super::{Error, Handle};
use crate::config::Graph;

/// How long the last replies have, once a port is closed.
const FAREWELL: Duration = Duration::from_secs(2);

/// Call `bind` before a graph starts, and `serve` once it has. Neither is for async code.
#[derive(Default)]
pub(super) struct Ports {
    /// By the address in the config, whose port may be 0.
    open: BTreeMap<SocketAddr, Port>,
    closing: Vec<JoinHandle<()>>,
    runtime: Option<Runtime>,
}

struct Port {
    address: SocketAddr,
    /// Dropping it closes the port.
    site: watch::Sender<Option<Arc<Site>>>,
    released: oneshot::Receiver<()>,
    task: JoinHandle<()>,
}

impl Ports {
    /// Holds the addresses that `graph` needs, and no others. Callers at a new one wait for `serve`.
    pub fn bind(&mut self, graph: &Graph) -> Result<(), Error> {
        self.close(|address| graph.http_sources().all(|(_, spec)| spec.address != *address));
        for (node, spec) in graph.http_sources() {
            if self.open.contains_key(&spec.address) {
                continue;
            }
            let runtime = self.runtime.take().map_or_else(threads::reactor, Ok)?;
            let runtime = self.runtime.insert(runtime);
            let bound = runtime.block_on(TcpListener::bind(spec.address));
            let bound = bound.and_then(|listener| Ok((listener.local_addr()?, listener)));
            let (address, listener) = bound.map_err(|error| {
                Error::failed(format!(
                    "source `{}`: cannot listen on {}: {error}; give its `http` another address",
                    node.name, spec.address
                ))
            })?;
            let ((site, sites), (release, released)) = (watch::channel(None), oneshot::channel());
            let task = runtime.spawn(accept(listener, sites, release));
            self.open.insert(spec.address, Port { address, site, released, task });
        }
        Ok(())
    }

    /// Returns where each source listens.
    pub fn serve(&self, graph: &Graph, host: &Handle) -> BTreeMap<String, SocketAddr> {
        let mut addresses = BTreeMap::new();
        for (configured, Port { address, site, .. }) in &self.open {
            let sources = || graph.http_sources().filter(|(_, spec)| spec.address == *configured);
            site.send_replace(Some(Arc::new(Site::new(sources(), host.clone()))));
            for (node, spec) in sources() {
                tracing::info!("`{}` listens on http://{address}{}", node.name, spec.path);
                addresses.insert(node.name.clone(), *address);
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

impl Drop for Ports {
    fn drop(&mut self) {
        self.close(|_| true);
        if let Some(runtime) = &self.runtime {
            runtime.block_on(join_all(self.closing.drain(..)));
        }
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
