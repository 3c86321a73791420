//! One connection to a broker, on the client library's packets.
//!
//! The library's own event loop pings only while it reads. Nothing bounds what a broker sends at
//! QoS 0, so a source that has no room must stop reading, and still ping.

use std::os::fd::AsFd;
use std::os::linux::net::TcpStreamExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use rumqttc::tokio_rustls::TlsConnector;
use rumqttc::v5::mqttbytes::Error;
use rumqttc::v5::mqttbytes::v5::{
    ConnAck, Connect, ConnectProperties, ConnectReturnCode, Login, Packet, PingReq,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::engine::roles::Fault;
use crate::message::Id;
use crate::net::broker::Broker;

/// The user property that carries a message's id from a sink to a source.
pub(super) const ID_PROPERTY: &str = "Millrace-Id";

const READ_BYTES: usize = 64 << 10;
/// The protocol's own limit on a packet.
const MAX_PACKET_BYTES: usize = (256 << 20) - 1;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Why a connection is of no more use.
pub(super) type Broken = String;

pub(super) struct Link {
    reader: ReadHalf<Box<dyn Stream>>,
    unread: BytesMut,
    /// The socket under both halves, for its options.
    socket: std::net::TcpStream,
    /// Whether it has read since it last sent, so that TCP may be delaying an acknowledgement.
    owes_tcp_ack: bool,
    writer: Arc<Mutex<Writer>>,
    pinger: Option<JoinHandle<()>>,
    /// How many pings have been answered.
    pub pongs: u64,
    /// How long it has waited in vain since it last read anything.
    silence: Duration,
    max_silence: Duration,
    pub has_session: bool,
    /// How many messages the broker takes ahead of its answers.
    pub window: usize,
    pub max_packet_bytes: usize,
}

struct Writer {
    /// `None` once a write has failed or been cancelled, as half a packet may have gone.
    stream: Option<WriteHalf<Box<dyn Stream>>>,
    timeout: Duration,
    pings: u64,
}

/// What a source asks the broker to keep for it.
pub(super) struct Session<'a> {
    pub client_id: &'a str,
    pub prefetch: u16,
}

impl Link {
    /// Without a session, it has a client id of its own, so that it displaces no other client.
    pub async fn connect(broker: &Broker, session: Option<Session<'_>>) -> Result<Self, Fault> {
        let (mut link, answer) = Self::greet(broker, session)
            .await
            .map_err(|cause| Fault::unavailable(broker.unreachable(cause)))?;
        let granted = answer.properties.as_ref();
        let refusal = match answer.code {
            ConnectReturnCode::Success if granted.and_then(|it| it.max_qos) == Some(0) => {
                Some("it has only QoS 0, which can lose messages; allow QoS 1 there".to_owned())
            }
            ConnectReturnCode::Success => None,
            code @ (ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized) => {
                Some(format!("it says {code:?}; check the user and the password"))
            }
            code => Some(format!("it says {code:?}; see its log")),
        };
        if let Some(refusal) = refusal {
            return Err(Fault::unavailable(format!(
                "cannot use the broker at {broker}: {refusal}"
            )));
        }
        link.has_session = answer.session_present;
        link.window = granted.and_then(|it| it.receive_max).unwrap_or(u16::MAX).max(1).into();
        if let Some(most) = granted.and_then(|it| it.max_packet_size) {
            link.max_packet_bytes = MAX_PACKET_BYTES.min(most as usize);
        }
        let imposed = granted.and_then(|it| it.server_keep_alive).filter(|seconds| *seconds > 0);
        let keep_alive = imposed.unwrap_or(u16::MAX).min(broker.heartbeat_seconds);
        let (writer, interval) = (link.writer.clone(), Duration::from_secs(keep_alive.into()) / 2);
        link.pinger = Some(tokio::spawn(async move {
            loop {
                sleep(interval).await;
                if writer.lock().await.ping().await.is_err() {
                    break;
                }
            }
        }));
        Ok(link)
    }

    async fn greet(
        broker: &Broker,
        session: Option<Session<'_>>,
    ) -> Result<(Self, ConnAck), Broken> {
        let (stream, socket) = open(broker).await.map_err(|error| error.to_string())?;
        let (reader, writer) = tokio::io::split(secure(broker, stream).await?);
        let max_silence = 2 * Duration::from_secs(broker.heartbeat_seconds.into());
        let writer = Writer { stream: Some(writer), timeout: max_silence, pings: 0 };
        let mut link = Self {
            reader,
            unread: BytesMut::new(),
            socket,
            owes_tcp_ack: false,
            writer: Arc::new(Mutex::new(writer)),
            pinger: None,
            pongs: 0,
            silence: Duration::ZERO,
            max_silence,
            has_session: false,
            window: 1,
            max_packet_bytes: MAX_PACKET_BYTES,
        };
        let connect = Connect {
            keep_alive: broker.heartbeat_seconds,
            client_id: match &session {
                Some(session) => session.client_id.to_owned(),
                // Every broker must take 23 letters and digits.
                None => format!("millrace{:.15}", Id::random().to_string()),
            },
            clean_start: session.is_none(),
            // It names no largest packet, as a broker drops a larger one without a word.
            properties: session.map(|session| ConnectProperties {
                session_expiry_interval: Some(u32::MAX),
                receive_maximum: Some(session.prefetch),
                ..ConnectProperties::new()
            }),
        };
        let login = broker.login.as_ref().map(|(user, password)| Login::new(user, &password.0));
        link.send([Packet::Connect(connect, None, login)]).await?;
        match link.next().await {
            Ok(Packet::ConnAck(answer)) => Ok((link, answer)),
            Ok(_) => Err("it does not speak MQTT 5".into()),
            Err(cause) => Err(format!("{cause}, with no answer in MQTT 5")),
        }
    }

