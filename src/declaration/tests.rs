use super::*;

fn summary(parameter: &Parameter) -> String {
    let fields: Vec<_> = parameter.fields.iter().map(summary).collect();
    let element = parameter.element.clone().unwrap_or(format!("{{{}}}", fields.join(", ")));
    let count = if parameter.count == 1 { String::new() } else { format!("[{}]", parameter.count) };
    let usage = if parameter.usage == Usage::Any { String::new() } else { format!(" {:?}", parameter.usage) };
    format!("{}: {:?} {element}{count}{usage}", parameter.name, parameter.kind)
}

fn kernels(text: &str, language: Language) -> String {
    let options = ["-DREAL=double", "-D", "WIDTH=4"].map(String::from);
    let include = |name: &str| (name == "sub/types.h").then(|| "#pragma once\ntypedef ushort index_t;".to_owned());
    let kernels = read(text, language, &options, &include).kernels;
    let list = |kernel: &Kernel| kernel.parameters.iter().map(summary).collect::<Vec<_>>().join(", ");
    kernels.iter().map(|kernel| format!("{}({})", kernel.name, list(kernel))).collect::<Vec<_>>().join(" ")
}

const OPENCL: [(&str, &str, &str); 11] = [
    (
        "address spaces",
        "__kernel void k(__global const float4* restrict x, constant int* c, local uint t[], unsigned char n) {}",
        "k(x: Buffer f32x4 Read, c: Buffer i32 Read, t: Local u32, n: Value u8)",
    ),
    ("a const pointer is writable", "kernel void k(global int* const p) {}", "k(p: Buffer i32)"),
    (
        "comments, prototypes and helpers",
        "\u{feff}/* kernel void a() {} */ kernel void b(int x);\r\nint f() { return '}'; } // kernel\r\nkernel void k(void) {}",
        "k()",
    ),
    (
        "options, pasting and conditions",
        "#define CAT2(a, b) a##b\n#define CAT(a, b) CAT2(a, b)\n#if WIDTH << 1 == 8 && !defined(X)\n\
         #define K(n) kernel __attribute__((vec_type_hint(int))) void k_##n(global CAT(REAL, WIDTH)* p) {}\n\
         #else\n#define K(n)\n#endif\nK(a) K(b)",
        "k_a(p: Buffer f64x4) k_b(p: Buffer f64x4)",
    ),
    ("headers", "#include <sub/types.h>\n#include \"absent.h\"\nkernel void k(index_t i) {}", "k(i: Value u16)"),
    (
        "images",
        "kernel void k(image2d_array_t a, __write_only image1d_t b, sampler_t s) {}",
        "k(a: Image { axes: 3, layered: true } {} Read, b: Image { axes: 1, layered: false } {} Write, s: Sampler {})",
    ),
    (
        "structs",
        "typedef struct P P_t; struct P { float4 a; int b, c[2 * WIDTH]; }; kernel void k(P_t p) {}",
        "k(p: Value {a: Value f32x4, b: Value i32, c: Value i32[8]})",
    ),
    (
        "a packed struct has no known layout",
        "typedef struct __attribute__((packed)) { char a; int b; } P; kernel void k(P p) {}",
        "k(p: Value {})",
    ),
    (
        "nor has one after a pragma",
        "#pragma pack(1)\nstruct P { char a; int b; }; kernel void k(struct P p) {}",
        "k(p: Value {})",
    ),
    (
        "plain reads",
        "kernel void k(global int* a, global int* b, global int* c, global int* d) { a[b[0]] = *c + vload2(0, d).x; }",
        "k(a: Buffer i32, b: Buffer i32 Read, c: Buffer i32 Read, d: Buffer i32 Read)",
    ),
    (
        "hidden writes",
        "kernel void k(global int2* a, global int* b, global int* c, global int* d) { (a[0]).x <<= 1; f(&(b[0])); g(c); ++*d; }",
        "k(a: Buffer i32x2, b: Buffer i32, c: Buffer i32, d: Buffer i32)",
    ),
];

const CUDA: [(&str, &str, &str); 3] = [
    (
        "linkage and namespaces",
        "namespace n { extern \"C\" { __global__ void __launch_bounds__(64) k(float const* __restrict__ local, \
         unsigned long long n, std::uint8_t b, __half2* h) {} } }",
        "k(local: Buffer f32 Read, n: Value u64, b: Value u8, h: Buffer f16x2)",
    ),
    (
        "templates",
        "using T = int; template <class T, int N = (1 > 0)> __global__ void k(T* p, Pair<int, Box<T>> q) {}\n\
         __global__ void l(T t) {}",
        "k(p: Buffer {}, q: Value {}) l(t: Value i32)",
    ),
    (
        "a texture's element comes from its use",
        "__global__ void k(cudaTextureObject_t t) { tex1Dfetch<unsigned int>(t, 0); }",
        "k(t: Texture u32 Read)",
    ),
];

#[test]
fn reads_kernels() {
    for (language, rows) in [(Language::OpenClC, &OPENCL[..]), (Language::CudaCpp, &CUDA[..])] {
        for (behaviour, text, expected) in rows {
            assert_eq!(kernels(text, language), *expected, "{behaviour}");
        }
    }
}

#[test]
fn reads_module_variables() {
    let text = "__constant__ float4 planes[4][4]; __device__ int a = 1, b[] = {1, 2}; __device__ int f(int);";
    let variables: Vec<_> = read(text, Language::CudaCpp, &[], &|_| None).variables.iter().map(summary).collect();
    assert_eq!(variables, ["planes: Value f32x4[16] Read", "a: Value i32", "b: Value i32[0]"]);
}

#[test]
fn reads_mangled_names() {
    let kernel = demangle("_ZN3ops5scaleIfEEvPT_PKS1_j").unwrap();
    assert_eq!(kernel.name, "scale");
    let parameters: Vec<_> = kernel.parameters.iter().map(summary).collect();
    assert_eq!(parameters, [": Buffer f32", ": Buffer f32 Read", ": Value u32"]);
    let with_lambda = demangle("_Z1kIZ1hPfEUlS0_E_EvT_S0_").unwrap();
    assert_eq!(with_lambda.parameters.iter().map(summary).collect::<Vec<_>>(), [": Value {}", ": Buffer f32"]);
    assert_eq!(demangle("f"), None);
}

#[test]
fn runaway_macros_and_includes_end() {
    let doubling: String = (0..60).map(|n| format!("#define M{n} M{0} M{0}\n", n + 1)).collect();
    let text = format!("kernel void k() {{}}\n{doubling}M0\n#include \"self\"");
    let include = |_: &str| Some("#include \"self\"\n#include \"self\"".to_owned());
    assert_eq!(read(&text, Language::OpenClC, &[], &include).kernels.len(), 1);
}

#[test]
fn damaged_text_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let texts: Vec<Vec<char>> = OPENCL.iter().chain(&CUDA).map(|row| row.1.chars().collect()).collect();
    let mut found = 0;
    for _ in 0..4000 {
        let mut text = String::new();
        for _ in 0..4 {
            let donor = random.choice(&texts).unwrap();
            let start = if random.bool() { 0 } else { random.usize(..donor.len()) };
            text.extend(&donor[start..donor.len().min(start + random.usize(..200))]);
        }
        for language in [Language::OpenClC, Language::CudaCpp] {
            found += read(&text, language, &[], &|_| None).kernels.len();
        }
    }
    assert!(found > 100, "the damage left only {found} kernels");
}
