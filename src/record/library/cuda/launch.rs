//! What happens before and after a launch.

use super::arguments::{self, Home};
use super::driver::{self, Current, Handle, get};
use super::memory::Memories;
use super::modules::{self, Function};
use super::{unpack, variables};
use crate::recorder::{Recorder, Result, attempt, skip};
use crate::sample::{Draft, Sample};
use crate::select::Shape;
use crate::shared::launch::{Blob, Code, Geometry};
use crate::sync::{Turn, lock};
use std::sync::{Arc, Mutex};

/// The streams on which a graph is being captured. Waiting for the device meanwhile would spoil that graph.
pub static CAPTURING_STREAMS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
const CAPTURING: &str = "it was launched while a CUDA graph was being captured";

/// A launch as the program asked for it.
pub struct Request {
    pub context: Handle,
    pub context_id: u32,
    pub stream: Handle,
    /// A `CUfunction` or a `CUkernel`.
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Zeros if none was given.
    pub cluster: [u32; 3],
    pub shared_bytes: u32,
    pub cooperative: bool,
    pub parameters: *const *const u8,
    pub extra: *const *const u8,
}

/// A launch whose inputs are saved.
pub struct Running {
    label: Arc<str>,
    context: Handle,
    sample: Sample,
    memories: Memories,
    _turn: Turn,
}

/// `None` if the launch is not recorded.
pub fn start(request: &Request) -> Option<Running> {
    let (function, frame) = attempt("a kernel", |recorder| {
        let id = modules::id(recorder, request.function)?;
        // A launch into a graph does not run, so it does not use up the kernel's turn.
        let frame = if lock(&CAPTURING_STREAMS).is_empty() {
            recorder.selector().admit(&recorder.settings, id, &request.shape()).map(Some)
        } else {
            recorder.selector().wants(id).then_some(None)
        };
        frame.map(|frame| Ok((modules::function(recorder, request.function)?, frame))).transpose()
    })??;
    let turn = Turn::take()?;
    attempt(&function.label, |recorder| {
        let Some(frame) = frame.filter(|_| lock(&CAPTURING_STREAMS).is_empty()) else { return skip(CAPTURING) };
        let context = get(|context| driver::stream_context(request.stream, context)).unwrap_or(request.context);
        let (sample, memories) = save_inputs(recorder, request, &function, frame, &Current::push(context)?)?;
        Ok(Running { label: function.label.clone(), context, sample, memories, _turn: turn })
    })
}

fn save_inputs(
    recorder: &'static Recorder,
    request: &Request,
    function: &Function,
    frame: u64,
    current: &Current,
) -> Result<(Sample, Memories)> {
    if let Some(error) = current.settle(recorder.settings.wait)? {
        return skip(format!("earlier work failed with {}", error.name()));
    }
    let image = function.image()?;
    let code = Code { kind: unpack::kind(&image), data: Blob::of(&image), options: String::new(), headers: Vec::new() };
    let mut draft = Draft::new(&function.label, &function.entry, frame, request.geometry(), code, vec![image.clone()]);
    let architecture = describe_device(&mut draft)?;

    let mut memories = Memories::default();
    let handle = function.in_context(request.function)?;
    arguments::describe(request, handle, &mut memories, &mut draft)?;
    let module = get(|module| driver::function_module(module, handle))?;
    let home = Home { context_id: request.context_id, module, library: function.library(module) };
    let Some(declared) = variables::declared(&image, architecture) else {
        return skip("the variables of its module cannot be listed; a compressed module needs libzstd.so.1");
    };
    for variable in declared {
        arguments::describe_variable(&home, variable, &mut memories, &mut draft)?;
    }
    memories.refuse_pointers_to_variables()?;
    draft.check_size(recorder)?;
    let sample = draft.save_inputs(recorder, memories.saver(current.context))?;
    Ok((sample, memories))
}

/// Gives the device's architecture, such as 90.
fn describe_device(draft: &mut Draft) -> Result<usize> {
    const CAPABILITY: [u32; 2] = [75, 76];
    let device = get(driver::context_device)?;
    let mut name = [0; 256];
    driver::device_name(&mut name, 255, device)?;
    let [major, minor] = CAPABILITY.map(|attribute| get(|value| driver::device_attribute(value, attribute, device)));
    let version = get(driver::driver_version)?;
    // SAFETY: the last byte was left at zero.
    draft.launch.device = unsafe { crate::os::c_text(name.as_ptr()) };
    draft.launch.driver = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    Ok((major? * 10 + minor?) as usize)
}

impl Running {
    /// `result` is what the launch function returned.
    pub fn finish(self, result: u32) {
        attempt(&self.label, |recorder| {
            if result != 0 {
                return skip(format!("the driver refused to launch it, with error {result}"));
            }
            let current = Current::push(self.context)?;
            match current.settle(recorder.settings.wait)? {
                None => self.sample.completed(self.memories.saver(current.context)),
                Some(error) => self.sample.faulted(error.name()),
            }
        });
    }
}

impl Request {
    fn shape(&self) -> Shape {
        let sizes = [self.grid, self.block, self.cluster];
        std::array::from_fn(|index| (*sizes.as_flattened().get(index).unwrap_or(&self.shared_bytes)).into())
    }

    fn geometry(&self) -> Geometry {
        let given = |sizes: [u32; 3]| if sizes == [0; 3] { Vec::new() } else { sizes.map(u64::from).to_vec() };
        Geometry {
            outer: given(self.grid),
            inner: given(self.block),
            offset: Vec::new(),
            cluster: given(self.cluster),
            shared_bytes: self.shared_bytes.into(),
            cooperative: self.cooperative,
        }
    }
}
