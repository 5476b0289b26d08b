//! Graphs of our own, and what the driver tells of any graph.

use crate::cuda::driver::{self, Error, Handle, KernelNode, get};
use crate::cuda::launch::{CLUSTER, COOPERATIVE, Request};
use crate::sync::Set;
use std::ptr::null_mut;

type Result<T> = std::result::Result<T, Error>;

pub struct Graph(pub Handle);

impl Graph {
    pub fn empty() -> Result<Self> {
        get(|graph| driver::create_graph(graph, 0)).map(Self)
    }

    pub fn copy_of(original: Handle) -> Result<Self> {
        get(|copy| driver::clone_graph(copy, original)).map(Self)
    }

    /// The copy that this graph has of a node of its original.
    pub fn find(&self, original: Handle) -> Result<Handle> {
        get(|node| driver::node_in_clone(node, original, self.0))
    }

    /// A graph for each group of nodes, with the edges inside that group.
    ///
    /// A graph can only be copied whole, so this halves it again and again instead of copying it for each group.
    pub fn divide(&self, groups: &[Vec<Handle>]) -> Result<Vec<Self>> {
        if groups.is_empty() {
            return Ok(Vec::new());
        }
        let copy = Self::copy_of(self.0)?;
        let find_all = |group: &Vec<Handle>| group.iter().map(|&node| copy.find(node)).collect();
        let groups: Vec<Vec<Handle>> = groups.iter().map(find_all).collect::<Result<_>>()?;
        let kept: Set<Handle> = groups.iter().flatten().copied().collect();
        nodes(copy.0)?.into_iter().filter(|node| !kept.contains(node)).try_for_each(driver::destroy_node)?;
        if groups.len() == 1 {
            return Ok(vec![copy]);
        }
        let (early, late) = groups.split_at(groups.len() / 2);
        Ok(copy.divide(early)?.into_iter().chain(copy.divide(late)?).collect())
    }

    pub fn instantiate(&self) -> Result<Ready> {
        get(|executable| driver::instantiate(executable, self.0, 0)).map(Ready)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        _ = driver::destroy_graph(self.0);
    }
}

/// An executable graph. If it is dropped while it runs, the driver frees it afterwards.
pub struct Ready(pub Handle);

impl Drop for Ready {
    fn drop(&mut self) {
        _ = driver::destroy_executable(self.0);
    }
}

pub fn nodes(graph: Handle) -> Result<Vec<Handle>> {
    let mut count = get(|count| driver::graph_nodes(graph, null_mut(), count))?;
    let mut nodes = vec![0; count];
    if count > 0 {
        driver::graph_nodes(graph, nodes.as_mut_ptr(), &mut count)?;
    }
    Ok(nodes)
}

pub fn dependencies(node: Handle) -> Result<Vec<Handle>> {
    let mut count = get(|count| driver::node_dependencies(node, null_mut(), null_mut(), count))?;
    // The driver refuses to leave out the kinds of the edges.
    let (mut nodes, mut kinds) = (vec![0; count], vec![0; count]);
    if count > 0 {
        driver::node_dependencies(node, nodes.as_mut_ptr(), kinds.as_mut_ptr(), &mut count)?;
    }
    Ok(nodes)
}

/// The start of a kernel node's attribute, or zeros if the driver does not know it.
pub fn attribute(node: Handle, id: u32) -> [u32; 3] {
    let [first, second, ..] = get(|value| driver::node_attribute(node, id, value)).unwrap_or_default();
    [first as u32, (first >> 32) as u32, second as u32]
}

/// The launch that a kernel node stands for, with no context or stream yet. Its arguments belong to the node.
pub fn request(node: Handle) -> Result<Request> {
    let KernelNode { function, grid, block, shared_bytes, parameters, extra, kernel, .. } =
        get(|description| driver::kernel_node(node, description))?;
    Ok(Request {
        context: 0,
        context_id: 0,
        stream: 0,
        // Only a `CUkernel` leads back to the library that it was loaded with.
        function: if kernel == 0 { function } else { kernel },
        grid,
        block,
        cluster: attribute(node, CLUSTER),
        shared_bytes,
        cooperative: attribute(node, COOPERATIVE)[0] != 0,
        parameters,
        extra,
    })
}
