//! Conversions that no sample of an OpenCL format asks for, on a real driver.

use crate::capture::Project;
use crate::capture::import::{Imported, Options, add};
use crate::capture::model::{Argument, Capture, Geometry, Language, Launch, Memory, Pointer, Program};
use crate::capture::replay::Replayer;
use std::path::Path;

/// Imports a launch of `k` on four work-items. Returns the manifest, and whether it reproduces the launch.
fn imported(source: &str, arguments: Vec<Argument>, memories: Vec<Memory>) -> (String, bool) {
    let geometry = Geometry { outer: vec![4], ..Geometry::default() };
    let code = source.as_bytes().to_vec().into();
    let capture = Capture {
        program: Some(Program { kind: Language::OpenClC, code, stem: None, headers: Vec::new() }),
        launches: vec![Launch { entry: vec!["k".into()], geometry, arguments, memories, ..Launch::default() }],
        ..Capture::default()
    };
    let folder = tempfile::tempdir().unwrap();
    let options = Options { replayer: Some(Replayer::new(None)), ..Options::default() };
    let mut project = Project::open(folder.path()).unwrap();
    let Imported::Added(added) = add(capture, folder.path(), Path::new(""), &mut project, &options).unwrap() else {
        panic!("nothing was added");
    };
    let verdict = options.replayer.unwrap().judge(&[(&added.manifest, added.recorded.unwrap())]).unwrap().remove(0);
    (std::fs::read_to_string(added.manifest).unwrap(), verdict.text.starts_with("reproduces"))
}

fn words(before: Option<&[u32]>, after: &[u32]) -> Memory {
    let bytes = |words: &[u32]| bytemuck::cast_slice::<_, u8>(words).to_vec().into();
    Memory { size: size_of_val(after), before: before.map(bytes), after: Some(bytes(after)), ..Memory::default() }
}

#[test]
fn a_partly_written_output_is_masked_and_never_emptily() {
    const FILL: u32 = 0x5555_5555;
    let rows = [
        ("if (i != 1) out[i] = FILL", Some("only = \"out_written[i]\""), true),
        ("if (i > 1) out[i] = FILL", Some("only = \"i >= 2\""), true),
        ("out[i] = FILL", None, true),
        ("if (i > 1) out[i] = 0", Some("only = \"i >= 2\""), false),
        ("", None, false),
    ];
    for (body, mask, reproduces) in rows {
        let source =
            format!("#define FILL {FILL}\nkernel void k(global uint* out) {{ int i = get_global_id(0); {body}; }}");
        let (manifest, is_reproduced) = imported(&source, vec![Argument::memory(0)], vec![words(None, &[FILL; 4])]);
        assert_eq!(
            (manifest.lines().find(|line| line.starts_with("only")), is_reproduced),
            (mask, reproduces),
            "{body}"
        );
    }
}

#[test]
fn structs_are_written_by_field_and_their_padding_is_ignored() {
    let source = "typedef struct { uchar tag; uint value; } Item;
        kernel void k(global Item* items, Item step) { items[get_global_id(0) % 2].value = step.tag + step.value; }";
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
fn one_allocation_serves_pointers_of_two_types() {
    let source = "kernel void k(global const float* x, global int* y) { y[get_global_id(0)] = x[get_global_id(0)]; }";
    let before = [[2f32.to_bits(); 256], [0; 256]].concat();
    let after = [&before[..256], &[2; 4], &[0; 252]].concat();
    let arguments = vec![Argument::memory(0), Argument::Pointer(Pointer { memory: 0, offset: 1024 })];
    let (manifest, is_reproduced) = imported(source, arguments, vec![words(Some(&before), &after)]);
    assert!(is_reproduced && manifest.contains("cast = true }, { buffer = \"x\", offset = 256 }"), "{manifest}");
    assert!(manifest.contains("type = \"u32\""), "an integer must not be compared as a float:\n{manifest}");
}
