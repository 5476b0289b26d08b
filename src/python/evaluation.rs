//! Makes the calls of one case, each after those whose results it takes.

use super::interpreter::{Argument, Interpreter, Placed};
use super::session::{Arguments, Session, hash};
use crate::contents::{Values, shortage};
use crate::data::{Number, Positions, Scalar, random};
use crate::expr::{ArrayRef, Arrays};
use crate::manifest::Case;
use crate::manifest::case::{Array, Expect, Source};
use crate::manifest::python::{Call, Needs, Shapes, Value};
use crate::os::Bytes;
use crate::outcome::Stop;
use crate::problem::{Problem, unknown};
use indexmap::IndexMap;
use rayon::prelude::*;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use xxhash_rust::xxh3::xxh3_128;

/// How many arrays may each need the next.
const MAX_CHAIN: usize = 100;

/// What a case's calls have returned. It outlasts a round of finding shapes.
#[derive(Default)]
pub struct Calls {
    /// The first result of each function, and the array that asked for it.
    first: HashMap<(PathBuf, String, bool), (Returned, String)>,
    /// The manifest's parameters that functions have taken.
    taken: HashSet<String>,
}

#[derive(Clone)]
struct Returned {
    arrays: Vec<Placed>,
    bytes: Bytes,
}

enum Halt {
    /// It needs an array that is not there yet. If no other call gets further, this is the error.
    Waits(Problem),
    Stops(Stop),
}

impl<T: Into<Stop>> From<T> for Halt {
    fn from(stop: T) -> Self {
        Self::Stops(stop.into())
    }
}

/// What one of a function's parameters is given.
enum Input {
    Value(Value),
    Array(usize),
    /// The fields of a buffer of structs.
    Fields(Vec<usize>),
}

pub struct Evaluation<'a> {
    case: &'a mut Case,
    needs: &'a Needs,
    calls: &'a mut Calls,
    session: &'a mut Session,
    /// The arrays whose `init` is being worked out, the outermost first.
    under_way: Vec<usize>,
}

impl<'a> Evaluation<'a> {
    pub fn new(case: &'a mut Case, needs: &'a Needs, calls: &'a mut Calls, session: &'a mut Session) -> Self {
        Self { case, needs, calls, session, under_way: Vec::new() }
    }

    /// The shapes of the awaited results that can be had now, of which there is at least one.
    pub fn find_shapes(mut self) -> Result<Shapes, Stop> {
        let (mut shapes, mut first_wait) = (Shapes::new(), None);
        for (name, call) in &self.needs.awaited {
            match self.result(call, name) {
                Ok((array, _)) => drop(shapes.insert(name.clone(), array.shape)),
                Err(Halt::Waits(problem)) => first_wait = first_wait.or(Some(problem)),
                Err(Halt::Stops(stop)) => return Err(stop),
            }
        }
        first_wait.filter(|_| shapes.is_empty()).map_or(Ok(shapes), |problem| Err(problem.into()))
    }

    /// Replaces every call in the case with its result.
    pub fn fill_in(mut self) -> Result<(), Stop> {
        self.make_all_calls().map_err(|halt| match halt {
            Halt::Waits(problem) => problem.into(),
            Halt::Stops(stop) => stop,
        })?;
        self.case.note_parameters_taken(std::mem::take(&mut self.calls.taken));
        Ok(())
    }

    fn make_all_calls(&mut self) -> Result<(), Halt> {
        for id in 0..self.case.arrays.len() {
            if let Some(Source::Python(call)) = &self.case.arrays[id].init {
                self.make_ready(id, &call.clone())?;
            }
        }
        for buffer in 0..self.case.buffers.len() {
            for field in 0..self.case.buffers[buffer].fields.len() {
                let output = &self.case.buffers[buffer].fields[field];
                if let Some(Expect::Values(Source::Python(call))) = output.check.as_ref().map(|check| &check.expect) {
                    let values = self.values(&call.clone(), output.array)?;
                    let check = self.case.buffers[buffer].fields[field].check.as_mut().expect("it has an `expect`");
                    check.expect = Expect::Values(values);
                }
            }
        }
        Ok(())
    }

    /// Makes an array's `init` one that needs no other array. `asker` is the call that it is for.
    fn make_ready(&mut self, id: usize, asker: &Call) -> Result<(), Halt> {
        let array = &self.case.arrays[id];
        let name = &array.name;
        if let Some(lack) = shortage(array, array.bytes()).filter(|_| !matches!(array.init, Some(Source::Held { .. })))
        {
            return Err(asker.problem(lack).into());
        } else if self.under_way.contains(&id) {
            return Err(asker.problem(format!("it needs `{name}`, whose `init` needs this result in turn")).into());
        } else if self.under_way.len() > MAX_CHAIN {
            return Err(asker.problem(format!("it needs a chain of arrays past the limit of {MAX_CHAIN}")).into());
        }
        let reads: Vec<usize> = match &self.case.arrays[id].init {
            None => return Err(Halt::Waits(asker.problem(format!("it needs `{name}`, which has no `init`")))),
            Some(Source::Cycle(_) | Source::Random(_) | Source::Held { .. }) => return Ok(()),
            Some(source) => source.program().iter().flat_map(|it| &it.reads).map(|read| read.array.id).collect(),
        };
        self.under_way.push(id);
        let made = self.make_init(id, &reads, asker);
        self.under_way.pop();
        let array = &mut self.case.arrays[id];
        array.init = Some(Source::Held { bytes: made?, stored_as: array.scalar });
        Ok(())
    }

