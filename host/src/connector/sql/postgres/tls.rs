//! Checks a server's certificate as far as its URL asks.

use std::error::Error;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::address::Trust;
use crate::net::tls::{Tls, certificates, provider};

/// `own` has the client's certificate, if there is one.
pub fn config(trust: &Trust, own: &Tls) -> Result<ClientConfig, Box<dyn Error>> {
    let provider = provider()?;
    let roots = match trust {
        Trust::System => return Ok(own.client_config()?),
        Trust::Any => None,
        Trust::File { path, checks_name } => {
            let (listed, mut store) = (certificates(path)?, RootCertStore::empty());
            store.add_parsable_certificates(listed.iter().cloned());
            Some(Roots { listed, store, checks_name: *checks_name })
        }
    };
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let verifier = Arc::new(Verifier { roots, algorithms });
    own.identify(builder.dangerous().with_custom_certificate_verifier(verifier))
}

#[derive(Debug)]
struct Roots {
    listed: Vec<CertificateDer<'static>>,
    store: RootCertStore,
    checks_name: bool,
}

#[derive(Debug)]
struct Verifier {
    /// `None` takes any certificate.
    roots: Option<Roots>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &roots.store,
            chain,
            now,
            algorithms,
        ) {
            // OpenSSL marks a self-signed certificate as an authority's. rustls refuses that in a
            // server, once it has checked the dates.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if roots.listed.contains(certificate) => {}
            signed => signed?,
        }
        if roots.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
