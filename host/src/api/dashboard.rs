//! The dashboard's files, from host/dashboard. They hold no data, so they need no token.

use axum::Router;
use axum::http::{HeaderName, header};
use axum::routing::get;

use crate::Client;

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$((concat!("/dashboard/", $name), include_str!(concat!("../../dashboard/", $name)))),*]
    };
}

const INDEX: &str = include_str!("../../dashboard/index.html");

/// The path and the text of each file but the index.
const FILES: &[(&str, &str)] = embed![
    "icon.svg",
    "lib/api.js",
    "lib/dom.js",
    "lib/feed.js",
    "lib/format.js",
    "lib/layout.js",
    "lib/poll.js",
    "lib/route.js",
    "lib/trends.js",
    "main.js",
    "pages/build.js",
    "pages/builds.js",
    "pages/cluster.js",
    "pages/find.js",
    "pages/halts.js",
    "pages/loopers.js",
    "pages/node.js",
    "pages/overview.js",
    "pages/piece.js",
    "pages/queues.js",
    "pages/retries.js",
    "pages/scrap.js",
    "pages/way.js",
    "parts/act.js",
    "parts/attention.js",
    "parts/bits.js",
    "parts/causes.js",
    "parts/chart.js",
    "parts/filters.js",
    "parts/graph.js",
    "parts/icons.js",
    "parts/messages.js",
    "parts/nodes.js",
    "parts/places.js",
    "parts/value.js",
    "shell.js",
    "styles/base.css",
    "styles/graph.css",
    "styles/parts.css",
    "styles/shell.css",
];

/// The page may load only these files and call only this host. With no Trusted Types policy, no
/// string can become markup or code, even by a mistake in the page.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

fn files() -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().copied().chain([("/", INDEX)])
}

pub fn has(path: &str) -> bool {
    !path.starts_with("/v1/") && files().any(|(served, _)| served == path)
}

pub fn router() -> Router<Client> {
    files().fold(Router::new(), |router, (path, text)| {
        router.route(path, get(async move || (headers(path), text)))
    })
}

fn headers(path: &str) -> [(HeaderName, &'static str); 5] {
    let media = match path.rsplit_once('.') {
        Some((_, "js")) => "text/javascript; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    [
        (header::CONTENT_TYPE, media),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, no browser may mix old files with new.
        (header::CACHE_CONTROL, "no-cache"),
    ]
}
