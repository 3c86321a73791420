//! One client's connection, and how long it may be kept waiting.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::site::Site;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// How long a client that was refused has to finish sending. To close on unread bytes would reset
/// the connection, and it might never see why.
const LINGER: Duration = Duration::from_secs(2);

type Sites = watch::Receiver<Option<Arc<Site>>>;

pub async fn converse(stream: TcpStream, sites: Sites) {
    _ = stream.set_nodelay(true);
    let first = sites.borrow().clone().expect("a port accepts only once it has a site");
    let Some(tls) = &first.tls else { return serve(stream, &first, sites).await };
    if let Some(stream) = tls.accept(stream).await {
        serve(stream, &first, sites).await;
    }
}

async fn serve(mut stream: impl AsyncRead + AsyncWrite + Unpin, first: &Arc<Site>, sites: Sites) {
    if exchange(&mut stream, first, sites).await {
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        _ = timeout(LINGER, linger).await;
    }
}

/// Returns whether the client may still be sending. A reload that changes `tls` ends the connection,
/// as that has not passed the new handshake.
async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    first: &Arc<Site>,
    sites: Sites,
) -> bool {
    let current = || sites.borrow().clone().filter(|site| site.has_tls_of(first));
    let site = || current().unwrap_or_else(|| first.clone());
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
    let closed = async { while current().is_some() && changes.changed().await.is_ok() {} };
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
