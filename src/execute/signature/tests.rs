//! Binding by name against signatures that are made by hand, so that CUDA's are tested with no GPU.

use super::bind;
use crate::backend::{Member, Parameter, Space};
use crate::data::{Api, Type};
use crate::manifest::case::Arg;
use crate::manifest::{Case, Document, ManifestFile};
use crate::outcome::Stop;
use std::sync::Arc;

const MANIFEST: &str = r#"
params = { n = 300, alpha = 0.5, rows = 2 }
kernel = { opencl = ";", cuda = ";" }
buffers.x = { type = "f32", shape = "n", intent = "in", init = "alpha * rows" }
buffers.y = { type = "f32", shape = "n", intent = "out", expect = 1 }
images.picture = { type = "f32", shape = [2, 2], intent = "in", init = 1 }
[launch]
entry = "k"
global = 1
"#;

fn value(name: &str, type_name: &str) -> Parameter {
    let element = Type::parse(type_name);
    let size = element.map(|element| element.layout(Api::Cuda).size);
    Parameter {
        name: name.into(),
        type_name: type_name.into(),
        space: Space::Value,
        element,
        size,
        ..Parameter::default()
    }
}

fn pointer(name: &str, pointee: &str) -> Parameter {
    Parameter { space: Space::Global, size: Some(8), type_name: format!("{pointee}*"), ..value(name, pointee) }
}

fn special(name: &str, type_name: &str, space: Space) -> Parameter {
    Parameter { space, ..value(name, type_name) }
}

fn structure(name: &str, size: usize, members: Vec<(usize, usize, Parameter)>) -> Parameter {
    let members = members.into_iter().map(|(offset, count, declared)| Member { offset, count, declared }).collect();
    Parameter { size: Some(size), members, ..value(name, "S") }
}

fn show(arg: &Arg, case: &Case) -> String {
    let name = |buffer: &usize| &case.buffers[*buffer].name;
    match arg {
        Arg::Pointer(pointer) => format!("{}+{}", name(&pointer.buffer), pointer.offset),
        Arg::Value(value) => {
            let handles = value.handles.iter().map(|(at, handle)| format!("@{at}:{}", show(handle, case)));
            hex::encode(&value.bytes) + &handles.collect::<String>()
        }
        Arg::Image(image) => format!("image:{}", name(image)),
        Arg::Texture(image, sampling) => format!("texture:{}:{:?}", name(image), sampling.address),
        Arg::Sampler(sampling) => format!("sampler:{:?}", sampling.address),
        Arg::Local(bytes) => format!("local:{bytes}"),
        Arg::Null => "null".into(),
        Arg::Surface(_) | Arg::TensorMap { .. } => "other".into(),
    }
}

