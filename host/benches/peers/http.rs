//! A client as lean as `redis-benchmark`, since it shares the processors with the host.

use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::host::TOKEN;

pub const NDJSON: &str = "Content-Type: application/x-ndjson\r\n";

pub struct Connection {
    stream: BufReader<TcpStream>,
    request: Vec<u8>,
    /// Of the latest answer.
    pub head: String,
    pub body: Vec<u8>,
}

impl Connection {
    pub async fn to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self {
            stream: BufReader::new(stream),
            request: Vec::new(),
            head: String::new(),
            body: Vec::new(),
        }
    }

    pub fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    }

    pub async fn post(&mut self, path: &str, headers: &str, body: &[u8]) {
        self.send("POST", path, headers, body).await;
    }

    /// `headers` are whole lines. It panics unless the answer is a success.
    pub async fn send(&mut self, method: &str, path: &str, headers: &str, body: &[u8]) {
        let length = body.len();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: host\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}\r\n{headers}\r\n"
        );
        self.request.clear();
        self.request.extend_from_slice(head.as_bytes());
        self.request.extend_from_slice(body);
        self.stream.write_all(&self.request).await.unwrap();
        self.head.clear();
        while self.stream.read_line(&mut self.head).await.unwrap() > 2 {}
        let length = self.header("content-length").map_or(0, |length| length.parse().unwrap());
        self.body.resize(length, 0);
        self.stream.read_exact(&mut self.body).await.unwrap();
        assert!(
            self.head.starts_with("HTTP/1.1 2"),
            "{}{}",
            self.head,
            String::from_utf8_lossy(&self.body)
        );
    }
}

/// Posts the bodies over this many connections, each of which waits for its answers.
pub async fn post_all(
    address: SocketAddr,
    connections: usize,
    path: &str,
    headers: &str,
    bodies: &[impl AsRef<[u8]>],
) {
    let bodies = std::cell::RefCell::new(bodies.iter());
    let client = async || {
        let mut connection = Connection::to(address).await;
        while let Some(body) = { bodies.borrow_mut().next() } {
            connection.post(path, headers, body.as_ref()).await;
        }
    };
    futures_util::future::join_all((0..connections).map(|_| client())).await;
}
