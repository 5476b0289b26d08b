//! OpenCL's side of a launch on the engine, for the checker. The engine is no OpenCL device of its own.

use super::stage::{Stage, Staged, lay_out, sampler_of};
use crate::backend::Device;
use crate::backend::cuda_calls::{Handles, bytes_of, three_axes};
use crate::compile::clang::Target;
use crate::manifest::case::{Arg, Launch};
use crate::outcome::Stop;
use crate::ptx::{self, ChannelOrder, WorkItems};

/// The most work-items in a group whose size the manifest leaves open. Drivers for GPUs choose about this many.
const CHOSEN_GROUP: usize = 256;

/// What clang must know of the real device to compile the same branches as its driver.
pub fn target(device: &Device) -> Target<'_> {
    let version = device.driver.rsplit("OpenCL ").next().and_then(|rest| rest.get(..3)?.replace('.', "").parse().ok());
    // The standard's default is the last version 1 that the device has. PoCL takes its newest.
    let takes_c3 =
        device.platform == crate::backend::opencl::POCL && device.features.iter().any(|it| it == "opencl_c_3.0");
    let default_c = if takes_c3 { 30 } else { device.opencl_c.clamp(10, 12) };
    Target { features: &device.features, opencl: version.unwrap_or(device.opencl_c), default_c }
}

/// The largest group that divides the launch, x first.
fn choose_group(global: &[usize]) -> Vec<usize> {
    let mut room = CHOSEN_GROUP;
    let along = |(&size, most): (&usize, u32)| {
        let group = (1..=room.min(most as usize)).rfind(|group| size % group == 0).unwrap_or(1);
        room /= group;
        group
    };
    global.iter().zip(ptx::limits::BLOCK).map(along).collect()
}

impl Stage {
    /// The launch was checked against the real device. What the engine cannot do is a [`Stop::Skip`].
    pub fn prepare_opencl(&mut self, kernel: &ptx::Kernel, launch: &Launch) -> Result<Staged, Stop> {
        let (global, offset) = (&launch.global, launch.offset.as_deref().unwrap_or_default());
        if global.iter().chain(offset).any(|&size| u32::try_from(size).is_err()) {
            return Err(Stop::Skip("the PTX engine counts work-items in 32 bits".into()));
        } else if launch.args.len() != kernel.entry.parameters.len() {
            return Err(Stop::Skip(format!("under clang `{}` has other parameters", launch.entry)));
        }
        let mut shared_arguments = Vec::new();
        let parameters = lay_out(kernel, &launch.args, |arg| {
            let handle = match arg {
                Arg::Local(bytes) => {
                    shared_arguments.push(*bytes);
                    kernel.shared_argument_address(shared_arguments.len() - 1)
                }
                Arg::Image(buffer) => {
                    let unknown = || Stop::Skip("the PTX engine lacks the image's channel order".into());
                    let order = self.channel_order(*buffer).and_then(ChannelOrder::new).ok_or_else(unknown)?;
                    ptx::image_argument(self.surface(*buffer)?, order)
                }
                Arg::Sampler(sampling) => ptx::sampler_argument(sampler_of(sampling)),
                _ => return bytes_of(arg, self),
            };
            Ok(handle.to_le_bytes().to_vec())
        })?;
        let local = launch.local.clone().unwrap_or_else(|| choose_group(global));
        let work_items = WorkItems {
            dimensions: global.len() as u32,
            offset: [0, 1, 2].map(|axis| offset.get(axis).map_or(0, |&first| first as u32)),
            size: three_axes(global.iter().copied()),
        };
        Ok(Staged {
            grid: three_axes(global.iter().zip(&local).map(|(all, one)| all.div_ceil(*one))),
            block: three_axes(local),
            parameters,
            dynamic_shared: 0,
            cooperative: false,
            shared_arguments,
            work_items: Some(work_items),
        })
    }
}

/// A finding is only as good as the values that led to it, so the engine must pass the cases that PoCL passes.
#[cfg(test)]
mod tests {
    use super::super::Engine;
    use super::*;
    use crate::backend::{self, Allocation, Backend, Driver, Entry, Fill, Visit};
    use crate::compile::{Unit, clang::Build};
    use crate::data::Api;
    use crate::execute::{Options, execute};
    use crate::manifest::project::Project;
    use crate::manifest::{Case, Document, ManifestFile};
    use crate::outcome::{Outcome, Status};
    use std::ops::Range;
    use std::path::{Path, PathBuf};
    use std::rc::Rc;

    /// Runs on the engine, with the signatures that the real driver gives.
    struct Simulated {
        device: Device,
        real: Box<dyn Backend>,
        engine: Engine,
        module: Option<ptx::Module>,
    }

    impl Backend for Simulated {
        fn build(&mut self, case: &Case, run: u64) -> Result<(), Stop> {
            self.real.build(case, run)?;
            let unit = Unit::read(&case.kernel, run)?;
            let ptx = Build::plan(&case.kernel, &unit, &target(&self.device), run).and_then(|build| build.ptx());
            self.module = Some(ptx::Module::parse(&ptx.map_err(|why| Stop::Error(why.to_string()))?)?);
            Ok(())
        }

        fn entry(&mut self, name: &str) -> Result<Rc<Entry>, Stop> {
            self.real.entry(name)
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
                    let ended = kernel.launch(&mut stage.memory, &staged.launch(), ptx::Options::default());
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

    /// Returns how many cases passed on the engine.
    fn hold_to_pocl(paths: impl Iterator<Item = PathBuf>) -> usize {
        let devices = backend::devices(Driver::OpenCl).ok().unwrap_or_default();
        let device =
            devices.into_iter().find(|device| device.platform == backend::opencl::POCL).expect("PoCL is installed");
        let (real, engine) = (backend::open(&device).ok().unwrap(), Engine::new(&device));
        let mut simulated = Simulated { device: device.clone(), real, engine, module: None };
        let (mut passed, mut wrong) = (0, Vec::new());
        for document in paths.map(|path| document(&path)) {
            for index in (0..document.count()).filter(|&index| document.apis(index).contains(&Api::OpenCl)) {
                let case = || document.resolve(index, Api::OpenCl, Some(device.sizes)).ok().unwrap();
                if device.lacks(&case().requires).is_some() || !case().kernel.language.is_source() {
                    continue;
                }
                let run = |backend: &mut dyn Backend| execute(case(), backend, &device, &Options::default(), &|_| ());
                let Outcome { status, message, .. } = run(&mut simulated);
                passed += usize::from(status == Status::Pass);
                if status != Status::Pass && run(simulated.real.as_mut()).status == Status::Pass {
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
        assert!(hold_to_pocl(in_checkout("cases")) > 20);
    }

    #[test]
    fn the_passing_verdicts_pass() {
        let wants_pass = |path: &PathBuf| std::fs::read_to_string(path).unwrap().starts_with("# want: pass");
        assert!(hold_to_pocl(in_checkout("tests/verdicts/opencl").filter(wants_pass)) > 40);
    }

    #[test]
    #[ignore = "needs KERNCASE_TEST_CASES to list manifests or their folders, such as an import of piglit"]
    fn other_cases_pass() {
        let listed = std::env::var_os("KERNCASE_TEST_CASES").unwrap();
        let passed = hold_to_pocl(std::env::split_paths(&listed).flat_map(|path| manifests(&path)));
        println!("{passed} cases pass");
        assert!(passed > 0);
    }
}
