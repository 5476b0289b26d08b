//! A finding is only as good as the values that led to it, so the engine must agree with PoCL.

use super::super::Engine;
use super::*;
use crate::backend::{self, Allocation, Backend, Driver, Entry, Fill, Visit};
use crate::compile::{Unit, clang::Build};
use crate::data::{Api, shape};
use crate::execute::{Options, execute};
use crate::manifest::project::Project;
use crate::manifest::{Case, Document, ManifestFile};
use crate::outcome::{Outcome, Status};
use crate::ptx::{Event, Observer, Order, Step};
use crate::snapshot::Update;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

/// Notes the events that only OpenCL's built-in functions make, without repeats.
#[derive(Default)]
struct Diary(Vec<String>);

impl Observer for Diary {
    fn event(&mut self, _: &Step, event: &Event) {
        let entry = match event {
            Event::Barrier { barrier, .. } => format!("barrier {barrier}"),
            Event::Fence { order, scope } => format!("fence {order:?} {scope:?}"),
            Event::Access { access, .. } if access.order != Order::Weak => {
                format!("{:?} {:?}", access.order, access.scope)
            }
            Event::AsyncWait { pending } => format!("wait {pending}"),
            Event::IndexOutside { index, array, .. } => format!("{index} of {array}"),
            Event::Texel { texel, address: None, defined: false, .. } => format!("texel {texel:?}"),
            _ => return,
        };
        if self.0.last() != Some(&entry) {
            self.0.push(entry);
        }
    }
}

/// Runs on the engine, with the signatures that the real driver gives, if there is one.
struct Simulated {
    device: Device,
    real: Option<Box<dyn Backend>>,
    diary: Option<Diary>,
    engine: Engine,
    module: Option<ptx::Module>,
}

impl Backend for Simulated {
    fn build(&mut self, case: &Case, run: u64) -> Result<(), Stop> {
        self.real.as_mut().map_or(Ok(()), |real| real.build(case, run))?;
        let unit = Unit::read(&case.kernel, run)?;
        let ptx = Build::plan(&case.kernel, &unit, &target(&self.device), run).and_then(|build| build.ptx());
        self.module = Some(ptx::Module::parse(&ptx.map_err(|why| Stop::Error(why.to_string()))?)?);
        Ok(())
    }

    fn entry(&mut self, name: &str) -> Result<Rc<Entry>, Stop> {
        let unknown = Entry { parameters: None, max_group: ptx::limits::THREADS, required_group: None, local_bytes: 0 };
        self.real.as_mut().map_or(Ok(unknown.into()), |real| real.entry(name))
    }

    fn allocate(&mut self, allocation: Allocation) -> Result<(), Stop> {
        self.engine.allocate(allocation)
    }

    fn window(&self) -> usize {
        self.engine.window()
    }

    fn write(&mut self, memory: usize, windows: &[Range<usize>], fill: Fill) -> Result<(), Stop> {
        self.engine.write(memory, windows, fill)
    }

    fn read(&mut self, memory: usize, windows: &[Range<usize>], visit: Visit) -> Result<(), Stop> {
        self.engine.read(memory, windows, visit)
    }

    fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<f64, Stop> {
        self.engine.copy(from, to, len)
    }

    fn run(&mut self, _: &[(String, Arg)], launches: &[Launch], _: bool) -> Result<f64, Stop> {
        let stage = &mut self.engine.stage;
        stage.memory.unload_modules();
        for launch in launches {
            let kernel = self.module.as_ref().unwrap().kernel(&launch.entry)?;
            let staged = stage.prepare_opencl(&kernel, launch)?;
            for _ in 0..launch.repeat {
                let observer = self.diary.as_mut().map(|diary| diary as &mut dyn Observer);
                let ended =
                    kernel.launch(&mut stage.memory, &staged.launch(), ptx::Options { observer, ..Default::default() });
                ended.map_err(|fault| Stop::Error(fault.to_string()))?;
            }
        }
        Ok(0.0)
    }

    fn release(&mut self) {
        self.engine.release();
    }
}

