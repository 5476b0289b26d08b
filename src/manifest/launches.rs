//! Checks `[launch]`, and unrolls its loops.

use super::ManifestFile;
use super::args::{ArgReader, Targets};
use super::case::{Arg, Buffer, Launch, Pointer};
use super::named::Args;
use super::names::{Names, Parameter};
use super::problems::{Checked, Problems, refuse, required};
use super::schema::{self, Table, entries};
use super::unbound::NamedLaunch;
use super::value::{At, Form, Many, Plain, is_set, items};
use crate::data::{Api, Kind};
use crate::problem::{Problem, Span};

const MAX_LAUNCHES: usize = 100_000;
const MAX_ARGUMENT_BYTES: usize = 256 << 20;

/// What `[launch]` and `[globals]` are read against.
#[derive(Clone, Copy)]
pub struct LaunchReader<'a> {
    pub file: &'a ManifestFile,
    pub api: Api,
    /// The case has a CUDA source, whichever API it is read for now.
    pub has_cuda: bool,
    pub buffers: &'a [Buffer],
}

/// Gives the arguments of a launch that goes by name.
type ByName<'a> = &'a mut dyn FnMut(&NamedLaunch) -> Vec<Arg>;

/// Every launch as it is written, those within loops too.
pub fn written(tables: &Option<At<Many<schema::Launch>>>) -> Vec<&schema::Launch> {
    let mut pending: Vec<&schema::Launch> = items(tables).into_iter().map(|(table, _)| table).collect();
    let mut launches = Vec::new();
    while let Some(table) = pending.pop() {
        match &table.steps {
            Some(steps) => pending.extend(steps.iter().map(|step| &step.value)),
            None => launches.push(table),
        }
    }
    launches
}

pub fn any_goes_by_name(tables: &Option<At<Many<schema::Launch>>>) -> bool {
    written(tables).iter().any(|launch| !matches!(launch.args.as_deref(), Some(Args::List(_))))
}

/// The launches so far. A loop's variable is in `names` while its steps are read.
struct Unroller<'a> {
    reader: LaunchReader<'a>,
    names: &'a mut Names,
    problems: &'a mut Problems,
    by_name: ByName<'a>,
    launches: Vec<Launch>,
    /// About how much memory their entries and arguments take.
    bytes: usize,
}

impl LaunchReader<'_> {
    pub fn launches(
        self,
        tables: &Option<At<Many<schema::Launch>>>,
        names: &mut Names,
        problems: &mut Problems,
        by_name: ByName,
    ) -> Vec<Launch> {
        let mut targets = Targets::new(self.buffers);
        let mut unroller = Unroller { reader: self, names, problems, by_name, launches: Vec::new(), bytes: 0 };
        for (table, span) in items(tables) {
            let done = unroller.step(table, span, &mut targets);
            unroller.problems.keep(done);
        }
        unroller.launches
    }

    pub fn globals(
        self,
        table: &Option<At<Table<Form<schema::Arg>>>>,
        names: &Names,
        problems: &mut Problems,
    ) -> Vec<(String, Arg)> {
        if self.api == Api::OpenCl || table.is_none() {
            problems.keep(self.cuda_only(table));
            return Vec::new();
        }
        let args = ArgReader { file: self.file, names, api: self.api, targets: &Targets::new(self.buffers) };
        problems.keep_all(entries(table).map(|(name, value)| match &args.args(value)?[..] {
            [Arg::Local(_)] | [Arg::Pointer(Pointer { offset: ..=-1 | 1.., .. })] => Err(Problem::new(
                &value.span,
                "a module variable takes a whole buffer, a value, a texture or a surface",
            )),
            args => Ok((names.text_at(name)?.into(), args[0].clone())),
        }))
    }

    /// A key that only CUDA heeds is an error where there is no CUDA source.
    fn cuda_only<T>(&self, value: &Option<At<T>>) -> Checked<()> {
        if self.has_cuda { Ok(()) } else { refuse(value, "this is for CUDA, and the case has no CUDA source") }
    }

    /// A launch that has all but its arguments.
    fn geometry(&self, table: &schema::Launch, span: &Span, names: &Names) -> Checked<Launch> {
        let entry = names.text_at(required(&table.entry, "entry", "a launch", span)?)?.trim().to_owned();
        if entry.is_empty() || entry.contains(['\0', '\n']) {
            return Err(Problem::new(span, "the `entry` is no kernel's name"));
        }
        let sizes = |value: &Option<At<Plain>>| value.as_ref().map(|value| names.sizes(value, 3)).transpose();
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
            shared: names.optional_size(&table.shared)?.filter(|_| on_cuda).unwrap_or(0),
            cluster: positive(&table.cluster)?.filter(|_| on_cuda),
            cooperative: on_cuda && is_set(&table.cooperative),
            repeat: match names.optional_size(&table.repeat)? {
                Some(0) => return Err(Problem::new(span, "`repeat = 0` would launch nothing")),
                repeat => repeat.unwrap_or(1),
            },
            args: Vec::new(),
        })
    }
}

