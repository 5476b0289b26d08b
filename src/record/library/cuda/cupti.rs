//! Finding CUPTI, and subscribing to the driver calls that matter.

use super::callbacks::{self, Call, CallbackData};
use crate::os::{self, Library};
use crate::recorder::guarded;
use crate::shared::journal::Event;
use crate::shared::settings;
use std::ffi::c_char;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs};

const DRIVER_API: u32 = 1;
/// Above every callback id of CUDA 13, with room to grow.
const CALLBACK_IDS: u32 = 2048;

/// What each callback id stands for. Ids are found by name, so that a new variant of a function is not missed.
static CALLS: OnceLock<Vec<Option<Call>>> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    guarded(|recorder| match CALLS.get().map_or_else(attach, |_| Ok(())) {
        Ok(()) => recorder.tell(Event::Loaded { api: "CUDA" }),
        Err(reason) => recorder.tell(Event::Stopped { reason: &format!("CUDA is not recorded: {reason}") }),
    });
    1
}

extern "C" fn on_call(_: usize, _domain: u32, id: u32, data: &CallbackData) {
    if let Some(&Some(call)) = CALLS.get().and_then(|calls| calls.get(id as usize)) {
        callbacks::on_call(call, data);
    }
}

fn attach() -> Result<(), String> {
    const OTHER_SUBSCRIBER: u32 = 39;
    let mut reason = format!(
        "libcupti was not found; it comes with the CUDA toolkit and with `pip install nvidia-cuda-cupti`, and {} names it",
        settings::CUPTI
    );
    for path in candidates() {
        match Library::open(&path).and_then(subscribe) {
            Some(0) => return Ok(()),
            Some(OTHER_SUBSCRIBER) => return Err("a profiler or debugger is using CUPTI".into()),
            Some(code) => reason = format!("{} fails with error {code}; it may not suit this driver", path.display()),
            None => {}
        }
    }
    Err(reason)
}

/// Gives CUPTI's result, or `None` if the library is not CUPTI.
fn subscribe(cupti: Library) -> Option<u32> {
    type Callback = extern "C" fn(usize, u32, u32, &CallbackData);
    // SAFETY: the signatures are those of `cupti_callbacks.h`, and a callback's name ends in a zero.
    unsafe {
        let subscribe: extern "C" fn(&mut usize, Callback, usize) -> u32 = cupti.function("cuptiSubscribe")?;
        let name_of: extern "C" fn(u32, u32, &mut *const c_char) -> u32 = cupti.function("cuptiGetCallbackName")?;
        let enable: extern "C" fn(u32, usize, u32, u32) -> u32 = cupti.function("cuptiEnableCallback")?;
        let mut subscriber = 0;
        let code = subscribe(&mut subscriber, on_call, 0);
        if code != 0 {
            return Some(code);
        }
        let call = |id| {
            let mut name = std::ptr::null();
            (name_of(DRIVER_API, id, &mut name) == 0).then(|| Call::named(&os::c_text(name)))?
        };
        let calls = CALLS.get_or_init(|| (0..CALLBACK_IDS).map(call).collect());
        let wanted = (0..).zip(calls).filter(|(_, call)| call.is_some());
        Some(wanted.map(|(id, _)| enable(1, subscriber, DRIVER_API, id)).find(|&code| code != 0).unwrap_or(0))
    }
}

/// Where CUPTI may be. The program's own comes first, since a second copy could take its place under the same name.
fn candidates() -> Vec<PathBuf> {
    if let Some(path) = env::var_os(settings::CUPTI).filter(|path| !path.is_empty()) {
        return vec![path.into()];
    }
    let mut loaded: Vec<_> = os::mappings().unwrap_or_default().into_iter().filter_map(|(_, file)| file).collect();
    loaded.dedup();
    let mut paths: Vec<_> =
        loaded.iter().filter(|file| file.to_string_lossy().contains("/libcupti")).cloned().collect();

    let mut folders = Vec::new();
    for packages in loaded.iter().filter_map(|file| file.ancestors().find(|folder| folder.ends_with("site-packages"))) {
        let wheels = fs::read_dir(packages.join("nvidia")).into_iter().flatten().flatten();
        if !folders.iter().any(|known: &PathBuf| known.starts_with(packages)) {
            folders.extend(wheels.map(|wheel| wheel.path().join("lib")));
        }
    }
    // With no folder, the dynamic loader searches.
    folders.push(PathBuf::new());
    let roots = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    for root in roots.chain(["/usr/local/cuda".into(), "/opt/cuda".into()]) {
        folders.extend(["lib64", "lib", "extras/CUPTI/lib64"].map(|folder| root.join(folder)));
    }
    for folder in folders {
        paths.extend(["libcupti.so.13", "libcupti.so.12", "libcupti.so"].map(|name| folder.join(name)));
    }
    paths
}
