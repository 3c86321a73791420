//! Files in S3 and on SFTP, beside plain programs on the same libraries.

#[cfg(feature = "s3")]
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../../tests/systems/s3/server.rs"]
mod minio;
#[cfg(feature = "sftp")]
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../../tests/systems/sftp/server.rs"]
mod sshd;

pub fn rates() {
    #[cfg(feature = "s3")]
    s3::rates();
    #[cfg(feature = "sftp")]
    sftp::rates();
}

#[cfg(any(feature = "s3", feature = "sftp"))]
mod workload {
    use std::collections::BTreeMap;
    use std::fs::File;
    use std::io::{BufRead, BufReader};
    use std::path::Path;
    use std::time::Duration;

    use serde_json::Value;

    use crate::host::Job;
    use crate::plain::SyncedFile;

    pub const RECORDS: usize = 1_000_000;
    /// As a sink's default batch has.
    const FILE_RECORDS: usize = 100_000;
    pub const INPUT: &str = "in/lines.jsonl";

    pub fn records() -> Vec<u8> {
        let record = |n: usize| {
            let (invoice, quantity) = (n / 10, n % 12);
            format!(
                "{{\"id\":{n},\"invoice\":\"INV-{invoice}\",\"quantity\":{quantity},\
                 \"price\":\"2.55\",\"description\":\"A description of item {n}\"}}\n"
            )
        };
        String::from_iter((0..RECORDS).map(record)).into()
    }

    /// Keeps the records in a stream of bytes.
    pub struct Lines(SyncedFile, Vec<u8>);

    impl Lines {
        pub fn new() -> Self {
            Self(SyncedFile::new(), Vec::new())
        }

        pub fn push(&mut self, chunk: &[u8]) {
            let (Self(file, text), mut start) = (self, 0);
            text.extend_from_slice(chunk);
            for end in memchr::memchr_iter(b'\n', text) {
                file.push(&text[start..end]);
                start = end + 1;
            }
            text.drain(..start);
        }

        pub fn finish(mut self) {
            self.0.sync();
            assert_eq!(self.0.count, RECORDS);
        }
    }

    /// The parsed records of a local file, as the contents of remote ones.
    pub fn batches(path: &Path) -> impl Iterator<Item = Vec<u8>> {
        let mut input = BufReader::with_capacity(1 << 20, File::open(path).unwrap());
        (0..RECORDS / FILE_RECORDS).map(move |_| {
            let mut batch = Vec::new();
            for _ in 0..FILE_RECORDS {
                let start = batch.len();
                input.read_until(b'\n', &mut batch).unwrap();
                assert!(serde_json::from_slice::<Value>(&batch[start..]).unwrap().is_object());
            }
            batch
        })
    }

    pub fn host_reads(url: &str, login: &str, records: &[u8]) -> Duration {
        let job = Job::new(&format!(
            "sources.in = {{ file = '{url}', {login}, to = 'out' }}\nsinks.out.file = 'out.jsonl'"
        ));
        let time = job.run_once();
        assert!(std::fs::read(job.path("out.jsonl")).unwrap() == records);
        time
    }

    pub fn host_writes(input: &Path, url: &str, login: &str) -> Duration {
        let source = format!("sources.in = {{ file = {input:?}, to = 'out' }}");
        Job::new(&format!("{source}\nsinks.out = {{ file = '{url}', {login} }}")).run_once()
    }

    pub fn assert_holds(files: BTreeMap<String, Vec<u8>>, records: &[u8]) {
        assert!(Vec::from_iter(files.into_values()).concat() == records);
    }
}

#[cfg(feature = "s3")]
mod s3 {
    use futures_util::TryStreamExt;
    use object_store::ObjectStoreExt;
    use object_store::aws::{AmazonS3, AmazonS3Builder};

    use super::minio::{ACCESS_KEY, BUCKET, Minio, SECRET_KEY};
    use super::workload::*;
    use crate::host::{block_on, scratch};
    use crate::report::{rate, timed};

    fn client(server: &Minio) -> AmazonS3 {
        #[allow(deprecated, reason = "it is the provider that the host has")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = AmazonS3Builder::new().with_bucket_name(BUCKET).with_allow_http(true);
        let builder = builder.with_access_key_id(ACCESS_KEY).with_secret_access_key(SECRET_KEY);
        builder.with_endpoint(format!("http://{}", server.address())).build().unwrap()
    }

