//! Decides on which devices each case runs.

use super::settle::{Observed, settle};
use super::{Plan, Planned, Runner, Settings, Unavailable, sanitize};
use crate::backend::{Device, engine};
use crate::data::Api;
use crate::outcome::{Failure, Outcome, Reason, Status};
use indexmap::IndexMap;

/// Cases that each run once, on any of some devices of one model.
pub struct Lane<'a> {
    pub devices: Vec<Device>,
    pub cases: Vec<&'a Planned>,
}

#[derive(Default)]
pub struct Assignment<'a> {
    pub(super) lanes: Vec<Lane<'a>>,
    /// The outcomes that need no worker: of cases that are invalid, skipped, or whose API is broken.
    pub settled: Vec<Outcome>,
    /// Why an API that a case needs is broken, if one is.
    pub broken: Option<String>,
    /// Why each API that some case went without has no device.
    absent: IndexMap<Api, String>,
}

impl Assignment<'_> {
    /// How many outcomes there will be.
    pub fn len(&self) -> usize {
        self.settled.len() + self.lanes.iter().map(|lane| lane.cases.len()).sum::<usize>()
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.lanes.iter().flat_map(|lane| &lane.devices)
    }

    /// The cases that will run, once for each device.
    pub fn running(&self) -> impl Iterator<Item = &Planned> {
        self.lanes.iter().flat_map(|lane| &lane.cases).copied()
    }

    /// The APIs that the case has a source for and no device. To name a device is to leave the other API out.
    pub(super) fn not_run(&self, case: &Planned, settings: &Settings) -> IndexMap<String, String> {
        if matches!(Wanted::of(case, settings), Wanted::Named(_)) {
            return IndexMap::new();
        }
        let absent = self.absent.iter().filter(|(api, _)| case.apis().any(|own| own == **api));
        absent.map(|(api, why)| (api.to_string(), why.clone())).collect()
    }
}

/// The devices that a case is to run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Wanted<'a> {
    /// One of each API, a GPU first.
    Best,
    All,
    /// The best of those that have this text in their names.
    Named(&'a str),
}

impl<'a> Wanted<'a> {
    fn of(case: &'a Planned, settings: &'a Settings) -> Self {
        match settings.device.as_deref().or(case.file.project.device.as_deref()) {
            None | Some("") => Self::Best,
            Some(text) if text.eq_ignore_ascii_case("all") => Self::All,
            Some(text) => Self::Named(text),
        }
    }

    fn accepts(self, device: &Device) -> bool {
        match self {
            Self::Best | Self::All => true,
            Self::Named(text) => device.matches(text),
        }
    }
}

/// The devices of each lane. With `spread` a lane has every device of its model, and otherwise just one.
fn choose(devices: &[Device], wanted: Wanted, spread: bool) -> Vec<Vec<Device>> {
    let accepted = devices.iter().filter(|device| wanted.accepts(device));
    let firsts: Vec<&Device> = if wanted == Wanted::All {
        // Beside a GPU, the engine runs only when it is asked for by name.
        accepted.filter(|device| (!spread || device.twin == 0) && (!device.is_engine() || devices.len() == 1)).collect()
    } else {
        // A device's whole label chooses it, although its twins' labels contain that label too.
        let rank = |device: &&Device| (wanted != Wanted::Named(&device.label()), !device.is_gpu);
        accepted.min_by_key(rank).into_iter().collect()
    };
    let lane = |first: &Device| {
        let shares = |other: &&Device| if spread { other.name == first.name } else { other.label() == first.label() };
        devices.iter().filter(shares).cloned().collect()
    };
    firsts.into_iter().map(lane).collect()
}

const NEEDS_GPU: &str = "timing and sanitizing need a GPU, and NVIDIA's driver (libcuda.so.1); cuda:cpu does neither";

type Chosen = Result<Vec<Vec<Device>>, Unavailable>;

