//! The client behind every HTTP request that the host sends.

#[cfg(test)]
pub(crate) mod test_server;

use std::time::Duration;

use super::tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Below the keep-alive time of most servers, so that a request seldom meets a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes a client whose clones share one pool of connections. It follows no redirect, since one
/// could lead to a host that the config does not name. The caller limits the time of each request.
pub fn new() -> Result<reqwest::Client, String> {
    finish(builder(), None)
}

/// A client with `tls` trusts and shows what that says, and refuses plain HTTP.
pub fn finish(
    builder: reqwest::ClientBuilder,
    tls: Option<&Tls>,
) -> Result<reqwest::Client, String> {
    let builder = match tls {
        Some(tls) => builder.tls_backend_preconfigured(tls.client_config()?).https_only(true),
        None => builder,
    };
    builder.build().map_err(|error| format!("cannot set up HTTP: {}", describe(error)))
}

/// A client of its own for a connector that has `tls`, and otherwise the `shared` one.
pub fn own_or(tls: Option<&Tls>, shared: &reqwest::Client) -> Result<reqwest::Client, String> {
    tls.map_or_else(|| Ok(shared.clone()), |tls| finish(builder(), Some(tls)))
}

/// The settings of [`new`], for a caller that adds its own.
pub fn builder() -> reqwest::ClientBuilder {
    install_crypto();
    reqwest::Client::builder()
        .user_agent(concat!("millrace/", env!("CARGO_PKG_VERSION")))
        // The feature `s3` brings HTTP/2, and calls must not depend on the build.
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
}

/// An error with its causes, and without its URL, which may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}

pub fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Chooses the cryptography for all of the host's TLS.
pub fn install_crypto() {
    // This fails only if a provider is installed already, and that one then serves.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is quick to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
