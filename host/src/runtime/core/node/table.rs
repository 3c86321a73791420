//! Finds nodes by number and by name, and notes which are read and which are changed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::{Node, NodeKind, Record};
use crate::engine::rows::NodeId;
use crate::runtime::Error;

struct Entry {
    node: Node,
    is_active: bool,
    /// Whether it is in the list `touched`.
    is_touched: bool,
    /// Whether it is in the list `changed`.
    is_changed: bool,
}

/// Every node. Borrowing one to change it marks it for the next commit and for the next pass.
#[derive(Default)]
pub(in crate::runtime) struct Nodes {
    by_id: HashMap<NodeId, Box<Entry>>,
    ids: BTreeSet<NodeId>,
    by_name: HashMap<String, NodeId>,
    aliases: HashMap<String, NodeId>,
    /// What the next commit must save.
    touched: Vec<NodeId>,
    /// What the scheduler has yet to hear of.
    changed: Vec<NodeId>,
    /// The node that is being polled, and the others that it has read.
    reader: Option<NodeId>,
    read: RefCell<Vec<NodeId>>,
    highest: NodeId,
    /// The nodes that act by themselves. A queue without `to` acts only when it is marked dirty.
    active: Vec<NodeId>,
    /// The nodes that have a worker pool, in the config or not.
    pub pools: Vec<NodeId>,
    is_rewired: bool,
}

impl Nodes {
    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// The node, unless it has been removed.
    pub fn find(&self, id: NodeId) -> Option<&Node> {
        self.note_read(id);
        self.by_id.get(&id).map(|entry| &entry.node)
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.id(name).map(|id| &self[id])
    }

    /// The node that a stored route means by `name`.
    pub fn resolve(&self, name: &str) -> Option<NodeId> {
        self.aliases.get(name).copied().or_else(|| self.id(name))
    }

    /// Changes a node's record, names included.
    pub fn amend(&mut self, id: NodeId, change: impl FnOnce(&mut Record)) {
        self.forget_names(id);
        change(&mut self[id].record);
        self.add_names(id);
    }

    fn add_names(&mut self, id: NodeId) {
        let Record { name, aliases, .. } = &self.by_id[&id].node.record;
        self.by_name.insert(name.clone(), id);
        self.aliases.extend(aliases.iter().map(|name| (name.clone(), id)));
    }

    fn forget_names(&mut self, id: NodeId) {
        self.by_name.remove(self.by_id[&id].node.name());
        self.aliases.retain(|_, of| *of != id);
    }

    /// Finds the nodes by the names that their records have now.
    pub fn index_names(&mut self) {
        (self.by_name, self.aliases) = Default::default();
        self.ids.clone().into_iter().for_each(|id| self.add_names(id));
    }

    /// The node of this name and kind in the config, unless it is a conveyor that has halted.
    pub fn configured(&self, name: &str, kind: NodeKind) -> Result<NodeId, Error> {
        let fits = |node: &&Node| node.spec.is_some() && node.record.kind == kind;
        let found = self.get(name).filter(fits);
        if let Some(error) =
            found.filter(|node| node.driver.conveyor().is_some()).and_then(Node::halt_error)
        {
            return Err(error);
        }
        found.map(|node| node.id).ok_or_else(|| {
            if let Some(node) = self.get(name).filter(|node| node.record.shared == Some(kind)) {
                return node.is_shared_error();
            }
            Error::no_such_node(kind, name, self.iter().filter(fits).map(Node::name))
        })
    }

    pub fn next_id(&self) -> NodeId {
        self.highest + 1
    }

    pub fn insert(&mut self, node: Node) {
        let id = node.id;
        let entry = Entry { node, is_active: false, is_touched: true, is_changed: false };
        self.by_id.insert(id, Box::new(entry));
        self.ids.insert(id);
        self.add_names(id);
        self.touched.push(id);
        self.highest = self.highest.max(id);
    }

    pub fn remove(&mut self, id: NodeId) {
        self.forget_names(id);
        self.by_id.remove(&id);
        self.ids.remove(&id);
        for list in [&mut self.touched, &mut self.changed, &mut self.active, &mut self.pools] {
            list.retain(|&other| other != id);
        }
        self.mark_rewired();
    }

    /// In the order of their numbers.
    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.ids.iter().map(|&id| &self[id])
    }

    pub fn ids(&self, chosen: impl Fn(&Node) -> bool) -> Vec<NodeId> {
        self.iter().filter(|node| chosen(node)).map(|node| node.id).collect()
    }

    /// In the order of the config.
    pub fn active(&self) -> impl Iterator<Item = &Node> {
        self.active.iter().map(|&id| &self[id])
    }

    pub fn active_ids(&self) -> Vec<NodeId> {
        self.active.clone()
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.by_id.get(&id).is_some_and(|entry| entry.is_active)
    }

    pub fn set_active(&mut self, ids: Vec<NodeId>) {
        let active = BTreeSet::from_iter(&ids);
        self.by_id.iter_mut().for_each(|(id, entry)| entry.is_active = active.contains(id));
        self.active = ids;
        self.mark_rewired();
    }

    /// Notes a change of the nodes that act, or of where their messages go.
    pub fn mark_rewired(&mut self) {
        self.is_rewired = true;
    }

    pub fn take_rewired(&mut self) -> bool {
        std::mem::take(&mut self.is_rewired)
    }

    /// Borrows a node to change what is not stored, and what no poll goes by.
    pub fn unmarked(&mut self, id: NodeId) -> Option<&mut Node> {
        self.note_read(id);
        self.by_id.get_mut(&id).map(|entry| &mut entry.node)
    }

    /// Borrows a node to change what is not stored. That marks it for the next pass alone.
    pub fn unsaved(&mut self, id: NodeId) -> Option<&mut Node> {
        let entry = self.by_id.get_mut(&id)?;
        mark(&mut entry.is_changed, &mut self.changed, id);
        Some(&mut entry.node)
    }

    pub fn any_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    /// A node that may have changed since it was last saved.
    pub fn pop_touched(&mut self) -> Option<&mut Node> {
        let entry = self.by_id.get_mut(&self.touched.pop()?)?;
        entry.is_touched = false;
        Some(&mut entry.node)
    }

    /// A node that may have changed since it was last returned.
    pub fn pop_changed(&mut self) -> Option<NodeId> {
        let id = self.changed.pop()?;
        self.by_id.get_mut(&id)?.is_changed = false;
        Some(id)
    }

    /// Notes the nodes that are read from now on, other than `reader`.
    pub fn record_reads(&mut self, reader: NodeId) {
        self.reader = Some(reader);
    }

    /// Ends that, and returns the nodes. Some may come twice.
    pub fn take_reads(&mut self) -> impl Iterator<Item = NodeId> {
        self.reader = None;
        self.read.get_mut().drain(..)
    }

    fn note_read(&self, id: NodeId) {
        if self.reader.is_some_and(|reader| reader != id) {
            self.read.borrow_mut().push(id);
        }
    }
}

fn mark(is_listed: &mut bool, list: &mut Vec<NodeId>, id: NodeId) {
    if !std::mem::replace(is_listed, true) {
        list.push(id);
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        self.find(id).expect("the node exists")
    }
}

impl IndexMut<NodeId> for Nodes {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        let entry = self.by_id.get_mut(&id).expect("the node exists");
        mark(&mut entry.is_touched, &mut self.touched, id);
        mark(&mut entry.is_changed, &mut self.changed, id);
        &mut entry.node
    }
}
