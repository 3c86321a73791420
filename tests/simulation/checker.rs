//! Holds a history to the promises. It knows nothing of how the host works.

use std::collections::{BTreeMap, BTreeSet};

use millrace::message::{Id, Reason};

use super::history::{Fact, Parcel, Token};
use super::scenario::{Scenario, Temper};

#[derive(Debug, PartialEq, Eq)]
pub enum Breach {
    /// It entered, and was neither delivered nor scrapped.
    Lost(Token),
    /// It has two fates, or was delivered under two ids.
    Doubled(Token),
    /// It left after a later token of its origin and key.
    Overtaken(Token),
    /// Two different messages have this id.
    Ambiguous(Id),
    /// It was handed out again after its removal was confirmed.
    Resurrected(Id),
    /// It has parts of another key, the wrong number of parts, or a key that was closed.
    WrongProduct(Parcel),
    /// A future was given a product that is nowhere.
    BrokenPromise(Vec<Token>),
    /// A worker's scrap has no token that the worker objects to.
    Innocent(Vec<Token>),
    /// It did not change its scope's state once and in order, or changed it though it failed.
    Miscounted(Token),
    Unbalanced(String),
    Unresolved(usize),
    Stuck(String),
}

fn require(holds: bool, breach: impl FnOnce() -> Breach) -> Result<(), Breach> {
    if holds { Ok(()) } else { Err(breach()) }
}

pub fn check(scenario: &Scenario, facts: &[Fact]) -> Result<(), Breach> {
    check_progress(facts)?;
    let firsts = first_departures(facts)?;
    check_fates(facts, &firsts)?;
    check_leases(facts)?;
    check_products(scenario, facts)?;
    check_scrap(scenario, facts)?;
    if scenario.keeps_order && !scenario.replays {
        check_order(&firsts)?;
    }
    check_state(scenario, facts)?;
    check_books(scenario, facts)
}

fn check_progress(facts: &[Fact]) -> Result<(), Breach> {
    facts.iter().try_for_each(|fact| match fact {
        Fact::Stuck(why) => Err(Breach::Stuck(why.clone())),
        Fact::Unresolved(count @ 1..) => Err(Breach::Unresolved(*count)),
        _ => Ok(()),
    })
}

/// Each message that left, once. A repeat must be the same in every way.
fn first_departures(facts: &[Fact]) -> Result<Vec<&Parcel>, Breach> {
    let (mut by_id, mut firsts) = (BTreeMap::new(), Vec::new());
    for fact in facts {
        if let Fact::Delivered(parcel) | Fact::Leased(parcel) = fact {
            match by_id.insert(parcel.id, parcel) {
                Some(earlier) => require(earlier == parcel, || Breach::Ambiguous(parcel.id))?,
                None => firsts.push(parcel),
            }
        }
    }
    Ok(firsts)
}

fn scrapped(facts: &[Fact]) -> impl Iterator<Item = (&str, Reason, &Vec<Token>)> {
    facts.iter().filter_map(|fact| match fact {
        Fact::Scrap(node, reason, tokens) => Some((&**node, *reason, tokens)),
        _ => None,
    })
}

fn is_skipped(facts: &[Fact], token: &Token) -> bool {
    facts.iter().any(|fact| matches!(fact, Fact::Skipped(tokens) if tokens.contains(token)))
}

fn check_fates(facts: &[Fact], firsts: &[&Parcel]) -> Result<(), Breach> {
    let ends = firsts.iter().map(|parcel| &parcel.tokens).chain(scrapped(facts).map(|it| it.2));
    let mut ended = BTreeSet::new();
    // A delivery that a crash has made the host repeat can be skipped.
    ends.flatten().try_for_each(|token| {
        require(ended.insert(token) || is_skipped(facts, token), || Breach::Doubled(*token))
    })?;
    facts.iter().try_for_each(|fact| match fact {
        Fact::Entered(token) => require(ended.contains(token), || Breach::Lost(*token)),
        _ => Ok(()),
    })
}

/// A leased message comes back until it is acknowledged, and never after that is confirmed.
fn check_leases(facts: &[Fact]) -> Result<(), Breach> {
    let (mut out, mut removed) = (BTreeMap::new(), BTreeSet::new());
    for fact in facts {
        match fact {
            Fact::Leased(Parcel { id, tokens, .. }) => {
                require(!removed.contains(id), || Breach::Resurrected(*id))?;
                out.insert(id, tokens[0]);
            }
            Fact::Returning(id) => _ = out.remove(id),
            Fact::Removed(id) => require(removed.insert(id), || Breach::Resurrected(*id))?,
            _ => {}
        }
    }
    out.into_values().next().map_or(Ok(()), |token| Err(Breach::Lost(token)))
}

