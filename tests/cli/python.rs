//! References in Python: what functions get and return, when they run, and how they fail.

use crate::common::{Project, Ran, binary};
use crate::{doubling, project_with};

/// Each reference notes its calls in a file.
const PRELUDE: &str = "import os, pathlib, time\nimport numpy as np\nHERE = pathlib.Path(__file__).parent
def note():\n    with open(HERE.parent / 'calls', 'a') as file: file.write('x')\n";

fn with_reference(manifest: &str, code: &str) -> Project {
    let project = project_with(manifest);
    project.write("kernels/ref.py", format!("{PRELUDE}{code}")).write("calls", "");
    project
}

fn expecting(function: &str) -> String {
    doubling("4", &format!("expect = {{ python = 'ref.py:{function}' }}"))
}

/// A manifest whose kernel copies `x` to `y`, bytes for bytes.
fn copying(x: &str, y: &str, bytes: usize) -> String {
    format!(
        "[kernel]\nopencl = 'kernel void k(global void *x, global void *y, int bytes) {{ for (int i = 0; i < bytes; i++) ((global char *)y)[i] = ((global char *)x)[i]; }}'
        [buffers]\nx = {{ intent = 'in', {x} }}\ny = {{ intent = 'out', {y} }}
        [launch]\nentry = 'k'\nglobal = 1\nargs = {{ bytes = '{bytes} * len(x)' }}"
    )
}

#[test]
fn a_function_runs_again_exactly_when_something_that_it_read_has_changed() {
    let code = "import helper, tempfile
def twice(x):
    note()
    with tempfile.TemporaryDirectory() as folder:
        os.system(f'echo 1 > {folder}/made')
        open(f'{folder}/made').close()
    extra = float((HERE / 'data.txt').read_text()) + len(os.listdir(HERE / 'more')) + int(os.environ.get('EXTRA', 0))
    return helper.FACTOR * x + extra";
    let project = with_reference(&expecting("twice"), code);
    project.write("kernels/helper.py", "FACTOR = 2").write("kernels/data.txt", "0");
    std::fs::create_dir(project.path("kernels/more")).unwrap();
    let steps = [
        ("true", 0, 1),
        ("true", 0, 0),
        ("touch kernels/*.py; echo '// edited' >> kernels/k.cl; touch kernels/new.cl", 0, 0),
        (
            "python3 -m compileall -q kernels; cp -p kernels/helper.py old; printf 'FACTOR = 3' > kernels/helper.py; touch -r old kernels/helper.py",
            1,
            1,
        ),
        ("cp old kernels/helper.py", 0, 1),
        ("echo 1 > kernels/data.txt", 1, 1),
        ("echo 0 > kernels/data.txt", 0, 1),
        ("touch kernels/more/one", 1, 1),
        ("rm kernels/more/one; echo '# edited' >> kernels/ref.py", 0, 1),
        ("sed -i 's/\\[1, 2\\]/[1, 3]/' cases/a.toml", 0, 1),
        ("for file in ../cache/python/*; do printf damage >> $file; done", 0, 1),
    ];
    for (step, code, calls) in steps {
        Ran::of(project.write("calls", "").program("sh").args(["-ec", step])).exits(0);
        project.kerncase("run").exits(code);
        assert_eq!(project.read("calls").len(), calls, "{step}");
    }
    Ran::of(project.command("run").env("EXTRA", "1")).exits(1);
}

#[test]
fn a_function_reads_only_a_copy_of_a_dump() {
    let code = "import glob\ndef gold():\n    return np.load(*glob.glob(f'{HERE.parent}/gold/**/y.actual.npy', recursive=True))";
    let project = with_reference(&doubling("4", "expect = '2 * x[i]'"), code);
    project.kerncase("run --dump gold").exits(0);
    project.write("cases/a.toml", expecting("gold")).kerncase("run").exits(2).says("`--dump` would replace");
    project.write("kernels/other.py", "def twice(x):\n    return 2 * x");
    project.write("cases/b.toml", expecting("twice").replace("ref.py", "other.py"));
    project.kerncase("run -j 1").exits(2).says("1 passed");
    Ran::of(project.program("sh").args(["-ec", "mv gold old; mkdir gold; mv old gold"])).exits(0);
    project.kerncase("run --dump dump").exits(0);
    project.kerncase("run --dump gold/old").exits(1).says("moved or copied");
}

