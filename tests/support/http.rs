//! A blocking HTTP/1.1 client, which sends paths exactly as they are written.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use millrace::net::tls::Tls;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::binary::TIMEOUT;

trait Connection: Read + Write + Send {}
impl<T: Read + Write + Send> Connection for T {}

#[derive(Clone)]
enum Address {
    Socket(PathBuf),
    Tcp(SocketAddr),
    Tls(SocketAddr, Arc<ClientConfig>),
}

/// Each request has a connection of its own.
#[derive(Clone)]
pub struct Http {
    address: Address,
    token: Option<String>,
}

impl Http {
    pub fn socket(path: PathBuf) -> Self {
        Self { address: Address::Socket(path), token: None }
    }

    pub fn tcp(address: SocketAddr) -> Self {
        Self { address: Address::Tcp(address), token: None }
    }

    /// It reads the files of `tls` now.
    pub fn tls(address: SocketAddr, tls: &Tls) -> Self {
        Self { address: Address::Tls(address, tls.client_config().unwrap().into()), token: None }
    }

    pub fn token(&self, token: Option<&str>) -> Self {
        Self { address: self.address.clone(), token: token.map(str::to_owned) }
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        let port = match &self.address {
            Address::Tcp(address) => format!(":{}", address.port()),
            _ => String::new(),
        };
        let head =
            format!("{method} {path} HTTP/1.1\r\nHost: localhost{port}\r\nConnection: close\r\n");
        let request = Request { address: self.address.clone(), head, body: Vec::new() };
        match &self.token {
            Some(token) => request.header("Authorization", &format!("Bearer {token}")),
            None => request,
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path).send()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        self.request("POST", path).body(body).send()
    }
}

pub struct Request {
    address: Address,
    head: String,
    body: Vec<u8>,
}

impl Request {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head += &format!("{name}: {value}\r\n");
        self
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: body.as_ref().to_vec(), ..self }
    }

    #[track_caller]
    pub fn send(self) -> Reply {
        self.try_send().unwrap()
    }

    /// For a host that may be dead, or be killed meanwhile.
    pub fn try_send(self) -> io::Result<Reply> {
        let mut streamed = self.stream()?;
        while streamed.read_more()? {}
        Ok(streamed.reply)
    }

    /// Returns once the head of the reply has come.
    pub fn stream(self) -> io::Result<Streamed> {
        let mut connection: Box<dyn Connection> = match &self.address {
            Address::Socket(path) => {
                let stream = UnixStream::connect(path)?;
                stream.set_read_timeout(Some(TIMEOUT)).map(|()| Box::new(stream))?
            }
            Address::Tcp(address) => {
                let stream = TcpStream::connect(address)?;
                stream.set_read_timeout(Some(TIMEOUT)).map(|()| Box::new(stream))?
            }
            Address::Tls(address, config) => {
                let (stream, name) = (TcpStream::connect(address)?, address.ip().into());
                stream.set_read_timeout(Some(TIMEOUT))?;
                Box::new(StreamOwned::new(
                    ClientConnection::new(config.clone(), name).unwrap(),
                    stream,
                ))
            }
        };
        let head = format!("{}Content-Length: {}\r\n\r\n", self.head, self.body.len());
        // A host that refuses a request may answer before it has read the body.
        _ = connection.write_all(&[head.as_bytes(), &self.body].concat());
        let mut reader = BufReader::new(connection);
        let status = read_line(&mut reader)?.split(' ').nth(1).unwrap().parse().unwrap();
        let mut headers = Vec::new();
        while let Some((name, value)) = read_line(&mut reader)?.split_once(':') {
            headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        Ok(Streamed { reply: Reply { status, headers, body: Vec::new() }, reader })
    }
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    Ok(line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?.to_owned())
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "body: {}", self.text());
        self
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| &**value)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|error| panic!("{error}: {}", self.text()))
    }

    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A reply whose body is still coming. Dropping it hangs up.
pub struct Streamed {
    pub reply: Reply,
    reader: BufReader<Box<dyn Connection>>,
}

impl Streamed {
    /// Adds to the body, and returns whether there may be more.
    fn read_more(&mut self) -> io::Result<bool> {
        let is_chunked = self.reply.header("transfer-encoding").is_some();
        let len = match is_chunked {
            true => usize::from_str_radix(&read_line(&mut self.reader)?, 16).unwrap(),
            false => self.reply.header("content-length").map_or(0, |len| len.parse().unwrap()),
        };
        let start = self.reply.body.len();
        self.reply.body.resize(start + len, 0);
        self.reader.read_exact(&mut self.reply.body[start..])?;
        if is_chunked {
            read_line(&mut self.reader)?;
        }
        Ok(is_chunked && len > 0)
    }

    /// The next line of NDJSON, or `None` at its end.
    #[track_caller]
    pub fn next_json(&mut self) -> Option<serde_json::Value> {
        loop {
            if let Some(end) = self.reply.body.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.reply.body.drain(..=end).collect();
                return Some(serde_json::from_slice(&line).unwrap());
            }
            if !self.read_more().unwrap() {
                return None;
            }
        }
    }
}
