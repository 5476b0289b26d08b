//! Splits a suite among machines, and checks that their results make up the whole of it.

use super::Plan;
use crate::outcome::{Outcome, Reason, ShardMark, Status};
use std::collections::HashSet;
use std::str::FromStr;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug)]
pub struct Shard {
    number: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts =
            text.split_once('/').and_then(|(number, count)| number.trim().parse().ok().zip(count.trim().parse().ok()));
        let shard = parts.filter(|&(number, count)| (1..=count).contains(&number) && count <= 1000);
        shard.map(|(number, count)| Self { number, count }).ok_or("write K/N, with K from 1 to N and N at most 1000")
    }
}

impl Shard {
    /// Keeps this shard's cases. A case's shard depends on its id alone, so adding one moves no other.
    pub fn apply(self, plan: &mut Plan) -> ShardMark {
        let shard_of = |id: &str| (xxh3_64(id.as_bytes()) % self.count as u64) as usize;
        let (mut cases, mut suite) = (vec![0; self.count], 0u64);
        for id in plan.cases.iter().map(|case| &case.id).chain(plan.invalid.iter().map(|outcome| &outcome.id)) {
            cases[shard_of(id)] += 1;
            suite = suite.wrapping_add(xxh3_64(id.as_bytes()));
        }
        plan.retain(|id| shard_of(id) + 1 == self.number);
        ShardMark { number: self.number, cases, results: 0, suite: format!("{suite:016x}"), apis: Vec::new() }
    }
}

/// Says what keeps these results from being those of one whole suite.
pub fn check_complete(outcomes: &[Outcome]) -> Result<(), String> {
    let mut seen = HashSet::new();
    // A case has a result with no device for each API that is broken.
    if let Some(twice) = outcomes
        .iter()
        .filter(|it| it.reason != Some(Reason::Error))
        .find(|it| !seen.insert((&it.file, &it.id, &it.device)))
    {
        return Err(format!("`{}` has two results; is a shard given twice?", twice.id));
    }
    let marks: Option<Vec<&ShardMark>> = outcomes.iter().map(|outcome| outcome.shard.as_ref()).collect();
    let marks = marks.ok_or("some results are not from `kerncase run --shard K/N --format json`")?;
    let first = marks.first().ok_or("every shard is missing: the files hold no result")?;
    if marks.iter().any(|mark| (&mark.suite, &mark.cases) != (&first.suite, &first.cases)) {
        return Err("the shards are of different suites, selections or values of N".into());
    }
    let count = first.cases.len();
    let fault = |number: usize| {
        let found: Vec<_> = marks.iter().filter(|mark| mark.number == number).collect();
        match found.first() {
            None => (first.cases[number - 1] > 0).then(|| format!("shard {number}/{count} is missing")),
            Some(mark) => (mark.results != found.len())
                .then(|| format!("shard {number}/{count} has {} of its {} results", found.len(), mark.results)),
        }
    };
    let faults: Vec<String> = (1..=count).filter_map(fault).collect();
    if faults.is_empty() { check_devices(outcomes, &marks) } else { Err(faults.join("; ")) }
}

/// A case must not go untested only because its shard ran on a machine that lacks a device.
fn check_devices(outcomes: &[Outcome], marks: &[&ShardMark]) -> Result<(), String> {
    let used: HashSet<&String> = marks.iter().flat_map(|mark| &mark.apis).collect();
    let lacks_device = |outcome: &Outcome| outcome.status == Status::Skip && outcome.device.is_none();
    let results = || outcomes.iter().zip(marks);
    let with_device: HashSet<usize> = results().filter(|(it, _)| !lacks_device(it)).map(|(_, it)| it.number).collect();
    for (outcome, mark) in results() {
        let shard = || format!("shard {}/{}", mark.number, mark.cases.len());
        if let Some((api, why)) = outcome.not_run.iter().find(|(api, _)| used.contains(api) && !mark.apis.contains(api))
        {
            return Err(format!("{} did not run on {api}, as other shards did: {why}", shard()));
        } else if !with_device.is_empty() && !with_device.contains(&mark.number) {
            return Err(format!("{} had no device: {}", shard(), outcome.message));
        }
    }
    Ok(())
}