#[test]
fn the_environment_that_holds_kerncase_serves_if_it_has_numpy() {
    let project = with_reference(&expecting("twice"), "def twice(x):\n    return x * int(os.environ.get('FACTOR', 3))");
    project.write("env/bin/python3", "#!/bin/sh\nFACTOR=2 exec python3 \"$@\"");
    let install = "cp \"$0\" env/bin; chmod +x env/bin/python3";
    Ran::of(project.program("sh").args(["-ec", install]).arg(binary())).exits(0);
    let run = || Ran::of(project.program(project.path("env/bin/kerncase")).arg("run"));
    run().exits(1).says("mismatch");
    project.write("env/lib/python3.11/site-packages/numpy/__init__.py", "");
    run().exits(0);
    project.write("env/bin/python3", "#!/bin/sh\nexec python3 -S \"$@\"").write("cases/a.toml", expecting("other"));
    run().exits(1).says("-m pip install numpy");
}

#[test]
fn a_module_that_was_missing_is_noticed_when_it_comes() {
    let code = "try:\n    from settings import FACTOR\nexcept ImportError:\n    FACTOR = 2\ndef twice(x):\n    return FACTOR * x";
    for file in ["kernels/settings.py", "settings/__init__.py"] {
        let project = with_reference(&expecting("twice"), code);
        project.kerncase("run").exits(0);
        project.write(file, "FACTOR = 3").kerncase("run").exits(1).says("mismatch");
    }
}

#[test]
fn a_check_is_not_reused_once_a_result_has_another_shape() {
    let manifest = "[kernel]
        opencl = 'kernel void k(global int *x, global int *y) { int i = get_global_id(0), next = x[i + 1]; y[i] = 1; }'
        [buffers]
        x = { type = 'i32', shape = 4, intent = 'in', init = 1 }
        y = { type = 'i32', intent = 'out', expect = { python = 'ref.py:ones' } }
        [launch]\nentry = 'k'\nglobal = 'len(y)'\nlocal = 1";
    let project = with_reference(manifest, "def ones():\n    return [1] * 3");
    project.kerncase("run").exits(0);
    project.edit("kernels/ref.py", "* 3", "* 4").kerncase("run").exits(1).says("out-of-bounds");
}

/// Its kernel doubles what the function `numbers` returns, and has snapshots.
fn with_python_input(code: &str) -> Project {
    let manifest = "[matrix]\nn = [4, 8]\n[kernel]\nsource = 'k.cl'
        [buffers]\nx = { type = 'i32', shape = 'n', intent = 'inout', init = { python = 'ref.py:numbers' } }
        [launch]\nentry = 'k'\nglobal = 'n'";
    let project = with_reference(manifest, code);
    project.write("kernels/k.cl", "kernel void k(global int *x) { x[get_global_id(0)] *= 2; }");
    project
}

#[test]
fn an_input_does_not_depend_on_the_cases_before_it() {
    let project = with_python_input(
        "import random\nrng, old, plain = np.random.default_rng(1), np.random.RandomState(), random.Random()
def numbers(n, _own=np.random.default_rng(0)):
    import late
    assert rng.random() != late.rng.random()
    return rng.integers(1, 999, n) + _own.integers(999) + old.randint(999) + plain.randrange(999) + late.rng.integers(999)",
    );
    project.write("kernels/late.py", "import numpy\nrng = numpy.random.default_rng()").kerncase("run -j 1").exits(1);
    project.kerncase("accept").exits(0);
    Ran::of(project.command("run -k n=8").env("KERNCASE_CACHE_DIR", project.path("empty"))).exits(0);
}

