//! The host as a whole, its loopers and its retries.

use axum::http::StatusCode;
use axum::{Extension, Json};
use utoipa_axum::routes;

use super::access::{Need, Role};
use super::form::nothing;
use super::params::{Cursor, Grace, QueueChoice, Readiness, Tuning, Wait};
use super::refusal::{Replied, invalid};
use super::routes::Routes;
use crate::client::requests::{GetStatus, RetryVerb};
use crate::{
    Client, Error, Looper, LooperChange, LooperStatus, Reloaded, Retry, RetryState, RetryStatus,
    Status,
};

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Nothing, routes!(health))
        .add(Need::Look, routes!(role))
        .add(Need::Look, routes!(status))
        .add(Need::Operate, routes!(stop))
        .add(Need::Operate, routes!(reload))
        .add(Need::Look, routes!(looper))
        .add(Need::Operate, routes!(set_looper))
        .add(Need::Operate, routes!(stop_looper))
        .add(Need::Operate, routes!(start_looper))
        .add(Need::Operate, routes!(set_cursor))
        .add(Need::Look, routes!(retry))
        .add(Need::Look, routes!(wait_for_retry))
        .add(Need::Look, routes!(last_attempt))
        .add(Need::Operate, routes!(cancel_retry))
        .add(Need::Operate, routes!(start_retry))
}

/// Whether the host takes requests, or with `ready`, new messages
#[utoipa::path(
    get, path = "/healthz", params(Readiness),
    responses((status = 200, body = String), (status = 503, body = String))
)]
async fn health(
    host: Client,
    Readiness { ready }: Readiness,
) -> Replied<(StatusCode, &'static str)> {
    // Anyone may ask, so the answer names no path and no size.
    let cause = match if ready { host.ready().await } else { Ok(()) } {
        _ if host.handle().has_ended() => return Err(Error::Stopped.into()),
        Ok(()) => return Ok((StatusCode::OK, "ok\n")),
        Err(Error::DiskFull { .. }) => "the disk is full\n",
        Err(Error::Store { .. }) => "the store has failed\n",
        Err(_) => "the host is stopping\n",
    };
    Ok((StatusCode::SERVICE_UNAVAILABLE, cause))
}

/// The role of the request's token
#[utoipa::path(get, path = "/v1/role", responses((status = 200, body = Role)))]
async fn role(role: Option<Extension<Role>>) -> Json<Role> {
    Json(role.map_or(Role::Owner, |Extension(role)| role))
}

/// What each node holds, and whether it is moving
#[utoipa::path(get, path = "/v1/status", params(QueueChoice), responses((status = 200, body = Status)))]
async fn status(host: Client, queues: QueueChoice) -> Replied<Json<Status>> {
    let QueueChoice { max_queues, contains } = queues;
    Ok(Json(host.send(GetStatus { max_queues, contains, this_run: false }).await?))
}

/// Stop the host
#[utoipa::path(post, path = "/v1/stop", params(Grace), responses((status = 204, description = "It has stopped, and closed its store")))]
async fn stop(host: Client, Grace { grace }: Grace) -> Replied {
    host.begin_stop(grace.map(|span| span.0).unwrap_or_default());
    host.ended().await?;
    Ok(nothing())
}

/// Read the config and its plugins again; after an error, the host runs on as it was
#[utoipa::path(post, path = "/v1/reload", responses((status = 200, body = Reloaded)))]
async fn reload(host: Client) -> Replied<Json<Reloaded>> {
    Ok(Json(host.reload().await?))
}

type OfLooper = Replied<Json<LooperStatus>>;

/// A looper's settings, cursor and counts
#[utoipa::path(get, path = "/v1/loopers/{name}", responses((status = 200, body = LooperStatus)))]
async fn looper(looper: Looper) -> OfLooper {
    Ok(Json(looper.status().await?))
}

/// Change a looper's settings, also under load
#[utoipa::path(post, path = "/v1/loopers/{name}/set", params(Tuning), responses((status = 200, body = LooperStatus)))]
async fn set_looper(looper: Looper, tuning: Tuning) -> OfLooper {
    if tuning == Tuning::default() {
        return invalid("give a setting: `workers`, `limit`, `idle` or `buffer`");
    }
    let Tuning { workers, limit, idle, buffer } = tuning;
    let idle = idle.map(|span| span.0);
    let change = LooperChange { workers, limit, idle, buffer, ..LooperChange::default() };
    Ok(Json(looper.set(change).await?))
}

/// Have a looper fetch and start no more tasks
#[utoipa::path(post, path = "/v1/loopers/{name}/stop", responses((status = 200, body = LooperStatus)))]
async fn stop_looper(looper: Looper) -> OfLooper {
    Ok(Json(looper.stop().await?))
}

/// Have a stopped looper go on
#[utoipa::path(post, path = "/v1/loopers/{name}/start", responses((status = 200, body = LooperStatus)))]
async fn start_looper(looper: Looper) -> OfLooper {
    Ok(Json(looper.start().await?))
}

/// Have a looper fetch from another place, and take again the tasks that it has seen
#[utoipa::path(post, path = "/v1/loopers/{name}/cursor", params(Cursor), responses((status = 200, body = LooperStatus)))]
async fn set_cursor(looper: Looper, Cursor { to, reset }: Cursor) -> OfLooper {
    if reset == to.is_some() {
        return invalid("give either the cursor to go `to`, or `reset`");
    }
    Ok(Json(looper.reset_cursor(to.as_deref()).await?))
}

type OfRetry = Replied<Json<RetryStatus>>;

/// A retry's state
#[utoipa::path(get, path = "/v1/retries/{name}", responses((status = 200, body = RetryStatus)))]
async fn retry(retry: Retry) -> OfRetry {
    Ok(Json(retry.status().await?))
}

/// Wait until a retry succeeds, for ever without `wait`; it fails if the retry is cancelled or gives up
#[utoipa::path(
    get, path = "/v1/retries/{name}/wait", params(Wait),
    responses((status = 200, body = RetryStatus), (status = 202, description = "It is still trying", body = RetryStatus))
)]
async fn wait_for_retry(retry: Retry, wait: Wait) -> Replied<(StatusCode, Json<RetryStatus>)> {
    if let Some(ended) = wait.on(retry.send(RetryVerb::Wait)).await {
        return Ok((StatusCode::OK, Json(ended?)));
    }
    match retry.status().await? {
        status if status.state == RetryState::Trying => Ok((StatusCode::ACCEPTED, Json(status))),
        status => Ok((StatusCode::OK, Json(status.succeeded()?))),
    }
}

/// A retry's state as of its latest attempt; before any has ended, it waits for the first
#[utoipa::path(get, path = "/v1/retries/{name}/last", responses((status = 200, body = RetryStatus)))]
async fn last_attempt(retry: Retry) -> OfRetry {
    Ok(Json(retry.last_attempt().await?))
}

/// Have a retry make no more attempts
#[utoipa::path(post, path = "/v1/retries/{name}/cancel", responses((status = 200, body = RetryStatus)))]
async fn cancel_retry(retry: Retry) -> OfRetry {
    Ok(Json(retry.send(RetryVerb::Cancel).await?))
}

/// Start afresh a retry that was cancelled or gave up
#[utoipa::path(post, path = "/v1/retries/{name}/start", responses((status = 200, body = RetryStatus)))]
async fn start_retry(retry: Retry) -> OfRetry {
    Ok(Json(retry.send(RetryVerb::Start).await?))
}
