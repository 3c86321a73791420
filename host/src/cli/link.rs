//! How a command reaches the API: by URL, by a running host's socket, or by opening the store and
//! serving itself.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use hyper::service::Service;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::time::sleep;

use super::call::{Call, Called, Fault, Reply};
use super::{DEFAULT_CONFIG, Failure, Outcome, terminal};
use crate::api::form::Form;
use crate::api::{router, socket};
use crate::client::requests::{Handout, shell_word};
use crate::net::http_client;
use crate::net::tls::Tls;
use crate::store::{FILE_NAME, OpenError, Store, holder};
use crate::{Error, Host, Setup, config};

/// How long to wait for a store that something else has open, or for a host that is busy.
const TIMEOUT: Duration = Duration::from_secs(120);
const BUSY_PAUSE: Duration = Duration::from_secs(1);
/// The longest pause between two tries of such a store.
const RETRY_MILLIS: u64 = 20;
/// How long a command with more to do keeps the store before it lets others in.
const TURN: Duration = Duration::from_secs(1);
/// A command that waits without a host looks at the store's file this often, and into the store
/// when that has changed, or else after `RECHECK`, as a file's time can miss a change.
const GLANCE: Duration = Duration::from_millis(100);
const RECHECK: Duration = Duration::from_secs(2);

/// Where the host is.
#[derive(clap::Args)]
#[command(next_help_heading = "Host")]
pub struct HostArgs {
    /// The config, which names the data folder [default: host.toml]
    #[arg(short, long, global = true, conflicts_with_all = ["data", "url"])]
    config: Option<PathBuf>,
    /// The data folder
    #[arg(long, global = true, value_name = "DIR", conflicts_with = "url")]
    data: Option<PathBuf>,
    /// The host's `listen` address, such as http://127.0.0.1:8640
    #[arg(long, global = true, value_parser = parse_url)]
    url: Option<String>,
    /// The token for --url
    #[arg(long, global = true, env = "HOST_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The authorities to trust for an https --url [default: the system's]
    #[arg(long, global = true, value_name = "FILE", env = "HOST_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// The certificate to show to a host that has `client_ca`
    #[arg(long, global = true, value_name = "FILE", env = "HOST_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, global = true, value_name = "FILE", env = "HOST_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    let is_base = |url: &reqwest::Url| {
        ["http", "https"].contains(&url.scheme())
            && (url.query(), url.fragment(), url.password(), url.username())
                == (None, None, None, "")
    };
    let url = text.parse().ok().filter(is_base).ok_or("write one such as http://127.0.0.1:8640")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// What a command does when no host is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offline {
    Fail,
    /// It opens the store, and takes a missing one for empty.
    Open,
    Create,
}

enum Target {
    Url { client: reqwest::Client, base: String, authorization: Option<HeaderValue> },
    Folder(PathBuf),
}

/// The store, while this command has it.
struct Own {
    host: Host,
    router: TowerToHyperService<Router>,
    turn_ends: Instant,
}

pub struct Link {
    target: Target,
    offline: Offline,
    own: Option<Own>,
    has_missed_store: bool,
}

impl HostArgs {
    /// `command`, which is `host` and at least two more words, with the option that names this host.
    pub fn aim(&self, command: &str) -> String {
        let path =
            |option, path: &Option<PathBuf>| Some((option, path.as_ref()?.display().to_string()));
        let url = self.url.clone().map(|url| ("--url", url));
        let option = url.or(path("--data", &self.data)).or(path("--config", &self.config));
        let Some((option, value)) = option else { return command.to_owned() };
        let option = format!("{option}={}", shell_word(&value));
        // Only a command with an odd name in it needs the option elsewhere than at its end.
        match command.match_indices(' ').nth(1).filter(|_| command.contains(" -- ")) {
            Some((at, _)) => format!("{} {option}{}", &command[..at], &command[at..]),
            None => format!("{command} {option}"),
        }
    }

