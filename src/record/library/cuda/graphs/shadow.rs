//! The copy of an executable graph: how it follows updates, and how it is cut around the selected kernels.

use super::graph::{self, Graph};
use crate::cuda::driver::{self, Handle, get};
use crate::cuda::modules;
use crate::recorder::{Recorder, Result, attempt, skip};
use crate::select::{KernelId, Shape};
use crate::sync::{Map, map};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

const LOST: &str = "it was updated in a way that the recorder cannot follow";

/// For each of the program's nodes, its index among the nodes of each graph on the way down to it.
pub type Paths = Map<Handle, Vec<usize>>;

pub struct Shadow {
    graph: Graph,
    nodes: Vec<Node>,
    /// Indices of the nodes, each after those that it depends on.
    order: Vec<usize>,
}

pub struct Node {
    original: Handle,
    copy: Handle,
    dependencies: Vec<usize>,
    pub enabled: bool,
    kind: Kind,
}

enum Kind {
    Kernel {
        /// Known from the first launch after an update on.
        identity: Option<(KernelId, Shape)>,
        /// Set if the current launch records it.
        frame: Option<u64>,
    },
    /// A child has a shadow of its own, since the copy inside its parent cannot be updated.
    Child(Shadow),
    Other,
}

/// Whether any kernel is to be recorded in this launch, and whether any may be in a later one.
#[derive(Default)]
pub struct Selection {
    pub now: bool,
    pub later: bool,
}

/// A part of a graph. With a frame, it is one kernel that is to be recorded.
pub struct Piece {
    pub graph: Graph,
    pub frame: Option<u64>,
}

impl Shadow {
    pub fn of(original: Handle) -> Result<Self> {
        let originals = graph::nodes(original)?;
        let kinds = originals.iter().map(|&node| Kind::of(node)).collect::<Result<Vec<_>>>()?;
        let graph = Graph::copy_of(original)?;
        let indices: Map<Handle, usize> = originals.iter().copied().zip(0..).collect();
        let mut nodes = Vec::new();
        for (original, kind) in originals.into_iter().zip(kinds) {
            let dependencies = graph::dependencies(original)?.iter().map(|node| indices[node]).collect();
            nodes.push(Node { original, copy: graph.find(original)?, dependencies, enabled: true, kind });
        }
        let order = running_order(&nodes.iter().map(|node| &node.dependencies[..]).collect::<Vec<_>>());
        Ok(Self { graph, nodes, order })
    }

    pub fn paths(&self) -> Paths {
        let mut paths = map();
        for (index, node) in self.nodes.iter().enumerate() {
            paths.insert(node.original, vec![index]);
            if let Kind::Child(child) = &node.kind {
                paths.extend(child.paths().into_iter().map(|(inner, path)| (inner, [&[index], &path[..]].concat())));
            }
        }
        paths
    }

    pub fn node(&mut self, original: Handle, paths: &Paths) -> Result<&mut Node> {
        paths.get(&original).and_then(|path| self.node_at(path)).map_or_else(|| skip(LOST), Ok)
    }

    fn node_at(&mut self, path: &[usize]) -> Option<&mut Node> {
        match (self.nodes.get_mut(*path.first()?)?, &path[1..]) {
            (node, []) => Some(node),
            (Node { kind: Kind::Child(child), .. }, rest) => child.node_at(rest),
            _ => None,
        }
    }

    pub fn child(&mut self, original: Handle, paths: &Paths) -> Result<&mut Self> {
        if let Kind::Child(child) = &mut self.node(original, paths)?.kind { Ok(child) } else { skip(LOST) }
    }

    /// Takes every node's parameters from another graph. Nodes that are disabled stay so.
    pub fn replace(&mut self, graph: Handle, paths: &mut Paths) -> Result<()> {
        let mut new = Self::of(graph)?;
        if !new.inherit(self) {
            // The driver does not tell how it paired nodes that were added in another order.
            if self.has_disabled_nodes() {
                return skip(LOST);
            }
            paths.clear();
        }
        *self = new;
        Ok(())
    }

    /// Disables the nodes that are disabled in `old`, and tells whether the two graphs were built alike.
    fn inherit(&mut self, old: &Self) -> bool {
        let inherit = |(new, old): (&mut Node, &Node)| {
            new.enabled = old.enabled;
            new.dependencies == old.dependencies
                && match (&mut new.kind, &old.kind) {
                    (Kind::Child(new), Kind::Child(old)) => new.inherit(old),
                    (new, old) => std::mem::discriminant(new) == std::mem::discriminant(old),
                }
        };
        self.nodes.len() == old.nodes.len() && self.nodes.iter_mut().zip(&old.nodes).all(inherit)
    }

    fn has_disabled_nodes(&self) -> bool {
        let inside = |node: &Node| matches!(&node.kind, Kind::Child(child) if child.has_disabled_nodes());
        self.nodes.iter().any(|node| !node.enabled || inside(node))
    }

