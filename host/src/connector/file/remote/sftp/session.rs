//! Connects to an SFTP server, checks its key and logs in.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use russh::cipher;
use russh::client::{self, Handle, KeyboardInteractiveAuthResponse as Interactive};
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::extensions::{FSYNC, LIMITS};
use russh_sftp::protocol::StatusCode;
use tokio::sync::watch;
use tokio::time::timeout;

use super::known_hosts::KnownHost;
use crate::connector::file::remote::server::Account;
use crate::net::excerpt;

/// For a login, and for each request.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Every server takes reads and writes of this size.
const PLAIN_CHUNK: u64 = 32 << 10;
/// The most that fits the library's packets.
const LARGEST_CHUNK: u64 = 255 << 10;
/// How many bytes of one file are on their way at once, and in how many requests at most.
const WINDOW_BYTES: u32 = 4 << 20;
const MAX_REQUESTS: usize = 64;

pub struct Login {
    account: Account,
    key: Option<Arc<PrivateKey>>,
    known_hosts: PathBuf,
}

pub struct Session {
    pub sftp: RawSftpSession,
    /// The size of a read or a write.
    pub chunk_len: usize,
    pub can_sync: bool,
    ssh: Handle<Client>,
    /// Its receiver goes when the connection does.
    connected: watch::Sender<()>,
    is_broken: AtomicBool,
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Ssh(#[from] russh::Error),
    #[error("the server offers no SFTP ({0})")]
    Sftp(#[from] SftpError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

struct Client {
    known: KnownHost,
    _connected: watch::Receiver<()>,
}

impl client::Handler for Client {
    type Error = LoginError;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, LoginError> {
        self.known.check(&key.public_key())?;
        Ok(true)
    }
}

impl Login {
    pub fn new(account: &Account) -> Result<Self, String> {
        let load = |path| {
            let passphrase = account.passphrase.as_ref().map(|it| it.0.as_str());
            russh::keys::load_secret_key(path, passphrase).map(Arc::new).map_err(|error| {
                let fix = "name the file of a private key, and set `passphrase` if it has one";
                format!("cannot use the key in `identity` ({error}): {fix}")
            })
        };
        let users = || Some(std::env::home_dir()?.join(".ssh/known_hosts"));
        let known_hosts = account.known_hosts.clone().or_else(users);
        Ok(Self {
            account: account.clone(),
            key: account.identity.as_ref().map(load).transpose()?,
            known_hosts: known_hosts.ok_or("the user has no home folder: set `known_hosts`")?,
        })
    }

    pub async fn connect(&self) -> io::Result<Session> {
        match timeout(TIMEOUT, self.try_connect()).await {
            Ok(Ok(session)) => Ok(session),
            Ok(Err(LoginError::Io(error))) => Err(error),
            Ok(Err(error)) => Err(io::Error::other(excerpt(error.to_string().as_bytes()))),
            Err(_) => Err(io::Error::new(ErrorKind::TimedOut, "the server does not answer")),
        }
    }

    async fn try_connect(&self) -> Result<Session, LoginError> {
        let Account { host, port, user, .. } = &self.account;
        // It is read each time, so that adding a key needs no restart.
        let known = KnownHost::read(&self.known_hosts, host, *port)?;
        let mut config = client::Config::default();
        // Of its several keys, a server shows the first that the client asks for.
        config.preferred.key.to_mut().sort_by_key(|it| !known.has_key_for(it));
        // Processors have instructions for it.
        config.preferred.cipher.to_mut().sort_by_key(|it| *it != cipher::AES_256_GCM);
        (config.window_size, config.nodelay) = (2 * WINDOW_BYTES, true);
        config.keepalive_interval = Some(TIMEOUT);
        let (connected, _connected) = watch::channel(());
        let client = Client { known, _connected };
        let mut ssh = client::connect(Arc::new(config), (host.as_str(), *port), client).await?;
        if !self.authenticate(&mut ssh).await? {
            let fix = "check the user, and `identity` or `password`";
            let error = format!("the server refuses the login of `{user}`: {fix}");
            return Err(io::Error::new(ErrorKind::PermissionDenied, error).into());
        }
        let channel = ssh.channel_open_session().await?;
        channel.request_subsystem(true, "sftp").await?;
        let sftp = RawSftpSession::new(channel.into_stream());
        let extensions = sftp.init().await?.extensions;
        sftp.set_timeout(TIMEOUT.as_secs());
        let mut chunk_len = PLAIN_CHUNK;
        if extensions.contains_key(LIMITS) {
            let limits = sftp.limits().await?;
            let stated = limits.max_read_len.min(limits.max_write_len);
            chunk_len = if stated == 0 { PLAIN_CHUNK } else { stated.min(LARGEST_CHUNK) };
        }
        let (chunk_len, can_sync) = (chunk_len as usize, extensions.contains_key(FSYNC));
        Ok(Session { sftp, chunk_len, can_sync, ssh, connected, is_broken: false.into() })
    }

    /// A server may take either the key or the password, or want both.
    async fn authenticate(&self, ssh: &mut Handle<Client>) -> Result<bool, russh::Error> {
        let user = &self.account.user;
        if let Some(key) = &self.key {
            let hash = match key.algorithm().is_rsa() {
                true => ssh.best_supported_rsa_hash().await?.unwrap_or(Some(HashAlg::Sha256)),
                false => None,
            };
            let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
            if ssh.authenticate_publickey(user, key).await?.success() {
                return Ok(true);
            }
        }
        let Some(password) = &self.account.password else { return Ok(false) };
        if ssh.authenticate_password(user, &password.0).await?.success() {
            return Ok(true);
        }
        // Some servers take a password only as the answer to a prompt.
        let mut reply = ssh.authenticate_keyboard_interactive_start(user, None::<String>).await?;
        let mut answers = vec![password.0.clone()];
        while let Interactive::InfoRequest { prompts, .. } = &reply {
            let answers = match prompts.len() {
                0 => Vec::new(),
                len if len == answers.len() => std::mem::take(&mut answers),
                _ => break,
            };
            reply = ssh.authenticate_keyboard_interactive_respond(answers).await?;
        }
        Ok(matches!(reply, Interactive::Success))
    }
}

impl Session {
    pub fn is_usable(&self) -> bool {
        !self.is_broken.load(Relaxed) && !self.ssh.is_closed()
    }

    /// How many reads or writes of one file are sent ahead.
    pub fn window(&self) -> usize {
        (WINDOW_BYTES as usize / self.chunk_len).min(MAX_REQUESTS)
    }

    /// Awaits a request. The end of a file or a folder is an error of the kind `UnexpectedEof`.
    pub async fn call<T>(
        &self,
        request: impl Future<Output = Result<T, SftpError>>,
    ) -> io::Result<T> {
        let answer = tokio::select! {
            biased;
            answer = request => answer,
            // The library lets a request that is sent as the connection ends wait for its timeout.
            () = self.connected.closed() => Err(SftpError::IO("it has ended".to_owned())),
        };
        answer.map_err(|error| {
            let SftpError::Status(status) = error else {
                self.is_broken.store(true, Relaxed);
                return io::Error::other(format!("the connection is broken ({error})"));
            };
            let (kind, hint) = match status.status_code {
                StatusCode::Eof => (ErrorKind::UnexpectedEof, ""),
                StatusCode::NoSuchFile => (ErrorKind::NotFound, ""),
                StatusCode::PermissionDenied => (ErrorKind::PermissionDenied, ""),
                StatusCode::Failure => (ErrorKind::Other, ", as it does when its disk is full"),
                _ => (ErrorKind::Other, ""),
            };
            let message = excerpt(status.error_message.as_bytes());
            io::Error::new(kind, format!("the server answers `{message}`{hint}"))
        })
    }
}
