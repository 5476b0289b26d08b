//! Conversions that no sample of an OpenCL format asks for, on a real driver.

use crate::capture::Project;
use crate::capture::import::{Imported, Options, add};
use crate::capture::model::{Argument, Capture, Geometry, Language, Launch, Memory, Pointer, Program};
use crate::capture::replay::Replayer;
use std::path::Path;

pub struct Import {
    pub manifest: String,
    pub reproduces: bool,
}

pub fn import_launch(kind: Language, source: &str, launch: Launch) -> Import {
    let program = Some(Program { kind, code: source.as_bytes().to_vec().into(), stem: None, headers: Vec::new() });
    let capture = Capture { api: kind.api(), program, launches: vec![launch], ..Capture::default() };
    let folder = tempfile::tempdir().unwrap();
    let device = (kind == Language::CudaCpp).then(|| "cuda:cpu".to_owned());
    let options = Options { replayer: Some(Replayer::new(device)), ..Options::default() };
    let mut project = Project::open(folder.path()).unwrap();
    let Imported::Added(added) = add(capture, folder.path(), Path::new(""), &mut project, &options).unwrap() else {
        panic!("nothing was added");
    };
    let verdict = options.replayer.unwrap().judge(&[(&added.manifest, added.recorded.unwrap())]).unwrap().remove(0);
    Import { manifest: std::fs::read_to_string(added.manifest).unwrap(), reproduces: verdict.reproduces == "yes" }
}

/// Imports a launch of `k` on four work-items. Returns the manifest, and whether it reproduces the launch.
fn imported(source: &str, arguments: Vec<Argument>, memories: Vec<Memory>) -> (String, bool) {
    let geometry = Geometry { outer: vec![4], ..Geometry::default() };
    let launch = Launch { entry: vec!["k".into()], geometry, arguments, memories, ..Launch::default() };
    let Import { manifest, reproduces } = import_launch(Language::OpenClC, source, launch);
    (manifest, reproduces)
}

fn words(before: Option<&[u32]>, after: &[u32]) -> Memory {
    let bytes = |words: &[u32]| bytemuck::cast_slice::<_, u8>(words).to_vec().into();
    Memory { size: size_of_val(after), before: before.map(bytes), after: Some(bytes(after)), ..Memory::default() }
}

#[test]
fn an_output_with_no_earlier_contents_is_checked_wherever_it_is_written() {
    const FILL: u32 = u32::from_le_bytes([crate::execute::probe::BLANK; 4]);
    let rows = [
        (
            "if (i != 1) out[i] = FILL",
            "shape = 4\nintent = \"inout\"\ninit = [4227595259, 2071690107, 4227595259,",
            true,
        ),
        ("if (i < 2) out[i] = FILL", "shape = 2\nintent = \"out\"", true),
        ("out[i] = FILL", "shape = 4\nintent = \"out\"", true),
        ("if (i > 1) out[i] = 0", "shape = 4\nintent = \"inout\"", false),
        ("", "shape = 4\nintent = \"out\"", false),
    ];
    for (body, buffer, reproduces) in rows {
        let source =
            format!("#define FILL {FILL}\nkernel void k(global uint* out) {{ int i = get_global_id(0); {body}; }}");
        let (manifest, is_reproduced) = imported(&source, vec![Argument::memory(0)], vec![words(None, &[FILL; 4])]);
        assert!(manifest.contains(buffer) && is_reproduced == reproduces, "{body}\n{manifest}");
    }
}

#[test]
fn structs_are_written_by_field_and_their_padding_is_ignored() {
    let source = "typedef struct { uchar tag; uint value; } Item;
        kernel void k(global Item* items, Item step) {
            size_t i = get_global_id(0);
            if (i < 2) items[i].value = step.tag + step.value + (items[i].tag > 2);
        }";
    let items = words(Some(&[0xdead_be01, 5, 0xdead_be02, 6]), &[0x01, 10, 0x02, 10]);
    let step = Argument::value(&[3, 0xcc, 0xcc, 0xcc, 7, 0, 0, 0]);
    let (manifest, is_reproduced) = imported(source, vec![Argument::memory(0), step], vec![items]);
    assert!(is_reproduced, "{manifest}");
    assert!(
        manifest.contains("[buffers.items.fields.tag]\ntype = \"u8\"\nintent = \"in\"\ninit = [1, 2]"),
        "{manifest}"
    );
    assert!(manifest.contains("{ struct = [{ u8 = 3 }, { u32 = 7 }] }"), "{manifest}");
}

#[test]
fn pointers_of_two_types_share_a_buffer_only_if_they_must() {
    let before = [[2f32.to_bits(); 256], [0; 256]].concat();
    let after = [&before[..256], &[2; 4], &[0; 252]].concat();
    let import = |value: &str| {
        let source =
            format!("kernel void k(global float* x, global int* y) {{ int i = get_global_id(0); y[i] = {value}; }}");
        let arguments = vec![Argument::memory(0), Argument::Pointer(Pointer { memory: 0, offset: 1024 })];
        let (manifest, is_reproduced) = imported(&source, arguments, vec![words(Some(&before), &after)]);
        assert!(is_reproduced, "{manifest}");
        manifest
    };
    let apart = import("x[i]");
    assert!(apart.contains("\"f32\"\nshape = 4\nintent = \"in\"") && apart.contains("\"i32\"\nshape = 4"), "{apart}");
    let shared = import("x[i] + x[300]");
    assert!(shared.contains("cast = true }, y = { buffer = \"x\", offset = 256 }"), "{shared}");
    assert!(shared.contains("type = \"u32\""), "an integer must not be compared as a float:\n{shared}");
}
