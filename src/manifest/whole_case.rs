//! Checks what only the whole case shows, above all that some kernel could fail it.

use super::case::{Case, Check, Expect, Field, Goal, Intent, Source};
use super::order;
use super::problems::Checked;
use crate::expr::Program;
use crate::problem::{Problem, Span};

/// What the launches can do to one array.
#[derive(Clone, Copy, Default)]
struct Role {
    /// Absent for a host array.
    intent: Option<Intent>,
    is_passed: bool,
}

/// By the array's place in [`Case::arrays`].
fn roles(case: &Case) -> Vec<Role> {
    // Until arguments by name are bound, any buffer may turn out to be passed.
    let mut passed = vec![case.kernel.needs_names && case.unbound.is_some(); case.buffers.len()];
    case.args().for_each(|arg| arg.each_buffer(&mut |buffer, _| passed[buffer] = true));
    let mut roles = vec![Role::default(); case.arrays.len()];
    for (buffer, is_passed) in case.buffers.iter().zip(passed) {
        for field in &buffer.fields {
            roles[field.array] = Role { intent: Some(field.intent), is_passed };
        }
    }
    roles
}

/// `span` is where to point if no key is to blame.
pub fn check(case: &Case, span: &Span) -> Result<(), Vec<Problem>> {
    let roles = roles(case);
    let mut problems = Vec::new();
    for program in case.arrays.iter().filter_map(|array| array.init.as_ref()?.program()) {
        problems.extend(forbidden_reads(case, &roles, program, false));
    }
    for (_, check) in case.checks() {
        let conditions = check.only.iter().chain(&check.asserts).map(|program| (program, true));
        for (program, may_read_results) in check.value_programs().map(|program| (program, false)).chain(conditions) {
            problems.extend(forbidden_reads(case, &roles, program, may_read_results));
        }
        problems.extend(asserts_see_results(case, &roles, check).err());
    }
    if problems.is_empty() {
        problems.extend(unread_outputs(case));
    }
    problems.extend(init_order(case).err());
    problems.extend(goal_fault(case, &roles).map(|message| Problem::new(span, message)));
    if case.checks().any(|(_, check)| matches!(check.expect, Expect::SameAs(other) if roles[other].intent.is_none())) {
        problems.push(Problem::new(span, "`same_as` names a host array; write expect = \"name[i]\" for that"));
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

fn forbidden_reads(case: &Case, roles: &[Role], program: &Program, may_read_results: bool) -> Vec<Problem> {
    let mut problems = Vec::new();
    for read in &program.reads {
        let array = &case.arrays[read.array.id];
        let name = &array.name;
        let message = match read.array.after {
            true if !may_read_results => "`after.` is for `assert` and `only`; `same_as` compares two results".into(),
            true if roles[read.array.id].intent.is_none() => {
                format!("`{name}` is a host array, which no launch changes")
            }
            false if array.init.is_none() => format!(
                "`{name}[…]` is what it held before the launches, but it has no `init`; `after.{name}[…]` is the result"
            ),
            _ => continue,
        };
        problems.push(Problem::new(&program.span, message));
    }
    problems
}

/// The arrays that `program` reads as they are after the launches.
fn results_read(program: &Program) -> impl Iterator<Item = usize> {
    program.reads.iter().filter(|read| read.array.after).map(|read| read.array.id)
}

fn asserts_see_results(case: &Case, roles: &[Role], check: &Check) -> Checked<()> {
    let is_blank = |array: usize| {
        roles[array].intent == Some(Intent::Scratch) && !roles[array].is_passed && case.arrays[array].init.is_none()
    };
    if let Some(program) = check.asserts.iter().find(|program| results_read(program).any(is_blank)) {
        return Err(Problem::new(&program.span, "this reads a `scratch` buffer that no launch is given"));
    }
    let mut results = check.asserts.iter().flat_map(results_read);
    if matches!(check.expect, Expect::OnlyAsserts) && results.all(|array| roles[array].intent == Some(Intent::In)) {
        return Err(Problem::new(&check.asserts[0].span, "no kernel could fail this, since it reads only inputs"));
    }
    Ok(())
}

/// Outputs with asserts alone, whose values nothing looks at. An `assert` that was copied may name the wrong buffer.
fn unread_outputs(case: &Case) -> impl Iterator<Item = Problem> {
    let mut read = vec![false; case.arrays.len()];
    for (field, check) in case.checks() {
        check.programs().flat_map(results_read).for_each(|array| read[array] = true);
        read[field.array] |= !matches!(check.expect, Expect::OnlyAsserts);
        if let Expect::SameAs(other) = check.expect {
            read[other] = true;
        }
    }
    let unread = case.buffers.iter().filter(move |buffer| !buffer.fields.iter().any(|field| read[field.array]));
    unread.filter_map(|buffer| {
        let assert = buffer.fields.iter().find_map(|field| field.check.as_ref()?.asserts.first())?;
        let name = &buffer.name;
        Some(Problem::new(&assert.span, format!("no `assert` reads `after.{name}`, so any values in it would pass")))
    })
}

fn can_fail(field: &Field, check: &Check, roles: &[Role]) -> bool {
    let reads_result = check.asserts.iter().flat_map(results_read).any(|array| roles[array].is_passed);
    let copies = matches!(check.expect, Expect::SameAs(other) if roles[other].is_passed);
    field.intent == Intent::Out || roles[field.array].is_passed || reads_result || copies
}

fn goal_fault(case: &Case, roles: &[Role]) -> Option<&'static str> {
    let has_output = case.checks().next().is_some();
    match case.goal {
        Goal::Outputs if !has_output => Some("this case has no `out` or `inout` buffer, so it would check nothing"),
        Goal::Outputs if !case.checks().any(|(field, check)| can_fail(field, check, roles)) => {
            Some("no output is passed to a launch, so this case would check nothing")
        }
        Goal::Builds | Goal::FailsToBuild if has_output => Some("a case that only builds cannot check an output"),
        _ => None,
    }
}

/// The arrays in an order in which each comes after those that its `init` reads.
pub fn init_order(case: &Case) -> Checked<Vec<usize>> {
    let program = |array: usize| case.arrays[array].init.as_ref().and_then(Source::program);
    let reads = |array| program(array).iter().flat_map(|program| &program.reads).map(|read| read.array.id).collect();
    let (order, stuck) = order::by_needs(case.arrays.len(), reads);
    let Some(first) = stuck.iter().copied().find_map(program) else { return Ok(order) };
    let names: Vec<&str> = stuck.iter().map(|&array| case.arrays[array].name.as_str()).collect();
    Err(Problem::new(&first.span, format!("there is a cycle among the `init` of `{}`", names.join("`, `"))))
}
