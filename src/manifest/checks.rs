//! Checks what an output is held to, and refuses a check that could not fail.

use super::case::{Buffer, Check, Expect, Field, Intent};
use super::declare::FieldKeys;
use super::names::Names;
use super::problems::{Checked, Problems, refuse};
use super::schema::{Tolerance, Values};
use super::sources::{Destination, SourceReader, fits};
use super::value::{At, Form, Plain, is_set, items};
use crate::compare::{Mode, Rule};
use crate::data::{Scalar, shape};
use crate::expr::{Program, Target};
use crate::problem::{Problem, Span, unknown};

/// What `field` is held to, if it is an output.
pub fn read(field: &Field, keys: FieldKeys, reader: SourceReader, problems: &mut Problems) -> Option<Check> {
    let own = keys.own;
    if matches!(field.intent, Intent::In | Intent::Scratch) {
        let message = "only an `out` or `inout` buffer is compared, so this would check nothing";
        let unused = refuse(&own.expect, message).and(refuse(&own.tolerance, message));
        problems.keep(unused.and(refuse(&own.only, message)).and(refuse(&own.assert, message)));
        return None;
    }
    let (array, names) = (field.array, reader.names);
    let to = Destination::of(&names.arrays[array]);
    let asserts = keys.get(|keys| &keys.assert, true);
    let tolerance = keys.get(|keys| &keys.tolerance, true);
    let expect = match (keys.get(|keys| &keys.expect, true), asserts) {
        (Some(values), _) => expectation(values, array, keys.name.filter(|_| own.expect.is_none()), reader),
        (None, Some(_)) => refuse(&own.tolerance, "with `assert` and no `expect`, a tolerance has nothing to compare")
            .map(|()| Expect::OnlyAsserts),
        (None, None) => Ok(Expect::Snapshot),
    };
    let expect = problems.keep(expect);
    let bounds = tolerance.as_ref().map_or(Ok(Default::default()), |form| rule(form, to, names));
    let bounds = problems.keep(bounds);
    let condition = |text: &str, span: &Span| names.program(text, span, to.shape, Target::Truth);
    let only = keys.get(|keys| &keys.only, true).as_ref().and_then(|text| problems.keep(condition(text, &text.span)));
    let programs = problems.keep_all(items(asserts).into_iter().map(|(text, span)| condition(text, span)));
    if let Some(asserts) = asserts.as_ref().filter(|list| list.items().len() == programs.len())
        && !programs.iter().any(Program::reads_results)
        && (programs.is_empty() || matches!(expect, Some(Expect::OnlyAsserts)))
    {
        let name = to.name;
        let message = format!("no kernel could fail this, since it reads no result; `after.{name}[i]` is one");
        problems.push(Problem::new(&asserts.span, message));
    }
    let ((rule, varying), expect) = (bounds?, expect?);
    if let (Expect::SameAs(other), Some(tolerance)) = (&expect, tolerance)
        && rule.mode == Mode::Bitwise
        && names.arrays[*other].scalar != to.scalar
    {
        problems.push(Problem::new(&tolerance.span, "the bits of two different types cannot be compared"));
    }
    let tolerance_span = tolerance.as_ref().map_or(0..0, |tolerance| tolerance.span.clone());
    Some(Check { expect, rule, tolerance_span, varying, only, asserts: programs })
}

/// `member` is the field of a struct that takes its buffer's `expect`.
fn expectation(values: &At<Form<Values>>, array: usize, member: Option<&str>, reader: SourceReader) -> Checked<Expect> {
    let names = reader.names;
    let to = Destination::of(&names.arrays[array]);
    let same_as = match &values.value {
        Form::Table(table) if Values { same_as: None, ..(**table).clone() } == Values::default() => &table.same_as,
        _ => &None,
    };
    let Some(name) = same_as else {
        return reader.source(values, Destination { is_init: false, ..to }).map(Expect::Values);
    };
    let problem = |message: String| Problem::new(&name.span, message);
    let other = names.text_at(name)?;
    let other = member.map_or(other.to_string(), |member| format!("{other}.{member}"));
    let Some(id) = names.arrays.get_index_of(&other) else {
        return Err(problem(unknown("buffer", &other, names.candidates(names.arrays.keys().map(String::as_str))))
            .for_lack_of(&other));
    };
    let source = &names.arrays[id];
    if id == array {
        return Err(problem("a buffer is always the same as itself, so this would check nothing".into()));
    } else if source.scalar.is_float() != to.scalar.is_float() || mixes_signs(source.scalar, to.scalar) {
        return Err(problem(format!("`{other}` holds {}, which cannot stand for {}", source.scalar, to.scalar)));
    }
    fits(&source.shape, &format!("`{other}`"), &name.span, to).map(|()| Expect::SameAs(id))
}