    fn target(&self) -> Outcome<Target> {
        if let Some(base) = self.url.clone() {
            let bearer = |token: &String| {
                HeaderValue::from_bytes(format!("Bearer {}", token.trim()).as_bytes())
            };
            let authorization = self.token.as_ref().map(bearer).transpose();
            let authorization =
                authorization.map_err(|_| Failure::usage("the token has a control character"))?;
            // A proxy that the environment names must not be shown the token.
            let builder = http_client::builder().no_proxy();
            let tls = Tls {
                ca: self.tls_ca.clone(),
                identity: self.tls_cert.clone().zip(self.tls_key.clone()),
            };
            let tls = Some(&tls).filter(|_| base.starts_with("https:"));
            let client = http_client::finish(builder, tls).map_err(Failure::usage)?;
            return Ok(Target::Url { client, base, authorization });
        }
        Ok(Target::Folder(match (&self.data, &self.config) {
            (Some(folder), _) => folder.clone(),
            (_, Some(config)) => config::locate(config)?.data,
            _ if Path::new(DEFAULT_CONFIG).exists() => {
                config::locate(DEFAULT_CONFIG.as_ref())?.data
            }
            _ => {
                let fix = "name the host by `-c CONFIG`, `--data DIR` or `--url URL`";
                return Err(Failure::usage(format!("there is no {DEFAULT_CONFIG} here; {fix}")));
            }
        }))
    }

    /// Runs `command` with a link to the host, and then closes the store if that opened it.
    pub async fn link<T>(
        &self,
        offline: Offline,
        command: impl AsyncFnOnce(&mut Link) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut link = Link { target: self.target()?, offline, own: None, has_missed_store: false };
        let outcome = command(&mut link).await;
        link.let_go().await;
        outcome
    }

    /// The body of the reply, for a command that makes one request.
    pub async fn ask(&self, offline: Offline, call: &Call) -> Outcome<Bytes> {
        self.link(offline, async |link| Ok(link.finish(call).await?)).await
    }
}

/// What the holder of a data folder turned out to be.
pub enum Holder<T> {
    Other(UnixStream),
    This(T),
}

async fn knock(folder: &Path) -> Result<Option<UnixStream>, Error> {
    let unreachable =
        |error| Error::failed(format!("cannot reach the host of {}: {error}", folder.display()));
    socket::connect(folder).await.map_err(unreachable)
}

/// Finds the host of `folder`, or else has `open` open its store, once any command there has finished.
pub async fn find_or<T, Opened: Future<Output = Result<T, Error>>>(
    folder: &Path,
    open: impl Fn() -> Opened,
) -> Result<Holder<T>, Error> {
    let (began, mut has_told) = (Instant::now(), false);
    loop {
        if let Some(stream) = knock(folder).await? {
            return Ok(Holder::Other(stream));
        }
        match open().await {
            Err(Error::Conflict { .. }) if began.elapsed() < TIMEOUT => {}
            started => return started.map(Holder::This),
        }
        if began.elapsed() > 5 * TURN && !std::mem::replace(&mut has_told, true) {
            let holder = holder(folder).unwrap_or_else(|| "another process".into());
            tracing::info!("waiting for {}, which is held by {holder}", folder.display());
        }
        sleep(Duration::from_millis(fastrand::u64(1..=RETRY_MILLIS))).await;
    }
}

async fn over_socket(stream: UnixStream, mut request: Request<Bytes>) -> Called<Response<Body>> {
    request.headers_mut().insert(header::HOST, HeaderValue::from_static("localhost"));
    let exchange = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.send_request(request.map(Body::from)).await
    };
    Ok(exchange.await.map_err(|error| Fault::lost(&error))?.map(Body::new))
}

impl Link {
    /// Whether this command has the store, and so keeps others out.
    pub fn has_store(&self) -> bool {
        self.own.is_some()
    }

    /// Has `open` open the store, unless there is a host to ask.
    pub async fn without_host<T>(
        &self,
        open: impl Fn(&Path) -> Result<T, OpenError>,
    ) -> Result<Option<T>, Error> {
        let Target::Folder(folder) = &self.target else { return Ok(None) };
        if let Ok(false) = folder.join(FILE_NAME).try_exists() {
            return Err(Error::not_found(format!("there is no store in {}", folder.display())));
        }
        match find_or(folder, || std::future::ready(open(folder).map_err(Error::from))).await? {
            Holder::Other(_) => Ok(None),
            Holder::This(opened) => Ok(Some(opened)),
        }
    }

    /// A connection to the folder's host. Failing that, this command has the store afterwards.
    async fn connect(&mut self, folder: &Path) -> Result<Option<UnixStream>, Error> {
        let (began, setup) = (Instant::now(), Setup::store(folder));
        let holder = match self.offline {
            _ if self.has_store() => return Ok(None),
            Offline::Fail => Holder::Other(knock(folder).await?.ok_or_else(|| {
                let folder = folder.display();
                Error::failed(format!(
                    "no host is running on {folder}, and this needs one; start it with `host run`"
                ))
            })?),
            Offline::Open if matches!(folder.join(FILE_NAME).try_exists(), Ok(false)) => {
                if !std::mem::replace(&mut self.has_missed_store, true) {
                    terminal::say(format!("note: there is no store in {} yet", folder.display()));
                }
                Holder::This(setup.start_on(Store::in_memory()).await?)
            }
            Offline::Open | Offline::Create => find_or(folder, || setup.start()).await?,
        };
        match holder {
            Holder::Other(stream) => Ok(Some(stream)),
            Holder::This(host) => {
                // A store that is slow to open is kept for longer, so that opening never dominates.
                let turn_ends = Instant::now() + (began.elapsed() * 4).clamp(TURN, 10 * TURN);
                self.own =
                    Some(Own { router: TowerToHyperService::new(router(&host)), host, turn_ends });
                Ok(None)
            }
        }
    }

