//! A bucket in S3, or in a server that speaks its protocol.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::IF_MATCH;
use http::{Method, StatusCode};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting, AwsCredential};
use object_store::client::{HttpClient, HttpConnector};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::signer::{SignedUrlOptions, Signer};
use object_store::{
    ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    StaticCredentialProvider, WriteMultipart,
};
use tokio::sync::mpsc::{self, Sender};
use tokio::time::timeout;

use super::server::Bucket;
use super::store::{Collector, File, Scope, Store, Target, Task, Version};
use crate::message::Id;
use crate::net::{excerpt, http_client};

/// A request has this long, and a second more for each `SLOWEST_RATE` bytes that it moves.
const TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_RATE: u64 = 64 << 10;
/// The largest object that S3 copies in one request.
const MAX_COPY_BYTES: u64 = 5_000_000_000;
/// The most parts in an upload.
const MAX_PARTS: u64 = 10_000;
const PART_BYTES: u64 = 16 << 20;

const NO_LOGIN: &str = "there is no login for S3: set `s3 = { access_key = \"…\", secret_key = \
                        \"…\" }`, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for the role \
                        of the pod, container or machine, `s3 = { instance_role = true }`";

pub struct S3 {
    bucket: AmazonS3,
    http: reqwest::Client,
}

/// Gives the library the host's own client, which follows no redirect.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

impl S3 {
    pub fn new(settings: &Bucket) -> Result<Self, String> {
        let http = http_client::finish(http_client::builder(), settings.tls.as_ref())?;
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(&settings.name)
            .with_http_connector(Connector(http.clone()))
            // The node tries again by its own policy.
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        if let Some(endpoint) = &settings.endpoint {
            builder = builder.with_config(Setting::S3Endpoint, endpoint);
            builder = builder.with_virtual_hosted_style_request(false);
        }
        if let Some(region) = &settings.region {
            builder = builder.with_region(region);
        }
        // Without a provider of credentials, the library asks the instance metadata service.
        match credential(settings, &builder) {
            Some(it) => {
                builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(it)))
            }
            None if settings.instance_role => {}
            None => return Err(NO_LOGIN.to_owned()),
        }
        let bucket = builder.build().map_err(|error| format!("cannot set up S3: {error}"))?;
        Ok(Self { bucket, http })
    }

    async fn has(&self, file: &File) -> io::Result<Option<bool>> {
        Ok(self.stat(&file.path).await?.map(|it| it.is_unchanged_since(&file.version)))
    }

    async fn copy(&self, file: &File, to: &str) -> io::Result<()> {
        let (len, from, key) = (file.version.len, key(&file.path)?, key(to)?);
        if len <= MAX_COPY_BYTES {
            return call(len, self.bucket.copy(&from, &key)).await;
        }
        let part_len = len.div_ceil(MAX_PARTS).max(PART_BYTES);
        let upload = call(0, self.bucket.put_multipart(&key)).await?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, part_len as usize);
        let (sender, mut chunks) = mpsc::channel(1);
        let parts = &mut upload;
        let relay = async move {
            while let Some(chunk) = chunks.recv().await {
                call(2 * part_len, parts.wait_for_capacity(2)).await?;
                parts.put(chunk);
            }
            Ok(())
        };
        match tokio::try_join!(self.read(file, 0..len, sender), relay) {
            Ok(_) => call(3 * part_len, upload.finish()).await.map(drop),
            Err(error) => call(0, upload.abort()).await.and(Err(error)),
        }
    }

    /// Returns false if the server finds another version. The library sends no such condition.
    async fn delete(&self, file: &File) -> io::Result<bool> {
        let mut options = SignedUrlOptions::default();
        if let Some(tag) = quoted_tag(&file.version) {
            options.signed_headers.insert(IF_MATCH, tag.parse().map_err(io::Error::other)?);
        }
        let (key, validity) = (key(&file.path)?, Duration::from_secs(900));
        let url = call(0, self.bucket.signed_url_opts(Method::DELETE, &key, validity, &options));
        let request = self.http.delete(url.await?).headers(options.signed_headers.clone());
        let failed = |error| io::Error::other(http_client::describe(error));
        let response = request.timeout(TIMEOUT).send().await.map_err(failed)?;
        match response.status() {
            StatusCode::PRECONDITION_FAILED => Ok(false),
            status if status.is_success() || status == StatusCode::NOT_FOUND => Ok(true),
            status => Err(io::Error::other(format!("the server answers {status}"))),
        }
    }
}