#[test]
fn results_of_files_that_have_since_been_saved_never_become_snapshots() {
    let project = with_python_input("import helper\ndef numbers(n):\n    return np.arange(n) + helper.FIRST");
    project.write("kernels/helper.py", "FIRST = 1").kerncase("run").exits(1);
    project.write("kernels/helper.py", "FIRST = 2").kerncase("accept").exits(2).says("helper.py has changed");

    let project = with_python_input("def numbers(n):\n    return np.arange(n) + len(os.listdir('data'))");
    project.write("kernels/data/one", "").kerncase("run").exits(1);
    project.write("kernels/data/two", "").kerncase("accept").exits(2).says("data has changed");

    // A file that the function writes for itself is no input.
    let scratch = "def numbers(n):\n    os.system(f'seq {n} > made')\n    return np.loadtxt('made', dtype='i4')";
    let project = with_python_input(scratch);
    project.kerncase("run -j 1").exits(1);
    project.kerncase("accept").exits(0);
    project.kerncase("run -j 1").exits(0);

    // The second case saves the kernel, which the run has read for the first.
    let saves = "def numbers(n):\n    if n == 8: os.system('echo >> $SAVED')\n    return np.arange(n) + 1";
    let project = with_python_input(saves);
    Ran::of(project.command("run -j 1").env("SAVED", "k.cl")).exits(1).says("saved during the run");
    assert_eq!(project.files("snapshots"), ["a/[n=4]@x.snap.new"]);
}

#[test]
fn a_result_follows_a_file_however_it_is_reached() {
    let ways = [
        ("open('linked/../v').read()", "store/v"),
        ("open('late').read() if os.path.exists('late') else 2", "kernels/late"),
        ("os.popen('cat ../store/v').read()", "store/v"),
        ("subprocess.check_output(['cat', 'v'], cwd='../store')", "store/v"),
        ("(os.path.exists('own') or (HERE / 'own').write_text('2')) and open('own').read()", "kernels/own"),
        ("__import__('helper').V", "kernels/helper.py"),
    ];
    for (factor, file) in ways {
        let code = format!("import subprocess\ndef twice(x): return int({factor}) * x");
        let project = with_reference(&expecting("twice"), &code);
        project.write("store/v", "2").write("store/set/empty", "").write("helper.py", "V = 2");
        std::os::unix::fs::symlink("../store/set", project.path("kernels/linked")).unwrap();
        project.kerncase("run").exits(0);
        project
            .write(file, if file.ends_with(".py") { "V = 3" } else { "3" })
            .kerncase("run")
            .exits(1)
            .says("mismatch");
    }
}

#[test]
fn python_starts_once_for_a_run_and_never_for_a_warm_one_or_a_listing() {
    let manifest = format!(
        "[matrix]\nn = {:?}\n{}",
        Vec::from_iter(1..=20),
        doubling("'n'", "expect = { python = 'ref.py:twice' }")
    );
    let project = with_reference(&manifest, "def twice(x): return 2 * x");
    project
        .write("logged", "#!/bin/sh\nprintf x >> calls\nexec python3 \"$@\"")
        .write("kerncase.toml", "python = './logged'");
    Ran::of(project.program("chmod").args(["+x", "logged"])).exits(0);
    for (command, starts) in [("list", 0), ("check", 0), ("check --build", 0), ("run -j 1", 1), ("run", 1)] {
        project.kerncase(command).exits(0);
        assert_eq!(project.read("calls").len(), starts, "{command}");
    }
    let results =
        Ran::of(project.command("run --format json").env("KERNCASE_PYTHON", "no-such-python")).exits(1).results();
    assert!(results[0]["reason"] == "error" && results[0]["message"].as_str().unwrap().contains("KERNCASE_PYTHON"));
}

