//! The operations on queues whose replies are streams.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use tokio::sync::oneshot;
use utoipa_axum::routes;

use super::access::Need;
use super::form::{Form, Queued, Shape, json_lines};
use super::params::Most;
use super::queues::in_turn;
use super::refusal::{Replied, describe, invalid};
use super::routes::Routes;
use crate::client::requests::{Handout, Take};
use crate::message::MessageView;
use crate::{Client, Error, Lease, PeekListener, Queue, TakeListener};

/// The most messages in one write, and how long the reader has to take it.
const STEP: usize = 8192;
const LEASE: Duration = Duration::from_secs(60);

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Traffic, routes!(drain))
        .add(Need::Traffic, routes!(listen))
        .add(Need::Look, routes!(watch))
        .add(Need::Traffic, routes!(claim))
        .add(Need::Traffic, routes!(drain_all))
        .add(Need::Traffic, routes!(listen_all))
        .add(Need::Look, routes!(watch_all))
}

/// A streamed reply. An error is its last line; in a raw one, which has no room for that, it
/// breaks the connection.
pub fn reply(
    form: Form,
    chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
) -> Response {
    let chunks = chunks.or_else(move |error| async move {
        if form == Form::Raw { Err(error) } else { Ok(json_lines([describe(&error)]).into()) }
    });
    ([(header::CONTENT_TYPE, form.stream_type())], Body::from_stream(chunks)).into_response()
}

/// Bytes that tell when the server lets go of them.
struct Tracked {
    bytes: Vec<u8>,
    _dropped: oneshot::Sender<Infallible>,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

enum Supply {
    /// Each queue with how many messages are still to come of it, the last first.
    Drain {
        host: Client,
        queues: Vec<(String, usize)>,
    },
    Listener(TakeListener),
}

impl Supply {
    /// Nothing means the end.
    async fn next(&mut self, max: usize) -> Result<Vec<Lease>, Error> {
        let (host, queues) = match self {
            Self::Listener(listener) => return listener.receive(max, LEASE).await,
            Self::Drain { host, queues } => (host, queues),
        };
        while let Some((name, left)) = queues.pop() {
            let (wait, lease) = (Some(Duration::ZERO), Some(LEASE));
            let take = Take { queue: Some(name.clone()), max: max.min(left), wait, lease };
            if let Some(handout) = in_turn(host, take).await?.pop() {
                queues.extend(Some((name, left - handout.messages.len())).filter(|it| it.1 > 0));
                return Ok(Vec::from_iter(Lease::new(host.handle(), handout)));
            }
        }
        Ok(Vec::new())
    }
}

/// Streams messages, and removes each only once it has been written to the connection.
///
/// The server lets go of a chunk when it has written it, or when the connection has broken. In the
/// second case it drops this stream too, and with it the leases.
fn hand_over(supply: Supply, Most { max }: Most, shape: Shape, as_maps: bool) -> Replied {
    if max == Some(0) {
        return invalid("`max` must be above zero");
    }
    let form = shape.or(Form::Json);
    let start = (supply, max.unwrap_or(usize::MAX), None::<(Vec<Lease>, oneshot::Receiver<_>)>);
    let chunks = stream::try_unfold(start, move |(mut supply, left, sent)| async move {
        if let Some((leases, written)) = sent {
            _ = written.await;
            futures_util::future::try_join_all(leases.into_iter().map(Lease::acknowledge)).await?;
        }
        let leases = if left == 0 { Vec::new() } else { supply.next(left.min(STEP)).await? };
        if leases.is_empty() {
            return Ok(None);
        }
        let handouts = Vec::from_iter(leases.iter().map(Lease::handout));
        let (_dropped, written) = oneshot::channel();
        let chunk = Bytes::from_owner(Tracked { bytes: form.encode(&handouts, as_maps), _dropped });
        Ok(Some((chunk, (supply, left - super::form::rows(&handouts), Some((leases, written))))))
    });
    Ok(reply(form, chunks))
}

fn show_heads(listener: PeekListener, shape: Shape, as_maps: bool) -> Response {
    let form = shape.or(Form::Json);
    let chunks = stream::try_unfold(listener, move |mut listener| async move {
        let heads = listener.next().await?.iter().map(|(queue, head)| Handout {
            queue: queue.clone(),
            messages: head.0.clone(),
            lease: None,
        });
        let chunk = form.encode(&Vec::from_iter(heads), as_maps);
        Ok(Some((chunk.into(), listener)))
    });
    reply(form, chunks)
}

/// Remove and stream the messages that the queue holds now
#[utoipa::path(
    post, path = "/v1/queues/{name}/drain", params(Most, Shape),
    responses((status = 200, body = Queued, content_type = "application/x-ndjson"))
)]
async fn drain(host: Client, queue: Queue, most: Most, shape: Shape) -> Replied {
    // Unlike its size, a peek fails if the queue is in error.
    queue.peek().await?;
    let size = queue.size().await? as usize;
    let queues = Vec::from_iter((size > 0).then(|| (queue.name().to_owned(), size)));
    hand_over(Supply::Drain { host, queues }, most, shape, false)
}