    /// The dense bytes of an array, whose `init` has these `reads`.
    fn make_init(&mut self, id: usize, reads: &[usize], asker: &Call) -> Result<Bytes, Halt> {
        if let Some(Source::Python(call)) = &self.case.arrays[id].init {
            self.case.arrays[id].init = Some(self.values(&call.clone(), id)?);
        }
        reads.iter().try_for_each(|&read| self.make_ready(read, asker))?;
        let mut known = Ready { values: HashMap::new(), epoch: fastrand::u64(..) };
        for &read in reads {
            known.values.insert(read, initial_values(&self.case.arrays[read])?);
        }
        Ok(dense(&self.case.arrays[id], &known)?)
    }

    /// The result of `call` as values of the array `id`.
    fn values(&mut self, call: &Call, id: usize) -> Result<Source, Halt> {
        let (result, bytes) = self.result(call, &self.case.arrays[id].name.clone())?;
        Ok(call.values_for(&self.case.arrays[id], result.scalar(), &result.shape, bytes)?)
    }

    /// What `call` gives the array `name`.
    fn result(&mut self, call: &Call, name: &str) -> Result<(Placed, Bytes), Halt> {
        let key = (call.file.clone(), call.function.clone(), call.is_init);
        if !self.calls.first.contains_key(&key) {
            let returned = self.run(call, random::seed_of(&call.function))?;
            self.calls.first.insert(key.clone(), (returned, name.to_owned()));
        }
        let returned = match &self.calls.first[&key] {
            // One dict serves all its buffers. Two inputs from one generator must differ, so each gets its own seed.
            (first, asker) if asker == name || !call.is_init || first.is_dict() => first.clone(),
            _ => self.run(call, random::seed_of(&format!("{}:{name}", call.function)))?,
        };
        let field = name.split_once('.').map(|(_, field)| field);
        let named = |wanted: &str| returned.arrays.iter().find(|array| array.name == wanted);
        let Some(array) = named(name).or_else(|| named(field?)).or_else(|| named("")) else {
            let keys: Vec<&str> = returned.arrays.iter().map(|array| array.name.as_str()).collect();
            return Err(call
                .problem(format!("it returned a dict with no `{name}`; its keys are: {}", keys.join(", ")))
                .into());
        };
        let bytes = returned.bytes.slice(array.offset, array.byte_len()).expect("a result lies within its bytes");
        Ok((array.clone(), bytes))
    }

    fn run(&mut self, call: &Call, seed: u64) -> Result<Returned, Halt> {
        let inputs = self.inputs(call)?;
        for &id in inputs.values().flat_map(Input::arrays) {
            self.make_ready(id, call)?;
        }
        let arrays = &self.case.arrays;
        let fingerprints = inputs.iter().map(|(name, input)| (name, input.fingerprint(arrays)));
        let make = |python: &mut Interpreter| {
            inputs.iter().map(|(name, input)| Ok((name.clone(), input.argument(arrays, python)?))).collect()
        };
        let arguments = Arguments { seed, fingerprint: hash(fingerprints.collect::<Vec<_>>()), make: &make };
        let (answer, bytes) = self.session.ask(&self.case.file.project, call, Some(arguments))?;
        Ok(Returned { arrays: answer.arrays, bytes })
    }

    /// What each parameter of the function is given, by its name.
    fn inputs(&mut self, call: &Call) -> Result<IndexMap<String, Input>, Halt> {
        let (signature, _) = self.session.ask(&self.case.file.project, call, None)?;
        let mut inputs = IndexMap::new();
        for parameter in signature.parameters {
            let name = parameter.name;
            if self.needs.unknown_so_far.contains(&name) {
                let message = format!("it needs `{name}`, whose shape depends on this result; give one a `shape`");
                return Err(Halt::Waits(call.problem(message)));
            }
            match self.input(&name) {
                Some(input) => drop(inputs.insert(name, input)),
                None if parameter.has_default => {}
                None => {
                    let known = self.needs.parameters.keys().chain(self.case.arrays.iter().map(|array| &array.name));
                    let why = unknown("parameter or buffer", &name, known.map(String::as_str));
                    return Err(call.problem(format!("it takes an {why}")).into());
                }
            }
        }
        if signature.takes_rest {
            self.add_the_rest(call, &mut inputs)?;
        }
        self.calls.taken.extend(inputs.keys().cloned());
        Ok(inputs)
    }

