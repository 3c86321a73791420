//! MinIO with one bucket, and curl as another client of it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use crate::support::ReservedPort;
use crate::support::process::{Process, installed, output_of};

pub const BUCKET: &str = "bucket";
pub const ACCESS_KEY: &str = "millrace-tests";
pub const SECRET_KEY: &str = "hunter2secret";

static MINIO: LazyLock<PathBuf> =
    LazyLock::new(|| installed("conda-install", &["minio", "minio-server"]).join("minio"));
static CURL: LazyLock<PathBuf> =
    LazyLock::new(|| installed("conda-install", &["curl-8", "curl=8"]).join("curl"));

pub struct Minio {
    process: Option<Process>,
    port: ReservedPort,
    folder: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut server = Self { process: None, port: ReservedPort::new(), folder };
        server.launch(&["--request", "PUT"]);
        server
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn resume(&mut self) {
        self.launch(&[]);
    }

    /// Starts the server, and waits until it takes a request for the bucket.
    fn launch(&mut self, request: &[&str]) {
        let mut minio = Command::new(&*MINIO);
        minio.env_clear().env("HOME", self.folder.path()).current_dir(&self.folder);
        for name in ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"] {
            minio.env(name, "off");
        }
        minio.env("MINIO_ROOT_USER", ACCESS_KEY).env("MINIO_ROOT_PASSWORD", SECRET_KEY);
        minio.args(["server", "--address", &self.address(), "data"]);
        let mut process = Process::start(&mut minio, &self.folder.path().join("log"));
        process.await_port(self.address());
        let mut curl = self.curl();
        curl.args(request).arg(self.http_url(""));
        process.await_ready(|| curl.output().unwrap().status.success());
        self.process = Some(process);
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn url(&self, path: &str) -> String {
        format!("s3://{BUCKET}/{path}")
    }

    /// A node's settings, for a server at `address`.
    pub fn login_at(address: &str) -> String {
        let keys = format!("access_key = '{ACCESS_KEY}', secret_key = '{SECRET_KEY}'");
        format!("s3 = {{ endpoint = 'http://{address}', {keys} }}")
    }

    pub fn login(&self) -> String {
        Self::login_at(&self.address())
    }

    fn http_url(&self, path: &str) -> String {
        let path = utf8_percent_encode(path, NON_ALPHANUMERIC).to_string();
        let plain = [("%2F", "/"), ("%2E", "."), ("%2D", "-"), ("%7E", "~"), ("%5F", "_")];
        let path = plain.iter().fold(path, |path, (escape, it)| path.replace(escape, it));
        format!("http://{}/{BUCKET}/{path}", self.address())
    }

    fn curl(&self) -> Command {
        let mut curl = Command::new(&*CURL);
        curl.args("--disable --silent --show-error --fail --fail-early --noproxy *".split(' '));
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user"]);
        curl.arg(format!("{ACCESS_KEY}:{SECRET_KEY}"));
        curl
    }

    pub fn put_all(&self, files: &[(String, Vec<u8>)]) {
        let (folder, mut curl) = (tempfile::tempdir().unwrap(), self.curl());
        for (number, (path, content)) in files.iter().enumerate() {
            let local = folder.path().join(number.to_string());
            std::fs::write(&local, content).unwrap();
            curl.arg("--upload-file").arg(local).arg(self.http_url(path));
        }
        output_of(curl.args(["--parallel", "--parallel-max", "8"]));
    }

    /// Up to 1,000 objects, by their paths below `folder`.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let query = format!("{}?list-type=2&prefix={folder}%2F", self.http_url(""));
        let listing = output_of(self.curl().arg(query));
        let paths = listing.split("<Key>").skip(1).map(|it| it.split_once('<').unwrap().0);
        let fetch = |path: &str| {
            let output = self.curl().arg(self.http_url(path)).output().unwrap();
            // The host may have taken it away since it was listed.
            output.status.success().then(|| (path[folder.len() + 1..].to_owned(), output.stdout))
        };
        paths.filter_map(fetch).collect()
    }
}