    /// Counts a launch of each kernel, and marks those that are to be recorded.
    pub fn select(&mut self, recorder: &Recorder) -> Selection {
        let mut all = Selection::default();
        for &index in &self.order {
            let Selection { now, later } = self.nodes[index].select(recorder);
            all = Selection { now: all.now || now, later: all.later || later };
        }
        all
    }

    /// Graphs that, one after the other, do what this one does.
    pub fn pieces(&self) -> Result<Vec<Piece>> {
        let in_order: Vec<_> = self.order.iter().map(|&index| &self.nodes[index]).collect();
        let runs = in_order.chunk_by(|one, next| !one.stands_alone() && !next.stands_alone());
        let runs: Vec<_> = runs.filter(|run| run[0].enabled).collect();
        let own = runs.iter().filter(|run| !matches!(run[0].kind, Kind::Child(_)));
        let groups: Vec<_> = own.map(|run| run.iter().map(|node| node.copy).collect()).collect();
        let mut graphs = self.graph.divide(&groups)?.into_iter();
        let mut pieces = Vec::new();
        for run in runs {
            match &run[0].kind {
                Kind::Child(child) => pieces.extend(child.pieces()?),
                kind => pieces.extend(graphs.next().map(|graph| Piece { graph, frame: kind.frame() })),
            }
        }
        Ok(pieces)
    }
}

impl Node {
    /// Repeats a call such as `cuGraphExecHostNodeSetParams` on the copy, as `cuGraphHostNodeSetParams`.
    pub fn set(&mut self, function: &str, value: usize) -> Result<()> {
        if let Kind::Kernel { identity, .. } = &mut self.kind {
            *identity = None;
        }
        driver::node_setter(function).map_or_else(|| skip(LOST), |set| Ok(set(self.copy, value)?))
    }

    fn select(&mut self, recorder: &Recorder) -> Selection {
        match &mut self.kind {
            Kind::Child(child) => child.select(recorder),
            Kind::Kernel { identity, frame } if self.enabled => {
                *frame = None;
                *identity = identity.or_else(|| attempt("a kernel", |recorder| identify(recorder, self.copy)));
                let Some((id, shape)) = identity else { return Selection::default() };
                let mut selector = recorder.selector();
                *frame = selector.admit(&recorder.settings, *id, shape);
                Selection { now: frame.is_some(), later: selector.may_admit(*id, shape) }
            }
            _ => Selection::default(),
        }
    }

    fn stands_alone(&self) -> bool {
        !self.enabled || self.kind.frame().is_some() || matches!(self.kind, Kind::Child(_))
    }
}

fn identify(recorder: &Recorder, node: Handle) -> Result<(KernelId, Shape)> {
    let request = graph::request(node)?;
    Ok((modules::id(recorder, request.function)?.0, request.shape()))
}

impl Kind {
    /// Refuses the nodes that a copy could not stand in for.
    fn of(node: Handle) -> Result<Self> {
        const KERNEL: u32 = 0;
        const CHILD: u32 = 4;
        const ALLOCATE: u32 = 10;
        const FREE: u32 = 11;
        const CONDITIONAL: u32 = 13;
        const DEVICE_UPDATABLE: u32 = 13;
        match get(|kind| driver::node_type(node, kind))? {
            KERNEL if graph::attribute(node, DEVICE_UPDATABLE)[0] != 0 => skip("the device may update its nodes"),
            KERNEL => Ok(Self::Kernel { identity: None, frame: None }),
            CHILD => Shadow::of(get(|graph| driver::child_graph(node, graph))?).map(Self::Child),
            ALLOCATE | FREE => skip("it allocates or frees memory, so the driver cannot copy it"),
            CONDITIONAL => skip("it has a conditional node, so the driver cannot copy it"),
            known if known < CONDITIONAL => Ok(Self::Other),
            unknown => skip(format!("it has a node of the unknown type {unknown}")),
        }
    }

    fn frame(&self) -> Option<u64> {
        if let Self::Kernel { frame, .. } = self { *frame } else { None }
    }
}

/// Keeps to the order in which the nodes were added as far as it can: the order of the same program with no graph.
fn running_order(dependencies: &[&[usize]]) -> Vec<usize> {
    let mut awaited: Vec<_> = dependencies.iter().map(|list| list.len()).collect();
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (node, list) in dependencies.iter().enumerate() {
        list.iter().for_each(|&earlier| dependents[earlier].push(node));
    }
    let mut ready: BinaryHeap<_> = (0..awaited.len()).filter(|&node| awaited[node] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(node)) = ready.pop() {
        order.push(node);
        for &later in &dependents[node] {
            awaited[later] -= 1;
            if awaited[later] == 0 {
                ready.push(Reverse(later));
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::running_order;

    #[test]
    fn nodes_run_as_they_were_added_unless_an_edge_says_otherwise() {
        assert_eq!(running_order(&[&[], &[0], &[], &[1, 2]]), [0, 1, 2, 3]);
        assert_eq!(running_order(&[&[2], &[], &[3, 3], &[], &[]]), [1, 3, 2, 0, 4]);
    }
}
