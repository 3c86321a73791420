//! Certificates for servers and clients on loopback.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

/// Writes `ca.pem`, and a `.pem` and a `.key` for `server` and for `client`, whose name is `test`.
pub fn write_certificates(folder: &Path) {
    let write = |name: &str, kind: &str, der: &[u8]| {
        let text = BASE64_STANDARD.encode(der);
        let lines = Vec::from_iter(text.as_bytes().chunks(64).map(String::from_utf8_lossy));
        let pem = format!("-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n", lines.join("\n"));
        std::fs::write(folder.join(name), pem).unwrap();
    };
    let (mut authority, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    write("ca.pem", "CERTIFICATE", authority.self_signed(&key).unwrap().der());
    let issuer = Issuer::new(authority, key);
    for name in ["server", "client"] {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, "test");
        write(
            &format!("{name}.pem"),
            "CERTIFICATE",
            params.signed_by(&key, &issuer).unwrap().der(),
        );
        write(&format!("{name}.key"), "PRIVATE KEY", &key.serialize_der());
    }
}
