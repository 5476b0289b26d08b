//! Turns the CUDA driver's error codes into outcomes.

use super::symbols::{cuGetErrorName, cuGetErrorString};
use crate::outcome::{Failure, Reason, Stop};
use cust::sys::CUresult;
use std::cell::Cell;
use std::ffi::{CStr, c_char};

pub const NOT_SUPPORTED: i32 = 801;
const UNKNOWN: i32 = 999;

thread_local! {
    /// The driver's own code for the last call that failed, which cust's types may be unable to hold.
    static LAST_ERROR: Cell<i32> = const { Cell::new(0) };
}

/// Remembers an error, and maps its code to one that cust's enum, from CUDA 11.4, has a variant for.
pub fn note_result(code: i32) -> i32 {
    if code != 0 {
        LAST_ERROR.set(code);
    }
    match code {
        0..=8 | 34 | 100..=102 | 200..=202 | 205..=224 | 300..=304 | 400 | 401 | 500 | 600 => code,
        700..=705 | 708..=720 | 800..=809 | 900..=911 => code,
        _ => UNKNOWN,
    }
}

pub fn last_code() -> i32 {
    LAST_ERROR.get()
}

/// The name and meaning of the last error.
pub fn last_error() -> String {
    let code = LAST_ERROR.get();
    let text = |lookup: unsafe extern "C" fn(i32, *mut *const c_char) -> i32| {
        let mut text: *const c_char = std::ptr::null();
        // SAFETY: on success the driver stores a pointer to a static C string.
        unsafe { (lookup(code, &mut text) == 0).then(|| CStr::from_ptr(text).to_string_lossy()) }
    };
    let described = text(cuGetErrorString).zip(text(cuGetErrorName));
    described.map_or(format!("CUDA error {code}"), |(meaning, name)| format!("{meaning} ({name})"))
}

/// The results of driver calls, whether through cust, its bindings, or this module.
pub trait DriverResult: Sized {
    type Value;

    fn value(self) -> Option<Self::Value>;

    /// Fails the case, saying that it could not do `what`.
    fn or_fail(self, what: &str) -> Result<Self::Value, Stop> {
        self.value().ok_or_else(|| {
            Stop::from(match LAST_ERROR.get() {
                // A kernel's fault sticks to the context, and shows in whichever call comes next.
                700 | 702 | 709 | 710 | 714..=719 | 721 => {
                    Failure::new(Reason::Crash, format!("the kernel faulted: {}", last_error()))
                }
                _ => Failure::new(Reason::Launch, format!("cannot {what}: {}", last_error())),
            })
        })
    }
}

impl<T> DriverResult for cust::error::CudaResult<T> {
    type Value = T;

    fn value(self) -> Option<T> {
        self.ok()
    }
}

impl DriverResult for CUresult {
    type Value = ();

    fn value(self) -> Option<()> {
        (self as i32).value()
    }
}

impl DriverResult for i32 {
    type Value = ();

    fn value(self) -> Option<()> {
        (self == 0).then_some(())
    }
}
