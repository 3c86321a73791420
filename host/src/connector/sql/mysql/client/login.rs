//! Opens a connection, with as much TLS as its URL asks for.

use std::time::Duration;

use mysql_async::{ClientIdentity, Conn, DriverError, Error, OptsBuilder, SslOpts};
use tokio::runtime::Handle;

use super::faults;
use crate::connector::sql::mysql::address::{Address, Trust};
use crate::engine::roles::Fault;
use crate::net::{http_client, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(60);

/// The protocol's own limit. A server sends rows that are larger than it would take.
const MAX_ROW_BYTES: usize = 1 << 30;

/// Each holds memory in the server.
const PREPARED_STATEMENTS: usize = 16;

/// The client has no handler for `LOAD DATA LOCAL`, so a server can ask it for no file.
pub fn connect(address: &Address) -> Result<Conn, Fault> {
    let options = OptsBuilder::default()
        .ip_or_hostname(&*address.host)
        .tcp_port(address.port)
        .user(Some(&*address.user))
        .pass(Some(&*address.password.0))
        .db_name(Some(&*address.database))
        // It would move to a local socket at whatever path the server names.
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE))
        .max_allowed_packet(Some(MAX_ROW_BYTES))
        .stmt_cache_size(PREPARED_STATEMENTS)
        // An update then counts a row that it leaves as it was.
        .client_found_rows(true);
    let secure = address.tls.as_ref().map(|tls| {
        let identity =
            tls.identity.clone().map(|(cert, key)| ClientIdentity::new(cert.into(), key.into()));
        checking(&tls.trust).map(|options| options.with_client_identity(identity))
    });
    let secure = secure.transpose();
    let secure = secure.map_err(|why| Fault::failed(format_args!("cannot set up TLS: {why}")))?;
    let may_be_plain = address.tls.as_ref().is_some_and(|tls| !tls.is_required);
    let connected = async {
        match Conn::new(options.clone().ssl_opts(secure)).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if may_be_plain => {
                Conn::new(options).await
            }
            connected => connected,
        }
    };
    let why = match Handle::current().block_on(tokio::time::timeout(CONNECT_TIMEOUT, connected)) {
        Ok(Ok(conn)) => return Ok(conn),
        Ok(Err(error)) => faults::text(&error),
        Err(_) => format!("MySQL gave no answer in {CONNECT_TIMEOUT:?}"),
    };
    Err(match why.contains("invalid peer certificate") {
        true => Fault::unavailable(format_args!(
            "{why}; put the certificate of the server's authority in `tls.ca`, or as `ssl-ca=FILE` in \
             the URL; or `ssl-mode=REQUIRED` alone there, to check nothing"
        )),
        false => Fault::unavailable(why),
    })
}

fn checking(trust: &Trust) -> Result<SslOpts, String> {
    http_client::install_crypto();
    let mut roots = match trust {
        Trust::Any => return Ok(SslOpts::default().with_danger_accept_invalid_certs(true)),
        Trust::System => rustls_native_certs::load_native_certs().certs,
        Trust::File(path) => tls::certificates(path)?,
    };
    // The client would give up at one that it cannot read.
    roots.retain(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
    let roots = roots.into_iter().map(|root| root.to_vec().into()).collect();
    Ok(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots))
}
