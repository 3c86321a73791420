use std::cell::Cell;

use serde::Deserialize;

use crate::bindings::ready_predicate::wire::{self, Readiness};
use crate::export::{Instance, with};
use crate::{Result, ResultExt, logging};

/// Says whether a build is ready. It is asked after each part, and is granted no I/O.
///
/// ```
/// use millrace_guest::{BuildState, Result, json, testing};
///
/// fn seconded(build: &BuildState) -> Result<bool> {
///     Ok(build.count("approval") >= 2)
/// }
///
/// millrace_guest::export_ready_predicate!(fn seconded);
///
/// assert_eq!(seconded(&testing::collected("7", [("approval", json!("Ada"))])), Ok(false));
/// ```
pub trait ReadyPredicate {
    /// Whether the build is ready. An error scraps it.
    fn is_ready(&mut self, build: &BuildState) -> Result<bool>;
}

impl<F: FnMut(&BuildState) -> Result<bool>> ReadyPredicate for F {
    fn is_ready(&mut self, build: &BuildState) -> Result<bool> {
        self(build)
    }
}

/// What a [`ReadyPredicate`] sees of a build. Times are milliseconds since the Unix epoch.
#[derive(Debug, Default)]
pub struct BuildState {
    /// The build's key.
    pub key: String,
    /// How many parts were accepted under each label.
    pub counts: Vec<(String, u32)>,
    /// The build's properties.
    pub properties: Vec<(String, String)>,
    /// When the build was created.
    pub created: i64,
    /// The time of the latest event, which stands for the present.
    pub updated: i64,
    /// When the build's time is up.
    pub deadline: Option<i64>,
    pub(crate) product: Option<Vec<u8>>,
    pub(crate) needs_product: Cell<bool>,
}

impl BuildState {
    /// How many parts were accepted under this label.
    pub fn count(&self, label: &str) -> u32 {
        self.counts.iter().find(|(candidate, _)| candidate == label).map_or(0, |&(_, count)| count)
    }

    /// The property of this name.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties
            .iter()
            .find(|(candidate, _)| candidate == name)
            .map(|(_, value)| value.as_str())
    }

    /// The product so far.
    ///
    /// The host makes it only on request, so this may return an error: pass that on with `?`, and
    /// the predicate is asked again with the product. Look at the counts first, which cost nothing.
    pub fn product(&self) -> Result<&[u8]> {
        self.needs_product.set(self.product.is_none());
        Ok(self.product.as_deref().ok_or("the product is not here yet")?)
    }

    /// The [product so far](Self::product), as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.product()?).context("the product is not the JSON expected")
    }
}

fn check(predicate: &mut impl ReadyPredicate, build: &BuildState) -> Readiness {
    match predicate.is_ready(build) {
        // Whatever was made of the missing product, the answer is not one to act on.
        _ if build.needs_product.get() => Readiness::NeedProduct,
        Ok(true) => Readiness::Ready,
        Ok(false) => Readiness::NotReady,
        Err(error) => Readiness::Failed(error.into_text()),
    }
}

impl<I: Instance<State: ReadyPredicate>> wire::Guest for I {
    super::start!();

    fn check(builds: Vec<wire::BuildState>) -> Vec<Readiness> {
        let builds = builds.into_iter().map(|build| {
            let wire::BuildState { key, counts, properties, created, updated, deadline, product } =
                build;
            BuildState {
                key,
                counts,
                properties,
                created,
                updated,
                deadline,
                product,
                needs_product: Cell::new(false),
            }
        });
        with::<I, _>(|predicate| {
            (0..)
                .zip(builds)
                .map(|(index, build)| logging::about(index, || check(predicate, &build)))
                .collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_a_missing_product_asks_for_it_even_if_the_error_is_swallowed() {
        let mut predicate = |build: &BuildState| Ok(build.json().unwrap_or(false));
        assert!(matches!(check(&mut predicate, &BuildState::default()), Readiness::NeedProduct));
        let with_product = BuildState { product: Some(b"true".to_vec()), ..BuildState::default() };
        assert!(matches!(check(&mut predicate, &with_product), Readiness::Ready));
    }
}