    pub fn rates() {
        let (server, records, folder) = (Minio::start(), records(), scratch());
        server.put_all(&[(INPUT.to_owned(), records.clone())]);
        let read = async || {
            let (bucket, mut lines) = (client(&server), Lines::new());
            let mut body = bucket.get(&INPUT.into()).await.unwrap().into_stream();
            while let Some(chunk) = body.try_next().await.unwrap() {
                lines.push(&chunk);
            }
            lines.finish();
        };
        let peer = rate("A plain client from S3", RECORDS, || timed(|| block_on(read()))).show();
        let (url, login) = (server.url(INPUT), server.login());
        rate("S3 to a file", RECORDS, || host_reads(&url, &login, &records)).against(peer, 0.8);

        let input = folder.path().join("in.jsonl");
        std::fs::write(&input, &records).unwrap();
        let write = async || {
            let bucket = client(&server);
            for (number, batch) in batches(&input).enumerate() {
                bucket.put(&format!("peer/{number:02}").into(), batch.into()).await.unwrap();
            }
        };
        let peer = rate("A plain client to S3", RECORDS, || timed(|| block_on(write()))).show();
        assert_holds(server.files("peer"), &records);
        let mut run = 0;
        let host = rate("A file to S3", RECORDS, || {
            run += 1;
            let time = host_writes(&input, &server.url(&format!("{run}/all.jsonl")), &login);
            assert_holds(server.files(&run.to_string()), &records);
            time
        });
        host.against(peer, 0.8);
    }
}

#[cfg(feature = "sftp")]
mod sftp {
    use std::sync::Arc;

    use russh::client::{self, Handle};
    use russh::keys::{self, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
    use russh_sftp::client::SftpSession;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::sshd::{Sshd, USER};
    use super::workload::*;
    use crate::host::{block_on, scratch};
    use crate::report::{rate, timed};

    struct ServerKey(PublicKey);

    impl client::Handler for ServerKey {
        type Error = russh::Error;

        async fn check_server_key(
            &mut self,
            key: &PublicKeyOrCertificate,
        ) -> Result<bool, Self::Error> {
            Ok(key.public_key().key_data() == self.0.key_data())
        }
    }

    /// Its files send reads and writes ahead.
    async fn connect(server: &Sshd) -> (Handle<ServerKey>, SftpSession) {
        let mut config = client::Config::default();
        (config.nodelay, config.preferred.cipher) = (true, vec![russh::cipher::AES_256_GCM].into());
        let known = ServerKey(keys::load_public_key(server.path("host.pub")).unwrap());
        let mut ssh = client::connect(config.into(), server.address, known).await.unwrap();
        let key = Arc::new(keys::load_secret_key(server.path("user"), None).unwrap());
        let login = ssh.authenticate_publickey(USER, PrivateKeyWithHashAlg::new(key, None));
        assert!(login.await.unwrap().success());
        let channel = ssh.channel_open_session().await.unwrap();
        channel.request_subsystem(true, "sftp").await.unwrap();
        (ssh, SftpSession::new(channel.into_stream()).await.unwrap())
    }

    pub fn rates() {
        let (server, records, folder) = (Sshd::start(), records(), scratch());
        server.put_all(&[(INPUT.to_owned(), records.clone())]);
        let read = async || {
            let ((_ssh, sftp), mut lines) = (connect(&server).await, Lines::new());
            let (mut file, mut chunk) = (sftp.open(INPUT).await.unwrap(), vec![0; 256 << 10]);
            while let len @ 1.. = file.read(&mut chunk).await.unwrap() {
                lines.push(&chunk[..len]);
            }
            lines.finish();
        };
        let peer = rate("A plain client from SFTP", RECORDS, || timed(|| block_on(read()))).show();
        // The wait for an upload to settle, which the peer does not make, is cut to its least.
        let (url, login) = (server.url(INPUT), server.login());
        rate("SFTP to a file", RECORDS, || host_reads(&url, &login, &records)).against(peer, 0.8);

        let input = folder.path().join("in.jsonl");
        std::fs::write(&input, &records).unwrap();
        server.run("mkdir peer");
        let write = async || {
            let (_ssh, sftp) = connect(&server).await;
            for (number, batch) in batches(&input).enumerate() {
                let mut file = sftp.create(format!("peer/{number:02}")).await.unwrap();
                file.write_all(&batch).await.unwrap();
                file.flush().await.unwrap();
                file.close().await.unwrap();
            }
        };
        let peer = rate("A plain client to SFTP", RECORDS, || timed(|| block_on(write()))).show();
        assert_holds(server.files("peer"), &records);
        let mut run = 0;
        let host = rate("A file to SFTP", RECORDS, || {
            run += 1;
            let time = host_writes(&input, &server.url(&format!("{run}/all.jsonl")), &login);
            assert_holds(server.files(&run.to_string()), &records);
            time
        });
        host.against(peer, 0.8);
    }
}
