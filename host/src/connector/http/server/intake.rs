//! What the server needs of the host.

use futures_util::future::BoxFuture;
use serde::Serialize;

use crate::engine::conveyor::Product;
use crate::message::{Batch, Id};

pub trait Intake: Send + Sync {
    /// The name that a source's ids derive from, which a rename does not change.
    fn first_name(&self, source: &str) -> BoxFuture<'static, Result<String, Rejection>>;

    /// Ends once the messages are on disk. They are `identified` if their ids are the sender's.
    fn submit(
        &self,
        source: &str,
        batch: Batch,
        identified: bool,
        wants_product: bool,
    ) -> BoxFuture<'static, Result<Stored, Rejection>>;

    /// The same for one message, whose answer is awaited from the source's `reply.from`.
    fn request(
        &self,
        source: &str,
        batch: Batch,
        identified: bool,
    ) -> BoxFuture<'static, Result<Asked, Rejection>>;
}

pub struct Asked {
    pub receipt: Receipt,
    /// Dropping it ends the wait.
    pub answer: BoxFuture<'static, Outcome>,
}

/// What has come of a request.
#[derive(Debug)]
pub enum Outcome {
    /// Its one message is the answer.
    Output(Batch),
    /// Something that the answer needed became scrap, or halted its key.
    Failed,
    /// It is stored, but no answer can be told, as for a resend or after a stop.
    Unknown,
}

pub struct Stored {
    pub receipt: Receipt,
    /// The product of the first message's build, if it was wanted. It is `None` if none can be
    /// told, and an error says why the message became scrap.
    pub product: BoxFuture<'static, Result<Option<Product>, String>>,
}

/// The body of a 202.
#[derive(Serialize)]
pub struct Receipt {
    pub accepted: usize,
    pub duplicates: usize,
    /// The first message's id.
    pub id: Id,
}

/// Why nothing was stored.
pub enum Rejection {
    Invalid(String),
    Full(String),
    /// It has no cause, as what is wrong with the host is no business of a sender's.
    Unavailable,
}
