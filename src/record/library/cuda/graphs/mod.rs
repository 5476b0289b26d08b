//! Recording the kernels of CUDA graphs.
//!
//! The driver runs an executable graph as a whole, and cannot tell what is in it. So each one has a shadow: a copy of
//! its graph that gets the same updates. When a launch has a kernel that is selected, the shadow runs in its place,
//! piece by piece. Every other launch is the program's own.

mod graph;
mod replay;
mod shadow;

pub use replay::{Replay, answer_probe};

use super::driver::{self, Handle, get};
use super::launch::CAPTURING_STREAMS;
use crate::recorder::{Problem, Recorder, Result, attempt, skip};
use crate::sync::{Map, lock, map};
use shadow::{Paths, Piece, Shadow};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What a graph is called in the journal.
pub const LABEL: &str = "a CUDA graph";

struct Executable {
    /// Or the reason why there is none.
    shadow: Result<Shadow>,
    paths: Paths,
    /// None of its launches can be selected until it is updated.
    spent: bool,
}

static EXECUTABLES: Mutex<Map<Handle, Executable>> = Mutex::new(map());
/// A kernel may launch a graph to run after its own, which would come too early after a piece.
static DEVICE_LAUNCHES: AtomicBool = AtomicBool::new(false);

pub fn instantiate(executable: Handle, graph: Handle) {
    const DEVICE_LAUNCH: u64 = 4;
    if get(|flags| driver::executable_flags(executable, flags)).is_ok_and(|flags| flags & DEVICE_LAUNCH != 0) {
        DEVICE_LAUNCHES.store(true, Relaxed);
    }
    let shadow = Shadow::of(graph);
    let paths = shadow.as_ref().map(Shadow::paths).unwrap_or_default();
    // An earlier owner of the handle went with its context, and its shadow may have too.
    std::mem::forget(lock(&EXECUTABLES).insert(executable, Executable { shadow, paths, spent: false }));
}

pub fn destroy(executable: Handle) {
    let gone = lock(&EXECUTABLES).remove(&executable);
    drop(gone);
}

/// A change that the driver has made to an executable graph. Nodes are those that it was instantiated from.
pub enum Update<'a> {
    Whole {
        graph: Handle,
    },
    Child {
        node: Handle,
        graph: Handle,
    },
    Enable {
        node: Handle,
        enabled: bool,
    },
    /// `function` is the one that the program called, and `value` its third parameter.
    Node {
        node: Handle,
        function: &'a str,
        value: usize,
    },
}

pub fn update(executable: Handle, update: Update) {
    let mut executables = lock(&EXECUTABLES);
    let Some(Executable { shadow: Ok(shadow), paths, spent }) = executables.get_mut(&executable) else { return };
    *spent = false;
    let followed = match update {
        Update::Whole { graph } => shadow.replace(graph, paths),
        Update::Child { node, graph } => shadow.child(node, paths).and_then(|child| child.replace(graph, paths)),
        Update::Enable { node, enabled } => shadow.node(node, paths).map(|node| node.enabled = enabled),
        Update::Node { node, function, value } => shadow.node(node, paths).and_then(|node| node.set(function, value)),
    };
    if let Err(problem) = followed {
        executables.entry(executable).and_modify(|known| known.shadow = Err(problem));
    }
}

/// Counts the launch of each kernel. `None` if the graph is to run as the program asked.
pub fn launch(executable: Handle, stream: Handle, context: Handle, context_id: u32) -> Option<Replay> {
    let pieces = attempt(LABEL, |recorder| select(recorder, executable))??;
    Replay::prepare(pieces, stream, context, context_id)
}

fn select(recorder: &Recorder, executable: Handle) -> Result<Option<Vec<Piece>>> {
    let mut executables = lock(&EXECUTABLES);
    let Some(Executable { shadow, spent, .. }) = executables.get_mut(&executable) else {
        return skip("it was instantiated in a way that CUPTI does not report");
    };
    if *spent {
        return Ok(None);
    }
    if !lock(&CAPTURING_STREAMS).is_empty() {
        return skip(super::launch::CAPTURING);
    }
    *spent = true;
    let shadow = shadow.as_mut().map_err(|problem| Problem::clone(problem))?;
    if DEVICE_LAUNCHES.load(Relaxed) {
        return skip("the program launches graphs from the device");
    }
    let selection = shadow.select(recorder);
    *spent = !selection.later;
    selection.now.then(|| shadow.pieces()).transpose()
}
