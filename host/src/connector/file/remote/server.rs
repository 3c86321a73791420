//! The server that a URL names, and the settings by which the host logs in to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::store::Store;
use crate::net::tls::{Tls, readable_file};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Secret, Shape, keys};
use crate::template::parse_http_url;

pub const S3_SCHEME: &str = "s3://";
pub const SFTP_SCHEME: &str = "sftp://";

keys! { pub(in crate::connector::file) SERVER_KEYS:
    pub(super) S3: () = Key::raw("s3", Shape::Table(S3_KEYS)).unset("as the `AWS_` variables say")
        .doc("How to reach the bucket of [an `s3://` URL](s3.md#connecting).");
    pub(super) SFTP: () = Key::raw("sftp", Shape::Table(SFTP_KEYS))
        .doc("How to log in to the server of [an `sftp://` URL](sftp.md#connecting).");
}

keys! { S3_KEYS:
    ENDPOINT: String = Key::parsed("endpoint", endpoint).unset("`AWS_ENDPOINT_URL`, or else AWS")
        .doc("The URL of a server that speaks S3.");
    REGION: String = Key::text("region").unset("`AWS_REGION`, or else `us-east-1`").doc("The bucket's region.");
    ACCESS_KEY: String = Key::text("access_key").secret().unset("`AWS_ACCESS_KEY_ID`").doc("The id of an access key.");
    SECRET_KEY: String = Key::text("secret_key").secret().unset("`AWS_SECRET_ACCESS_KEY`").doc("Its secret.");
    INSTANCE_ROLE: bool = Key::flag("instance_role").default("false")
        .doc("Without keys, takes the role of the pod, container or machine, which may ask the instance metadata service.");
}

// The key itself may be put in place of its path.
keys! { SFTP_KEYS:
    IDENTITY: () = Key::raw("identity", Shape::Text).secret().doc("The file of a private key.");
    PASSPHRASE: String = Key::text("passphrase").secret().doc("For a key that is encrypted.");
    PASSWORD: String = Key::text("password").secret().doc("The user's password.");
    KNOWN_HOSTS: () = Key::raw("known_hosts", Shape::Text).unset("`~/.ssh/known_hosts`")
        .doc("A file in OpenSSH's format that has the server's key.");
    SETTLE: Duration = Key::duration("settle").default("10s")
        .doc("How long a source must see a file unchanged before it reads it.");
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// The start of its URLs, up to their paths. It holds no secret.
    pub root: String,
    protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq)]
enum Protocol {
    S3(Bucket),
    Sftp(Account),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bucket {
    pub name: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// The access key's id and secret.
    pub keys: Option<(Secret, Secret)>,
    pub instance_role: bool,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub user: String,
    pub host: String,
    pub port: u16,
    pub identity: Option<PathBuf>,
    pub passphrase: Option<Secret>,
    pub password: Option<Secret>,
    pub known_hosts: Option<PathBuf>,
    pub settle: Duration,
}

/// A URL's root, which ends in a slash, and its path.
pub fn split(url: &str) -> Option<(&str, &str)> {
    let start = url.find("://")? + "://".len();
    Some(url.split_at(start + url[start..].find('/')? + 1))
}

impl Server {
    /// `value` has the URL that starts with `root`.
    pub fn read(root: &str, value: Value, table: &mut Table, base: &Path) -> Option<Self> {
        let protocol = match root.strip_prefix(S3_SCHEME) {
            Some(name) => Protocol::S3(bucket(name.trim_end_matches('/'), value, table, base)?),
            None => Protocol::Sftp(account(root, value, table, base)?),
        };
        Some(Self { root: root.to_owned(), protocol })
    }

    /// It makes no connection yet.
    pub fn store(&self) -> Result<Arc<dyn Store>, String> {
        match &self.protocol {
            Protocol::S3(_bucket) => cfg_select! {
                feature = "s3" => Ok(Arc::new(super::s3::S3::new(_bucket)?)),
                _ => Err(crate::connector::lacks_feature("s3")),
            },
            Protocol::Sftp(_account) => cfg_select! {
                feature = "sftp" => Ok(Arc::new(super::sftp::Sftp::new(_account)?)),
                _ => Err(crate::connector::lacks_feature("sftp")),
            },
        }
    }