impl Runner {
    fn real_lanes(&self, api: Api, wanted: Wanted, settings: &Settings) -> Chosen {
        let engine = (api == Api::Cuda).then(engine::device);
        // Then the driver is not even started, so a broken one is no obstacle.
        let is_engine_asked_for =
            |engine: &Device| settings.options.only_build || wanted == Wanted::Named(&engine.label());
        let mut devices = match engine.filter(is_engine_asked_for) {
            Some(engine) => vec![engine],
            None => self.devices(api).map_err(Unavailable::clone)?.to_vec(),
        };
        if settings.options.bench.is_some() || self.sanitized {
            devices.retain(|device| !device.is_engine());
            if devices.is_empty() {
                return Err(Unavailable::Absent(NEEDS_GPU.into()));
            }
        }
        for engine in devices.iter_mut().filter(|device| device.is_engine()) {
            engine.architecture = settings.architecture.unwrap_or(engine.architecture);
        }
        let wanted = if settings.options.only_build && api == Api::Cuda { Wanted::Best } else { wanted };
        let lanes = choose(&devices, wanted, settings.spread);
        if let (Wanted::Named(text), true) = (wanted, lanes.is_empty()) {
            let labels = devices.iter().map(Device::label).collect::<Vec<_>>().join(", ");
            return Err(Unavailable::Absent(format!("no {api} device matches `{text}`; there is {labels}")));
        }
        Ok(lanes)
    }

    fn lanes(&self, api: Api, wanted: Wanted, settings: &Settings) -> Chosen {
        let real = self.real_lanes(api, wanted, settings);
        match api {
            _ if !self.sanitized => real,
            // With no GPU there is nothing to sanitize, and that is the thing to say.
            Api::Cuda => real.and_then(|lanes| sanitize::check_installed(api).map(|()| lanes)),
            Api::OpenCl => Ok(vec![vec![self.simulator_for(real, wanted)?]]),
        }
    }

    /// Oclgrind stands in for the `real` device, with as much local memory. It also serves where there is none.
    fn simulator_for(&self, real: Chosen, wanted: Wanted) -> Result<Device, Unavailable> {
        let mut simulator = self.simulator.get_or_init(sanitize::simulator).clone()?;
        match real {
            Ok(lanes) => simulator.sizes.local_bytes = lanes[0][0].sizes.local_bytes,
            Err(why) if !wanted.accepts(&simulator) => return Err(why),
            Err(_) => {}
        }
        Ok(simulator)
    }

    pub fn assign<'a>(&self, plan: &'a Plan, settings: &Settings) -> Assignment<'a> {
        assign(plan, settings, &|api, wanted| self.lanes(api, wanted, settings))
    }
}

fn assign<'a>(plan: &'a Plan, settings: &Settings, lanes_of: &dyn Fn(Api, Wanted) -> Chosen) -> Assignment<'a> {
    let mut assignment = Assignment { settled: plan.invalid.clone(), ..Assignment::default() };
    let mut chosen = IndexMap::new();
    let mut lanes = IndexMap::new();
    for case in &plan.cases {
        let wanted = Wanted::of(case, settings);
        let mut unavailable = Vec::new();
        let mut unmet = Vec::new();
        for api in case.apis() {
            let of_api = chosen.entry((api, wanted)).or_insert_with(|| lanes_of(api, wanted));
            if let Err(why) = of_api {
                unavailable.push((api, why.clone()));
            }
            for devices in of_api.iter().flatten() {
                let first = &devices[0];
                if let Some(why) = first.lacks(&case.requires).or_else(|| case.build(api).obstacle_on(first, settings))
                {
                    unmet.push((first.label(), why));
                    continue;
                }
                let lane = lanes.entry((first.label(), first.sizes.local_bytes));
                lane.or_insert_with(|| Lane { devices: devices.clone(), cases: Vec::new() }).cases.push(case);
            }
        }
        assignment.note_unavailable(case, unavailable, settings);
        for (device, why) in unmet {
            let not_run = assignment.not_run(case, settings);
            let skip = Outcome { not_run, ..Outcome::new(Status::Skip, why) };
            assignment.settled.push(settle(case, Some(device), Observed::from(skip), settings));
        }
    }
    Assignment { lanes: lanes.into_values().collect(), ..assignment }
}

