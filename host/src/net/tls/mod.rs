//! The `tls` setting of a connection that the host makes, and of a port that it serves.

mod server;

use std::error::Error;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

pub(crate) use self::server::SERVER_TLS_KEYS;
pub use self::server::{Acceptor, ServerTls};
use super::http_client::install_crypto;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

/// The fix for a server whose certificate is refused.
pub(crate) const TRUST_FIX: &str =
    "name the server's authority in `tls.ca`, and the server as its certificate does";

keys! { pub(crate) TLS_KEYS:
    TLS: () = Key::raw("tls", SHAPE).unset("as the URL or the server says")
        .doc("`true`, or a table of PEM files, refuses a server without TLS.");
}

pub(crate) static SHAPE: Shape = Shape::Either(&[Shape::Flag, Shape::Table(FILE_KEYS)]);

// The secret itself may be put in place of the key's path.
keys! { FILE_KEYS:
    CA: () = Key::raw("ca", Shape::Text).unset("the system's").doc("The authorities to trust.");
    CERT: () = Key::raw("cert", Shape::Text).doc("The client's certificate.");
    KEY: () = Key::raw("key", Shape::Text).secret().doc("The client's key.");
}

/// PEM files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's own certificate, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// `None` unless the table asks for TLS.
    pub(crate) fn read(table: &mut Table, base: &Path) -> Option<Self> {
        let value = TLS.get(table)?;
        if let Some(required) = value.raw().as_bool() {
            return required.then(Self::default);
        }
        if !value.raw().is_table() {
            return value
                .mistyped(r#"true, or `{ ca = "ca.pem", cert = "me.pem", key = "me.key" }`"#);
        }
        value.settings(FILE_KEYS, |table| {
            let ca = CA.get(table).and_then(|value| readable_file(value, base));
            let identity = CERT.get(table).or(KEY.get(table)).and_then(|_| {
                let fix = "a client's certificate needs `cert` and `key`";
                let [cert, key] =
                    [&CERT, &KEY].map(|key| readable_file(table.require(key.name(), fix)?, base));
                cert.zip(key)
            });
            Self { ca, identity }
        })
    }

    /// The same for a connection to `origin`, which must then be of HTTPS.
    pub(crate) fn read_for(origin: &str, table: &mut Table, base: &Path) -> Option<Self> {
        let tls = Self::read(table, base)?;
        if !origin.starts_with("https:") {
            TLS.get(table)?.report_key(
                "`tls` is only for an `https://` URL",
                "change the URL, or remove `tls`",
            );
        }
        Some(tls)
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let identity = self.identity.iter().flat_map(|(cert, key)| [cert, key]);
        self.ca.iter().chain(identity).map(PathBuf::as_path)
    }

    /// It reads the files anew, so that a new connection has a renewed certificate.
    pub fn client_config(&self) -> Result<ClientConfig, String> {
        self.try_client_config().map_err(|error| format!("cannot set up TLS: {error}"))
    }

    fn try_client_config(&self) -> Result<ClientConfig, Box<dyn Error>> {
        let builder = ClientConfig::builder_with_provider(provider()?)
            .with_safe_default_protocol_versions()?;
        let builder = match &self.ca {
            None => builder.with_platform_verifier()?,
            Some(path) => builder.with_root_certificates(authorities(path)?),
        };
        self.identify(builder)
    }

    /// Finishes a config with the client's certificate, if it has one.
    pub fn identify(
        &self,
        builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    ) -> Result<ClientConfig, Box<dyn Error>> {
        let Some((cert, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        Ok(builder.with_client_auth_cert(certificates(cert)?, private_key(key)?)?)
    }
}

fn authorities(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(path)?);
    Ok(roots)
}

/// The parser's own error could quote a line of the key.
fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let pem =
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
        format!("{} has no private key in PEM form without a passphrase", path.display())
    })
}

pub(crate) fn provider() -> Result<Arc<CryptoProvider>, &'static str> {
    install_crypto();
    CryptoProvider::get_default().cloned().ok_or("no cryptography is installed")
}

/// The certificates in a PEM file, of which there is at least one.
pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let listed: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    match listed.is_empty() {
        true => Err(format!("{} has no certificate in PEM form", path.display())),
        false => Ok(listed),
    }
}

/// The path in `value`, if it names a file that can be read.
pub(crate) fn readable_file(value: Value, base: &Path) -> Option<PathBuf> {
    let path = value.path(base)?;
    match File::open(&path) {
        Ok(_) => Some(path),
        Err(error) => value.refuse(
            format!("cannot read the file in `{}`: {error}", value.key),
            "give its path, absolute or from the config's folder",
        ),
    }
}
