//! Checks what an output is held to, and refuses a check that could not fail.

use super::buffers::FieldKeys;
use super::case::{Buffer, Case, Check, Expect, Field, Goal, Intent};
use super::names::Checked;
use super::resolve::{Resolver, refuse};
use super::schema::{Tolerance, Values};
use super::sources::{Destination, fits};
use super::value::{At, Form, Plain, is_set, items};
use crate::compare::{Mode, Rule};
use crate::data::{Scalar, shape};
use crate::expr::{Program, Target};
use crate::problem::{Problem, Span, unknown};

impl Resolver<'_> {
    /// What `field` is held to, if it is an output.
    pub fn check(&mut self, field: &Field, keys: FieldKeys) -> Option<Check> {
        let own = keys.own;
        if matches!(field.intent, Intent::In | Intent::Scratch) {
            let message = "only an `out` or `inout` buffer is compared, so this would check nothing";
            let unused = refuse(&own.expect, message).and(refuse(&own.tolerance, message));
            self.keep(unused.and(refuse(&own.only, message)).and(refuse(&own.assert, message)));
            return None;
        }
        let array = field.array;
        let asserts = keys.get(|keys| &keys.assert, true);
        let tolerance = keys.get(|keys| &keys.tolerance, true);
        let expect = match (keys.get(|keys| &keys.expect, true), asserts) {
            (Some(values), _) => self.expectation(values, array, keys.name.filter(|_| own.expect.is_none())),
            (None, Some(_)) => {
                refuse(&own.tolerance, "with `assert` and no `expect`, a tolerance has nothing to compare")
                    .map(|()| Expect::OnlyAsserts)
            }
            (None, None) => Ok(Expect::Snapshot),
        };
        let expect = self.keep(expect);
        let bounds =
            tolerance.as_ref().map_or(Ok(Default::default()), |it| self.tolerance(it, self.destination(array)));
        let bounds = self.keep(bounds);
        let truth = |resolver: &Self, (text, span): (&String, &Span)| {
            resolver.names.program(text, span, resolver.destination(array).shape, Target::Truth)
        };
        let only =
            self.each(keys.get(|keys| &keys.only, true).iter().map(|only| (&only.value, &only.span)), truth).pop();
        let programs = self.each(items(asserts), truth);
        if let Some(asserts) = asserts.as_ref().filter(|list| list.items().len() == programs.len())
            && !programs.iter().any(Program::reads_results)
            && (programs.is_empty() || matches!(expect, Some(Expect::OnlyAsserts)))
        {
            let name = self.destination(array).name;
            let message = format!("no kernel could fail this, since it reads no result; `after.{name}[i]` is one");
            self.problems.push(Problem::new(&asserts.span, message));
        }
        let ((rule, varying), expect) = (bounds?, expect?);
        if let (Expect::SameAs(other), Some(tolerance)) = (&expect, tolerance)
            && rule.mode == Mode::Bitwise
            && self.destination(*other).scalar != self.destination(array).scalar
        {
            self.problems.push(Problem::new(&tolerance.span, "the bits of two different types cannot be compared"));
        }
        Some(Check { expect, rule, varying, only, asserts: programs })
    }

    /// `member` is the field of a struct that takes its buffer's `expect`.
    fn expectation(&self, values: &At<Form<Values>>, array: usize, member: Option<&str>) -> Checked<Expect> {
        let to = self.destination(array);
        let same_as = match &values.value {
            Form::Table(table) if Values { same_as: None, ..(**table).clone() } == Values::default() => &table.same_as,
            _ => &None,
        };
        let Some(name) = same_as else { return self.source(values, to).map(Expect::Values) };
        let problem = |message: String| Problem::new(&name.span, message);
        let other = self.names.text_at(name)?;
        let other = member.map_or(other.to_string(), |member| format!("{other}.{member}"));
        let Some(id) = self.names.arrays.get_index_of(&other) else {
            return Err(problem(unknown("buffer", &other, self.names.arrays.keys().map(String::as_str))));
        };
        let source = self.destination(id);
        if id == array {
            return Err(problem("a buffer is always the same as itself, so this would check nothing".into()));
        } else if source.scalar.is_float() != to.scalar.is_float() || mixes_signs(source.scalar, to.scalar) {
            return Err(problem(format!("`{other}` holds {}, which cannot stand for {}", source.scalar, to.scalar)));
        }
        fits(source.shape, &format!("`{other}`"), &name.span, to).map(|()| Expect::SameAs(id))
    }

    fn tolerance(&self, form: &At<Form<Tolerance>>, to: Destination) -> Checked<(Rule, Option<[Program; 2]>)> {
        let problem = |message: String| Problem::new(&form.span, message);
        let rule = match &form.value {
            Form::Table(table) => return self.bounds(table, to),
            Form::Plain(Plain::Text(word)) => {
                let word = At { value: word.clone(), span: form.span.clone() };
                let modes = [("exact", Mode::Bounds), ("bitwise", Mode::Bitwise), ("apex", Mode::Apex(0.0))];
                match self.names.keyword(&word, "tolerance", &modes)? {
                    Mode::Apex(_) => {
                        Rule::apex(to.scalar).ok_or_else(|| problem(format!("APEX has no bound for {}", to.scalar)))?
                    }
                    mode => Rule { mode, ..Rule::default() },
                }
            }
            Form::Plain(_) => {
                return Err(problem("say which bound this is, as in { abs = 1e-6 } or { ulp = 2 }".into()));
            }
        };
        Ok((rule, None))
    }

    fn bounds(&self, table: &Tolerance, to: Destination) -> Checked<(Rule, Option<[Program; 2]>)> {
        let bound = |value: f64, span: &Span| match value {
            0.0..f64::INFINITY => Ok(value),
            _ => Err(Problem::new(span, format!("a bound is finite and not negative, and this is {value}"))),
        };
        let mut rule = Rule {
            outliers: self.names.optional_size(&table.outliers)?.unwrap_or(0),
            ftz: is_set(&table.ftz),
            signed_zero: is_set(&table.signed_zero),
            unordered: is_set(&table.unordered),
            ..Rule::default()
        };
        if let Some(ulp) = &table.ulp {
            let ulps = bound(self.names.number(ulp, &ulp.span)?.real(), &ulp.span)?;
            rule.ulp = if to.scalar.is_float() { ulps } else { 0.0 };
        }
        let count = shape::count(to.shape);
        if let Some(outliers) = table.outliers.as_ref().filter(|_| rule.outliers >= count && count > 0) {
            let message =
                format!("`{}` has only {count} values, so with this many outliers it could not fail", to.name);
            return Err(Problem::new(&outliers.span, message));
        }
        let program = |value: &Option<At<Plain>>| match value {
            Some(At { value: Plain::Text(text), span }) => self.names.program(text, span, to.shape, Target::Real),
            _ => {
                let number = value.as_ref().map(|value| self.names.number(value, &value.span)).transpose()?;
                let span = value.as_ref().map_or(0..0, |value| value.span.clone());
                Ok(Program::of_real(number.map_or(0.0, |number| number.real()), span))
            }
        };
        let programs = [program(&table.abs)?, program(&table.rel)?];
        for ((key, fixed), program) in [("abs", &mut rule.abs), ("rel", &mut rule.rel)].into_iter().zip(&programs) {
            match program.constant() {
                Some(word) => *fixed = bound(f64::from_bits(word), &program.span)?,
                None => rule.varying.push(format!("{key} = {:?}", program.text)),
            }
        }
        let varying = (!rule.varying.is_empty()).then_some(programs);
        Ok((rule, varying))
    }

    /// A struct stays in one piece, so if one field is unordered then all that are compared are.
    pub fn spread_unordered(&self, buffer: &mut Buffer, span: &Span) -> Checked<()> {
        let mut checks: Vec<&mut Check> = buffer.fields.iter_mut().filter_map(|field| field.check.as_mut()).collect();
        if checks.iter().any(|check| check.rule.unordered) {
            checks.retain(|check| !matches!(check.expect, Expect::OnlyAsserts));
            checks.iter_mut().for_each(|check| check.rule.unordered = true);
            let snapshots = checks.iter().filter(|check| matches!(check.expect, Expect::Snapshot)).count();
            if snapshots != 0 && snapshots != checks.len() {
                return Err(Problem::new(
                    span,
                    "in an unordered struct, either every output has an `expect` or none has",
                ));
            }
        }
        Ok(())
    }
}