impl Assignment<'_> {
    /// A broken API fails the case. An absent one skips it, unless it has a device on another.
    fn note_unavailable(&mut self, case: &Planned, apis: Vec<(Api, Unavailable)>, settings: &Settings) {
        let is_named = matches!(Wanted::of(case, settings), Wanted::Named(_));
        let has_device = apis.len() < case.builds.len();
        if is_named && has_device {
            return;
        }
        let mut not_run = IndexMap::new();
        for (api, unavailable) in apis {
            match unavailable {
                Unavailable::Absent(why) => {
                    if !is_named {
                        self.absent.entry(api).or_insert_with(|| why.clone());
                    }
                    not_run.insert(api.to_string(), why);
                }
                Unavailable::Broken(why) => {
                    self.broken.get_or_insert_with(|| why.clone());
                    let error = Outcome::from(Failure::new(Reason::Error, why));
                    self.settled.push(settle(case, None, error.into(), settings));
                }
            }
        }
        if not_run.len() == case.builds.len() {
            let why = not_run.values().cloned().collect::<Vec<_>>().join("; ");
            let skip = Outcome { not_run, ..Outcome::new(Status::Skip, why) };
            self.settled.push(settle(case, None, skip.into(), settings));
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::runner::plan::tests::planned;

    pub fn device(api: Api, index: usize, name: &str, twin: usize, is_gpu: bool) -> Device {
        Device {
            api,
            reached_through: crate::backend::Driver::of(api),
            index,
            name: name.into(),
            twin,
            platform: "Maker".into(),
            driver: String::new(),
            is_gpu,
            sizes: crate::manifest::DeviceSizes { units: 1, max_group: 256, local_bytes: 1024 },
            max_local: [256; 3],
            max_groups: [256; 3],
            uneven_groups: false,
            memory: 1 << 30,
            max_allocation: 1 << 30,
            cache_bytes: 0,
            features: Vec::new(),
            architecture: 0,
            opencl_c: 12,
        }
    }

    #[test]
    fn devices_are_chosen_by_name_kind_and_model() {
        let models = [("Processor", 0, false), ("Big", 0, true), ("Big", 1, true), ("Big Ti", 0, true)];
        let devices: Vec<Device> =
            (0..).zip(models).map(|(index, (name, twin, gpu))| device(Api::OpenCl, index, name, twin, gpu)).collect();
        let rows: [(&str, Wanted, bool, &[&[usize]]); 8] = [
            ("a GPU goes first", Wanted::Best, false, &[&[1]]),
            ("twins share a lane", Wanted::Best, true, &[&[1, 2]]),
            ("each device has a lane", Wanted::All, false, &[&[0], &[1], &[2], &[3]]),
            ("each model has a lane", Wanted::All, true, &[&[0], &[1, 2], &[3]]),
            ("a name beats a GPU", Wanted::Named("process"), false, &[&[0]]),
            ("a label names one twin", Wanted::Named("opencl:Big #2"), false, &[&[2]]),
            ("the platform counts", Wanted::Named("maker"), false, &[&[1]]),
            ("nothing matches", Wanted::Named("small"), false, &[]),
        ];
        for (behaviour, wanted, spread, want) in rows {
            let indices = |lane: Vec<Device>| lane.iter().map(|device| device.index).collect::<Vec<_>>();
            let got: Vec<_> = choose(&devices, wanted, spread).into_iter().map(indices).collect();
            assert_eq!(got, want, "{behaviour}");
        }
    }

    #[test]
    fn an_absent_api_skips_and_a_broken_one_fails() {
        let (absent, broken) = (Unavailable::Absent("none".into()), Unavailable::Broken("died".into()));
        let (both, cuda) = ("[kernel]\nopencl = 'a'\ncuda = 'b'", "[kernel]\ncuda = 'b'");
        let needs_fp64 = format!("requires = 'fp64'\n{both}");
        // The manifest, the state of CUDA and `--device`; then what runs, what is settled, and whether CUDA is missed.
        let rows = [
            (both, &absent, None, 1, None, true),
            (both, &absent, Some("all"), 1, None, true),
            (both, &absent, Some("cpu"), 1, None, false),
            (both, &broken, None, 1, Some(Status::Fail), false),
            (both, &broken, Some("cpu"), 1, None, false),
            (cuda, &absent, None, 0, Some(Status::Skip), true),
            (cuda, &broken, Some("cpu"), 0, Some(Status::Fail), false),
            (&needs_fp64, &absent, None, 0, Some(Status::Skip), true),
        ];
        for (text, state, named, running, settled, is_missed) in rows {
            let plan = Plan { cases: vec![planned(&format!("{text}\nbuild = 'succeeds'"))], invalid: Vec::new() };
            let settings = Settings { device: named.map(str::to_owned), ..Settings::default() };
            let assignment = assign(&plan, &settings, &|api, _| match api {
                Api::OpenCl => Ok(vec![vec![device(api, 0, "CPU", 0, false)]]),
                Api::Cuda => Err(state.clone()),
            });
            let statuses: Vec<Status> = assignment.settled.iter().map(|outcome| outcome.status).collect();
            let missed = assignment.not_run(&plan.cases[0], &settings).contains_key("cuda");
            let want = (running, Vec::from_iter(settled), is_missed);
            assert_eq!((assignment.running().count(), statuses, missed), want, "{text} {state:?} {named:?}");
        }
    }
}
