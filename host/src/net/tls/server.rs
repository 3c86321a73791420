//! TLS on a port of the host's own, with certificates that can be replaced while it serves.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::{authorities, certificates, private_key, provider, readable_file};
use crate::settings::stamp::{Stamp, stamp};
use crate::settings::value::Value;
use crate::settings::{Key, Shape, keys};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The first byte of every TLS client.
const HANDSHAKE_RECORD: u8 = 22;
const PLAIN_REFUSAL: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: text/plain\r\n\
    content-length: 33\r\n\r\nthis port has TLS; use https://\r\n";

keys! { pub(crate) SERVER_TLS_KEYS:
    CERT: () = Key::raw("cert", Shape::Text).required(r#"add `cert = "tls.crt"`"#)
        .doc("The PEM file of the server's certificate, followed by its chain.");
    KEY: () = Key::raw("key", Shape::Text).secret().required(r#"add `key = "tls.key"`"#)
        .doc("The PEM file of its key.");
    CLIENT_CA: () = Key::raw("client_ca", Shape::Text)
        .doc("A PEM file of authorities. Each client must show a certificate from one.");
}

/// PEM files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerTls {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

impl ServerTls {
    pub(crate) fn read(value: Value, base: &Path) -> Option<Self> {
        if !value.raw().is_table() {
            return value.mistyped(r#"`{ cert = "tls.crt", key = "tls.key" }`"#);
        }
        value.settings(SERVER_TLS_KEYS, |table| {
            let [cert, key, client_ca] =
                [&CERT, &KEY, &CLIENT_CA].map(|key| readable_file(key.get(table)?, base));
            Some(Self { cert: cert?, key: key?, client_ca })
        })?
    }

    fn stamps(&self) -> Vec<Stamp> {
        let files = [&self.cert, &self.key].into_iter().chain(&self.client_ca);
        files.map(|path| stamp(path)).collect()
    }

    fn load(&self) -> Result<TlsAcceptor, String> {
        let provider = provider()?;
        let clients = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => WebPkiClientVerifier::builder_with_provider(
                authorities(path)?.into(),
                provider.clone(),
            )
            .build()
            .map_err(|error| format!("cannot use {}: {error}", path.display()))?,
        };
        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(clients);
        let (cert, key) = (self.cert.display(), self.key.display());
        let config = builder.with_single_cert(certificates(&self.cert)?, private_key(&self.key)?);
        let mut config = config.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                format!("{key} is not the key of the first certificate in {cert}")
            }
            error => format!("cannot use {cert} with {key}: {error}"),
        })?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

/// Shakes hands with the files as they are now, or else as they last were when they were sound.
pub struct Acceptor {
    pub spec: ServerTls,
    loaded: Mutex<(Vec<Stamp>, TlsAcceptor)>,
}

impl Acceptor {
    pub fn new(spec: &ServerTls) -> Result<Self, String> {
        let stamps = spec.stamps();
        let acceptor = spec.load().map_err(|error| format!("cannot set up TLS: {error}"))?;
        Ok(Self { spec: spec.clone(), loaded: Mutex::new((stamps, acceptor)) })
    }

    fn current(&self) -> TlsAcceptor {
        let (stamps, mut loaded) = (self.spec.stamps(), self.loaded.lock());
        if loaded.0 != stamps {
            loaded.0 = stamps;
            match self.spec.load() {
                Ok(renewed) => {
                    loaded.1 = renewed;
                    tracing::info!("new connections get the renewed {}", self.spec.cert.display());
                }
                // A renewal writes two files, and may be between them.
                Err(error) => tracing::warn!("the earlier certificate stays in use: {error}"),
            }
        }
        loaded.1.clone()
    }

    /// `None` if the client has failed. Anyone can cause that, so it is logged only for debugging.
    pub async fn accept(&self, stream: TcpStream) -> Option<TlsStream<TcpStream>> {
        let shaken = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.shake_hands(stream)).await;
        let shaken = shaken.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()));
        shaken.inspect_err(|error| tracing::debug!("a TLS handshake has failed: {error}")).ok()
    }

    async fn shake_hands(&self, mut stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let mut first = [0];
        stream.peek(&mut first).await?;
        if first == [HANDSHAKE_RECORD] {
            return self.current().accept(stream).await;
        }
        stream.write_all(PLAIN_REFUSAL).await?;
        stream.shutdown().await?;
        // To close on unread bytes would reset the connection, and the client might never see why.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        Err(io::Error::other("the client does not speak TLS"))
    }
}
