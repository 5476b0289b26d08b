//! The functions that take the place of the driver's. Each passes its call on, and its result back, unchanged.

use super::deferred::{self, CALLBACKS_TO_COME, UNSET_USER_EVENTS};
use super::driver::{BINARIES, Handle, call, first};
use super::install::driver_of;
use super::launch::Request;
use super::objects::{self, KERNELS, PROGRAMS, SAMPLERS, Setting};
use super::program::{self, Origin};
use crate::os::{c_slice, c_text};
use crate::recorder::guarded;
use crate::sync::{Pass, lock};
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::SeqCst;

/// An integer or pointer that a hook only passes on. On 64-bit Linux each takes one register or stack slot.
type Any = u64;

/// Declares each hook with its slot in `cl_icd_dispatch`. In a body, `$next()` makes the program's call.
macro_rules! hooks {
    ($driver:ident, $next:ident;
        $($slot:literal $name:ident($object:ident $(, $argument:ident: $type:ty)*) -> $returns:ty $body:block)*
    ) => {
        $(unsafe extern "C" fn $name($object: Handle $(, $argument: $type)*) -> $returns {
            let $driver = driver_of($object);
            #[allow(unused_variables)]
            let $next = || call!($driver, $slot, $object => Handle $(, $argument => $type)*; $returns);
            $body
        })*

        /// Each hook's slot and address.
        pub fn all() -> impl Iterator<Item = (usize, usize)> {
            [$(($slot, $name as *const () as usize)),*].into_iter()
        }
    };
}

/// Lets `note` see the result of a call.
fn noting<T: Copy>(result: T, note: impl FnOnce(T)) -> T {
    guarded(|_| note(result));
    result
}

fn on_success(code: i32, note: impl FnOnce()) -> i32 {
    if code == 0 { noting(code, |_| note()) } else { code }
}

/// Notes first, because the handle may be given out again as soon as it is released.
fn before(note: impl FnOnce(), next: impl FnOnce() -> i32) -> i32 {
    guarded(|_| note());
    next()
}

/// Makes a call wait while another thread's launch is being recorded.
fn passing<T>(next: impl FnOnce() -> T) -> T {
    let _pass = Pass::take();
    next()
}

fn list<'a, T>(start: *const T, len: u32) -> &'a [T] {
    // SAFETY: the program passes each list with its length, and it is used only during the call.
    unsafe { c_slice(start, len as usize) }
}

fn bytes<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: as for `list`.
    unsafe { c_slice(start, len) }
}

fn text(start: *const c_char) -> String {
    // SAFETY: the program passes null, or text that ends in a zero.
    unsafe { c_text(start) }
}

fn source(pieces: &[*const u8], lengths: &[usize]) -> Origin {
    let piece = |(index, &start): (usize, &*const u8)| match lengths.get(index) {
        // SAFETY: the driver accepted the piece, and one with no length ends in a zero.
        None | Some(0) => unsafe { CStr::from_ptr(start.cast()) }.to_bytes(),
        // Programs often count the final zero in.
        Some(&len) => bytes(start, len).split(|&byte| byte == 0).next().unwrap_or_default(),
    };
    Origin::Source(pieces.iter().enumerate().flat_map(piece).copied().collect())
}

fn device_binaries<'a>(devices: &[Handle], starts: &[*const u8], lengths: &[usize]) -> Vec<(Handle, &'a [u8])> {
    let binaries = starts.iter().zip(lengths).map(|(&start, &len)| bytes(start, len));
    devices.iter().copied().zip(binaries).collect()
}

type EventCallback = extern "C" fn(Handle, i32, usize);

extern "C" fn run_callback(event: Handle, status: i32, boxed: usize) {
    // SAFETY: `set_event_callback` made the box, and the driver calls back once.
    let (callback, data) = *unsafe { Box::from_raw(boxed as *mut (EventCallback, usize)) };
    callback(event, status, data);
    CALLBACKS_TO_COME.fetch_sub(1, SeqCst);
}

