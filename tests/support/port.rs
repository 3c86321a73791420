use tokio::net::TcpSocket;

/// A loopback port that refuses connections, and that only a host which is told of it can take.
pub struct ReservedPort(TcpSocket);

impl ReservedPort {
    #[allow(clippy::new_without_default, reason = "it binds a socket")]
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}
