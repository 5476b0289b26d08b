//! Running the pieces of a shadow in place of the program's graph.
//!
//! CUPTI cannot cancel a call, so the program's call is given an empty graph to launch, and the pieces follow before
//! it returns. From then on every piece must run, whatever becomes of the recording.

use super::LABEL;
use super::graph::{self, Graph, Ready};
use super::shadow::Piece;
use crate::cuda::driver::{self, Current, Error, Handle, get};
use crate::cuda::launch::{self, Request, Running};
use crate::cuda::modules;
use crate::recorder::{Result, attempt, skip};
use crate::sync::Turn;
use std::cell::Cell;
use std::sync::OnceLock;

pub struct Replay {
    stand_in: Ready,
    pieces: Vec<(Piece, Ready)>,
    stream: Handle,
    context: Handle,
    context_id: u32,
    _turn: Turn,
}

impl Replay {
    /// Does all that may fail while the program's own graph can still run instead.
    pub(super) fn prepare(pieces: Vec<Piece>, stream: Handle, context: Handle, context_id: u32) -> Option<Self> {
        let turn = Turn::take()?;
        attempt(LABEL, |recorder| {
            let context = get(|context| driver::stream_context(stream, context)).unwrap_or(context);
            let current = Current::push(context)?;
            launch::await_earlier_work(recorder, &current)?;
            let stand_in = Graph::empty()?.instantiate()?;
            if !can_redirect(context, stand_in.0) {
                return skip("this driver does not let the recorder run a graph in pieces");
            }
            let mut ready = Vec::new();
            for piece in pieces {
                let executable = piece.graph.instantiate()?;
                driver::upload(executable.0, stream)?;
                ready.push((piece, executable));
            }
            Ok(Self { stand_in, pieces: ready, stream, context, context_id, _turn: turn })
        })
    }

    /// What the program's call must launch.
    pub fn stand_in(&self) -> Handle {
        self.stand_in.0
    }

    /// Runs the pieces once the program's call has succeeded. An error means that some of them did not run.
    pub fn run(self) -> std::result::Result<(), Error> {
        let current = Current::push(self.context)?;
        // After one wait in vain the graph is waiting for the program, and every other wait would be in vain too.
        let mut idle = true;
        for (piece, executable) in &self.pieces {
            idle = idle && (piece.frame.is_none() || settles(&current));
            let running = piece.frame.filter(|_| idle).and_then(|frame| self.save_inputs(&piece.graph, frame));
            if let Err(error) = driver::launch_graph(executable.0, self.stream) {
                // After a kernel's fault every call fails, and the program's next one will tell it so.
                let faulted = driver::query_stream(self.stream).is_err_and(|lasting| lasting.code == error.code);
                return if faulted { Ok(()) } else { Err(error) };
            }
            idle = idle && running.is_none_or(|running| running.finish(0));
        }
        // The program's next launch of this graph must come after this one, even on another stream.
        _ = idle && settles(&current);
        Ok(())
    }

    fn save_inputs(&self, kernel: &Graph, frame: u64) -> Option<Running> {
        let (request, function) = attempt("a kernel", |recorder| {
            let request = self.request(kernel)?;
            modules::function(recorder, request.function).map(|function| (request, function))
        })?;
        launch::begin(&request, &function, frame)
    }

    fn request(&self, kernel: &Graph) -> Result<Request> {
        let Self { context, context_id, stream, .. } = *self;
        Ok(Request { context, context_id, stream, ..graph::request(graph::nodes(kernel.0)?[0])? })
    }
}

fn settles(current: &Current) -> bool {
    attempt(LABEL, |recorder| launch::await_earlier_work(recorder, current)).is_some()
}

thread_local!(static PROBE: Cell<Option<Handle>> = const { Cell::new(None) });

/// The graph that a launch of ours is to be given, if it is the probe of [`can_redirect`].
pub fn answer_probe() -> Option<Handle> {
    PROBE.take()
}

/// Whether the driver launches the graph that a callback writes into a call's parameters. CUPTI does not promise it,
/// and if it were not so, the graph would run twice. So a launch of no graph is redirected once, and must succeed.
fn can_redirect(context: Handle, empty: Handle) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let probe = move || {
        PROBE.set(Some(empty));
        Current::push(context).and_then(|_current| driver::launch_graph(0, driver::PER_THREAD_STREAM)).is_ok()
    };
    // Calls from inside a callback are not reported, so it takes another thread.
    let ask = || std::thread::Builder::new().spawn(probe).ok()?.join().ok();
    *ANSWER.get_or_init(|| ask().unwrap_or(false))
}