/// Drain in turn each queue that is not in error
#[utoipa::path(
    post, path = "/v1/all-queues/drain", params(Most, Shape),
    responses((status = 200, body = Queued, content_type = "application/x-ndjson"))
)]
async fn drain_all(host: Client, most: Most, shape: Shape) -> Replied {
    let chosen = host.queues().list().await?.into_iter().filter(|it| it.ok && it.size > 0);
    let queues = chosen.map(|queue| (queue.name, queue.size as usize)).rev().collect();
    hand_over(Supply::Drain { host, queues }, most, shape, false)
}

/// The take listener: remove and stream each message as it comes
#[utoipa::path(
    post, path = "/v1/queues/{name}/listen", params(Most, Shape),
    responses((status = 200, body = Queued, content_type = "application/x-ndjson"))
)]
async fn listen(queue: Queue, most: Most, shape: Shape) -> Replied {
    hand_over(Supply::Listener(queue.take_listener().await?), most, shape, false)
}

/// The take listener of every queue that has no taker of its own; `max` counts lines
#[utoipa::path(
    post, path = "/v1/all-queues/listen", params(Most, Shape),
    responses((status = 200, body = std::collections::BTreeMap<String, MessageView>, content_type = "application/x-ndjson"))
)]
async fn listen_all(host: Client, most: Most, shape: Shape) -> Replied {
    hand_over(Supply::Listener(host.queues().take_listener().await?), most, shape, true)
}

/// The peek listener: stream the head now, at each put and at each change of head
#[utoipa::path(
    get, path = "/v1/queues/{name}/watch", params(Shape),
    responses((status = 200, body = Queued, content_type = "application/x-ndjson"))
)]
async fn watch(queue: Queue, shape: Shape) -> Replied {
    Ok(show_heads(queue.peek_listener().await?, shape, false))
}

/// The peek listener of every queue
#[utoipa::path(
    get, path = "/v1/all-queues/watch", params(Shape),
    responses((status = 200, body = std::collections::BTreeMap<String, MessageView>, content_type = "application/x-ndjson"))
)]
async fn watch_all(host: Client, shape: Shape) -> Replied {
    Ok(show_heads(host.queues().peek_listener().await?, shape, true))
}

/// Keep the takers of all queues away from this one, for as long as the reply is left open
#[utoipa::path(post, path = "/v1/queues/{name}/claim", responses((status = 200, description = "An empty stream")))]
async fn claim(host: Client, queue: Queue) -> Replied {
    let listener = queue.take_listener().await?;
    let hold = async move {
        host.handle().ended().await;
        drop(listener);
        Err(Error::Stopped)
    };
    Ok(reply(Form::Json, stream::once(hold)))
}
