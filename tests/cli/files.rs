//! Headers, data files, and manifests as people really save them.

use crate::common::{Project, Ran};
use crate::{DOUBLE, EXPECT_DOUBLE, doubling, project_with};
use std::fs;

pub fn a_header_edit_is_never_missed(extension: &str, source: &str) {
    let manifest = doubling("4", EXPECT_DOUBLE).replace("k.cl", &format!("sub dir/k.{extension}"));
    for include in ["#include \"near.h\"", "#define NAME \"near.h\"\n#include NAME"] {
        let project = project_with(&manifest);
        project.write(
            &format!("kernels/sub dir/k.{extension}"),
            format!("{include}\n{}", source.replace("2 *", "FACTOR *")),
        );
        project.write("kernels/sub dir/near.h", "#include <far.h>\n").write("kernels/far.h", "#define FACTOR 2\n");
        // By the third run the program comes from the cache's binary.
        (0..3).for_each(|_| drop(project.kerncase("run").exits(0)));
        let stamp = project.path("kernels/far.h").metadata().unwrap().modified().unwrap();
        project.edit("kernels/far.h", "2", "3");
        fs::File::options().write(true).open(project.path("kernels/far.h")).unwrap().set_modified(stamp).unwrap();
        project.kerncase("run").exits(1).says("mismatch");
        project.write("kernels/sub dir/far.h", "#define FACTOR 2\n").kerncase("run").exits(0);
        project.write("kernels/sub dir/near.h", "\nnonsense;;(\n").kerncase("run").exits(1).says("sub dir/near.h");
    }
}

#[test]
fn headers_are_found_and_an_edit_is_never_missed() {
    a_header_edit_is_never_missed("cl", DOUBLE);
}

#[test]
fn a_header_is_followed_through_a_link_and_from_the_current_folder() {
    for (include, header) in [("link.h", "kernels/value.h"), ("lib/value.h", "lib/value.h")] {
        let project = project_with(&doubling("4", EXPECT_DOUBLE));
        project.write("kernels/k.cl", format!("#include \"{include}\"\n{}", DOUBLE.replace("2 *", "FACTOR *")));
        project.write("elsewhere/real.h", "#include \"value.h\"\n").write(header, "#define FACTOR 2\n");
        std::os::unix::fs::symlink("../elsewhere/real.h", project.path("kernels/link.h")).unwrap();
        (0..3).for_each(|_| drop(project.kerncase("run").exits(0)));
        project.edit(header, "2", "3").kerncase("run").exits(1).says("mismatch");
    }
}

#[test]
fn a_damaged_cache_only_costs_time() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    (0..2).for_each(|_| drop(project.kerncase("run").exits(0)));
    let [entry] = &project.files("../cache/programs")[..] else { panic!("one program is cached") };
    let bytes = fs::read(project.path(&format!("../cache/programs/{entry}"))).unwrap();
    assert!(bytes.len() > 2000, "the second run saves the binary");
    project.write(&format!("../cache/programs/{entry}"), &bytes[..bytes.len() / 2]).kerncase("run").exits(0);
    Ran::of(project.command("run").env("KERNCASE_CACHE_DIR", project.path("kernels/k.cl"))).exits(0);
}

#[test]
fn files_from_windows_give_the_same_results() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let project = project_with(&windows(&doubling("4", EXPECT_DOUBLE).replace("f32", "F32")));
    project.write("kerncase.toml", windows("timeout = '1m'\n")).write("kernels/two.h", windows("#define TWO \\\n2\n"));
    project.write("kernels/k.cl", windows(&format!("#include \"two.h\"\n{}", DOUBLE.replace("2 *", "TWO *"))));
    project.kerncase("run").exits(0);
    project
        .edit("cases/a.toml", "global", "glboal")
        .kerncase("run")
        .exits(2)
        .says("cases/a.toml:18:1")
        .says("did you mean `global`");
    project.write("cases/a.toml", [0xff, 0xfe, b'a', 0]).kerncase("run").exits(2).says("UTF-8");
}

#[test]
fn the_projects_defaults_apply() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    project
        .write("vendor/lib.h", "#define FACTOR BASE\n")
        .write("kernels/k.cl", format!("#include <lib.h>\n{}", DOUBLE.replace("2 *", "FACTOR *")));
    project
        .write("kerncase.toml", "include = ['vendor']\noptions = { opencl = ['-DBASE=2'] }\n")
        .kerncase("run")
        .exits(0);
    project.write("kerncase.toml", "device = 'no such thing'\n").kerncase("run").exits(3).says("no such thing");
    project.write("kerncase.toml", "timout = '1s'\n").kerncase("run").exits(2).says("did you mean `timeout`");
}

