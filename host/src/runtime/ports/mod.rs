//! Joins the webhook server to a host.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::exec::threads;
use super::ops::{Accepted, GetFirstName, Offer, Submit};
use super::{Error, Handle, Reply, channel};
use crate::config::Graph;
use crate::connector::http::server::{
    Asked, Intake, Outcome, Receipt, Rejection, Server, Stored, Webhook,
};
use crate::message::{Batch, Message, REQUEST_PROPERTY};

/// The server, from when a graph first has a webhook.
#[derive(Default)]
pub(super) struct Ports(Option<Server>);

impl Ports {
    pub fn bind(&mut self, graph: &Graph) -> Result<(), Error> {
        let webhooks = webhooks(graph);
        if self.0.is_none() && !webhooks.is_empty() {
            self.0 = Some(Server::new(threads::reactor(1)?));
        }
        self.0.as_mut().map_or(Ok(()), |server| server.bind(&webhooks).map_err(Error::failed))
    }

    pub fn serve(&self, graph: &Graph, host: &Handle) -> BTreeMap<String, SocketAddr> {
        let serve = |server: &Server| server.serve(&webhooks(graph), Arc::new(host.clone()));
        self.0.as_ref().map(serve).unwrap_or_default()
    }
}

fn webhooks(graph: &Graph) -> Vec<Webhook> {
    let webhooks = graph.http_sources().filter_map(|(node, spec)| {
        Some(Webhook {
            name: node.name.clone(),
            spec: spec.clone(),
            naming: node.naming()?.clone(),
        })
    });
    webhooks.collect()
}

impl Intake for Handle {
    fn first_name(&self, source: &str) -> BoxFuture<'static, Result<String, Rejection>> {
        let name = self.send(GetFirstName { node: source.to_owned() });
        Box::pin(async move { name.await.map_err(rejection) })
    }

    fn submit(
        &self,
        source: &str,
        batch: Batch,
        identified: bool,
        wants_product: bool,
    ) -> BoxFuture<'static, Result<Stored, Rejection>> {
        let (reply, awaited) = channel();
        let product = if wants_product { reply } else { Reply::default() };
        let offer = Offer { batch, identified };
        let stored = self.send(Submit {
            source: source.to_owned(),
            offer,
            product,
            answer: Reply::default(),
        });
        Box::pin(async move {
            let Accepted { accepted, duplicates, id } = stored.await.map_err(rejection)?;
            let product = Box::pin(async move {
                match awaited.await {
                    Ok(product) => Ok(Some(product)),
                    Err(Error::Stopped) => Ok(None),
                    // Its first copy may well be in the product.
                    Err(Error::Closed { .. }) if duplicates > 0 => Ok(None),
                    Err(error) => Err(error.to_string()),
                }
            });
            Ok(Stored { receipt: Receipt { accepted, duplicates, id }, product })
        })
    }

    fn request(
        &self,
        source: &str,
        batch: Batch,
        identified: bool,
    ) -> BoxFuture<'static, Result<Asked, Rejection>> {
        let mark = |request: Message<'_>| {
            request.properties.to_buf().with([(REQUEST_PROPERTY, &*request.id.to_string())])
        };
        let marked = Vec::from_iter(batch.iter().map(mark));
        let batch =
            batch.iter().zip(&marked).map(|(it, own)| Message { properties: own.view(), ..it });
        let (offer, (answer, awaited)) = (Offer { batch: batch.collect(), identified }, channel());
        let source = source.to_owned();
        let stored = self.send(Submit { source, offer, product: Reply::default(), answer });
        Box::pin(async move {
            let Accepted { accepted, duplicates, id } = stored.await.map_err(rejection)?;
            let answer = Box::pin(async move { awaited.await.unwrap_or(Outcome::Unknown) });
            Ok(Asked { receipt: Receipt { accepted, duplicates, id }, answer })
        })
    }
}

fn rejection(error: Error) -> Rejection {
    match error {
        Error::Invalid { .. } => Rejection::Invalid(error.to_string()),
        Error::Full { .. } => Rejection::Full(error.to_string()),
        _ => Rejection::Unavailable,
    }
}
