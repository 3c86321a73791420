//! Whether one piece of scrap may be replayed, where it then goes, and as what.

use crate::connector::naming::replayed;
use crate::engine::chain::{Chain, Hop, chain_of};
use crate::engine::conveyor::came_after_product;
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::settings::Late;
use crate::message::{
    Batch, KEYS_PROPERTY, MAX_MESSAGE_BYTES, Message, PropertiesBuf, REVISION_PROPERTY, Reason,
    Scrap,
};
use crate::runtime::core::node::{Node, hidden_name};
use crate::runtime::nodes::conveyor::CLOSURES;
use crate::runtime::{Core, Error};

pub(super) const SUPERSEDED: &str = "its key has parts from two versions of a file; drop the `superseded` \
                          piece, or to count both, replay with `--reopen`";

/// Why replaying a piece could only do harm.
pub(super) fn objection(
    node: &Node,
    scrap: &Scrap,
    is_corrected: bool,
    reopen: bool,
) -> Option<&'static str> {
    let reopens = node.driver.conveyor().is_some_and(|driver| driver.settings.late == Late::Reopen);
    match scrap.reason {
        Reason::Unreadable => Some("its file is read again once that or the config is mended"),
        Reason::Gone if !is_corrected => Some("the input that it reports is gone; drop it"),
        Reason::Malformed if !is_corrected && node.losses.is_lacked(scrap.id) => {
            Some("it is still malformed; correct it with `--value` or `--edited`, or drop it")
        }
        _ if !is_corrected && scrap.contents().any(|it| it.value.len() > MAX_MESSAGE_BYTES) => {
            Some("it is past the limit for a message; correct it with `--value`, or drop it")
        }
        _ if reopen || reopens => None,
        Reason::Superseded => Some(SUPERSEDED),
        _ if came_after_product(scrap) => Some(
            "its key has given a product, and a second would have only the late parts; to \
             make that, replay with `--reopen`",
        ),
        _ => None,
    }
}

/// Where a piece of scrap goes on from. `None` is into the conveyor that made it, as parts.
pub(super) fn way_back(core: &Core, node: &Node, scrap: &Scrap) -> Result<Option<Chain>, Error> {
    let owner = core.nodes().get(node.owner()).unwrap_or(node);
    let is_closures = node.name() == hidden_name(owner.name(), CLOSURES);
    let chain =
        if is_closures || (node.driver.conveyor().is_some() && scrap.reason == Reason::Unclaimed) {
            let is_report = scrap.is_of_report();
            let current = if is_report { Some(&owner.scrap_route) } else { owner.consumers() };
            // The nodes before the closure have had the message.
            let closure = current.and_then(|chain| {
                Some(&chain[chain.iter().position(|step| step.callback.is_some())?..])
            });
            let onward = (!scrap.onward.is_empty()).then(|| chain_of(&scrap.onward));
            closure
                .filter(|_| is_closures)
                .map(Chain::from)
                .or(onward)
                .or(current.filter(|chain| !chain.is_empty()).cloned())
        } else if node.driver.conveyor().is_some() {
            return Ok(None);
        } else if node.inbox().is_some() {
            Some(
                [node.name()]
                    .into_iter()
                    .chain(scrap.onward.iter().map(String::as_str))
                    .map(Hop::node)
                    .collect(),
            )
        } else {
            node.route(DEFAULT_OUTPUT).cloned()
        };
    let fix = if owner.spec.is_some() {
        "give it a `to` or a consumer"
    } else {
        "start the host with a config that has it, and replay while that runs"
    };
    chain.map(Some).ok_or_else(|| {
        Error::conflict(format!(
            "`{}` has nowhere to send the scrap {}; {fix}",
            owner.name(),
            scrap.id
        ))
    })
}

/// The messages of a piece as they are to go on, with `values` in place of their own.
pub(super) fn renewed(node: &Node, scrap: &Scrap, values: &[Vec<u8>]) -> Batch {
    let (mut values, mut renewed) = (values.iter(), Batch::new());
    let naming = node.spec.as_ref().and_then(|spec| spec.naming());
    let source_key = naming.and_then(|naming| naming.key.as_ref());
    let each = naming.and_then(|it| it.each.as_ref()).filter(|_| scrap.reason == Reason::Malformed);
    for old in scrap.messages.iter() {
        let value = (!old.is_errand()).then(|| values.next()).flatten().map_or(old.value, |it| it);
        // A destination may have refused the old value under the old id. A refused part may have
        // opened a build that went on without it, and would give a second product the same id.
        let is_new = value != old.value || scrap.reason == Reason::Refused;
        let id = if is_new { old.id.child(scrap.id, 0) } else { old.id };
        // With its version named, a conveyor checks it against the parts of a rewritten file.
        let is_lacked = !old.file.is_empty() && node.losses.is_lacked(scrap.id);
        let first_version = is_lacked.then_some((REVISION_PROPERTY, ""));
        let kept = old.properties.iter().filter(|(name, _)| *name != KEYS_PROPERTY);
        let properties: PropertiesBuf = first_version.into_iter().chain(kept).collect();
        // Both versions are to count, so the earlier is no longer taken for a version.
        let file = if scrap.reason == Reason::Superseded { "" } else { old.file };
        let new = Message { id, value, file, properties: properties.view(), ..old };
        for new in replayed(new, each) {
            renewed.push(Message { key: &new.key_by(source_key), ..new });
        }
    }
    renewed
}