    /// `**kwargs` gets every parameter, and in an `expect` every array that has an `init`.
    fn add_the_rest(&self, call: &Call, inputs: &mut IndexMap<String, Input>) -> Result<(), Halt> {
        if !call.is_init && self.needs.awaited.iter().any(|(_, other)| other.is_init) {
            return Err(Halt::Waits(call.problem("it takes every buffer, and the shape of one is not known")));
        }
        let arrays = self.case.arrays.iter().filter(|array| !call.is_init && array.init.is_some());
        let buffers = arrays.filter_map(|array| array.name.split('.').next());
        for name in self.needs.parameters.keys().map(String::as_str).chain(buffers) {
            inputs.extend(self.input(name).map(|input| (name.to_owned(), input)));
        }
        Ok(())
    }

    fn input(&self, name: &str) -> Option<Input> {
        if let Some(value) = self.needs.parameters.get(name) {
            return Some(Input::Value(value.clone()));
        } else if let Some(id) = self.case.arrays.iter().position(|array| array.name == name) {
            return Some(Input::Array(id));
        }
        let fields = self.case.buffers.iter().find(|buffer| buffer.name == name)?.fields.iter();
        Some(Input::Fields(fields.map(|field| field.array).filter(|&id| self.case.arrays[id].init.is_some()).collect()))
    }
}

impl Returned {
    fn is_dict(&self) -> bool {
        self.arrays.iter().all(|array| !array.name.is_empty())
    }
}

impl Input {
    fn arrays(&self) -> &[usize] {
        match self {
            Self::Value(_) => &[],
            Self::Array(id) => std::slice::from_ref(id),
            Self::Fields(ids) => ids,
        }
    }

    fn fingerprint(&self, arrays: &[Array]) -> u128 {
        match self {
            Self::Value(value) => hash(serde_json::to_string(&plain_argument(value)).expect("it is plain data")),
            _ => hash(self.arrays().iter().map(|&id| fingerprint(&arrays[id])).collect::<Vec<_>>()),
        }
    }

    fn argument(&self, arrays: &[Array], python: &mut Interpreter) -> Result<Argument, Stop> {
        match self {
            Self::Value(value) => Ok(plain_argument(value)),
            Self::Array(id) => array_argument(&arrays[*id], python),
            Self::Fields(ids) => {
                let mut fields = IndexMap::new();
                for array in ids.iter().map(|&id| &arrays[id]) {
                    let (_, field) = array.name.split_once('.').unwrap_or_default();
                    fields.insert(field.to_owned(), array_argument(array, python)?);
                }
                Ok(Argument::Fields(fields))
            }
        }
    }
}

fn plain_argument(value: &Value) -> Argument {
    match value {
        Value::Bool(flag) => Argument::Bool(*flag),
        Value::Number(whole @ Number::Int(_)) => Argument::Int(whole.to_string()),
        Value::Number(real) => Argument::Float(real.to_string()),
        Value::Text(text) => Argument::Text(text.clone()),
    }
}

/// Floats that numpy lacks go as `f32`, which holds each of their values.
fn array_argument(array: &Array, python: &mut Interpreter) -> Result<Argument, Stop> {
    let (mut bytes, mut scalar) = (dense(array, &Ready::default())?, array.scalar);
    if matches!(scalar, Scalar::Bf16 | Scalar::F8e4m3 | Scalar::F8e5m2) {
        bytes = Values::held(bytes, scalar, Scalar::F32).collect(&Ready::default(), array.len())?;
        scalar = Scalar::F32;
    }
    Ok(Argument::Array(python.place(&bytes, scalar, &array.shape)?))
}

/// Stands for an array that is ready. Random values are not made for it, so a cached result costs none of their time.
fn fingerprint(array: &Array) -> u128 {
    let contents = match &array.init {
        Some(Source::Random(random)) => hash(random.identity()),
        Some(Source::Cycle(pattern)) => xxh3_128(pattern),
        Some(Source::Held { bytes, .. }) => hash(bytes.par_chunks(4 << 20).map(xxh3_128).collect::<Vec<_>>()),
        _ => unreachable!("it has been made ready"),
    };
    hash((&array.name, array.scalar.name(), &array.shape, contents))
}

fn initial_values(array: &Array) -> Result<Values<'_>, Problem> {
    Values::new(array.init.as_ref().expect("only an array with an `init` is made ready"), array)
}

fn dense(array: &Array, reads: &Ready) -> Result<Bytes, Stop> {
    match &array.init {
        Some(Source::Held { bytes, stored_as }) if *stored_as == array.scalar => Ok(bytes.clone()),
        _ => initial_values(array)?.collect(reads, array.len()),
    }
}

/// The arrays that one expression reads.
#[derive(Default)]
struct Ready<'a> {
    values: HashMap<usize, Values<'a>>,
    epoch: u64,
}

impl Arrays for Ready<'_> {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn load(&self, array: ArrayRef, positions: Positions, out: &mut [u64]) -> Result<(), Problem> {
        self.values[&array.id].rounded_words(self, positions, out)
    }
}