impl Unroller<'_> {
    fn step(&mut self, table: &schema::Launch, span: &Span, targets: &mut Targets) -> Checked<()> {
        if table.r#loop.is_some() || table.steps.is_some() || table.swap.is_some() {
            return targets.scoped(|targets| self.unroll(table, span, targets));
        }
        let LaunchReader { file, api, .. } = self.reader;
        let reader = ArgReader { file, names: self.names, api, targets };
        let launch = self.reader.geometry(table, span, self.names);
        let mut args = match (table.args.as_deref(), &launch) {
            (Some(Args::List(forms)), _) => self.problems.keep_all(forms.iter().map(|form| reader.args(form))).concat(),
            (args, Ok(Launch { entry, .. })) => {
                let given = if let Some(Args::Table(given)) = args { Some(given) } else { None };
                let span = table
                    .args
                    .as_ref()
                    .map(|args| &args.span)
                    .or(table.entry.as_ref().map(|entry| &entry.span))
                    .unwrap_or(span);
                (self.by_name)(&NamedLaunch { entry, given, span, reader })
            }
            (_, Err(_)) => Vec::new(),
        };
        let mut launch = launch?;
        if api == Api::Cuda {
            for arg in args.extract_if(.., |arg| matches!(arg, Arg::Local(_))) {
                launch.shared = launch.shared.saturating_add(if let Arg::Local(bytes) = arg { bytes } else { 0 });
            }
        }
        let value_bytes = |arg: &Arg| if let Arg::Value(value) = arg { value.bytes.len() } else { 0 };
        self.bytes += launch.entry.len() + size_of_val(&args[..]) + args.iter().map(value_bytes).sum::<usize>();
        self.launches.push(Launch { args, ..launch });
        Ok(())
    }

    fn unroll(&mut self, table: &schema::Launch, span: &Span, targets: &mut Targets) -> Checked<()> {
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
        let swaps = swaps.map(|pair| Ok((targets.place(&pair[0], self.names)?, targets.place(&pair[1], self.names)?)));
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
        let (known_problems, bytes_before) = (self.problems.count(), self.bytes);
        for turn in 0..count {
            let parameter = Parameter { number: Some((turn as u64, Kind::Int)), text: turn.to_string() };
            self.names.parameters.insert(name.value.clone(), parameter);
            steps.iter().try_for_each(|step| self.step(step, &step.span, targets))?;
            if self.launches.len() > MAX_LAUNCHES {
                return Err(too_many());
            } else if turn == 0 && bytes_before + (self.bytes - bytes_before).saturating_mul(count) > MAX_ARGUMENT_BYTES
            {
                let message = "the arguments of this loop's launches are past the limit of 256 MiB; `repeat` has none";
                return Err(Problem::new(&turns.span, message));
            } else if self.problems.count() > known_problems {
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
}
