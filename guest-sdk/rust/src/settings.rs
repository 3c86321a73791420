//! How a plugin starts.

use serde::de::DeserializeOwned;

use crate::bindings::types::Wishes;
use crate::{Result, ResultExt};

/// Makes a plugin's state when an instance starts. An error keeps the node from running.
///
/// A type that derives `Deserialize` has this already: it is read from the plugin's `config` table,
/// and `#[serde(skip)]` marks the fields that are state. Implement it by hand to check the config,
/// or to read other settings.
///
/// ```
/// use millrace_guest::{Result, Settings, Start, json, testing};
///
/// struct Client {
///     session: String,
/// }
///
/// impl Start for Client {
///     fn start(settings: &mut Settings) -> Result<Self> {
///         let session = settings.need("login").ok_or("list `login` in this node's `needs`")?;
///         Ok(Self { session: session.to_owned() })
///     }
/// }
///
/// assert!(testing::start::<Client>(json!({})).is_err());
/// assert_eq!(Client::start(&mut Settings::from_iter([("needs.login", "abc")])).unwrap().session, "abc");
/// ```
pub trait Start: Sized {
    /// Makes the state.
    fn start(settings: &mut Settings) -> Result<Self>;
}

impl<T: DeserializeOwned> Start for T {
    fn start(settings: &mut Settings) -> Result<Self> {
        settings.config()
    }
}

/// The config of a builder that takes none.
#[derive(Debug)]
pub struct NoConfig;

impl Start for NoConfig {
    fn start(_: &mut Settings) -> Result<Self> {
        Ok(Self)
    }
}

/// What the host tells an instance as it starts.
pub struct Settings {
    values: Vec<(String, String)>,
    batch: Option<u32>,
}

impl Settings {
    /// The plugin's `config` table.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        // By way of a tree, so that an error cites no line and column of JSON that the user never wrote.
        let config: serde_json::Value = serde_json::from_str(self.get("config").unwrap_or("{}"))?;
        T::deserialize(config).context("bad config")
    }

    /// The value of a retry that the node lists in `needs`.
    pub fn need(&self, retry: &str) -> Option<&str> {
        self.get(&format!("needs.{retry}"))
    }

    /// A setting by name, such as `node` or `plugin`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find_map(|(candidate, value)| (candidate == name).then_some(value))
    }

    /// Every setting's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Asks for at most this many messages a call.
    ///
    /// A plugin that is granted I/O otherwise gets one. With more, it must bear a repeat of any
    /// message, since the host reruns a batch that traps.
    pub fn ask_for_batches(&mut self, messages: u32) {
        self.batch = Some(messages);
    }

    pub(crate) fn into_wishes(self) -> Wishes {
        self.batch.map(|messages| ("batch".to_owned(), messages.to_string())).into_iter().collect()
    }
}

impl<Name: Into<String>, Text: Into<String>> FromIterator<(Name, Text)> for Settings {
    fn from_iter<I: IntoIterator<Item = (Name, Text)>>(values: I) -> Self {
        Self {
            values: values.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            batch: None,
        }
    }
}
