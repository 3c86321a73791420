//! One client's connection, and how long it may be kept waiting.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::site::Site;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// How long a client that was refused has to finish sending. To close on unread bytes would reset
/// the connection, and it might never see why.
const LINGER: Duration = Duration::from_secs(2);

pub async fn converse(mut stream: TcpStream, sites: watch::Receiver<Option<Arc<Site>>>) {
    _ = stream.set_nodelay(true);
    if exchange(&mut stream, sites).await {
        _ = stream.shutdown().await;
        _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    }
}

/// Returns whether the client may still be sending.
async fn exchange(stream: &mut TcpStream, sites: watch::Receiver<Option<Arc<Site>>>) -> bool {
    let site = || sites.borrow().clone().expect("a port accepts only once it has a site");
    let (answering, answers) = watch::channel(false);
    let service = service_fn(|request| async {
        answering.send_replace(true);
        let response = site().answer(request).await;
        answering.send_replace(false);
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder.header_read_timeout(None).max_header_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let mut changes = sites.clone();
    let closed = async { while changes.changed().await.is_ok() {} };
    tokio::select! {
        _ = connection.as_mut() => return true,
        () = stalled(answers, site().timeout) => return false,
        () = closed => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
    false
}

/// Returns once a client has taken `limit` to read one reply and send the next request's head.
async fn stalled(mut answering: watch::Receiver<bool>, limit: Duration) {
    while answering.wait_for(|answering| !answering).await.is_ok()
        && timeout(limit, answering.changed()).await.is_ok()
    {}
}