fn manifests(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(|it| it.unwrap().into_path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml"))
}

fn document(path: &Path) -> Document {
    let root = path.ancestors().find(|folder| folder.join("cases").is_dir()).unwrap();
    let name = path.strip_prefix(root.join("cases")).unwrap_or(path).with_extension("").display().to_string();
    let (text, project) = (ManifestFile::read_text(path).unwrap(), Project::load(root).unwrap());
    let file = ManifestFile { path: path.into(), shown: name.clone(), name, text, project, overrides: Vec::new() };
    Document::parse(file.into()).unwrap_or_else(|_| panic!("{} is invalid", path.display()))
}

/// PoCL crashes if two threads start it at once.
static POCL: LazyLock<Device> = LazyLock::new(|| {
    let devices = backend::devices(Driver::OpenCl).ok().unwrap_or_default();
    devices.into_iter().find(|device| device.platform == backend::opencl::POCL).expect("PoCL is installed")
});

/// The largest cases only repeat what the others show, and would take minutes.
fn is_worth_running(case: &Case) -> bool {
    let work_items: usize = case.launches.iter().map(|launch| shape::count(&launch.global) * launch.repeat).sum();
    let is_small = work_items <= 1 << 16 && case.device_bytes() <= 1 << 19;
    is_small && case.kernel.language.is_source() && POCL.lacks(&case.requires).is_none()
}

/// Returns how many cases passed on the engine. With `update`, PoCL runs each first and makes its snapshots.
fn hold_to_pocl(paths: impl Iterator<Item = PathBuf>, update: Update) -> usize {
    let device = POCL.clone();
    let (real, engine) = (backend::open(&device).ok(), Engine::new(&device));
    let mut simulated = Simulated { device: device.clone(), real, diary: None, engine, module: None };
    let (mut passed, mut wrong) = (0, Vec::new());
    for document in paths.map(|path| document(&path)) {
        for index in (0..document.count()).filter(|&index| document.apis(index).contains(&Api::OpenCl)) {
            let case = || document.resolve(index, Api::OpenCl, Some(device.sizes)).ok().unwrap();
            if !is_worth_running(&case()) {
                continue;
            }
            let run = |backend: &mut dyn Backend, update| {
                execute(case(), backend, &device, &Options { update, ..Options::default() }, &|_| ())
            };
            if update != Update::Nothing {
                let Outcome { status, message, .. } = run(simulated.real.as_deref_mut().unwrap(), update);
                assert_eq!(status, Status::Pass, "{} on PoCL: {message}", document.id(index));
            }
            let Outcome { status, message, .. } = run(&mut simulated, Update::Nothing);
            passed += usize::from(status == Status::Pass);
            if status != Status::Pass
                && run(simulated.real.as_deref_mut().unwrap(), Update::Nothing).status == Status::Pass
            {
                wrong.push(format!("{}: {message}", document.id(index)));
            }
        }
    }
    assert!(wrong.is_empty(), "{passed} cases pass, and these only on PoCL:\n{}", wrong.join("\n"));
    passed
}

fn in_checkout(folder: &str) -> impl Iterator<Item = PathBuf> {
    manifests(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))
}

#[test]
fn the_shipped_cases_pass() {
    let passed = hold_to_pocl(in_checkout("cases"), Update::Nothing);
    assert!(passed > 60, "{passed}");
}

#[test]
fn the_passing_verdicts_pass() {
    let wants_pass = |path: &PathBuf| std::fs::read_to_string(path).unwrap().starts_with("# want: pass");
    assert!(hold_to_pocl(in_checkout("tests/verdicts/opencl").filter(wants_pass), Update::Nothing) > 40);
}

#[test]
#[ignore = "needs KERNCASE_TEST_CASES to list manifests or their folders, such as an import of piglit"]
fn other_cases_pass() {
    let listed = std::env::var_os("KERNCASE_TEST_CASES").unwrap();
    let passed = hold_to_pocl(std::env::split_paths(&listed).flat_map(|path| manifests(&path)), Update::Nothing);
    println!("{passed} cases pass");
    assert!(passed > 0);
}

#[test]
fn built_in_functions_give_what_pocl_gives() {
    let project = tempfile::tempdir().unwrap();
    let cases = project.path().join("cases");
    std::fs::create_dir(&cases).unwrap();
    for path in in_checkout("tests/builtins") {
        std::fs::copy(&path, cases.join(path.file_name().unwrap())).unwrap();
    }
    assert!(hold_to_pocl(manifests(&cases), Update::AcceptAll) > 20);
}

/// Runs `body` in a kernel of OpenCL C 2.0, which PoCL lacks. `t` is the local id, `i` the linear global id, and `y`
/// holds 12 integers that start at 0 and must end as `expect`.
fn run_alone(body: &str, sizes: &str, expect: &str) -> (Outcome, Vec<String>) {
    let text = format!(
        "kernel.options = ['-cl-std=CL2.0']
        kernel.opencl = '''global int counter = 5; kernel void k(global int *y, read_only image2d_t image) {{
            int t = get_local_id(0), i = get_global_linear_id(); {body} }}'''
        buffers.y = {{ type = 'i32', shape = 12, intent = 'inout', init = 0, expect = {expect} }}
        images.image = {{ type = 'i32', shape = [2, 2], intent = 'in', init = 1 }}
        launch = {{ entry = 'k', args = ['y', 'image'], {sizes} }}"
    );
    let mut device = Device { uneven_groups: true, opencl_c: 20, ..POCL.clone() };
    device.features.push("cl_khr_subgroups".into());
    let document = Document::parse(ManifestFile::for_tests(text).into()).unwrap();
    let case = document.resolve(0, Api::OpenCl, None).unwrap();
    let (diary, engine) = (Some(Diary::default()), Engine::new(&device));
    let mut simulated = Simulated { device: device.clone(), real: None, diary, engine, module: None };
    (execute(case, &mut simulated, &device, &Options::default(), &|_| ()), simulated.diary.unwrap().0)
}