fn check_products(scenario: &Scenario, facts: &[Fact]) -> Result<(), Breach> {
    let mut by_key = BTreeMap::new();
    let mut products = BTreeSet::from_iter(scrapped(facts).map(|it| it.2));
    for fact in facts {
        let Fact::Delivered(product @ Parcel { id, key, tokens, timed_out }) = fact else {
            continue;
        };
        let is_whole =
            tokens.len() == scenario.parts || (*timed_out && tokens.len() < scenario.parts);
        let is_pure = tokens.iter().all(|token| scenario.key(*token) == *key);
        let is_first = *by_key.entry(key).or_insert(id) == id;
        let is_right = is_whole && is_pure && (is_first || scenario.reopens || scenario.replays);
        require(is_right, || Breach::WrongProduct(product.clone()))?;
        products.insert(tokens);
    }
    facts.iter().try_for_each(|fact| match fact {
        Fact::Promised(tokens) if !products.contains(tokens) => {
            Err(Breach::BrokenPromise(tokens.clone()))
        }
        _ => Ok(()),
    })
}

fn check_scrap(scenario: &Scenario, facts: &[Fact]) -> Result<(), Breach> {
    let by_worker = |(node, reason, _): &(&str, Reason, _)| {
        *node != "orders" || matches!(reason, Reason::Trapped | Reason::Refused)
    };
    scrapped(facts).filter(by_worker).try_for_each(|(node, _, tokens)| {
        let is_guilty = tokens.iter().any(|token| scenario.temper(*token, node) != Temper::Mild);
        require(is_guilty || tokens.iter().all(|token| is_skipped(facts, token)), || {
            Breach::Innocent(tokens.clone())
        })
    })
}

fn check_order(firsts: &[&Parcel]) -> Result<(), Breach> {
    let mut latest = BTreeMap::new();
    for Parcel { key, tokens, .. } in firsts {
        for token in tokens {
            let earlier = latest.insert((key, token.origin), token);
            require(earlier < Some(token), || Breach::Overtaken(*token))?;
        }
    }
    Ok(())
}

/// The state of `split` lists each token that has passed it, once, and no other.
fn check_state(scenario: &Scenario, facts: &[Fact]) -> Result<(), Breach> {
    let mut due = BTreeSet::from_iter(facts.iter().filter_map(|fact| match fact {
        Fact::Entered(token) if scenario.listed.contains(&token.origin) => Some(token),
        _ => None,
    }));
    for (_, _, tokens) in scrapped(facts).filter(|it| ["tasks", "split"].contains(&it.0)) {
        due.retain(|token| !tokens.contains(token));
    }
    let mut latest = BTreeMap::new();
    for fact in facts {
        let Fact::Listed(scope, tokens) = fact else { continue };
        for token in tokens {
            let key = scenario.key(*token);
            let is_own = scope.is_empty() || *scope == key;
            let is_in_order = latest.insert((key, token.origin), token) < Some(token)
                || !scenario.keeps_order
                || scenario.replays;
            require(due.remove(token) && is_own && is_in_order, || Breach::Miscounted(*token))?;
        }
    }
    due.first().map_or(Ok(()), |token| Err(Breach::Miscounted(**token)))
}

/// Every node's books balance whenever the host rests. At the end they agree with the outside.
fn check_books(scenario: &Scenario, facts: &[Fact]) -> Result<(), Breach> {
    let audits = Vec::from_iter(facts.iter().filter_map(|fact| match fact {
        Fact::Books(status) => Some(&status.nodes),
        _ => None,
    }));
    for node in audits.iter().copied().flatten() {
        require(node.books.owed() == node.held, || Breach::Unbalanced(format!("{node:?}")))?;
    }
    let delivered = BTreeSet::from_iter(facts.iter().filter_map(|fact| match fact {
        Fact::Delivered(parcel) => Some(parcel.id),
        _ => None,
    }));
    // A delivery that a crash has made the host repeat can be skipped, and then counts as scrap.
    let skipped = BTreeSet::from_iter(facts.iter().filter_map(|fact| match fact {
        Fact::Delivered(it) if it.tokens.iter().all(|token| is_skipped(facts, token)) => {
            Some(it.id)
        }
        _ => None,
    }));
    let passed = (delivered.len() - skipped.len()) as u64..=delivered.len() as u64;
    audits.last().unwrap().iter().try_for_each(|node| {
        let agrees = match &*node.name {
            "tasks" | "feed" => {
                node.books.received - node.books.duplicates >= scenario.tokens.into()
            }
            "door" => passed.contains(&node.books.passed),
            _ => true,
        };
        let scrap = scrapped(facts).filter(|it| it.0 == node.name).count() as u64;
        let is_settled = agrees && node.held == 0 && node.scrap == scrap;
        require(is_settled, || Breach::Unbalanced(format!("at the end, {node:?}")))
    })
}