fn rule(form: &At<Form<Tolerance>>, to: Destination, names: &Names) -> Checked<(Rule, Option<[Program; 2]>)> {
    let problem = |message: String| Problem::new(&form.span, message);
    let rule = match &form.value {
        Form::Table(table) => return bounds(table, to, names),
        Form::Plain(Plain::Text(word)) => {
            let word = At { value: word.clone(), span: form.span.clone() };
            let modes = [("exact", Mode::Bounds), ("bitwise", Mode::Bitwise), ("apex", Mode::Apex(0.0))];
            match names.keyword(&word, "tolerance", &modes)? {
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

fn bounds(table: &Tolerance, to: Destination, names: &Names) -> Checked<(Rule, Option<[Program; 2]>)> {
    let bound = |value: f64, span: &Span| match value {
        0.0..f64::INFINITY => Ok(value),
        _ => Err(Problem::new(span, format!("a bound is finite and not negative, and this is {value}"))),
    };
    let mut rule = Rule {
        outliers: names.optional_size(&table.outliers)?.unwrap_or(0),
        ftz: is_set(&table.ftz),
        signed_zero: is_set(&table.signed_zero),
        unordered: is_set(&table.unordered),
        ..Rule::default()
    };
    if let Some(ulp) = &table.ulp {
        let ulps = bound(names.number(ulp, &ulp.span)?.real(), &ulp.span)?;
        rule.ulp = if to.scalar.is_float() { ulps } else { 0.0 };
    }
    if let Some(nmse) = &table.nmse {
        rule.nmse = Some(bound(names.number(nmse, &nmse.span)?.real(), &nmse.span)?);
        rule.has_only_nmse = table.ulp.is_none() && table.abs.is_none() && table.rel.is_none();
        if rule.nmse >= Some(1.0) {
            return Err(Problem::new(&nmse.span, "all zeros have an `nmse` of 1, so this bound must be below that"));
        } else if rule.has_only_nmse {
            refuse(&table.outliers, "`outliers` miss a bound for each element, and `nmse` is none")?;
        }
    }
    let count = shape::count(to.shape);
    if let Some(outliers) = table.outliers.as_ref().filter(|_| rule.outliers >= count && count > 0) {
        let message = format!("`{}` has only {count} values, so with this many outliers it could not fail", to.name);
        return Err(Problem::new(&outliers.span, message));
    }
    let program = |value: &Option<At<Plain>>| match value {
        Some(At { value: Plain::Text(text), span }) => names.program(text, span, to.shape, Target::Real),
        _ => {
            let number = value.as_ref().map(|value| names.number(value, &value.span)).transpose()?;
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
pub fn spread_unordered(buffer: &mut Buffer, span: &Span) -> Checked<()> {
    let mut checks: Vec<&mut Check> = buffer.fields.iter_mut().filter_map(|field| field.check.as_mut()).collect();
    if checks.iter().any(|check| check.rule.unordered) {
        checks.retain(|check| !matches!(check.expect, Expect::OnlyAsserts));
        checks.iter_mut().for_each(|check| check.rule.unordered = true);
        let snapshots = checks.iter().filter(|check| matches!(check.expect, Expect::Snapshot)).count();
        if snapshots != 0 && snapshots != checks.len() {
            return Err(Problem::new(span, "in an unordered struct, either every output has an `expect` or none has"));
        }
    }
    Ok(())
}

/// The same word is a negative number in the one and a large one in the other.
fn mixes_signs(a: Scalar, b: Scalar) -> bool {
    (a == Scalar::U64 && b.is_signed_integer()) || (b == Scalar::U64 && a.is_signed_integer())
}