/// The arguments and the bytes of shared memory, or the error.
fn bound(api: Api, args: &str, parameters: &[Parameter]) -> String {
    let file = ManifestFile::for_tests(format!("{MANIFEST}args = {args}\n"));
    let mut case = Document::parse(Arc::new(file)).unwrap().resolve(0, api, None).unwrap();
    assert!(case.kernel.needs_names);
    match case.bind_arguments(&mut |launch, taken| bind(launch, Some(parameters), taken)) {
        Ok(()) => {
            let args: Vec<String> = case.args().map(|arg| show(arg, &case)).collect();
            format!("{} shared:{}", args.join(" "), case.launches[0].shared).replace(" shared:0", "")
        }
        Err(Stop::Fail(failure)) => failure.message,
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn a_value_takes_its_parameters_type() {
    let flag = Parameter { is_bool: true, ..value("v", "uchar") };
    let mode = Parameter { size: Some(4), ..value("v", "enum Mode") };
    let functor = Parameter { size: Some(1), ..value("v", "Plus") };
    let rows = [
        (value("v", "short"), "-2", "feff"),
        (value("v", "ulong"), "\"n + 1\"", "2d01000000000000"),
        (value("v", "half"), "\"alpha\"", "0038"),
        (value("v", "float"), "1", "0000803f"),
        (value("v", "uchar3"), "[1, \"rows\", 3]", "010203"),
        (value("v", "uchar2"), "7", "0707"),
        (value("v", "uint"), "{ u32 = \"0 - 1\" }", "ffffffff"),
        (flag, "true", "01"),
        (mode, "3", "03000000"),
        (functor, "{}", "00"),
        (pointer("v", "float"), "{ buffer = \"x\", offset = 4 }", "x+16"),
        (pointer("v", "float"), "{ null = true }", "null"),
    ];
    for (parameter, given, want) in rows {
        assert_eq!(bound(Api::Cuda, &format!("{{ v = {given} }}"), &[parameter]), want, "{given}");
    }
}

#[test]
fn a_struct_goes_by_its_fields() {
    let inner = structure("inner", 4, vec![(0, 1, value("local", "uchar")), (2, 1, value("rows", "short"))]);
    let fields = vec![
        (0, 1, pointer("x", "float")),
        (8, 2, inner.clone()),
        (16, 2, value("pairs", "uchar2")),
        (20, 3, value("fill", "uchar")),
        (24, 2, pointer("outs", "float")),
    ];
    let given = r#"{ s = { inner = [{ local = 1 }, { local = 2, rows = 9 }], pairs = [[1, 2], [3, 4]], fill = 5, outs = ["y", { null = true }] } }"#;
    let want = ["0000000000000000", "01000200", "02000900", "01020304", "05050500", &"00".repeat(16), "@0:x+0@24:y+0"];
    assert_eq!(bound(Api::Cuda, given, &[structure("s", 40, fields)]), want.concat());
    assert_eq!(bound(Api::Cuda, "{ inner = { bytes = \"01020304\" } }", &[inner]), "01020304");

    let gathered = structure("s", 8, vec![(0, 1, value("n", "int")), (4, 1, value("alpha", "float"))]);
    assert_eq!(bound(Api::OpenCl, "{}", &[gathered]), "2c0100000000003f");
    let union = structure("u", 4, vec![(0, 1, value("whole", "int")), (0, 1, value("real", "float"))]);
    assert_eq!(bound(Api::OpenCl, "{ u = { real = 1 } }", &[union]), "0000803f");
}

#[test]
fn one_table_serves_both_apis() {
    let args = r#"{ picture = { texture = "picture", address = "clamp" }, tile = { local = 64 } }"#;
    let opencl = [
        special("picture", "image2d_t", Space::Image),
        pointer("y", "float"),
        special("how", "sampler_t", Space::Sampler),
        special("tile", "float*", Space::Local),
    ];
    assert_eq!(bound(Api::OpenCl, args, &opencl), "image:picture y+0 sampler:Clamp local:64");
    let cuda = [value("picture", "ulong"), pointer("y", "float")];
    assert_eq!(bound(Api::Cuda, args, &cuda), "texture:picture:Clamp y+0 shared:64");
}

#[test]
fn each_error_lists_the_parameters() {
    let pair = structure("v", 8, vec![(0, 1, value("first", "int")), (4, 2, value("rest", "short"))]);
    let holder = structure("v", 8, vec![(0, 1, pointer("x", "float"))]);
    let rows = [
        (value("v", "int"), "{}", "there is no value for `int v`"),
        (value("pi", "float"), "{}", "there is no value for `float pi`"),
        (value("count", "int"), "{ cuont = 1 }", "no parameter `cuont`; did you mean `count`?"),
        (value("n", "uchar"), "{}", "300 is out of range for u8"),
        (value("v", "uint"), "{ v = \"rows - 3\" }", "-1 is out of range for u32"),
        (value("v", "half"), "{ v = \"n * n\" }", "out of range for f16"),
        (value("alpha", "int"), "{}", "0.5 is not a whole number"),
        (Parameter { is_bool: true, ..value("v", "uchar") }, "{ v = 2 }", "takes true or false"),
        (value("v", "int2"), "{ v = [1] }", "takes 2 values"),
        (value("v", "int"), "{ v = [] }", "takes 1 value"),
        (value("v", "int"), "{ v = { f32 = 1 } }", "is given one f32"),
        (value("x", "float"), "{}", "is given the buffer `x`"),
        (value("v", "Opaque"), "{ v = 1 }", "the type of `Opaque v` is not known"),
        (pointer("x", "double"), "{}", "is given the buffer `x` of f32"),
        (pointer("n", "int"), "{}", "takes a buffer's name"),
        (pointer("v", "float"), "{ v = \"z\" }", "unknown buffer `z`"),
        (special("v", "float*", Space::Local), "{ v = 64 }", "takes { local = BYTES }"),
        (special("v", "sampler_t", Space::Sampler), "{}", "there is no value for `sampler_t v`"),
        (pair.clone(), "{ v = { frist = 1, rest = 0 } }", "did you mean `first`?"),
        (pair.clone(), "{ v = { rest = 0 } }", "in `v`: there is no value for `int first`"),
        (pair.clone(), "{ v = { first = 1, rest = [1, 2, 3] } }", "takes 2 values, not 3"),
        (pair, "{ v = 1 }", "takes a table of its fields: `first`, `rest`"),
        (holder, "{}", "where a struct holds only values"),
        (value("", "int"), "{ v = 1 }", "give `args` as a list"),
    ];
    for (parameter, args, want) in rows {
        let heading = format!("`k(float* y, {})`", super::declaration(&parameter));
        let message = bound(Api::OpenCl, args, &[pointer("y", "float"), parameter]);
        assert!(message.contains(want) && message.contains(&heading), "{args}: {message}");
        assert!(message.matches("error:").count() <= 1, "{args}: {message}");
    }
}