    /// How long a file must be seen unchanged to count as whole.
    pub fn settle(&self) -> Duration {
        match &self.protocol {
            Protocol::S3(_) => Duration::ZERO,
            Protocol::Sftp(account) => account.settle,
        }
    }

    /// The URL of a folder that is named by a `path` alone. A relative one starts where that of
    /// `glob` does, so that `host check` can compare the two.
    pub fn resolve(&self, path: &str, glob: &str) -> String {
        let is_from_home = matches!(self.protocol, Protocol::Sftp(_))
            && split(glob).is_some_and(|(_, path)| path.starts_with("~/"))
            && !path.starts_with(['/', '~']);
        let home = if is_from_home { "~/" } else { "" };
        format!("{}{home}{}", self.root, path.strip_prefix('/').unwrap_or(path))
    }

    pub fn credential_files(&self) -> Vec<&Path> {
        match &self.protocol {
            Protocol::S3(bucket) => bucket.tls.iter().flat_map(Tls::files).collect(),
            Protocol::Sftp(account) => Vec::from_iter(account.identity.as_deref()),
        }
    }
}

fn endpoint(text: &str) -> Result<String, String> {
    let url = parse_http_url(text)?;
    match (url.username(), url.password(), url.query()) {
        ("", None, None) => Ok(url.into()),
        _ => Err("leave out the login and the query, and set `access_key` and `secret_key`".into()),
    }
}

fn bucket(name: &str, url: Value, table: &mut Table, base: &Path) -> Option<Bucket> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    if !name.starts_with(|it: char| it.is_ascii_alphanumeric()) || !name.bytes().all(is_plain) {
        return url.invalid("write `s3://BUCKET/PATH`, and put the server and the login in `s3`");
    }
    let bucket = Bucket { name: name.to_owned(), tls: Tls::read(table, base), ..Bucket::default() };
    let Some(value) = S3.get(table) else { return Some(bucket) };
    value.settings(S3_KEYS, |table| {
        if ACCESS_KEY.get(table).or(SECRET_KEY.get(table)).is_some() {
            for key in [&ACCESS_KEY, &SECRET_KEY] {
                table.require(key.name(), "a login needs `access_key` and `secret_key`");
            }
        }
        Bucket {
            endpoint: ENDPOINT.read(table),
            region: REGION.read(table),
            keys: ACCESS_KEY.read(table).map(Secret).zip(SECRET_KEY.read(table).map(Secret)),
            instance_role: INSTANCE_ROLE.read_or_default(table),
            ..bucket
        }
    })
}

fn account(root: &str, value: Value, table: &mut Table, base: &Path) -> Option<Account> {
    let is_plain = |url: &Url| !url.username().is_empty() && url.path() == "/";
    let Some(url) = Url::parse(root).ok().filter(is_plain) else {
        return value
            .invalid("write `sftp://USER@HOST/PATH`, with `:PORT` after a host that needs it");
    };
    if url.password().is_some() {
        return value.invalid("move the password to `sftp = { password = \"${PASSWORD}\" }`");
    }
    let fix = r#"set `sftp = { identity = "key file" }`, or a `password` there"#;
    table.require(SFTP.name(), fix)?.settings(SFTP_KEYS, |table| {
        if PASSWORD.get(table).is_none() {
            table.require(IDENTITY.name(), fix);
        }
        Account {
            user: percent_decode_str(url.username()).decode_utf8_lossy().into_owned(),
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_lowercase(),
            port: url.port().unwrap_or(22),
            identity: IDENTITY.get(table).and_then(|value| readable_file(value, base)),
            passphrase: PASSPHRASE.read(table).map(Secret),
            password: PASSWORD.read(table).map(Secret),
            known_hosts: KNOWN_HOSTS.get(table).and_then(|value| value.path(base)),
            settle: SETTLE.read_or_default(table),
        }
    })
}
