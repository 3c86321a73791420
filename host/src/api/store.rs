//! The store as a whole.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::response::Response;
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use utoipa_axum::routes;

use super::access::Need;
use super::form::Form;
use super::refusal::Replied;
use super::routes::Routes;
use super::streams;
use crate::client::requests::GetStore;
use crate::store::{Compacted, Report, Snapshot, Store};
use crate::{Client, Error};

const CHUNK_BYTES: usize = 256 << 10;
/// No page that is freed meanwhile can be used again, so a reader has only this long for a chunk.
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Operate, routes!(check))
        .add(Need::Operate, routes!(export))
        .add(Need::Operate, routes!(rows))
        .add(Need::Operate, routes!(compact))
}

fn unreadable(error: impl ToString) -> Error {
    Error::Store { error: error.to_string() }
}

async fn with_store<T: Send + 'static>(
    host: &Client,
    work: impl FnOnce(Arc<Store>) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let store = host.send(GetStore).await?;
    tokio::task::spawn_blocking(|| work(store)).await.map_err(Error::failed)?
}

struct Chunks(mpsc::Sender<Result<Bytes, Error>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sent = self.0.send_timeout(Ok(Bytes::copy_from_slice(chunk)), TIMEOUT);
        let late = |_| io::Error::other(format!("the reader took nothing for {TIMEOUT:?}"));
        Handle::current().block_on(sent).map(|()| chunk.len()).map_err(late)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn stream(
    form: Form,
    snapshot: Snapshot,
    write: fn(&Snapshot, &mut dyn Write) -> io::Result<()>,
) -> Response {
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, Chunks(sender.clone()));
        let written = write(&snapshot, &mut out).and_then(|()| out.flush());
        drop((snapshot, out.into_parts()));
        _ = written.map_err(|error| sender.blocking_send(Err(unreadable(error))));
    });
    streams::reply(form, futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)))
}

/// Read every page and message of the store, and name any damage
#[utoipa::path(get, path = "/v1/store/check", responses((status = 200, body = Report)))]
async fn check(host: Client) -> Replied<Json<Report>> {
    Ok(Json(with_store(&host, |store| store.page_scan()?.check().map_err(unreadable)).await?))
}

/// Every message, part and piece of scrap, a line each, and then the report of a check
#[utoipa::path(get, path = "/v1/store/export", responses((status = 200, content_type = "application/x-ndjson", body = Object)))]
async fn export(host: Client) -> Replied {
    let snapshot = with_store(&host, |store| Ok(store.snapshot()?)).await?;
    Ok(stream(Form::Json, snapshot, |snapshot, out| {
        let report = snapshot.export(out)?;
        writeln!(out, "{}", serde_json::to_string(&report)?)
    }))
}

/// The rows of the latest commit, from which `host store backup` makes its copy
#[utoipa::path(get, path = "/v1/store/rows", responses((status = 200, content_type = "application/octet-stream", body = String)))]
async fn rows(host: Client) -> Replied {
    let snapshot = with_store(&host, |store| Ok(store.snapshot()?)).await?;
    snapshot.require_sound().map_err(Error::from)?;
    Ok(stream(Form::Raw, snapshot, Snapshot::dump))
}

/// Give the store's free pages back to the file system; all work waits meanwhile
#[utoipa::path(post, path = "/v1/store/compact", responses((status = 200, body = Compacted)))]
async fn compact(host: Client) -> Replied<Json<Compacted>> {
    let busy = || Error::conflict("a check, backup or export is under way; compact afterwards");
    Ok(Json(with_store(&host, move |store| store.compact()?.ok_or_else(busy)).await?))
}