fn python(project: &Project, script: &str) {
    Ran::of(project.program("python3").args(["-c", &format!("import numpy as np\n{script}")])).exits(0);
}

#[test]
fn npy_files_are_read_in_every_order_and_width() {
    let manifest = doubling("[2, 3, 2]", "expect = '2 * i'").replace("{ random = [1, 2] }", "{ file = '{name}.npy' }");
    let names = "name = ['c', 'fortran', 'big', 'big-fortran', 'f64', 'f16', 'complex', 'complex-fortran']";
    let project = project_with(&format!("[matrix]\n{names}\n{manifest}"));
    python(&project, "a = np.arange(12, dtype='<f4').reshape(2, 3, 2)
z = (a[..., 0] + 1j * a[..., 1]).astype('>c8')
F = np.asfortranarray
for name, it in {'c': a, 'fortran': F(a), 'big': a.astype('>f4'), 'big-fortran': F(a.astype('>f4')), 'f64': a.astype('f8'),
                 'f16': a.astype('f2'), 'complex': z, 'complex-fortran': F(z), 'bits': a.view('u4'), 'turned': a.reshape(3, 2, 2)}.items():
    np.save(f'cases/{name}.npy', it)");
    project.kerncase("run").exits(0).says("8 passed");
    project.kerncase("run --set name=bits").exits(2).says("`bits = true`");
    project.kerncase("run --set name=turned").exits(2).says("has the shape [3, 2, 2]");
    let whole = fs::read(project.path("cases/c.npy")).unwrap();
    project.write("cases/c.npy", &whole[..whole.len() - 1]).kerncase("check").exits(2).says("c.npy: it has 175 bytes");
    project.edit("cases/a.toml", ".npy'", ".npy', bits = true").kerncase("run --set name=bits").exits(0);
}

#[test]
fn raw_bytes_from_numpy_are_only_the_types_that_it_lacks() {
    let rows = [
        ("<V2", "bf16", 0),
        ("<V2", "f16", 2),
        ("<V2", "i16", 2),
        ("<V1", "f8e4m3", 0),
        ("<V1", "u8", 2),
        ("<f1", "f8e5m2", 0),
        ("<f1", "f8e4m3", 2),
    ];
    for (descr, scalar, code) in rows {
        let host = format!("[host]\nh = {{ type = '{scalar}', init = {{ file = 'h.npy' }} }}\n");
        let project = project_with(&(host + &doubling("1", "expect = 'h[0]'")));
        python(
            &project,
            &format!(
                "with open('cases/h.npy', 'wb') as file:
    np.lib.format.write_array_header_1_0(file, {{'descr': '{descr}', 'fortran_order': False, 'shape': (1,)}})
    file.write(bytes({}))",
                &descr[2..]
            ),
        );
        project.kerncase("check").exits(code);
        project.edit("cases/a.toml", ".npy'", ".npy', bits = true").kerncase("check").exits(0);
    }
}

#[test]
fn a_wider_file_is_an_unrounded_reference_and_raw_bytes_may_be_compressed() {
    let manifest = doubling("1", "expect = { file = 'want.npy' }\ntolerance = { ulp = 1 }");
    let project = project_with(&manifest.replace("{ random = [1, 2] }", "{ file = 'x.bin.zst' }"));
    project.write("kernels/x.bin.zst", zstd::encode_all(&0.75f32.to_le_bytes()[..], 3).unwrap());
    python(&project, "np.save('cases/want.npy', [1.5 + 0.9 * 2.0**-23])");
    project.kerncase("run").exits(0);
    python(&project, "np.save('cases/want.npy', [1.5 + 1.2 * 2.0**-23])");
    project.kerncase("run").exits(1).says("1.20 ulp");
    project
        .write("kernels/x.bin.zst", zstd::encode_all(&[0; 8][..], 3).unwrap())
        .kerncase("run")
        .exits(2)
        .says("unpacks to more");
}

#[test]
fn numpy_loads_dumps_and_large_snapshots() {
    let project = project_with(&doubling("[600, 1000]", ""));
    project.kerncase("run --dump dump").exits(1);
    let packed = fs::read(project.path("snapshots/a/y.snap.new.npy.zst")).unwrap();
    project.write("y.npy", zstd::decode_all(&packed[..]).unwrap());
    python(
        &project,
        "import glob
x, y = (np.load(*glob.glob(f'dump/a/*/{name}.npy')) for name in ('x.input', 'y.actual'))
assert y.shape == (600, 1000) and y.dtype == 'f4' and x.min() >= 1
assert (y == 2 * x).all() and (y == np.load('y.npy')).all()",
    );
}