/// The same word is a negative number in the one and a large one in the other.
fn mixes_signs(a: Scalar, b: Scalar) -> bool {
    (a == Scalar::U64 && b.is_signed_integer()) || (b == Scalar::U64 && a.is_signed_integer())
}

/// What only the whole case shows. `span` is where to point if no key is to blame.
pub fn whole_case(case: &Case, span: &Span) -> Result<(), Vec<Problem>> {
    let mut problems = Vec::new();
    let mut on_device = vec![false; case.arrays.len()];
    case.fields().for_each(|field| on_device[field.array] = true);
    let may_read_results = |program: &Program| {
        let mut allowed = case.checks().flat_map(|(_, check)| check.only.iter().chain(&check.asserts));
        allowed.any(|allowed| std::ptr::eq(allowed, program))
    };
    for program in case.programs() {
        for read in &program.reads {
            let array = &case.arrays[read.array.id];
            let name = &array.name;
            let message = match read.array.after {
                true if !may_read_results(program) => {
                    "`after.` is for `assert` and `only`; `same_as` compares two results".into()
                }
                true if !on_device[read.array.id] => format!("`{name}` is a host array, which no launch changes"),
                false if array.init.is_none() => {
                    format!(
                        "`{name}[…]` is what it held before the launches, but it has no `init`; `after.{name}[…]` is the result"
                    )
                }
                _ => continue,
            };
            problems.push(Problem::new(&program.span, message));
        }
    }
    if let Err(problem) = init_order(case) {
        problems.push(problem);
    }
    let mut passed = vec![false; case.buffers.len()];
    case.args().for_each(|arg| arg.each_buffer(&mut |buffer, _| passed[buffer] = true));
    let reaches = |array: usize| {
        case.buffers.iter().zip(&passed).any(|(it, &passed)| passed && it.fields.iter().any(|f| f.array == array))
    };
    let intent = |array: usize| case.fields().find(|field| field.array == array).map(|field| field.intent);
    for (_, check) in case.checks() {
        let results = || {
            check
                .asserts
                .iter()
                .flat_map(|it| it.reads.iter().map(move |read| (it, read.array)))
                .filter(|(_, it)| it.after)
        };
        let is_blank =
            |id: usize| intent(id) == Some(Intent::Scratch) && case.arrays[id].init.is_none() && !reaches(id);
        if let Some((program, _)) = results().find(|(_, array)| is_blank(array.id)) {
            problems.push(Problem::new(&program.span, "this reads a `scratch` buffer that no launch is given"));
        } else if matches!(check.expect, Expect::OnlyAsserts)
            && results().all(|(_, array)| intent(array.id) == Some(Intent::In))
        {
            problems
                .push(Problem::new(&check.asserts[0].span, "no kernel could fail this, since it reads only inputs"));
        }
    }
    let can_fail = |(field, check): (&Field, &Check)| {
        let reads_result =
            check.asserts.iter().flat_map(|it| &it.reads).any(|it| it.array.after && reaches(it.array.id));
        let copies = matches!(check.expect, Expect::SameAs(other) if reaches(other));
        field.intent == Intent::Out || reaches(field.array) || reads_result || copies
    };
    let fault = match case.goal {
        Goal::Outputs if case.checks().next().is_none() => {
            Some("this case has no `out` or `inout` buffer, so it would check nothing")
        }
        Goal::Outputs if !case.checks().any(can_fail) => {
            Some("no output is passed to a launch, so this case would check nothing")
        }
        Goal::Builds | Goal::FailsToBuild if case.checks().next().is_some() => {
            Some("a case that only builds cannot check an output")
        }
        _ => None,
    };
    problems.extend(fault.map(|message| Problem::new(span, message)));
    if case.checks().any(|(_, check)| matches!(check.expect, Expect::SameAs(other) if !on_device[other])) {
        problems.push(Problem::new(span, "`same_as` names a host array; write expect = \"name[i]\" for that"));
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// The arrays in an order in which each comes after those that its `init` reads.
pub fn init_order(case: &Case) -> Checked<Vec<usize>> {
    let program = |array: usize| case.arrays[array].init.as_ref().and_then(|source| source.program());
    let mut placed = vec![false; case.arrays.len()];
    let mut order = Vec::new();
    while order.len() < placed.len() {
        let before = order.len();
        for array in 0..placed.len() {
            if !placed[array] && program(array).is_none_or(|it| it.reads.iter().all(|read| placed[read.array.id])) {
                placed[array] = true;
                order.push(array);
            }
        }
        if order.len() == before {
            let stuck = (0..placed.len()).filter(|&array| !placed[array]);
            let span = stuck.clone().find_map(program).map_or(0..0, |program| program.span.clone());
            let names: Vec<&str> = stuck.map(|array| case.arrays[array].name.as_str()).collect();
            return Err(Problem::new(&span, format!("there is a cycle among the `init` of `{}`", names.join("`, `"))));
        }
    }
    Ok(order)
}
