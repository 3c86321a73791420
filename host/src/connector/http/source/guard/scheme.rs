//! Where each kind of sender puts its signatures, its time and its id for a delivery.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use ring::hmac::{self, Algorithm};

use super::{text, twilio, unknown};
use crate::connector::Refusal;
use crate::message::Id;
use crate::message::field::{self, FieldPath};

const GITHUB: [&str; 1] = ["X-Hub-Signature-256"];
const SHOPIFY: [&str; 2] = ["X-Shopify-Hmac-Sha256", "Shopify-Hmac-Sha256"];
const SLACK: [&str; 1] = ["X-Slack-Signature"];
const STRIPE: [&str; 1] = ["Stripe-Signature"];
const TWILIO: [&str; 1] = ["X-Twilio-Signature"];
/// Svix sends Standard Webhooks under its own names.
const STANDARD: [&str; 2] = ["webhook-signature", "svix-signature"];
const STANDARD_ID: [&str; 2] = ["webhook-id", "svix-id"];
const STANDARD_TIME: [&str; 2] = ["webhook-timestamp", "svix-timestamp"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// This header holds the HMAC-SHA256 of the body.
    Header(String),
    GitHub,
    Shopify,
    Slack,
    Standard,
    Stripe,
    Twilio,
}

/// What a request's head says of its signature.
pub struct Claim<'a> {
    /// The header that has it.
    pub header: &'a str,
    pub algorithm: Algorithm,
    /// Any one will do. A sender that is changing its secret signs with both.
    pub tags: Vec<Vec<u8>>,
    /// What is signed ahead of the body.
    pub prefix: String,
    /// When it was signed, in seconds since the Unix epoch.
    pub time: Option<i64>,
}

/// With GitHub's older one, which is never verified.
pub fn signature_headers<'a>() -> impl Iterator<Item = &'a str> {
    let lists: [&[&str]; _] = [&GITHUB, &SHOPIFY, &SLACK, &STANDARD, &STRIPE, &TWILIO];
    lists.concat().into_iter().chain(["X-Hub-Signature"])
}

impl Scheme {
    pub fn signs_a_time(&self) -> bool {
        matches!(self, Self::Slack | Self::Standard | Self::Stripe)
    }

    pub(super) fn claim<'a>(&'a self, headers: &HeaderMap) -> Result<Claim<'a>, Refusal> {
        let names: &[&'a str] = match self {
            Self::Header(name) => &[name.as_str()],
            Self::GitHub => &GITHUB,
            Self::Shopify => &SHOPIFY,
            Self::Slack => &SLACK,
            Self::Standard => &STANDARD,
            Self::Stripe => &STRIPE,
            Self::Twilio => &TWILIO,
        };
        let (header, given) = (names[0], first(headers, names));
        let (tags, time, prefix) = match self {
            Self::Header(_) | Self::GitHub | Self::Shopify | Self::Twilio => {
                (vec![given.strip_prefix("sha256=").unwrap_or(given)], "", String::new())
            }
            Self::Slack => {
                let time = text(headers, "X-Slack-Request-Timestamp");
                (Vec::from_iter(given.strip_prefix("v0=")), time, format!("v0:{time}:"))
            }
            Self::Standard => {
                let (id, time) = (first(headers, &STANDARD_ID), first(headers, &STANDARD_TIME));
                (items(given, ' ', "v1,").collect(), time, format!("{id}.{time}."))
            }
            Self::Stripe => {
                let time = items(given, ',', "t=").next().unwrap_or_default();
                (items(given, ',', "v1=").collect(), time, format!("{time}."))
            }
        };
        let algorithm = match self {
            Self::Twilio => twilio::algorithm(headers)?,
            _ => hmac::HMAC_SHA256,
        };
        let decode = |tag: &str| hex::decode(tag).ok().or_else(|| BASE64_STANDARD.decode(tag).ok());
        let len = algorithm.digest_algorithm().output_len();
        let tags = Vec::from_iter(tags.into_iter().filter_map(decode).filter(|it| it.len() == len));
        if tags.is_empty() {
            return Err(unknown(match self {
                Self::Header(_) => {
                    format!("send the HMAC-SHA256 of the body in `{header}`, as hex or base64")
                }
                _ => format!("`{header}` is missing, or holds no signature"),
            }));
        }
        let time = time.parse().ok();
        if time.is_none() && self.signs_a_time() {
            return Err(unknown(format!("the time of the signature in `{header}` is missing")));
        }
        Ok(Claim { header, algorithm, tags, prefix, time })
    }

    /// The id that the sender repeats when it delivers a request again.
    pub fn delivery_id(&self, headers: &HeaderMap, body: &[u8]) -> Option<Id> {
        let header = |names| Some(first(headers, names)).filter(|id| !id.is_empty()).map(Id::of);
        let field = |name| {
            let [id] = field::extract(body, [Some(&FieldPath::new(name))]).ok()?;
            Some(Id::of(&*id?))
        };
        match self {
            Self::Header(_) => None,
            Self::GitHub => header(&["X-GitHub-Delivery"]),
            Self::Shopify => header(&["X-Shopify-Webhook-Id", "Shopify-Webhook-Id"]),
            Self::Slack => field("event_id"),
            Self::Standard => header(&STANDARD_ID),
            Self::Stripe => field("id"),
            Self::Twilio => header(&["I-Twilio-Idempotency-Token"]),
        }
    }
}

/// The value of the first of `names` that has one.
fn first<'a>(headers: &'a HeaderMap, names: &[&str]) -> &'a str {
    names.iter().map(|name| text(headers, name)).find(|it| !it.is_empty()).unwrap_or_default()
}

/// The items of `list` that start with `prefix`, without it.
pub fn items<'a>(list: &'a str, separator: char, prefix: &str) -> impl Iterator<Item = &'a str> {
    list.split(separator).filter_map(move |item| item.trim().strip_prefix(prefix))
}
