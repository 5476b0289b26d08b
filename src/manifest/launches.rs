//! Checks `[launch]`, and unrolls its loops.

use super::args::Targets;
use super::case::{Arg, Buffer, Goal, Launch, Pointer};
use super::names::{Checked, Parameter};
use super::resolve::{Resolver, refuse, required};
use super::schema::{self, entries};
use super::value::{At, Plain, is_set, items};
use crate::data::{Api, Kind};
use crate::problem::{Problem, Span};

const MAX_LAUNCHES: usize = 100_000;

impl Resolver<'_> {
    pub fn launches(&mut self, buffers: &[Buffer], goal: Goal) -> Vec<Launch> {
        let tables = items(&self.manifest.launch);
        let fault = match (goal, tables.first()) {
            (Goal::Builds | Goal::FailsToBuild, Some((_, span))) => {
                Some((*span, "a case with `build` launches nothing"))
            }
            (Goal::Outputs | Goal::Launches, None) => {
                Some((self.span, "a case needs a [launch], or `build = \"succeeds\"` under [kernel]"))
            }
            _ => None,
        };
        self.problems.extend(fault.map(|(span, message)| Problem::new(span, message)));
        let mut launches = Vec::new();
        for (table, span) in tables {
            let done = self.step(table, span, &Targets::new(buffers), &mut launches);
            self.keep(done);
        }
        launches
    }

    pub fn globals(&mut self, buffers: &[Buffer]) -> Vec<(String, Arg)> {
        let globals = &self.manifest.globals;
        if self.api == Api::OpenCl {
            self.keep(self.cuda_only(globals));
            return Vec::new();
        }
        let targets = Targets::new(buffers);
        self.each(entries(globals), |resolver, (name, value)| match &resolver.args(value, &targets)?[..] {
            [Arg::Local(_)] | [Arg::Pointer(Pointer { offset: ..=-1 | 1.., .. })] => Err(Problem::new(
                &value.span,
                "a module variable takes a whole buffer, a value, a texture or a surface",
            )),
            args => Ok((resolver.names.text_at(name)?.into(), args[0].clone())),
        })
    }

    /// A key that only CUDA heeds is an error where there is no CUDA source.
    fn cuda_only<T>(&self, value: &Option<At<T>>) -> Checked<()> {
        match value {
            Some(_) if !self.has_source_for(Api::Cuda) => {
                refuse(value, "this is for CUDA, and the case has no CUDA source")
            }
            _ => Ok(()),
        }
    }

    fn step(&mut self, table: &schema::Launch, span: &Span, targets: &Targets, out: &mut Vec<Launch>) -> Checked<()> {
        if table.r#loop.is_some() || table.steps.is_some() || table.swap.is_some() {
            return self.unroll(table, span, targets, out);
        }
        let mut args =
            self.each(table.args.iter().flat_map(|args| args.iter()), |it, arg| it.args(arg, targets)).concat();
        let mut launch = self.geometry(table, span)?;
        if self.api == Api::Cuda {
            for arg in args.extract_if(.., |arg| matches!(arg, Arg::Local(_))) {
                launch.shared = launch.shared.saturating_add(if let Arg::Local(bytes) = arg { bytes } else { 0 });
            }
        }
        out.push(Launch { args, ..launch });
        Ok(())
    }

    fn unroll(&mut self, table: &schema::Launch, span: &Span, targets: &Targets, out: &mut Vec<Launch>) -> Checked<()> {
        let counter = required(&table.r#loop, "loop", "a launch with `steps` or `swap`", span)?;
        let steps = required(&table.steps, "steps", "a loop", span)?;
        let (1, Some((name, turns)), false) = (counter.len(), counter.first(), steps.is_empty()) else {
            return Err(Problem::new(
                &counter.span,
                "a loop has one variable, as in { t = 100 }, and at least one step",
            ));
        };
        if (schema::Launch { r#loop: None, steps: None, swap: None, ..table.clone() }) != schema::Launch::default() {
            return Err(Problem::new(
                span,
                "a loop has only `loop`, `steps` and `swap`; a launch's keys go in `steps`",
            ));
        }
        let swaps = table.swap.iter().flat_map(|pairs| pairs.iter());
        let swaps =
            swaps.map(|pair| Ok((self.buffer_named(&pair[0], targets)?, self.buffer_named(&pair[1], targets)?)));
        let swaps: Vec<(usize, usize)> = swaps.collect::<Checked<_>>()?;
        let count = self.names.size(turns, &turns.span)?;
        let too_many =
            || Problem::new(&turns.span, "loops make more launches than the limit of 100,000; `repeat` has none");
        if count == 0 {
            return Err(Problem::new(&turns.span, "a loop of no turns would launch nothing"));
        } else if count.saturating_mul(steps.len()) > MAX_LAUNCHES {
            return Err(too_many());
        }
        let hidden = self.names.parameters.get(name.as_str()).cloned();
        let (mut targets, known_problems) = (targets.clone(), self.problems.len());
        for turn in 0..count {
            let parameter = Parameter { number: Some((turn as u64, Kind::Int)), text: turn.to_string() };
            self.names.parameters.insert(name.value.clone(), parameter);
            steps.iter().try_for_each(|step| self.step(step, &step.span, &targets, out))?;
            if out.len() > MAX_LAUNCHES {
                return Err(too_many());
            } else if self.problems.len() > known_problems {
                break;
            }
            swaps.iter().for_each(|&(a, b)| targets.swap(a, b));
        }
        match hidden {
            Some(parameter) => self.names.parameters.insert(name.value.clone(), parameter),
            None => self.names.parameters.shift_remove(name.as_str()),
        };
        Ok(())
    }

    /// A launch that has all but its arguments.
    fn geometry(&self, table: &schema::Launch, span: &Span) -> Checked<Launch> {
        let entry = self.names.text_at(required(&table.entry, "entry", "a launch", span)?)?.trim().to_owned();
        if entry.is_empty() || entry.contains(['\0', '\n']) {
            return Err(Problem::new(span, "the `entry` is no kernel's name"));
        }
        let sizes = |value: &Option<At<Plain>>| value.as_ref().map(|value| self.names.sizes(value, 3)).transpose();
        let positive = |value: &Option<At<Plain>>| match (sizes(value)?, value) {
            (Some(sizes), Some(value)) if sizes.contains(&0) => Err(Problem::new(&value.span, "this size cannot be 0")),
            (sizes, _) => Ok(sizes),
        };
        if table.local.is_some() {
            refuse(&table.block, "`block` is another name for `local`; give one of them")?;
        }
        let (mut local, mut offset) = (positive(&table.local)?.or(positive(&table.block)?), sizes(&table.offset)?);
        let (mut global, in_groups) = match (sizes(&table.global)?, sizes(&table.grid)?) {
            (Some(global), None) => (global, false),
            (None, Some(grid)) if local.is_some() => (grid, true),
            _ => return Err(Problem::new(span, "a launch needs either `global`, or `grid` and `block`")),
        };
        let dimensions = local.iter().chain(&offset).map(Vec::len).fold(global.len(), usize::max);
        global.resize(dimensions, 1);
        local.iter_mut().for_each(|local| local.resize(dimensions, 1));
        offset.iter_mut().for_each(|offset| offset.resize(dimensions, 0));
        for (size, group) in global.iter_mut().zip(local.iter().flatten()).filter(|_| in_groups) {
            *size = size.saturating_mul(*group);
        }
        if self.api == Api::Cuda && offset.iter().flatten().any(|&offset| offset != 0) {
            refuse(&table.offset, "CUDA has no global offset")?;
        }
        self.cuda_only(&table.shared).and(self.cuda_only(&table.cluster)).and(self.cuda_only(&table.cooperative))?;
        let on_cuda = self.api == Api::Cuda;
        Ok(Launch {
            entry,
            global,
            local,
            offset,
            shared: self.names.optional_size(&table.shared)?.filter(|_| on_cuda).unwrap_or(0),
            cluster: positive(&table.cluster)?.filter(|_| on_cuda),
            cooperative: on_cuda && is_set(&table.cooperative),
            repeat: match self.names.optional_size(&table.repeat)? {
                Some(0) => return Err(Problem::new(span, "`repeat = 0` would launch nothing")),
                repeat => repeat.unwrap_or(1),
            },
            args: Vec::new(),
        })
    }
}
