//! CUDA launches on pooled memory, probed in the PTX engine.

use crate::capture::convert::tests::{Import, import_launch};
use crate::capture::model::{Argument, Geometry, Language, Launch, Memory, Pointer};
use toml::Table;

const POOL: usize = 4096;

fn at(word: usize) -> Pointer {
    Pointer { memory: 0, offset: 4 * word as i64 }
}

/// Imports a launch of 64 threads on a pool of floats, which the launch changes as `change` does.
fn pooled(source: &str, entry: &str, arguments: Vec<Argument>, change: impl Fn(&mut [f32])) -> Import {
    let mut random = fastrand::Rng::with_seed(7);
    let before: Vec<f32> = (0..POOL).map(|_| 0.5 + random.f32()).collect();
    let mut after = before.clone();
    change(&mut after);
    let bytes = |values: &[f32]| Some(bytemuck::cast_slice::<_, u8>(values).to_vec().into());
    let memories = vec![Memory { size: 4 * POOL, before: bytes(&before), after: bytes(&after), ..Memory::default() }];
    let geometry = Geometry { outer: vec![1], inner: Some(vec![64]), ..Geometry::default() };
    let launch = Launch { entry: vec![entry.into()], geometry, arguments, memories, ..Launch::default() };
    let imported = import_launch(Language::CudaCpp, source, launch);
    assert!(imported.reproduces, "{}", imported.manifest);
    imported
}

/// Each buffer as `name type shape intent`.
fn buffers(imported: &Import) -> Vec<String> {
    let manifest: Table = imported.manifest.parse().unwrap();
    let describe = |(name, buffer): (&String, &toml::Value)| {
        format!("{name} {} {} {}", buffer["type"], buffer["shape"], buffer["intent"]).replace('"', "")
    };
    manifest["buffers"].as_table().unwrap().iter().map(describe).collect()
}

#[test]
fn a_pool_becomes_a_buffer_for_each_pointer_of_a_template() {
    let source = "namespace { template <class T> __global__ void add(T* y, const T* a, const T* b, long n) {
        if (threadIdx.x < n) y[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x]; } }";
    let mut arguments = [1000, 100, 150].map(|word| Argument::Pointer(at(word))).to_vec();
    arguments.push(Argument::value(&50i64.to_le_bytes()));
    let add = |pool: &mut [f32]| (0..50).for_each(|i| pool[1000 + i] = pool[100 + i] + pool[150 + i]);
    let imported = pooled(source, "_ZN12_GLOBAL__N_13addIfEEvPT_PKS1_S4_l", arguments, add);
    assert_eq!(buffers(&imported), ["y f32 50 out", "a f32 50 in", "b f32 50 in"]);
    assert!(imported.manifest.contains("entry = \"add<float>\"") && imported.manifest.contains("args = { n = 50 }"));
}

#[test]
fn pointers_that_reach_across_each_other_share_a_buffer() {
    let source = "__global__ void k(float* y, const float* even, const float* odd) {
        int i = threadIdx.x; y[i] = even[2 * i] - odd[2 * i] + even[-1]; }";
    let arguments = [1000, 129, 130].map(|word| Argument::Pointer(at(word))).to_vec();
    let change = |it: &mut [f32]| (0..64).for_each(|i| it[1000 + i] = it[129 + 2 * i] - it[130 + 2 * i] + it[128]);
    assert_eq!(buffers(&pooled(source, "k", arguments, change)), ["y f32 64 out", "even f32 129 in"]);
}

#[test]
fn an_end_pointer_stays_with_its_start() {
    let source =
        "__global__ void k(float* first, float* last) { if (threadIdx.x < last - first) first[threadIdx.x] *= 2; }";
    let arguments = [64, 104].map(|word| Argument::Pointer(at(word))).to_vec();
    let double = |pool: &mut [f32]| pool[64..104].iter_mut().for_each(|value| *value *= 2.0);
    assert_eq!(buffers(&pooled(source, "k", arguments, double)), ["first f32 40 inout"]);
}

#[test]
fn pointers_in_a_struct_get_the_kernels_type_and_a_number_that_looks_like_one_stays() {
    let source = "template <class T> struct Op { char* data[2]; T scale; double unused; };
        template <class T> __global__ void k(Op<T> op) { ((T*)op.data[0])[threadIdx.x] = op.scale * ((T*)op.data[1])[threadIdx.x]; }";
    let bytes = [&[0; 16][..], &1.25f32.to_le_bytes(), &[0; 12]].concat();
    let op = Argument::Value { bytes, element: None, pointers: vec![(0, at(512)), (8, at(0)), (16, at(2000))] };
    let scale = |pool: &mut [f32]| (0..64).for_each(|i| pool[512 + i] = 1.25 * pool[i]);
    let imported = pooled(source, "_Z1kIfEv2OpIT_E", vec![op], scale);
    assert_eq!(buffers(&imported), ["arg0 f32 64 out", "arg0_2 f32 64 in"]);
}

#[test]
fn a_trial_that_faults_or_hangs_only_shows_that_a_value_is_needed() {
    let source = "__global__ void k(float* y, const float* x) {
        if (x[0] == 0) __trap();
        while (((volatile float*)x)[1] == 0) {}
        y[threadIdx.x] = 1.5f; }";
    let arguments = [1000, 64].map(|word| Argument::Pointer(at(word))).to_vec();
    let imported = pooled(source, "k", arguments, |pool| pool[1000..1064].fill(1.5));
    assert_eq!(buffers(&imported), ["y f32 64 out", "x f32 2 in"]);
}

#[test]
fn a_flag_that_says_no_is_needed_too() {
    let source = "__global__ void k(float* y, const float* x) { if (x[threadIdx.x] > 9 || threadIdx.x < 3) y[threadIdx.x] = 1.5f; }";
    let arguments = [1000, 64].map(|word| Argument::Pointer(at(word))).to_vec();
    let imported = pooled(source, "k", arguments, |pool| pool[1000..1003].fill(1.5));
    assert_eq!(buffers(&imported), ["y f32 3 out", "x f32 64 in"]);
}
