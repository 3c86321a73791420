//! A reverse proxy that serves a host under a path, and can lose an answer.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

const PREFIX: &str = "/ops/millrace";

pub struct Proxy {
    pub url: String,
    /// Text of the next request line whose answer is to be lost.
    lost: Arc<Mutex<Option<&'static str>>>,
}

impl Proxy {
    pub fn before(host: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}{PREFIX}/", listener.local_addr().unwrap());
        let proxy = Self { url, lost: Arc::default() };
        let lost = proxy.lost.clone();
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let lost = lost.clone();
                thread::spawn(move || relay(caller, host, &lost));
            }
        });
        proxy
    }

    pub fn lose_answer_to(&self, text: &'static str) {
        *self.lost.lock().unwrap() = Some(text);
    }
}

fn relay(mut caller: TcpStream, host: SocketAddr, lost: &Mutex<Option<&str>>) -> io::Result<()> {
    let (mut request, mut line) = (BufReader::new(caller.try_clone()?), String::new());
    request.read_line(&mut line)?;
    let status =
        |code| format!("HTTP/1.1 {code} No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    if !line.contains(&format!(" {PREFIX}/")) {
        return caller.write_all(status(404).as_bytes());
    }
    let mut host = TcpStream::connect(host)?;
    write!(host, "{}Connection: close\r\n", line.replacen(PREFIX, "", 1))?;
    let mut upstream = host.try_clone()?;
    thread::spawn(move || {
        io::copy(&mut request, &mut upstream).and(upstream.shutdown(Shutdown::Both))
    });
    if lost.lock().unwrap().take_if(|text| line.contains(*text)).is_some() {
        io::copy(&mut host, &mut io::sink())?;
        caller.write_all(status(502).as_bytes())?;
    } else {
        io::copy(&mut host, &mut caller)?;
    }
    caller.shutdown(Shutdown::Both)
}
