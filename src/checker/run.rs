//! Runs a case's launches under the watcher, and keeps track of what a launch that ran only in part leaves unknown.

use super::code::Code;
use super::faults::{Faults, Geometry};
use super::order::Timeline;
use super::report::{Coverage, Report};
use super::sampling::{Budget, Meter, cost};
use super::shadow::{Shadow, Shadows, Supply, shadow_of};
use super::sites::Sites;
use super::spot::Owner;
use super::watcher::{Shortfall, State, Watcher};
use super::{Job, findings, outputs};
use crate::backend::Allocation;
use crate::backend::engine::Stage;
use crate::contents::Filling;
use crate::data::Api;
use crate::manifest::case::{Arg, Launch};
use crate::outcome::Stop;
use crate::ptx::{FaultKind, Object, ObjectId, Options, Space};
use std::collections::hash_map::{Entry, HashMap};

pub struct Run<'a> {
    job: &'a Job<'a>,
    stage: Stage,
    state: State<'a>,
    codes: HashMap<&'a str, Code>,
    budget: Budget,
    /// The first reason why something was not checked.
    gap: Option<String>,
    has_checked_some: bool,
}

impl<'a> Run<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Self, Stop> {
        let (inputs, case) = (job.inputs, job.inputs.case);
        let state = State {
            case,
            supply: Supply { inputs, pages: 0, failure: None },
            global: Shadows::default(),
            timeline: Timeline::default(),
            sites: Sites::new(case),
            faults: Faults::default(),
        };
        let (stage, codes, budget) = (Stage::default(), HashMap::new(), Budget::new(job.launches, job.is_full));
        let mut run = Self { job, stage, state, codes, budget, gap: None, has_checked_some: false };
        for (nth, buffer) in case.buffers.iter().enumerate() {
            run.stage.allocate(Allocation { front: 0, data: buffer.bytes(), back: 0, buffer: Some(buffer) })?;
            run.state
                .global
                .get_or_make(nth, || Shadow::new(Owner::Buffer(nth), run.stage.base(nth), buffer.bytes(), case));
        }
        run.set_variables()?;
        Ok(run)
    }

    fn set_variables(&mut self) -> Result<(), Stop> {
        let (Job { inputs, program, .. }, case) = (self.job, self.state.case);
        for mirrored in self.stage.set_variables(program, &case.globals)? {
            // The buffer's own memory is not filled yet.
            let Some(ObjectId::Allocation(buffer)) = ObjectId::at(mirrored.buffer) else { continue };
            let mut bytes = vec![0; mirrored.len];
            inputs
                .buffer(buffer, Filling::First)
                .read((mirrored.buffer - self.stage.base(buffer)) as usize, &mut bytes)?;
            self.stage.memory.write(mirrored.variable, &bytes)?;
        }
        // A variable needs its shadow from the start, since a group that does not run may write it.
        for variable in program.module.variables().filter(|variable| variable.space == Space::Global) {
            let Some((start, len)) = self.stage.memory.variable(&program.module, variable.name)? else { continue };
            let Some(id) = ObjectId::at(start) else { continue };
            let object = Object { id, name: variable.name, space: variable.space, bounds: start..start + len as u64 };
            shadow_of(&object, &mut self.state.global, &mut Shadows::default(), case, || Owner::variable(&object));
        }
        Ok(())
    }

    pub fn all_launches(mut self) -> Report {
        for (nth, launch) in self.job.launches.iter().enumerate() {
            for _ in 0..launch.repeat {
                let Some(allowance) = self.budget.allowance(nth) else {
                    self.pass_over(launch, "there are more launches than the budget allows");
                    break;
                };
                if let Err(stop) = self.launch(launch, allowance) {
                    self.budget.charge(cost::LAUNCH);
                    self.pass_over(launch, stop);
                    break;
                }
            }
            if self.job.cancel.load(std::sync::atomic::Ordering::Relaxed) {
                return Report::unchecked("the check was cancelled");
            }
        }
        outputs::find_unset(&mut self.state);
        let coverage = match self.gap {
            None => Coverage::All,
            Some(_) if self.has_checked_some => Coverage::Part,
            Some(why) => Coverage::None(why),
        };
        Report { coverage, findings: findings::findings(&self.state.faults, &self.state.sites, self.state.case) }
    }

    fn pass_over(&mut self, launch: &Launch, why: impl ToString) {
        self.gap.get_or_insert_with(|| why.to_string());
        self.forget(launch, None);
    }

    /// Whatever the groups that did not run may have written is unknown from now on.
    fn forget(&mut self, launch: &Launch, kept_since: Option<u32>) {
        let mut is_given = vec![false; self.state.case.buffers.len()];
        for arg in launch.args.iter().chain(self.state.case.globals.iter().map(|(_, arg)| arg)) {
            arg.each_buffer(&mut |buffer, _| is_given[buffer] = true);
        }
        let since = self.state.timeline.launch_start;
        for shadow in self.state.global.iter_mut().filter(|shadow| shadow.is_watched) {
            // A kernel may also reach a buffer through a pointer that an earlier launch stored.
            if !matches!(shadow.owner, Owner::Buffer(buffer) if !is_given[buffer] && shadow.last_use < since) {
                self.budget.charge(shadow.forget(kept_since) as u64 * cost::PAGE / 4);
            }
        }
    }

    fn launch(&mut self, launch: &'a Launch, allowance: u64) -> Result<(), Stop> {
        let (program, is_opencl) = (self.job.program, self.state.case.api() == Api::OpenCl);
        let code = match self.codes.entry(&launch.entry) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) if is_opencl => new.insert(Code::new(program.module.kernel(&launch.entry)?)),
            Entry::Vacant(new) => new.insert(Code::new(program.kernel(&launch.entry)?)),
        };
        let kernel = code.kernel.clone();
        let staged =
            if is_opencl { self.stage.prepare_opencl(&kernel, launch) } else { self.stage.prepare(&kernel, launch) }?;
        let (meter, order) = Meter::new(staged.grid, allowance);
        let mut watcher =
            Watcher::new(&mut self.state, code, Geometry { grid: staged.grid, block: staged.block }, meter);
        let locals = launch.args.iter().zip(1..).filter(|(arg, _)| matches!(arg, Arg::Local(_)));
        watcher.shared_arguments = locals.map(|(_, nth)| format!("the local memory of argument {nth}")).collect();

        let (cancel, blocks) = (Some(self.job.cancel), order.as_deref());
        let options = Options { cancel, blocks, observer: Some(&mut watcher), ..Options::default() };
        let fault = kernel.launch(&mut self.stage.memory, &staged.launch(), options).err();
        let Watcher { meter, shortfall, are_writes_final, .. } = watcher;
        self.budget.charge(meter.spent);
        if let Some(stop) = self.state.supply.failure.take() {
            return Err(stop);
        }
        let (entry, fault) = (&launch.entry, fault.filter(|fault| fault.kind != FaultKind::Cancelled));
        self.has_checked_some |= meter.ended > 0 || (meter.started > 0 && fault.is_none());
        let gap = match (&fault, shortfall) {
            (_, Some(Shortfall::Unknown)) => format!("`{entry}` depends on values from groups that were not run"),
            (_, Some(Shortfall::Finding)) => format!("a group of `{entry}` cannot go on after a finding"),
            (Some(fault), None) => format!("`{entry}` stopped in the PTX engine: {fault}"),
            (None, None) if meter.has_run_all() => return Ok(()),
            _ => format!("`{entry}` is larger than the budget"),
        };
        self.gap.get_or_insert(gap);
        let is_final = are_writes_final && fault.is_none() && !self.state.timeline.has_releases();
        if !is_final || !meter.has_run_all() {
            self.forget(launch, is_final.then_some(self.state.timeline.launch_start));
        }
        Ok(())
    }
}
