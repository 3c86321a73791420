//! Reads a request's body, within its source's limits and its port's memory.

use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use flate2::bufread::MultiGzDecoder;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::connector::Refusal;

/// How much is inflated before other requests get a turn.
const SLICE_BYTES: u64 = 256 << 10;

pub struct Body {
    pub bytes: Vec<u8>,
    /// Its share of the port's buffer.
    capacity: OwnedSemaphorePermit,
    limit: usize,
}

pub fn is_gzipped(headers: &HeaderMap) -> Result<bool, Refusal> {
    let codings = headers.get_all(header::CONTENT_ENCODING).iter();
    let codings = codings.map(|coding| coding.as_bytes().to_ascii_lowercase());
    match &Vec::from_iter(codings.filter(|coding| coding != b"identity"))[..] {
        [] => Ok(false),
        [coding] if coding == b"gzip" || coding == b"x-gzip" => Ok(true),
        _ => Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the body has another `Content-Encoding` than gzip; send it as that, or uncompressed",
        )),
    }
}

impl Body {
    pub async fn read(
        mut incoming: impl http_body::Body<Data = Bytes, Error: Display> + Unpin,
        buffer: &Arc<Semaphore>,
        limit: usize,
    ) -> Result<Self, Refusal> {
        let mut body = Self::empty(buffer, limit)?;
        loop {
            body.check_room(incoming.size_hint().lower())?;
            let Some(frame) = incoming.frame().await else { return Ok(body) };
            let frame = frame.map_err(|why| Refusal::bad(format!("the body broke off: {why}")))?;
            body.push(&frame.into_data().unwrap_or_default())?;
        }
    }

    /// What a gzipped body holds, under the same limits.
    pub async fn inflate(self) -> Result<Self, Refusal> {
        let mut body = Self::empty(self.capacity.semaphore(), self.limit)?;
        let (mut decoder, mut slice) = (MultiGzDecoder::new(&self.bytes[..]), Vec::new());
        loop {
            slice.clear();
            let len = decoder.by_ref().take(SLICE_BYTES).read_to_end(&mut slice);
            let len = len.map_err(|why| Refusal::bad(format!("the body is not gzip: {why}")))?;
            body.push(&slice)?;
            if (len as u64) < SLICE_BYTES {
                return Ok(body);
            }
            tokio::task::yield_now().await;
        }
    }

    /// Frees the bytes, and keeps their share for the messages that were made of them.
    pub fn into_capacity(self) -> OwnedSemaphorePermit {
        self.capacity
    }

    fn empty(buffer: &Arc<Semaphore>, limit: usize) -> Result<Self, Refusal> {
        Ok(Self { bytes: Vec::new(), capacity: reserve(buffer, 0)?, limit })
    }

    fn push(&mut self, data: &[u8]) -> Result<(), Refusal> {
        self.check_room(data.len() as u64)?;
        let more = reserve(self.capacity.semaphore(), data.len())?;
        self.capacity.merge(more);
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    fn check_room(&self, bytes: u64) -> Result<(), Refusal> {
        let limit = self.limit as u64;
        if bytes.saturating_add(self.bytes.len() as u64) > limit {
            let cause = format!("the body is past the source's `max_body` of {}", ByteSize(limit));
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        Ok(())
    }
}

fn reserve(buffer: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    buffer.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
        let cause = "too many large requests are under way; send it again later";
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause)
    })
}
