//! A request whose answer has begun: what its status means, and the reading of its body.

use std::time::Duration;

use bytesize::ByteSize;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use reqwest::Response;

use super::answer::{Answer, Media};
use super::secrets::Secrets;
use super::{Caller, Meaning, Request, status};
use crate::engine::roles::{Fault, FaultKind};
use crate::message::Message;
use crate::net::http_client;

/// An answer that is not used is read to its end so that its connection can be used again. Past
/// these, a new connection is cheaper.
const MAX_UNUSED_BYTES: usize = 64 << 10;
const UNUSED_TIME: Duration = Duration::from_secs(2);

/// Decoding more than this would hold up the other calls of the thread.
const MAX_INLINE_BYTES: usize = 64 << 10;

pub struct Exchange<'a> {
    caller: &'a Caller,
    request: &'a Request,
    /// The `Authorization` that `auth` added.
    login: Option<HeaderValue>,
    response: Response,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        caller: &'a Caller,
        request: &'a Request,
        login: Option<HeaderValue>,
        response: Response,
    ) -> Self {
        Self { caller, request, login, response }
    }

    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// Fails if the status means a fault. Otherwise it gives the output that the status names.
    pub async fn check_status(&mut self) -> Result<Option<&'a str>, Fault> {
        let kind = match self.caller.spec.status.get(&self.status()) {
            Some(Meaning::Ok) => None,
            Some(Meaning::Output(name)) => return Ok(Some(name)),
            Some(Meaning::Fault(kind)) => Some(*kind),
            None => status::kind(&self.response),
        };
        let Some(kind) = kind else { return Ok(None) };
        let (body, mut error) = (self.skim().await, self.answered());
        if self.status().is_redirection() {
            error += "; redirects are not followed, so give the final URL";
            if self.status() == StatusCode::FOUND && self.request.body.is_some() {
                error += r#", or `status = { 302 = "ok" }` if this means delivered"#;
            }
        } else if !body.is_empty() {
            error += &format!(": {}", self.quote(&body));
        }
        Err(status::fault(kind, &self.response, error))
    }

    /// Whether `success` has a say on this answer.
    pub fn is_judged(&self) -> bool {
        self.caller.success.is_some() && self.status().is_success()
    }

    /// Reads the whole answer to `message`, and holds it to `success`.
    pub async fn read(&mut self, message: Message<'_>) -> Result<Answer, Fault> {
        let (most, mut body) = (self.caller.spec.max_answer, Vec::new());
        match read_up_to(&mut self.response, most, &mut body).await {
            Ok(true) => {}
            Ok(false) => return Err(self.blame(Fault::failed(too_large(most)), &body)),
            Err(error) => {
                let why = format!("the answer broke off ({})", http_client::describe(error));
                return Err(self.blame(Fault::retry(why), &body));
            }
        }
        let media = Media::of(self.headers());
        let is_quick = body.len() <= MAX_INLINE_BYTES && !media.is_compressed();
        let decode = move || media.decode(&body, most).map_err(|why| (why, body));
        let decoded = match is_quick {
            true => decode(),
            false => tokio::task::spawn_blocking(decode).await.map_err(Fault::retry)?,
        };
        let answer = decoded.map_err(|(why, body)| self.blame(Fault::failed(why), &body))?;
        self.judge(message, &answer).await.map_err(|fault| self.blame(fault, answer.value()))?;
        Ok(answer)
    }

    /// `success` must yield something, and neither `false` nor `null`.
    async fn judge(&self, message: Message<'_>, answer: &Answer) -> Result<(), Fault> {
        let Some(success) = self.caller.success.as_ref().filter(|_| self.is_judged()) else {
            return Ok(());
        };
        let value = answer.json_if_possible().map_err(Fault::failed)?;
        let results = success.run(Message { value: &value, ..message }).await.map_err(|fault| {
            // After a crash, another try would send the message again, and most likely crash again.
            let kind = if fault.is_final() { FaultKind::Failed } else { FaultKind::Retry };
            Fault { kind, ..fault }
        })?;
        if results.is_empty() || results.iter().any(|it| it == "false" || it == "null") {
            return Err(Fault::failed("`success` is not true of it"));
        }
        Ok(())
    }

    pub async fn discard(mut self) {
        self.skim().await;
    }

    /// `fault`, as what is wrong with an answer whose status was good.
    pub fn blame(&self, fault: Fault, body: &[u8]) -> Fault {
        let (why, body) = (self.quote(fault.error.as_bytes()), self.quote(body));
        Fault { error: format!("{}, but {why}: {body}", self.answered()), ..fault }
    }

    /// The start of the body. The status has settled the outcome, so one that breaks off is no fault.
    async fn skim(&mut self) -> Vec<u8> {
        let mut body = Vec::new();
        let start = read_up_to(&mut self.response, MAX_UNUSED_BYTES, &mut body);
        tokio::time::timeout(UNUSED_TIME, start).await.ok();
        body
    }

    fn answered(&self) -> String {
        format!("{} answered {}", self.caller.spec.url.origin(), self.status())
    }

    fn quote(&self, text: &[u8]) -> String {
        let mut headers = self.request.headers.clone();
        headers.extend(self.login.clone().map(|login| (header::AUTHORIZATION, login)));
        Secrets { url: &self.request.url, headers: &headers }.quote(text)
    }
}

pub(super) fn too_large(most: usize) -> String {
    format!("the answer is over its `max_answer` of {}", ByteSize(most as u64))
}

/// Reads into `body` until it has more than `most` bytes. Returns whether it ended before that.
pub(super) async fn read_up_to(
    response: &mut Response,
    most: usize,
    body: &mut Vec<u8>,
) -> reqwest::Result<bool> {
    while body.len() <= most {
        let Some(chunk) = response.chunk().await? else { return Ok(true) };
        body.extend_from_slice(&chunk);
    }
    Ok(false)
}
