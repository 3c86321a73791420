use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::bindings::types::{Batch, Failure};
use crate::bindings::{result_consumer, scrap_consumer};
use crate::export::{Instance, with};
use crate::{Message, Result};

/// Takes a conveyor's products.
///
/// ```
/// use millrace_guest::{Message, Result, info, testing};
///
/// fn announce(product: &Message) -> Result {
///     info!("built {}", product.text()?);
///     Ok(())
/// }
///
/// millrace_guest::export_result_consumer!(fn announce);
///
/// assert_eq!(testing::logs(|| testing::consume(&mut announce, "a kite").unwrap()), ["built a kite"]);
/// ```
pub trait ResultConsumer {
    /// Takes a product, which has its build's key and properties. One that was emitted at a
    /// time-out also has the property `millrace.timed-out`.
    fn consume(&mut self, product: &Message) -> Result;
}

impl<F: FnMut(&Message) -> Result> ResultConsumer for F {
    fn consume(&mut self, product: &Message) -> Result {
        self(product)
    }
}

impl<I: Instance<State: ResultConsumer>> result_consumer::wire::Guest for I {
    super::start!();

    fn consume(products: Batch) -> Vec<Failure> {
        with::<I, _>(|consumer| products.handle(|_, product| consumer.consume(product)))
    }
}

/// Is told of scrap, which stays in the store whatever it does. Also a retry's error callback.
///
/// ```
/// use millrace_guest::{Result, Scrap, testing, warn};
///
/// fn alert(scrap: &Scrap) -> Result {
///     warn!("{} still lacks {}", scrap.key, scrap.missing.join(" and "));
///     Ok(())
/// }
///
/// millrace_guest::export_scrap_consumer!(fn alert);
///
/// let scrap = Scrap { key: "1001".into(), missing: vec!["payment".into()], ..Scrap::default() };
/// assert_eq!(testing::logs(|| alert(&scrap).unwrap()), ["1001 still lacks payment"]);
/// ```
pub trait ScrapConsumer {
    /// Is told of one piece of scrap, or one failed attempt.
    fn consume_scrap(&mut self, scrap: &Scrap) -> Result;

    /// As a retry's error callback: whether to make no more attempts after this failure.
    #[allow(unused_variables)]
    fn cancels(&mut self, failure: &Scrap) -> bool {
        false
    }
}

impl<F: FnMut(&Scrap) -> Result> ScrapConsumer for F {
    fn consume_scrap(&mut self, scrap: &Scrap) -> Result {
        self(scrap)
    }
}

/// What could not go on, and why.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Scrap {
    /// The id that `host scrap show` takes.
    pub id: String,
    /// The name of the node, or of the retry.
    pub node: String,
    /// The key, or an empty string.
    pub key: String,
    /// A word such as `expired` or `late`; for a retry, `attempt-failed`.
    pub reason: String,
    /// What went wrong.
    pub error: String,
    /// When, in RFC 3339 form.
    pub time: String,
    /// The labels that a build still lacked.
    pub missing: Vec<String>,
    /// For a retry, the failures so far.
    pub attempts: u32,
    /// The messages that were scrapped together.
    pub messages: Vec<ScrappedMessage>,
}

/// A message in [`Scrap`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ScrappedMessage {
    /// The message's id.
    pub id: String,
    /// The key, or an empty string.
    pub key: String,
    /// The label, or an empty string.
    pub label: String,
    /// JSON as it came, or other text as a JSON string. `None` for `null` and for other bytes.
    pub value: Option<Box<RawValue>>,
    /// A value that is not text, in Base64.
    pub value_base64: Option<String>,
    /// The message's properties.
    pub properties: BTreeMap<String, String>,
    /// Where it was read, such as `in/orders.csv:12`.
    pub place: Option<String>,
}

impl<I: Instance<State: ScrapConsumer>> scrap_consumer::wire::Guest for I {
    super::start!();

    fn consume(scrap: Batch) -> scrap_consumer::wire::Consumed {
        let mut cancel = false;
        let failures = with::<I, _>(|consumer| {
            scrap.handle(|_, message| {
                let scrap = message.json()?;
                let consumed = consumer.consume_scrap(&scrap);
                cancel |= consumer.cancels(&scrap);
                consumed
            })
        });
        scrap_consumer::wire::Consumed { failures, cancel }
    }
}