    /// Writes them together.
    pub async fn send(&mut self, packets: impl IntoIterator<Item = Packet>) -> Result<(), Broken> {
        self.owes_tcp_ack = false;
        self.writer.lock().await.send(packets).await
    }

    /// Returns what `pongs` will be once this ping is answered.
    pub async fn ping(&self) -> Result<u64, Broken> {
        self.writer.lock().await.ping().await
    }

    /// It is cancel-safe.
    pub async fn next(&mut self) -> Result<Packet, Broken> {
        loop {
            if let Some(packet) = self.read(self.max_silence, true).await? {
                return Ok(packet);
            }
        }
    }

    /// `None` if nothing comes for `wait`. It is cancel-safe.
    pub async fn next_within(&mut self, wait: Duration) -> Result<Option<Packet>, Broken> {
        self.read(wait, false).await
    }

    async fn read(&mut self, wait: Duration, is_awaited: bool) -> Result<Option<Packet>, Broken> {
        loop {
            let had = self.unread.len();
            match Packet::read(&mut self.unread, None) {
                Ok(Packet::Disconnect(it)) => {
                    return Err(format!("it hung up with {:?}", it.reason_code));
                }
                Ok(packet) => {
                    self.pongs += u64::from(matches!(packet, Packet::PingResp(_)));
                    return Ok(Some(packet));
                }
                Err(Error::InsufficientBytes(more)) if self.unread.len() == had => {
                    self.unread.reserve(more.max(READ_BYTES));
                }
                // Mosquitto refuses a large message with this code, which no answer should have.
                Err(Error::InvalidConnectReturnCode(0x95)) => {
                    return Err("it says PacketTooLarge".into());
                }
                // The library cannot read a DISCONNECT in its short forms.
                Err(Error::InsufficientBytes(_) | Error::PayloadRequired) => {
                    return Err("it hung up".into());
                }
                Err(error) => return Err(format!("it sent what cannot be read ({error})")),
            }
            // By default Mosquitto holds its last packets until TCP has acknowledged the earlier ones,
            // which with nothing to send takes 40 ms. While messages stream, that packs them together.
            if (is_awaited || !self.silence.is_zero()) && std::mem::take(&mut self.owes_tcp_ack) {
                self.socket.set_quickack(true).map_err(|error| error.to_string())?;
            }
            let read = self.reader.read_buf(&mut self.unread);
            let read = match wait {
                Duration::ZERO => read.now_or_never(),
                wait => timeout(wait, read).await.ok(),
            };
            match read {
                Some(Ok(0)) => return Err("it hung up".into()),
                Some(Ok(_)) => (self.silence, self.owes_tcp_ack) = (Duration::ZERO, true),
                Some(Err(error)) => return Err(error.to_string()),
                None if self.silence + wait >= self.max_silence => {
                    return Err(format!("it was silent for {:?}", self.max_silence));
                }
                None => {
                    self.silence += wait;
                    return Ok(None);
                }
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.pinger.iter().for_each(JoinHandle::abort);
    }
}

impl Writer {
    async fn send(&mut self, packets: impl IntoIterator<Item = Packet>) -> Result<(), Broken> {
        let mut bytes = BytesMut::new();
        for packet in packets {
            packet.write(&mut bytes, None).map_err(|error| error.to_string())?;
        }
        let mut stream = self.stream.take().ok_or("a write has failed")?;
        for chunk in bytes.chunks(READ_BYTES) {
            let write = async { stream.write_all(chunk).await.and(stream.flush().await) };
            let written = timeout(self.timeout, write).await;
            let written = written.map_err(|_| format!("it read nothing for {:?}", self.timeout))?;
            written.map_err(|error| error.to_string())?;
        }
        self.stream = Some(stream);
        Ok(())
    }

    async fn ping(&mut self) -> Result<u64, Broken> {
        self.send([Packet::PingReq(PingReq)]).await?;
        self.pings += 1;
        Ok(self.pings)
    }
}

/// Returns the stream, and a second handle to its socket.
async fn open(broker: &Broker) -> std::io::Result<(TcpStream, std::net::TcpStream)> {
    let stream = TcpStream::connect((broker.host.as_str(), broker.port)).await?;
    stream.set_nodelay(true)?;
    let socket = stream.as_fd().try_clone_to_owned()?.into();
    Ok((stream, socket))
}

async fn secure(broker: &Broker, stream: TcpStream) -> Result<Box<dyn Stream>, Broken> {
    let Some(tls) = &broker.tls else { return Ok(Box::new(stream)) };
    let name = ServerName::try_from(broker.host.clone()).map_err(|error| error.to_string())?;
    let stream = TlsConnector::from(Arc::new(tls.client_config()?)).connect(name, stream).await;
    Ok(Box::new(stream.map_err(|error| error.to_string())?))
}