impl Store for S3 {
    fn list<'a>(&'a self, scope: &'a Scope, found: Collector<'a>) -> Task<'a, ()> {
        Box::pin(async move {
            let delimiter = (scope.depth == 1).then(|| "/".into());
            let mut options = PaginatedListOptions { delimiter, ..Default::default() };
            loop {
                let page = self.bucket.list_paginated(Some(&scope.prefix), options.clone());
                let page = call(0, page).await?;
                // The library spells the marker of a folder as it does an empty object.
                for object in page.result.objects.iter().filter(|it| it.size > 0) {
                    found(object.location.as_ref(), version(object))?;
                }
                let Some(token) = page.page_token else { return Ok(()) };
                options.page_token = Some(token);
            }
        })
    }

    fn stat<'a>(&'a self, path: &'a str) -> Task<'a, Option<Version>> {
        Box::pin(async move {
            match call(0, self.bucket.head(&key(path)?)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                object => Ok(Some(version(&object?))),
            }
        })
    }

    fn read<'a>(
        &'a self,
        file: &'a File,
        range: Range<u64>,
        chunks: Sender<Bytes>,
    ) -> Task<'a, ()> {
        Box::pin(async move {
            let (if_match, range) = (quoted_tag(&file.version), Some(range.into()));
            let options = GetOptions { if_match, range, ..GetOptions::default() };
            let object = call(0, self.bucket.get_opts(&key(&file.path)?, options)).await?;
            if !version(&object.meta).is_unchanged_since(&file.version) {
                return Err(io::Error::new(ErrorKind::NotFound, "it has been replaced"));
            }
            let mut body = object.into_stream();
            while let Some(chunk) = call(0, async { body.next().await.transpose() }).await? {
                if chunks.send(chunk).await.is_err() {
                    break;
                }
            }
            Ok(())
        })
    }

    fn create<'a>(&'a self, path: &'a str, content: Bytes, _: Id) -> Task<'a, ()> {
        Box::pin(async move {
            let (key, len) = (key(path)?, content.len() as u64);
            match call(len, self.bucket.put_opts(&key, content.into(), PutMode::Create.into()))
                .await
            {
                // The library says the same of a conflict with a write that may yet fail.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let exists = self.stat(path).await?.is_some();
                    Err(if exists { error } else { io::Error::other(error) })
                }
                created => created.map(drop),
            }
        })
    }

    fn abandon<'a>(&'a self, _: &'a str, _: Id) -> Task<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn take<'a>(&'a self, file: &'a File, target: Target<'a>, _: Id) -> Task<'a, bool> {
        Box::pin(async move {
            let mut is_there = self.has(file).await?;
            if let (Target::Path(to), Some(true)) = (target, is_there) {
                self.copy(file, to).await?;
                let copy = self.stat(to).await?;
                is_there = self.has(file).await?;
                // A copy can fail after the server has answered 200.
                if is_there == Some(true) && copy.is_none_or(|it| it.len != file.version.len) {
                    return Err(io::Error::other("the server has made no whole copy"));
                }
            }
            match (is_there, target) {
                (None, _) => Ok(true),
                (Some(false), _) | (_, Target::Back) => Ok(false),
                (Some(true), _) => self.delete(file).await,
            }
        })
    }
}

/// The config's keys, or else the environment's. The two are never mixed.
fn credential(settings: &Bucket, environment: &AmazonS3Builder) -> Option<AwsCredential> {
    if let Some((id, secret)) = &settings.keys {
        return Some(AwsCredential {
            key_id: id.0.clone(),
            secret_key: secret.0.clone(),
            token: None,
        });
    }
    let variable = |setting| environment.get_config_value(&setting).filter(|it| !it.is_empty());
    Some(AwsCredential {
        key_id: variable(Setting::AccessKeyId)?,
        secret_key: variable(Setting::SecretAccessKey)?,
        token: variable(Setting::Token),
    })
}

fn key(path: &str) -> io::Result<Path> {
    Path::parse(path).map_err(io::Error::other)
}

fn version(object: &ObjectMeta) -> Version {
    Version {
        len: object.size,
        modified_seconds: object.last_modified.timestamp().try_into().unwrap_or(0),
        tag: object.e_tag.as_deref().unwrap_or_default().trim_matches('"').to_owned(),
    }
}

fn quoted_tag(version: &Version) -> Option<String> {
    (!version.tag.is_empty()).then(|| format!("\"{}\"", version.tag))
}

/// Awaits a request that moves `len` bytes.
async fn call<T>(
    len: u64,
    request: impl Future<Output = object_store::Result<T>>,
) -> io::Result<T> {
    use object_store::Error::*;

    let late = |_| io::Error::new(ErrorKind::TimedOut, "the server does not answer");
    let time = TIMEOUT + Duration::from_secs(len / SLOWEST_RATE);
    timeout(time, request).await.map_err(late)?.map_err(|error| {
        let cause = describe(&error);
        let is_refused = ["401 Unauthorized", "403 Forbidden"].iter().any(|it| cause.contains(it));
        let (kind, fix) = match error {
            NotFound { .. } | Precondition { .. } => (ErrorKind::NotFound, ""),
            AlreadyExists { .. } => (ErrorKind::AlreadyExists, ""),
            InvalidPath { .. } => (ErrorKind::InvalidData, ": rename or delete that object"),
            // The errors of a listing are not told apart.
            _ if is_refused => (ErrorKind::PermissionDenied, ": check the keys and their policy"),
            _ if cause.contains("NoSuchBucket") => (ErrorKind::NotFound, ": create it"),
            _ => (ErrorKind::Other, ""),
        };
        io::Error::new(kind, cause + fix)
    })
}

/// The first cause of `error`. Of the server's answer it keeps just the code and the message, since
/// the rest can quote the request with its credentials.
fn describe(error: &object_store::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |&it| it.source());
    let text = match error {
        object_store::Error::InvalidPath { source } => source.to_string(),
        _ => causes.last().map(ToString::to_string).unwrap_or_default(),
    };
    let element = |name: &str| text.split_once(&format!("<{name}>"))?.1.split('<').next();
    let head = text.split_once("status code: ").and_then(|(_, rest)| rest.split(':').next());
    let head = head.or(text.split('<').next()).map(|it| it.trim_end_matches([' ', ':']));
    let parts = [head, element("Code"), element("Message")];
    excerpt(Vec::from_iter(parts.into_iter().flatten()).join(": ").trim_end_matches('.').as_bytes())
}
