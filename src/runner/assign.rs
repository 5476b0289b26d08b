//! Decides on which devices each case runs.

use super::{Plan, Planned, Runner, Settings};
use crate::backend::Device;
use crate::data::Api;
use crate::outcome::{Outcome, Status};
use indexmap::IndexMap;

/// Cases that each run once, on any of some devices of one model.
pub struct Lane<'a> {
    pub devices: Vec<&'a Device>,
    pub cases: Vec<&'a Planned>,
}

#[derive(Default)]
pub struct Assignment<'a> {
    pub(super) lanes: Vec<Lane<'a>>,
    /// The invalid and the skipped, which need no worker.
    pub settled: Vec<Outcome>,
    /// For each API that has no device, why not, and how many cases that have another ran without it.
    pub absent: IndexMap<Api, (String, usize)>,
}

impl Assignment<'_> {
    /// How many outcomes there will be.
    pub fn len(&self) -> usize {
        self.settled.len() + self.lanes.iter().map(|lane| lane.cases.len()).sum::<usize>()
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.lanes.iter().flat_map(|lane| &lane.devices).copied()
    }

    /// The cases that will run, once for each device.
    pub fn running(&self) -> impl Iterator<Item = &Planned> {
        self.lanes.iter().flat_map(|lane| &lane.cases).copied()
    }
}

impl Runner {
    /// The API's devices that `wanted` selects, or why there are none.
    fn choose(&self, api: Api, wanted: Option<&str>) -> Result<Vec<&Device>, String> {
        let devices = self.devices(api)?;
        // Oclgrind stands in for whichever OpenCL device was meant.
        let is_simulated = self.sanitized && api == Api::OpenCl && !wanted.is_some_and(|text| text.starts_with("cuda"));
        if is_simulated || wanted.is_some_and(|text| text.eq_ignore_ascii_case("all")) {
            return Ok(devices.iter().collect());
        }
        let matching = devices.iter().filter(|device| wanted.is_none_or(|text| device.matches(text)));
        let labels = || devices.iter().map(Device::label).collect::<Vec<_>>().join(", ");
        let best =
            matching.min_by_key(|device| (wanted != Some(&device.label()), !device.is_gpu)).map(|device| vec![device]);
        best.ok_or_else(|| format!("no {api} device matches `{}`; there is {}", wanted.unwrap_or_default(), labels()))
    }

    pub fn assign<'a>(&'a self, plan: &'a Plan, settings: &Settings) -> Assignment<'a> {
        let mut assignment = Assignment { settled: plan.invalid.clone(), ..Assignment::default() };
        let mut chosen = IndexMap::new();
        let mut lanes = IndexMap::new();
        for case in &plan.cases {
            let wanted = settings.device.as_deref().or(case.file.project.device.as_deref());
            let mut missing = Vec::new();
            for api in case.builds.iter().map(|build| build.api) {
                let devices = chosen.entry((api, wanted)).or_insert_with(|| self.choose(api, wanted));
                missing.extend(devices.as_ref().err().map(|why| (api, why.clone())));
                for &device in devices.iter().flatten().filter(|device| {
                    !settings.spread || device.twin == 0 || devices.as_ref().is_ok_and(|all| all.len() == 1)
                }) {
                    match device.lacks(&case.requires) {
                        Some(why) => {
                            assignment.settled.push(case.label(Outcome::new(Status::Skip, why), Some(device.label())))
                        }
                        None => lanes
                            .entry((api, device.index))
                            .or_insert_with(|| self.lane(device, settings.spread))
                            .cases
                            .push(case),
                    }
                }
            }
            if missing.len() == case.builds.len() {
                let why = missing.into_iter().map(|(_, why)| why).collect::<Vec<_>>().join("; ");
                assignment.settled.push(case.label(Outcome::new(Status::Skip, why), None));
            } else {
                missing.into_iter().for_each(|(api, why)| assignment.absent.entry(api).or_insert((why, 0)).1 += 1);
            }
        }
        Assignment { lanes: lanes.into_values().collect(), ..assignment }
    }

    fn lane<'a>(&'a self, device: &'a Device, spread: bool) -> Lane<'a> {
        let twins = self.devices(device.api).unwrap_or_default().iter().filter(|other| other.name == device.name);
        Lane { devices: if spread { twins.collect() } else { vec![device] }, cases: Vec::new() }
    }
}