hooks! { driver, next;
    59 enqueue_kernel(
        queue, kernel: Handle, axes: u32, offset: *const usize, global: *const usize, local: *const usize,
        count: u32, after: *const Handle, event: *mut Handle
    ) -> i32 {
        if !(1..=3).contains(&axes) || global.is_null() || (count == 0) != after.is_null() {
            return next();
        }
        let enqueue = &|after: &[Handle], event: &mut Handle| {
            call!(driver, 59, queue => Handle, kernel => Handle, axes => u32, offset => *const usize,
                global => *const usize, local => *const usize, after.len() as u32 => u32,
                first(after) => *const Handle, event => *mut Handle; i32)
        };
        let sizes = [global, local, offset].map(|sizes| list(sizes, axes));
        Request { driver, queue, kernel, sizes, after: list(after, count), enqueue }.run(event, next)
    }
    60 enqueue_task(queue, kernel: Handle, count: u32, after: *const Handle, event: *mut Handle) -> i32 {
        if (count == 0) != after.is_null() {
            return next();
        }
        let enqueue = &|after: &[Handle], event: &mut Handle| {
            call!(driver, 60, queue => Handle, kernel => Handle, after.len() as u32 => u32,
                first(after) => *const Handle, event => *mut Handle; i32)
        };
        Request { driver, queue, kernel, sizes: [&[1], &[1], &[]], after: list(after, count), enqueue }.run(event, next)
    }

    34 create_kernel(program, name: Any, code: Any) -> Handle {
        noting(next(), |new| objects::add_kernel(driver, new, program))
    }
    35 create_kernels(program, room: u32, kernels: *mut Handle, count: *mut u32) -> i32 {
        let mut made = 0;
        let count = if count.is_null() { &raw mut made } else { count };
        let code = call!(driver, 35, program => Handle, room => u32, kernels => *mut Handle, count => *mut u32; i32);
        on_success(code, || {
            for &new in list(kernels, list(count, 1)[0].min(room)) {
                objects::add_kernel(driver, new, program);
            }
        })
    }
    137 clone_kernel(kernel, code: Any) -> Handle { noting(next(), |new| objects::clone_kernel(new, kernel)) }
    36 retain_kernel(kernel) -> i32 {
        lock(&KERNELS).retain(kernel);
        next()
    }
    37 release_kernel(kernel) -> i32 {
        // A kernel's hold on its program must end even if the recording has stopped.
        objects::release_kernel(kernel);
        next()
    }
    38 set_argument(kernel, index: u32, len: usize, value: *const u8) -> i32 {
        on_success(next(), || objects::set_argument(kernel, index, |setting| {
            if value.is_null() { *setting = Setting::Size(len) } else { setting.set_value(bytes(value, len)) }
        }))
    }
    134 set_shared_pointer(kernel, index: u32, pointer: usize) -> i32 {
        let new = if pointer == 0 { Setting::Size(size_of::<Handle>()) } else { Setting::SharedPointer };
        on_success(next(), || objects::set_argument(kernel, index, |setting| *setting = new))
    }
    135 set_execution_info(kernel, name: u32, len: usize, value: *const u8) -> i32 {
        let on = || bytes(value, len).iter().any(|&byte| byte != 0);
        on_success(next(), || lock(&KERNELS).get(kernel).into_iter().for_each(|known| known.follows_pointers |= on()))
    }

    26 create_from_source(context, count: u32, pieces: *const *const u8, lengths: *const usize, code: Any) -> Handle {
        noting(next(), |new| if new != 0 { program::add(new, source(list(pieces, count), list(lengths, count))) })
    }
    27 create_from_binary(
        context, count: u32, devices: *const Handle, lengths: *const usize, binaries: *const *const u8,
        statuses: Any, code: Any
    ) -> Handle {
        let given = || device_binaries(list(devices, count), list(binaries, count), list(lengths, count));
        noting(next(), |new| if new != 0 { program::add_from_binaries(new, &given()) })
    }
    32 program_info(of, name: u32, len: usize, value: *const *const u8, full_len: Any) -> i32 {
        on_success(next(), || {
            if name == BINARIES && !value.is_null() && let Ok((devices, lengths)) = driver.binary_sizes(of) {
                let places = list(value, (len / size_of::<usize>()) as u32);
                for (device, binary) in device_binaries(&devices, places, &lengths) {
                    program::hand_out_binary(of, device, binary);
                }
            }
        })
    }
    138 create_from_module(context, module: *const u8, len: usize, code: Any) -> Handle {
        noting(next(), |new| if new != 0 { program::add(new, Origin::SpirV(bytes(module, len).into())) })
    }
    145 specialize(of, id: u32, len: usize, value: Any) -> i32 { on_success(next(), || program::specialize(of)) }
    30 build(of, count: u32, devices: *const Handle, options: *const c_char, notify: Any, data: Any) -> i32 {
        before(|| program::build(of, list(devices, count), text(options), Vec::new()), next)
    }
    98 compile(
        of, count: u32, devices: *const Handle, options: *const c_char,
        header_count: u32, headers: *const Handle, names: *const *const c_char, notify: Any, data: Any
    ) -> i32 {
        let names = list(names, header_count).iter().map(|&name| text(name));
        let embedded = names.zip(list(headers, header_count).iter().copied());
        before(|| program::build(of, list(devices, count), text(options), embedded.collect()), next)
    }
    99 link(
        context, count: u32, devices: Any, options: *const c_char, input_count: u32, inputs: *const Handle,
        notify: Any, data: Any, code: Any
    ) -> Handle {
        noting(next(), |new| program::link(new, list(inputs, input_count), &text(options)))
    }
    28 retain_program(of) -> i32 { on_success(next(), || lock(&PROGRAMS).retain(of)) }
    29 release_program(of) -> i32 { before(|| drop(lock(&PROGRAMS).release(of)), next) }

    14 create_buffer(context, a: Any, b: Any, c: Any, d: Any) -> Handle {
        noting(next(), |new| objects::add_memory(driver, new))
    }
    146 create_buffer_with_properties(context, a: Any, b: Any, c: Any, d: Any, e: Any) -> Handle {
        noting(next(), |new| objects::add_memory(driver, new))
    }
    82 create_sub_buffer(buffer, a: Any, b: Any, c: Any, d: Any) -> Handle {
        noting(next(), |new| objects::add_memory(driver, new))
    }
    96 create_image(context, a: Any, b: Any, c: Any, d: Any, e: Any) -> Handle {
        noting(next(), |new| objects::add_memory(driver, new))
    }
    147 create_image_with_properties(context, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Handle {
        noting(next(), |new| objects::add_memory(driver, new))
    }
    15 create_image_2d(context, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any) -> Handle {
        noting(next(), |new| objects::add_memory(driver, new))
    }
    16 create_image_3d(context, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any) -> Handle {
        noting(next(), |new| objects::add_memory(driver, new))
    }

    22 create_sampler(context, a: Any, b: Any, c: Any, d: Any) -> Handle {
        noting(next(), |new| lock(&SAMPLERS).insert(new, ()))
    }
    133 create_sampler_with_properties(context, a: Any, b: Any) -> Handle {
        noting(next(), |new| lock(&SAMPLERS).insert(new, ()))
    }
    23 retain_sampler(sampler) -> i32 { on_success(next(), || lock(&SAMPLERS).retain(sampler)) }
    24 release_sampler(sampler) -> i32 { before(|| _ = lock(&SAMPLERS).release(sampler), next) }

    84 create_user_event(context, code: Any) -> Handle {
        passing(|| noting(next(), |new| if new != 0 { lock(&UNSET_USER_EVENTS).insert(new); }))
    }
    85 set_user_event(event, status: i32) -> i32 { on_success(next(), || _ = lock(&UNSET_USER_EVENTS).remove(&event)) }
    81 set_event_callback(event, status: i32, callback: Option<EventCallback>, data: usize) -> i32 {
        let Some(callback) = callback else { return next() };
        passing(|| CALLBACKS_TO_COME.fetch_add(1, SeqCst));
        let boxed = Box::into_raw(Box::new((callback, data)));
        let code = call!(driver, 81, event => Handle, status => i32, run_callback => EventCallback, boxed as usize => usize; i32);
        if code != 0 {
            // SAFETY: the driver did not take the box.
            drop(unsafe { Box::from_raw(boxed) });
            CALLBACKS_TO_COME.fetch_sub(1, SeqCst);
        }
        code
    }
    43 retain_event(event) -> i32 {
        deferred::retain_stand_in(event);
        next()
    }
    44 release_event(event) -> i32 {
        deferred::release_stand_in(event);
        next()
    }
    42 event_info(event, name: u32, a: Any, b: Any, c: Any) -> i32 {
        const COMMAND_TYPE: u32 = 0x11D1;
        let event = if name == COMMAND_TYPE { deferred::behind_stand_in(event) } else { event };
        call!(driver, 42, event => Handle, name => u32, a => Any, b => Any, c => Any; i32)
    }
    45 event_times(event, name: u32, a: Any, b: Any, c: Any) -> i32 {
        let event = deferred::behind_stand_in(event);
        call!(driver, 45, event => Handle, name => u32, a => Any, b => Any, c => Any; i32)
    }

    49 write_buffer(queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> i32 { passing(next) }
    50 copy_buffer(queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> i32 { passing(next) }
    102 fill_buffer(queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> i32 { passing(next) }
    87 write_rectangle(
        queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any, j: Any, k: Any, l: Any, m: Any
    ) -> i32 { passing(next) }
    88 copy_rectangle(
        queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any, j: Any, k: Any, l: Any
    ) -> i32 { passing(next) }
    52 write_image(
        queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any, j: Any
    ) -> i32 { passing(next) }
    53 copy_image(queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> i32 { passing(next) }
    103 fill_image(queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any) -> i32 { passing(next) }
    54 image_to_buffer(queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> i32 { passing(next) }
    55 buffer_to_image(queue, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> i32 { passing(next) }
    58 unmap(queue, a: Any, b: Any, c: Any, d: Any, e: Any) -> i32 { passing(next) }
}
