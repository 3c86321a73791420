//! Logins and TLS. The mock has neither, so a gateway in front of it asks for both.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::server::Kafka;
use super::{await_problem, values};
use crate::conformance::{SECRET, assert_tells_no_secret};
use crate::support::{Folder, eventually};

const SASL_HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const SASL_AUTHENTICATE: u8 = 36;

pub fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

/// Answers the requests of SASL PLAIN, passes on the others, and puts its own port in the answers.
fn relay(mut client: impl Read + Write, broker: &str, port: u16) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker)?;
    let address = |port: u16| [&b"127.0.0.1\0\0"[..], &port.to_be_bytes()].concat();
    let (hidden, shown) = (address(broker.peer_addr()?.port()), address(port));
    let mut has_logged_in = false;
    loop {
        let request = read_frame(&mut client)?;
        let (key, correlation) = (request[1], &request[4..8]);
        let mut answer = match key {
            SASL_HANDSHAKE => {
                let error = if request.ends_with(b"PLAIN") { 0 } else { 33 };
                [correlation, &[0, error, 0, 0, 0, 1], &string("PLAIN")].concat()
            }
            SASL_AUTHENTICATE => {
                has_logged_in = request.ends_with(format!("\0test\0{SECRET}").as_bytes());
                let error = if has_logged_in { 0 } else { 58 };
                [correlation, &[0, error], &string("Invalid username or password"), &[0; 4]]
                    .concat()
            }
            _ if key == API_VERSIONS || has_logged_in => {
                broker.write_all(&framed(&request))?;
                read_frame(&mut broker)?
            }
            _ => return Ok(()),
        };
        if key == API_VERSIONS && answer[5] == 0 {
            answer[9] += 2;
            answer
                .splice(10..10, [0, SASL_HANDSHAKE, 0, 0, 0, 1, 0, SASL_AUTHENTICATE, 0, 0, 0, 0]);
        }
        while let Some(at) = memchr::memmem::find(&answer, &hidden) {
            answer[at..at + shown.len()].copy_from_slice(&shown);
        }
        client.write_all(&framed(&answer))?;
    }
}

fn certify(name: &str) -> CertifiedKey<KeyPair> {
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    let signing_key = KeyPair::generate().unwrap();
    CertifiedKey { cert: params.self_signed(&signing_key).unwrap(), signing_key }
}

fn pem(label: &str, der: &[u8]) -> String {
    let text = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, der);
    let lines = Vec::from_iter(text.as_bytes().chunks(64).map(String::from_utf8_lossy));
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

/// Returns its address, and leaves `ca.pem`, `me.pem` and `me.key` in `folder`.
fn start(broker: String, folder: &Folder) -> String {
    let (own, client) = (certify("127.0.0.1"), certify("client"));
    folder.write("ca.pem", pem("CERTIFICATE", own.cert.der()));
    folder.write("me.pem", pem("CERTIFICATE", client.cert.der()));
    folder.write("me.key", pem("PRIVATE KEY", &client.signing_key.serialize_der()));
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(client.cert.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config = (ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions())
    .unwrap()
    .with_client_cert_verifier(verifier.build().unwrap())
    .with_single_cert(vec![own.cert.der().clone()], key);
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let client = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            let broker = broker.clone();
            std::thread::spawn(move || relay(client, &broker, address.port()));
        }
    });
    address.to_string()
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn records_pass_under_tls_and_a_login_and_each_mistake_is_named() {
    let (kafka, folder) = (Kafka::mock(1), Folder::with_config(""));
    let address = start(kafka.brokers.clone(), &folder);
    let [source, sink] =
        [kafka.source(), kafka.sink()].map(|it| it.replace(&kafka.brokers, &address));
    let sound = format!(
        "sasl = 'plain', user = 'test', password = '{SECRET}', \
         tls = {{ ca = 'ca.pem', cert = 'me.pem', key = 'me.key' }}"
    );
    let mistakes = [
        ("user", "'test'", "'other'", "Invalid username or password"),
        ("mechanism", "'plain'", "'scram-sha-512'", "supported mechanisms: PLAIN"),
        ("ca", "'ca.pem'", "'me.pem'", "certificate verify failed"),
        ("key", "'me.key'", "'me.pem'", "ssl.key.location failed"),
    ];
    let mut config = format!(
        "queues.q.to = 'produce'
         sinks.produce = {{ {sink}, {sound} }}
         sources.consume = {{ {source}, {sound}, to = 'out' }}
         sinks.out.file = 'out.jsonl'\n"
    );
    for (name, right, wrong, _) in mistakes {
        let login = sound.replace(right, wrong);
        config += &format!("sources.{name} = {{ {source}, {login}, to = 'out' }}\n");
    }
    folder.configure(&config);
    let host = folder.serve();
    folder.run_with(&["queue", "put", "q"], values(1..=3).join("\n")).ok();
    eventually("the records", || (folder.lines("out.jsonl") == values(1..=3)).then_some(()));
    mistakes.iter().for_each(|(name, .., cause)| await_problem(&host, name, cause));
    assert_tells_no_secret(&folder, host);
}
