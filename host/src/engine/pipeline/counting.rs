//! Gives each output of a stage its share of a split, and tells the conveyor that gathers the
//! split of every share that no output will bring.

use std::collections::BTreeSet;

use crate::engine::roles::{Fault, Handled, Output};
use crate::engine::settings::Counting;
use crate::message::share::{
    LABEL_PROPERTY, OUTER_SPLIT_PROPERTY, SPLIT_PROPERTY, Share, ShareKind, WHOLE, build_key,
};
use crate::message::{Batch, Id, Message, PropertiesBuf};

/// The output that leads straight to the conveyor, for originals and for word of elements.
pub const GATHER_OUTPUT: &str = "millrace.gather";

/// One of a stage's outputs, as it is written again with shares.
struct Rewrite {
    old: Output,
    /// The first of `old` that has yet to be written.
    next: usize,
    new: Output,
    kind: ShareKind,
}

impl Rewrite {
    /// How many more messages `parent` has here.
    fn left_of(&self, parent: u32) -> usize {
        self.old.parents[self.next..].partition_point(|&it| it <= parent)
    }

    fn is_at(&self, parent: u32) -> bool {
        self.old.parents.get(self.next) == Some(&parent)
    }
}

/// `node` is the stage's id, and `handled` is what came of `inputs`.
pub(super) fn share_out(inputs: &Batch, handled: &mut Handled, counting: &Counting, node: Id) {
    if let [Output { name, parents, .. }] = &handled.outputs[..]
        && !counting.splits
        && counting.gathered.contains(name)
        && parents.iter().copied().eq(0..inputs.len() as u32)
    {
        return;
    }
    let rewrite = |old: Output| {
        let kind = match &old.name {
            name if counting.gathered.contains(name) => ShareKind::Element,
            name if counting.dropped.contains(name) => ShareKind::Dropped,
            _ => ShareKind::Diverted,
        };
        let mut new = Output::new(&old.name);
        new.batch.reserve(old.batch.len(), old.batch.value_bytes());
        Rewrite { old, next: 0, new, kind }
    };
    let mut outputs = Vec::from_iter(handled.outputs.drain(..).map(rewrite));
    let failed = BTreeSet::from_iter(handled.faults.iter().map(|(index, _)| *index));
    let mut direct =
        Direct { output: Output::new(GATHER_OUTPUT), node, buffer: Default::default() };
    let (mut build, mut buffer) = (String::new(), PropertiesBuf::default());

    for (parent, input) in (0..).zip(inputs.iter()) {
        let count = outputs.iter().map(|it| it.left_of(parent) as u64).sum::<u64>();
        let whole = if counting.splits {
            build_key(input.key, input.id.child(node, u64::MAX), &mut build);
            Some(Share { kind: ShareKind::Original, span: WHOLE, build: &build })
        } else {
            Share::of(&input)
        };
        // The original has the first part of a split.
        let first = u64::from(counting.splits);
        let part = |kind, index| whole.as_ref()?.part(kind, index, (first + count).max(1));
        let is_too_fine = whole.is_some() && part(ShareKind::Element, 0).is_none();
        if is_too_fine || failed.contains(&parent) {
            outputs.iter_mut().for_each(|it| it.next += it.left_of(parent));
            let error = "the stages since the split have multiplied its element too often to count";
            handled.faults.extend(is_too_fine.then(|| (parent, Fault::failed(error))));
            continue;
        }
        if counting.splits {
            direct.original(parent, input, part(ShareKind::Original, 0));
        } else if count == 0 {
            direct.word(parent, input, part(ShareKind::Dropped, 0));
        }
        for index in 0..count {
            // Only its id tells where a message stands among those of several outputs.
            let id = (outputs.len() > 1).then(|| input.id.child(node, index));
            let is_next =
                |it: &Rewrite| it.is_at(parent) && Some(it.old.batch.get(it.next).id) == id;
            let at = id.and_then(|_| outputs.iter().position(is_next));
            let at = at.or_else(|| outputs.iter().position(|it| it.is_at(parent)));
            let output = &mut outputs[at.expect("as many are left as were counted")];
            let mut message = output.old.batch.get(output.next);
            match part(output.kind, first + index) {
                Some(share) if share.kind == ShareKind::Element => {
                    message.properties = share.stamp(message.properties, &mut buffer)
                }
                share => direct.word(parent, input, share),
            }
            output.new.push(parent, message);
            output.next += 1;
        }
    }
    // The original goes first, so that its build opens with it.
    handled.outputs.push(direct.output);
    handled.outputs.extend(outputs.into_iter().map(|it| it.new));
}

/// What a stage sends straight to the conveyor. A message that is of no split has no share.
struct Direct {
    output: Output,
    node: Id,
    buffer: PropertiesBuf,
}

impl Direct {
    fn original(&mut self, parent: u32, input: Message<'_>, share: Option<Share<'_>>) {
        let outer = input.properties.get(SPLIT_PROPERTY).map(|it| (OUTER_SPLIT_PROPERTY, it));
        let label = (!input.label.is_empty()).then_some((LABEL_PROPERTY, input.label));
        let added = outer.into_iter().chain(label);
        let kept = outer.or(label).map(|_| input.properties.iter().chain(added).collect());
        let properties = kept.as_ref().map_or(input.properties, PropertiesBuf::view);
        self.send(parent, Message { properties, ..input }, share);
    }

    fn word(&mut self, parent: u32, input: Message<'_>, share: Option<Share<'_>>) {
        let Message { id, time, key, file, line, .. } = input;
        self.send(parent, Message { id, time, key, file, line, ..Message::default() }, share);
    }

    fn send(&mut self, parent: u32, message: Message<'_>, share: Option<Share<'_>>) {
        let Some(share) = share else { return };
        let id = message.id.child(self.node, u64::MAX).child(self.node, share.span.start);
        let properties = share.stamp(message.properties, &mut self.buffer);
        self.output.push(parent, Message { id, label: share.kind.label(), properties, ..message });
    }
}
