//! Decides by a file in OpenSSH's `known_hosts` format whether a server's key is to be trusted.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ring::hmac;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::{Algorithm, HashAlg, PublicKey};

/// What the file says of one server.
pub struct KnownHost {
    file: PathBuf,
    host: String,
    port: u16,
    entries: Vec<Entry>,
}

impl KnownHost {
    /// Lines that cannot be read are passed over, as OpenSSH does.
    pub fn read(file: &Path, host: &str, port: u16) -> io::Result<Self> {
        let bytes = match std::fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| {
                io::Error::new(error.kind(), format!("cannot read {}: {error}", file.display()))
            })?,
        };
        let name = if port == 22 { host.to_owned() } else { format!("[{host}]:{port}") };
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let entries = lines.filter_map(|line| line.parse::<Entry>().ok());
        let entries = entries.filter(|it| matches(it.host_patterns(), &name)).collect();
        Ok(Self { file: file.to_owned(), host: host.to_owned(), port, entries })
    }

    fn keys(&self, marker: Option<Marker>) -> impl Iterator<Item = &PublicKey> {
        self.entries.iter().filter(move |it| it.marker() == marker.as_ref()).map(Entry::public_key)
    }

    /// Whether the server is known by a key for `algorithm`.
    pub fn has_key_for(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = matches!(algorithm, Algorithm::Rsa { .. });
        self.keys(None)
            .any(|it| it.algorithm() == *algorithm || (is_rsa && it.algorithm().is_rsa()))
    }

    pub fn check(&self, key: &PublicKey) -> io::Result<()> {
        let is_listed = |marker| self.keys(marker).any(|it| it.key_data() == key.key_data());
        let Self { host, port, .. } = self;
        let file = self.file.display();
        let add = format!("add it with `ssh-keyscan -p {port} {host} >> {file}`");
        let problem = if is_listed(Some(Marker::Revoked)) {
            format!("is revoked in {file}: have the server's owner replace it")
        } else if is_listed(None) {
            return Ok(());
        } else if self.keys(None).next().is_some() {
            format!(
                "differs from the one in {file}, so another machine may be answering: if the \
                 server's owner confirms that fingerprint, remove the old key and {add}"
            )
        } else {
            format!("is not in {file}: if the server's owner confirms that fingerprint, {add}")
        };
        let (algorithm, fingerprint) = (key.algorithm(), key.fingerprint(HashAlg::Sha256));
        let error = format!("the server's key ({algorithm} {fingerprint}) {problem}");
        Err(io::Error::new(ErrorKind::PermissionDenied, error))
    }
}

fn matches(patterns: &HostPatterns, name: &str) -> bool {
    let patterns = match patterns {
        HostPatterns::Patterns(patterns) => patterns,
        HostPatterns::HashedName { salt, hash } => {
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
            return hmac::verify(&key, name.as_bytes(), hash).is_ok();
        }
    };
    let has_name = |pattern: &str| {
        let glob = pattern.to_lowercase().replace('[', r"\[").replace(']', r"\]");
        match pattern.contains(['*', '?']) {
            true => globset::Glob::new(&glob).is_ok_and(|it| it.compile_matcher().is_match(name)),
            false => pattern.eq_ignore_ascii_case(name),
        }
    };
    patterns.iter().any(|it| has_name(it))
        && !patterns.iter().filter_map(|it| it.strip_prefix('!')).any(has_name)
}
