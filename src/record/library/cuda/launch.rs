//! What happens before and after a launch.

use super::arguments::{self, Home};
use super::driver::{self, Current, Handle, get};
use super::memory::Memories;
use super::modules::{self, Function};
use super::{tuner, unpack, variables};
use crate::recorder::{Recorder, Result, attempt, skip};
use crate::sample::{Draft, Sample};
use crate::select::Shape;
use crate::shared::launch::{Blob, Code, Geometry};
use crate::sync::{Turn, lock};
use std::sync::{Arc, Mutex};

/// The streams on which a graph is being captured. Waiting for the device meanwhile would spoil that graph.
pub static CAPTURING_STREAMS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
pub const CAPTURING: &str = "it was launched while another stream was being captured into a graph";

/// Ids of a launch's attributes.
pub const COOPERATIVE: u32 = 2;
pub const CLUSTER: u32 = 4;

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
}

/// `None` if the launch is not recorded.
pub fn start(request: &Request) -> Option<(Running, Turn)> {
    if tuner::owns_this_thread() {
        return attempt(tuner::LABEL, |_| skip(tuner::REASON));
    }
    let (function, frame) = attempt("a kernel", |recorder| {
        let (id, helps_tuner) = modules::id(recorder, request.function)?;
        if helps_tuner {
            tuner::notice();
            return Ok(None);
        }
        // A launch that cannot be recorded now does not use up the kernel's turn.
        let frame = if lock(&CAPTURING_STREAMS).is_empty() {
            recorder.selector().admit(&recorder.settings, id, &request.shape()).map(Some)
        } else {
            let wanted = recorder.selector().may_admit(id, &request.shape());
            (wanted && !request.goes_into_graph()).then_some(None)
        };
        frame.map(|frame| Ok((modules::function(recorder, request.function)?, frame))).transpose()
    })??;
    let turn = Turn::take()?;
    let frame = attempt(&function.label, |_| frame.map_or_else(|| skip(CAPTURING), Ok))?;
    Some((begin(request, &function, frame)?, turn))
}

/// Saves the inputs of a launch that is selected. The caller has the [`Turn`].
pub fn begin(request: &Request, function: &Function, frame: u64) -> Option<Running> {
    attempt(&function.label, |recorder| {
        let context = get(|context| driver::stream_context(request.stream, context)).unwrap_or(request.context);
        let (sample, memories) = save_inputs(recorder, request, function, frame, &Current::push(context)?)?;
        Ok(Running { label: function.label.clone(), context, sample, memories })
    })
}

pub fn await_earlier_work(recorder: &Recorder, current: &Current) -> Result<()> {
    if !lock(&CAPTURING_STREAMS).is_empty() {
        return skip(CAPTURING);
    }
    match current.settle(recorder.settings.wait)? {
        Some(error) => skip(format!("earlier work failed with {}", error.name())),
        None => Ok(()),
    }
}

fn save_inputs(
    recorder: &'static Recorder,
    request: &Request,
    function: &Function,
    frame: u64,
    current: &Current,
) -> Result<(Sample, Memories)> {
    await_earlier_work(recorder, current)?;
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
    /// `result` is what the launch function returned. Tells whether the kernel was seen to end well.
    pub fn finish(self, result: u32) -> bool {
        let mut ended_well = false;
        attempt(&self.label, |recorder| {
            if result != 0 {
                return skip(format!("the driver refused to launch it, with error {result}"));
            }
            let current = Current::push(self.context)?;
            match current.settle(recorder.settings.wait)? {
                None => {
                    ended_well = true;
                    self.sample.completed(self.memories.saver(current.context))
                }
                Some(error) => self.sample.faulted(error.name()),
            }
        });
        ended_well
    }
}

impl Request {
    /// Such a launch only adds a node, which is recorded when the graph runs.
    fn goes_into_graph(&self) -> bool {
        get(|status| driver::capture_status(self.stream, status)) != Ok(0)
    }

    pub fn shape(&self) -> Shape {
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
