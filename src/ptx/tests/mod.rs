//! Tests of the engine through its public interface, on PTX that is written for them.

mod calls;
mod difference;
mod faults;
mod fuzz;
mod loading;
mod observing;
mod scheduling;

use super::{Fault, Launch, Memory, Module, Options, Report};

const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

/// A module with `items` at the top, and a kernel `k` around `body`. In it, `%out` points to the output, `%id` is the
/// thread's number in the grid and `%mine` points to its own word of the output.
fn text(items: &str, body: &str) -> String {
    format!(
        "{HEADER}{items}
        .visible .entry k(.param .u64 out) {{
            .reg .pred %p<9>; .reg .b32 %r<9>, %id, %t; .reg .b64 %d<9>, %out, %mine; .reg .f32 %f<9>;
            ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x;
            mad.lo.u32 %id, %r0, %r1, %t; mad.wide.u32 %mine, %id, 4, %out;
            {body}
        }}"
    )
}

/// Launches `k` on an output of zeros with a word for each thread, and returns that too.
fn launch(text: &str, blocks: u32, threads: u32, options: Options) -> (Result<Report, Box<Fault>>, Vec<u32>) {
    let kernel = Module::parse(text).and_then(|module| module.kernel("k")).unwrap();
    let (mut memory, mut words) = (Memory::default(), vec![0u32; (blocks * threads).min(1 << 20) as usize]);
    let out = memory.allocate("out", words.len() * 4).unwrap();
    let outcome =
        kernel.launch(&mut memory, &Launch::new([blocks, 1, 1], [threads, 1, 1], &out.to_le_bytes()), options);
    memory.read(out, bytemuck::cast_slice_mut(&mut words)).unwrap();
    (outcome, words)
}

fn output(items: &str, body: &str, blocks: u32, threads: u32) -> Vec<u32> {
    let (outcome, words) = launch(&text(items, body), blocks, threads, Options::default());
    outcome.unwrap();
    words
}

fn fault(items: &str, body: &str, blocks: u32, threads: u32) -> Box<Fault> {
    launch(&text(items, body), blocks, threads, Options::default()).0.unwrap_err()
}

fn table(count: u32, value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..count).map(value).collect()
}