#[test]
fn a_fault_of_a_function_costs_only_its_case() {
    let code = "def good(x):
    print('noise'); x *= 2; return x
def raises(x):
    print('clue'); return 1 / 0
def exits(x): raise SystemExit(0)
def crashes(x): os.abort()
def hangs(x): time.sleep(1000)
def short(x): return x[1:]
def whole(x): return x.astype(int)
def nothing(x): pass
def keyless(x): return {'z': x}
def misnamed(xs): return xs
def reads_output(y): return y";
    let rows = [
        ("absent", "invalid", "no function `absent`"),
        ("crashes", "invalid", "died of signal 6"),
        ("exits", "invalid", "SystemExit"),
        ("hangs", "fail", "waiting for a Python function"),
        ("keyless", "invalid", "a dict with no `y`"),
        ("misnamed", "invalid", "unknown parameter or buffer `xs`; did you mean `x`?"),
        ("nothing", "invalid", "it returned None"),
        ("raises", "invalid", "ref.py\", line 9, in raises"),
        ("raises", "invalid", "clue"),
        ("reads_output", "invalid", "`y`, which has no `init`"),
        ("short", "invalid", "its result has 3 values, but `y` has 4 values"),
        ("whole", "invalid", "it returned i64, but `y` holds f32"),
    ];
    let mut manifest = expecting("good");
    for (nth, (function, ..)) in rows.iter().enumerate() {
        let timeout = if *function == "hangs" { "timeout = '3s'" } else { "" };
        manifest += &format!(
            "\n[[case]]\nname = '{nth:02}'\n{timeout}\nbuffers.y.expect.python = 'ref.py:{function}'\n[[case]]\nname = '{nth:02}-good'"
        );
    }
    let ran = with_reference(&manifest, code).kerncase("run -j 1 --format json").exits(2);
    assert!(!ran.stdout.contains("noise"));
    for ((function, status, says), pair) in rows.into_iter().zip(ran.results().chunks(2)) {
        let message = pair[0]["message"].as_str().unwrap();
        assert!(pair[0]["status"] == status && message.contains(says), "{function}: {message}");
        assert_eq!(pair[1]["status"], "pass", "after {function}");
    }
}

#[test]
fn every_type_crosses_without_loss() {
    let types =
        [("bf16", 2), ("f8e4m3", 1), ("f8e5m2", 1), ("f16", 2), ("f64", 8), ("u64", 8), ("i8", 1), ("f32x2", 4)];
    let project = with_reference(&expecting("twice"), "def twice(x): return 2 * x\ndef same(x): return x");
    for (scalar, bytes) in types {
        let x = format!("type = '{scalar}', shape = [3, 100], init = {{ special = true }}");
        project.write(
            &format!("cases/{scalar}.toml"),
            copying(&x, &format!("type = '{scalar}', expect = {{ python = 'ref.py:same' }}"), bytes),
        );
    }
    project.kerncase("run").exits(0).says("9 passed");
}

#[test]
fn a_wider_result_is_an_unrounded_reference() {
    let y = "type = 'f32', expect = { python = 'ref.py:near' }, tolerance = { ulp = 1 }";
    let manifest = format!("params = {{ ulps = 0.9 }}\n{}", copying("type = 'f32', init = [1.5]", y, 4));
    let project = with_reference(&manifest, "def near(x, ulps): return x.astype('f8') + ulps * 2.0**-23");
    assert!(!project.kerncase("run").exits(0).stdout.contains("nothing reads"));
    project.kerncase("run --set ulps=1.2").exits(1).says("1.20 ulp");
}

#[test]
fn results_give_shapes_on_which_the_rest_depends() {
    let manifest = "params = { n = 50, kept = 'len(values)', spare = 1, flag = true, word = 'max' }
        [kernel]
        opencl = 'kernel void k(global const int *values, global const int *places, global int *y, global int *copy, int kept) { int i = get_global_id(0); y[i] = values[i] + places[i] + kept; copy[i] = i; }'
        [host]
        ramp = { type = 'i32', shape = 'n', init = '3 * i' }
        shifted = { type = 'i32', shape = 'len(values)', init = 'values[i] + 1' }
        [buffers]
        y = { type = 'i32', intent = 'out', expect = { python = 'ref.py:total' } }
        copy = { type = 'i32', shape = 'kept', intent = 'out' }
        values = { type = 'i32', intent = 'in', init = { python = 'ref.py:evens' } }
        places = { type = 'i32', intent = 'in', init = { python = 'ref.py:evens' } }
        [launch]
        entry = 'k'
        global = 'len(y)'";
    let code = "def evens(ramp, flag, word, unused=None):
    note()
    assert flag is True and word == 'max'
    return {'values': ramp[ramp % 2 == 0], 'places': np.flatnonzero(ramp % 2 == 0)}
def total(shifted, places, kept):
    assert kept == 25
    return shifted - 1 + places + kept";
    let project = with_reference(manifest, code);
    project.kerncase("check --build").exits(0);
    assert_eq!(project.kerncase("run --format json").results()[0]["reason"], "snapshot-new");
    project.kerncase("accept").exits(0);
    project.kerncase("prune").exits(0);
    let passed = project.kerncase("run --format json").exits(0).results();
    assert_eq!(passed[0]["warnings"], serde_json::json!(["nothing reads the parameter `spare`"]));
    assert_eq!(project.read("calls"), "x");
    project
        .edit("kernels/ref.py", "def evens(", "def evens(shifted, ")
        .kerncase("run")
        .exits(2)
        .says("give one a `shape`");
}

