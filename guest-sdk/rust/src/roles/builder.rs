use crate::{Message, NoConfig, Result, Start, Value};

/// Assembles the parts of one key into a product. There is a value of this type for each open build.
///
/// The host journals every event, and rebuilds a build by giving it the same events again. So a
/// build must depend on nothing but its events and the config. A builder is granted no I/O, and
/// [`Message::time`] is its clock.
///
/// ```
/// use millrace_guest::{Builder, Context, Message, NoConfig, Result, ResultExt, Value, json, testing};
///
/// #[derive(Default)]
/// struct Highest(i64);
///
/// impl Builder for Highest {
///     type Config = NoConfig;
///
///     fn accept(&mut self, bid: &Message, _: &Context) -> Result {
///         self.0 = self.0.max(bid.json().or_refuse()?);
///         Ok(())
///     }
///
///     fn build(&self, context: &Context) -> Result<impl Value> {
///         Ok(json!({ "lot": context.key, "price": self.0 }))
///     }
/// }
///
/// millrace_guest::export_builder!(Highest);
///
/// let mut build = testing::Build::<Highest>::new("vase");
/// build.accept("70").unwrap();
/// build.accept("a lot").unwrap_err();
/// assert_eq!(build.product().unwrap(), r#"{"lot":"vase","price":70}"#);
/// ```
#[allow(unused_variables)]
pub trait Builder: Default + 'static {
    /// What all builds share: a type that derives `Deserialize`, or [`NoConfig`].
    type Config: Start;

    /// Takes a part.
    ///
    /// An error scraps the build with all its parts, so that it cannot yield a short product.
    /// [`Error::refuse`](crate::Error::refuse) scraps only this part; changes made before it stay.
    fn accept(&mut self, part: &Message, context: &Context<Self::Config>) -> Result;

    /// Makes the product from what has come so far. It is also called to peek at an open build.
    ///
    /// The lifetime can be left out, unless the product borrows from both `self` and `context`.
    fn build<'a>(&'a self, context: &'a Context<Self::Config>) -> Result<impl Value>;

    /// Takes a part that the conveyor gives every new build. By default it is a part like any other.
    fn accept_static(&mut self, part: &Message, context: &Context<Self::Config>) -> Result {
        self.accept(part, context)
    }

    /// Is told that the build was created without a part. The event has only a key and a time.
    fn create(&mut self, event: &Message, context: &Context<Self::Config>) -> Result {
        Ok(())
    }

    /// Is told that the event's properties were added to the build.
    fn add_properties(&mut self, event: &Message, context: &Context<Self::Config>) -> Result {
        Ok(())
    }

    /// The builder's own word that the build is ready, asked after each event that it accepts.
    fn is_ready(&self, context: &Context<Self::Config>) -> bool {
        false
    }

    /// The builder's own deadline, in milliseconds since the Unix epoch, which overrides all others.
    /// It is asked after each event.
    fn deadline(&self, context: &Context<Self::Config>) -> Option<i64> {
        None
    }
}

/// What a build knows besides its own state.
#[derive(Debug)]
#[non_exhaustive]
pub struct Context<'a, Config = NoConfig> {
    /// The build's key.
    pub key: &'a str,
    /// The plugin's config.
    pub config: &'a Config,
}

/// The hook of a builder that has a say when a build's time is up.
pub trait Timeout: Builder {
    /// Decides what becomes of the build. An error scraps it.
    fn on_timeout(&mut self, now: i64, context: &Context<Self::Config>) -> Result<Decision>;
}

/// What becomes of a build whose time is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Do as the conveyor's `on_timeout` says.
    Expire,
    /// Emit the product, marked as timed out.
    Finish,
    /// Keep the build open until this time. A builder that has a [deadline](Builder::deadline) of
    /// its own must move that too.
    Extend(i64),
}

/// The hook of a builder that can save its state, which shortens the replay of a large build.
///
/// A snapshot is only loaded by the very plugin and config that saved it, so it needs no version.
pub trait Snapshot: Builder {
    /// The build's whole state. After an error the host replays the build's events instead.
    fn save(&self) -> Result<Vec<u8>>;

    /// The build that was saved.
    fn load(state: &[u8]) -> Result<Self>;
}