#[test]
fn what_pocl_lacks_gives_what_the_standard_says() {
    let (uneven, square) = ("global = 12, local = 5", "global = [4, 3], local = [3, 2], offset = [7, 9]");
    for (body, sizes, expect) in [
        ("y[i] = get_local_size(0) * 10 + get_enqueued_local_size(0);", uneven, "'i < 10 ? 55 : 25'"),
        ("y[i] = get_local_linear_id();", square, "[0, 1, 2, 0, 3, 4, 5, 1, 0, 1, 2, 0]"),
        (
            "y[i] = get_global_id(0) * 100 + get_global_id(1) + get_global_id(t + 3);",
            square,
            "'709 + i % 4 * 100 + i // 4'",
        ),
        ("y[i] = work_group_reduce_add(i);", uneven, "'i < 5 ? 10 : i < 10 ? 35 : 21'"),
        ("y[i] = work_group_scan_exclusive_add(2);", uneven, "'i % 5 * 2'"),
        ("y[i] = work_group_scan_inclusive_min(-0.5f * i) * 2;", uneven, "'-i'"),
        ("y[i] = work_group_scan_exclusive_max(t) == INT_MIN;", uneven, "'i % 5 == 0'"),
        ("y[i] = work_group_broadcast(i, 1);", uneven, "'i // 5 * 5 + 1'"),
        ("y[i] = work_group_any(i == 3) + 2 * work_group_all(i - 7);", uneven, "'i < 5 ? 3 : i < 10 ? 0 : 2'"),
        (
            "local int l; int *p = t ? &l : (int *)y; y[i] = !to_global(p) + 2 * !to_local(p);",
            uneven,
            "'i % 5 ? 1 : 2'",
        ),
        ("int4 c = read_imagei(image, (int2)0); y[i] = c.x * 1000 + c.y * 100 + c.z * 10 + c.w;", uneven, "1001"),
        ("y[i] = atomic_inc(&counter) >= 5;", uneven, "1"),
    ] {
        let (outcome, _) = run_alone(body, sizes, expect);
        assert_eq!(outcome.status, Status::Pass, "{body}: {}", outcome.message);
    }
}

#[test]
fn an_observer_learns_what_the_checker_needs() {
    let copy =
        "local int l[8]; event_t a = async_work_group_copy(l, y, 2, 0), b = async_work_group_copy(l + 2, y, 2, 0);";
    for (body, expected) in [
        ("barrier(CLK_LOCAL_MEM_FENCE); barrier(CLK_GLOBAL_MEM_FENCE);", "barrier 1, barrier 2"),
        ("mem_fence(CLK_GLOBAL_MEM_FENCE); atomic_or(y, 0);", "fence Sequential Device, Relaxed Device"),
        (
            "atomic_store_explicit((atomic_int *)y, 0, memory_order_release, memory_scope_work_group); \
             atomic_load((atomic_int *)y); atomic_load_explicit((atomic_int *)y, memory_order_relaxed);",
            "Release Block, Acquire Device, Relaxed Device",
        ),
        (&format!("{copy} wait_group_events(1, &a);"), "barrier 0, wait 1, barrier 7"),
        (
            &format!("{copy} async_work_group_copy(l + 4, y, 2, a); wait_group_events(1, &a);"),
            "barrier 0, wait 0, barrier 7",
        ),
        (
            "struct { int a[3], b[9]; } s; s.a[t + 5] = 1; s.b[t - 1] = 1; s.a[4] = 1;",
            "5 of int[3], -1 of int[9], 4 of int[3]",
        ),
        ("int a[3], *p = a + (t + 9), *q = &a[t + 3], *r = a - 1;", ""),
        ("y[0] = read_imagei(image, (int2)(2, 1)).x * 0;", "texel [2, 1, 0]"),
    ] {
        let (outcome, diary) = run_alone(&format!("{body} y[1] = 1;"), "global = 1", "'i == 1'");
        assert_eq!(outcome.status, Status::Pass, "{body}: {}", outcome.message);
        assert_eq!(diary.join(", "), expected, "{body}");
    }
}

#[test]
fn what_cannot_run_is_named() {
    let message = |body| run_alone(body, "global = 1", "1").0.message;
    assert!(message("y[0] = sub_group_reduce_add(t);").contains("lacks `sub_group_reduce_add`"));
    let refusal = message("y[0] = vendor_constant;");
    assert!(refusal.contains(":3:") && refusal.contains("undeclared identifier 'vendor_constant'"), "{refusal}");
}