#[test]
fn generators_are_seeded_and_two_inputs_differ() {
    let manifest = "[kernel]\nopencl = 'kernel void k(global const float *a, global const float *b, global float *y) { y[get_global_id(0)] = a[get_global_id(0)] - b[get_global_id(0)]; }'
        [buffers]
        a = { type = 'f32', intent = 'in', init = { python = 'ref.py:noise' } }
        b = { type = 'f32', intent = 'in', init = { python = 'ref.py:noise' } }
        y = { type = 'f32', shape = 3, intent = 'out' }
        [launch]\nentry = 'k'\nglobal = 3
        [[case]]\nname = 'stable'
        [[case]]\nname = 'distinct'\nbuffers.y.assert = 'after.y[i] != 0'";
    let code =
        "import random\ndef noise(): return [random.random(), np.random.rand(), np.random.default_rng().random()]";
    let project = with_reference(manifest, code);
    project.kerncase("run").exits(1).says("1 passed");
    project.kerncase("accept").exits(0);
    std::fs::remove_dir_all(project.root.with_file_name("cache").join("python")).unwrap();
    project.kerncase("run").exits(0).says("2 passed");
}

#[test]
fn two_folders_each_have_their_own_helper() {
    let project = with_reference(&expecting("twice"), "import helper\ndef twice(x): return helper.FACTOR * x");
    project.write("kernels/helper.py", "FACTOR = 2");
    for (folder, factor) in [("half", 1), ("whole", 2)] {
        project.write(&format!("cases/{folder}/a.toml"), expecting("twice"));
        project.write(&format!("cases/{folder}/helper.py"), format!("FACTOR = {factor}"));
        project.write(
            &format!("cases/{folder}/ref.py"),
            format!("def twice(x):\n    import helper\n    return {} * helper.FACTOR * x", 2 / factor),
        );
    }
    project.kerncase("run -j 1").exits(0).says("3 passed");
}

#[test]
fn a_struct_goes_as_a_dict_of_its_fields() {
    let manifest = "[kernel]\nopencl = 'typedef struct { float at; int steps; } P; kernel void k(global P *p) { p[get_global_id(0)].at += p[get_global_id(0)].steps; }'
        [buffers.p]\nintent = 'inout'\ninit = { python = 'ref.py:start' }\nexpect = { python = 'ref.py:end' }
        fields = { at = { type = 'f32' }, steps = { type = 'i32' } }
        [launch]\nentry = 'k'\nglobal = 'len(p.at)'";
    let code = "def start(): return np.array([(0.5, 1), (1.5, 7)], dtype=[('at', 'f4'), ('steps', 'i4')])
def end(p): return {'p': {**p, 'at': p['at'] + p['steps']}}";
    with_reference(manifest, code).kerncase("run").exits(0).says("1 passed");
}

#[test]
fn a_stage_that_cannot_fit_is_refused_with_its_size() {
    let stage = "[host]\nscores = { shape = ['1 << 18', '1 << 18'], init = 'sum(k, 4, x[k])' }\n";
    let project = project_with(&format!("{stage}{}", doubling("4", "expect = 'scores[i]'")));
    for command in ["check", "run"] {
        project.kerncase(command).exits(2).says("`scores` would take 512.0 GiB").says("python");
    }
}