    async fn exchange(&mut self, call: &Call) -> Called<Response<Body>> {
        let folder = match &self.target {
            Target::Folder(folder) => folder.clone(),
            Target::Url { client, base, authorization } => {
                let mut request = call.request(base, true)?;
                request
                    .headers_mut()
                    .extend(authorization.clone().map(|it| (header::AUTHORIZATION, it)));
                return match async { client.execute(request.try_into()?).await }.await {
                    Ok(response) => Ok(Response::from(response).map(Body::new)),
                    Err(error) if error.is_connect() || error.is_builder() => {
                        let why = http_client::describe(error);
                        let fix = if why.contains("UnknownIssuer") {
                            "; name its authority with --tls-ca"
                        } else {
                            ""
                        };
                        Err(Fault::failed(format!("cannot reach {base}: {why}{fix}")))
                    }
                    Err(error) => Err(Fault::Lost(http_client::describe(error))),
                };
            }
        };
        if let Some(stream) = self.connect(&folder).await? {
            return over_socket(stream, call.request("", true)?).await;
        }
        let own = self.own.as_ref().expect("without a host, it has the store");
        let Ok(response) = own.router.call(call.request("", false)?.map(Body::from)).await;
        Ok(response)
    }

    /// A host that is stopping has done nothing with the request, so a command that needs no host
    /// sends it again. Any command does so to a host that is busy.
    pub async fn send(&mut self, call: &Call) -> Called<Reply> {
        let began = Instant::now();
        loop {
            let reply = Reply::of(self.exchange(call).await?).await;
            if matches!(reply, Err(Fault::Refused(Error::Busy { .. }))) && began.elapsed() < TIMEOUT
            {
                sleep(BUSY_PAUSE).await;
                continue;
            }
            let is_stopping = matches!(reply, Err(Fault::Refused(Error::Stopped)));
            if !is_stopping || self.offline == Offline::Fail || began.elapsed() > TIMEOUT {
                return reply;
            } else if let Some(own) = self.own.take() {
                own.host.ended().await?;
            }
            sleep(Duration::from_millis(RETRY_MILLIS)).await;
        }
    }

    /// The body of the command's last request. The store is closed before it is printed, since the
    /// reader may be slow, or be another command that needs the store.
    pub async fn finish(&mut self, call: &Call) -> Called<Bytes> {
        let body = self.send(call).await?.bytes().await;
        self.let_go().await;
        body
    }

    pub async fn fetch<T: DeserializeOwned>(&mut self, call: &Call) -> Called<T> {
        self.send(call).await?.json().await
    }

    /// The messages that `call` is answered with.
    pub async fn handouts(&mut self, call: Call) -> Called<Vec<Handout>> {
        self.send(&call.param("form", Form::Batch)).await?.handouts().await
    }

    /// Closes the store, if this command has it. The next request opens it again.
    pub async fn let_go(&mut self) {
        if let Some(Own { host, .. }) = self.own.take()
            && let Err(error) = host.stop().await
        {
            tracing::warn!("the store did not close cleanly: {error}");
        }
    }

    /// Lets others into the store, if this command has had it for long enough.
    pub async fn take_turns(&mut self) {
        if self.own.as_ref().is_some_and(|own| own.turn_ends <= Instant::now()) {
            self.let_go().await;
            sleep(Duration::from_millis(3 * RETRY_MILLIS)).await;
        }
    }

    /// If this command has the store, closes it until it may have changed, or for at most `most`.
    pub async fn rest(&mut self, most: Duration) {
        let (Target::Folder(folder), true) = (&self.target, self.has_store()) else { return };
        let file = folder.join(FILE_NAME);
        self.let_go().await;
        let modified = || file.metadata().and_then(|it| it.modified()).ok();
        let before = modified();
        let change = async {
            sleep(GLANCE).await;
            while modified() == before {
                sleep(GLANCE).await;
            }
        };
        _ = tokio::time::timeout(most.min(RECHECK), change).await;
    }
}
