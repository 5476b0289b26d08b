//! Judging with no driver: a closure stands for the kernel, and changes vectors that stand for the device's memory.

use super::{Judge, Part, Readback, Window};
use crate::contents::{Filler, Filling, Inputs};
use crate::data::Api;
use crate::manifest::project::Project;
use crate::manifest::{Case, Document, ManifestFile};
use crate::outcome::{Outcome, Reason, Stop};
use std::sync::Arc;

/// Values in each guard zone.
const GUARD: usize = 300;

/// Buffers of `f32`, each between its guard zones.
struct Memory(Vec<Vec<f32>>);

impl Memory {
    fn filled(inputs: &Inputs, filling: Filling) -> Self {
        let fill = |(index, buffer)| {
            let guard = Filler::guard(inputs.case, buffer, filling);
            let mut values = vec![0f32; buffer.elements() + 2 * GUARD];
            let (before, rest) = bytemuck::cast_slice_mut(&mut values).split_at_mut(4 * GUARD);
            let (data, after) = rest.split_at_mut(buffer.bytes());
            guard.write_before(before);
            inputs.buffer(index, filling).read(0, data).unwrap();
            guard.write(0, after);
            values
        };
        Self(inputs.case.buffers.iter().enumerate().map(fill).collect())
    }
}

impl Readback for Memory {
    /// In windows of a few elements, so that findings must be merged.
    fn read(&mut self, buffer: usize, part: Part, visit: &mut dyn FnMut(Window)) -> Result<(), Stop> {
        let (guard_before, rest) = bytemuck::cast_slice(&self.0[buffer]).split_at(4 * GUARD);
        let (data, guard_after) = rest.split_at(rest.len() - 4 * GUARD);
        visit(Window { guard_before, first: 0, elements: &[], guard_after });
        for (nth, elements) in data.chunks(4 * 7).enumerate().filter(|_| part == Part::All) {
            visit(Window { guard_before: &[], first: 7 * nth, elements, guard_after: &[] });
        }
        Ok(())
    }
}

fn case(buffers: &str) -> Case {
    let text = format!(
        "[kernel]\nopencl = 'unused'\n[launch]\nentry = 'k'\nglobal = 1\nargs = ['x', 'y']\n[buffers]\n{buffers}"
    );
    let (path, shown, name) = ("/a.toml".into(), "a.toml".into(), "a".into());
    let file = ManifestFile { path, shown, name, text, project: Project::default(), overrides: Vec::new() };
    Document::parse(Arc::new(file)).and_then(|document| document.resolve(0, Api::OpenCl, None)).unwrap()
}

/// It gets `x` and `y` with their guard zones, after each `y[i]` has been set to `2 * x[i]`, and what `y` held before.
type Fault = fn(&mut [f32], &mut [f32], &[f32]);

/// The outcome of two passes over 100 values, unless they pass.
fn judge(output: &str, fault: Fault) -> Option<Outcome> {
    let case = case(&format!(
        "x = {{ type = 'f32', shape = 100, intent = 'in', init = 'i' }}\ny = {{ type = 'f32', shape = 100, {output} }}"
    ));
    let inputs = Inputs::new(&case).unwrap();
    let mut judge = Judge::new(&inputs).unwrap();
    let [mut verdict, second] = [Filling::First, Filling::Second].map(|filling| {
        let mut memory = Memory::filled(&inputs, filling);
        let [x, y] = &mut memory.0[..] else { panic!("there are two buffers") };
        let before = y.clone();
        (GUARD..GUARD + 100).for_each(|at| y[at] = 2.0 * x[at]);
        fault(x, y, &before);
        judge.pass(&mut memory, filling).unwrap()
    });
    verdict.confirm(second, &case);
    (!verdict.is_sound()).then(|| Outcome::of_failures(verdict.failures()))
}

const DOUBLED: &str = "intent = 'out', expect = '2 * x[i]'";

#[test]
fn each_fault_gets_its_reason_and_place() {
    let rows: [(Fault, Reason, Option<usize>, &str); 8] = [
        (|_, y, _| y[GUARD + 50] = 1.0, Reason::Mismatch, Some(50), "y[50] is 1.0, expected 100.0"),
        (|_, y, _| y[GUARD + 100] = 1.0, Reason::OutOfBounds, Some(100), "1 value past its end, at elements 100 to"),
        (|_, y, _| y[GUARD + 399] = 1.0, Reason::OutOfBounds, Some(399), "at elements 399 to 399"),
        (
            |_, y, _| y[..GUARD].fill(0.0),
            Reason::OutOfBounds,
            None,
            "300 values before its start, at elements -300 to -1",
        ),
        (|x, y, _| y[GUARD + 100] = x[GUARD + 100], Reason::OutOfBounds, Some(100), "past its end"),
        (|x, _, _| x[GUARD + 9] = 0.5, Reason::InputModified, Some(9), "x[9] is 0.5, and was 9.0"),
        (|_, y, was| y[GUARD + 60..].copy_from_slice(&was[GUARD + 60..]), Reason::Unwritten, Some(60), "40 of 100"),
        (|_, y, was| y[GUARD] = y[GUARD].max(was[GUARD]), Reason::Mismatch, Some(0), "reads what it has not written"),
    ];
    for (fault, reason, index, says) in rows {
        let outcome = judge(DOUBLED, fault).expect(says);
        assert_eq!((outcome.reason, outcome.index), (Some(reason), index), "{says}");
        assert!(outcome.message.contains(says), "{}", outcome.message);
    }
}

#[test]
fn each_check_passes_and_fails_what_it_should() {
    let (right, off_by_one, swapped): (Fault, Fault, Fault) =
        (|_, _, _| {}, |_, y, _| y[GUARD + 5] += 1.0, |_, y, _| y.swap(GUARD + 5, GUARD + 80));
    let rows = [
        ("", right, true),
        (", tolerance = { abs = 1 }", off_by_one, true),
        (", tolerance = { abs = 0.9 }", off_by_one, false),
        (", tolerance = { outliers = 1 }", off_by_one, true),
        (", tolerance = { outliers = 1 }", swapped, false),
        (", tolerance = { unordered = true }", swapped, true),
        (", tolerance = { unordered = true }", off_by_one, false),
        (", only = 'i != 5'", off_by_one, true),
        (", only = 'i != 5'", swapped, false),
        (", tolerance = { unordered = true }, assert = 'i == 0 || after.y[i - 1] < after.y[i]'", swapped, false),
    ];
    for (keys, fault, passes) in rows {
        assert_eq!(judge(&format!("{DOUBLED}{keys}"), fault).is_none(), passes, "{keys}");
    }
}

#[test]
fn any_range_of_initial_bytes_can_be_made_on_another_thread() {
    let case = case(
        "x = { shape = 3000, intent = 'in', fields = { a = { type = 'u8', init = 7 }, b = { type = 'f32x3', init = 'i' } } }\n\
         y = { type = 'f32', shape = 3000, intent = 'out', expect = 1 }",
    );
    let inputs = Inputs::new(&case).unwrap();
    for (index, buffer) in case.buffers.iter().enumerate() {
        let mut all = vec![0; buffer.bytes()];
        inputs.buffer(index, Filling::First).read(0, &mut all).unwrap();
        for range in [0..0, 1..2, 31..65, 4096..8192, 5001..buffer.bytes()] {
            let mut part = vec![0xff; range.len()];
            std::thread::scope(|scope| {
                scope.spawn(|| inputs.buffer(index, Filling::First).read(range.start, &mut part).unwrap());
            });
            assert_eq!(part, all[range]);
        }
    }
}
