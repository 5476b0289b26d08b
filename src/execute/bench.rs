//! Times a case that has passed, with the device's own timer.

use super::buffers::DeviceBuffers;
use super::program;
use crate::backend::{Allocation, Backend, Device};
use crate::contents::{Filling, Inputs};
use crate::judge::Part;
use crate::manifest::case::{Intent, Launch};
use crate::outcome::{Stop, Timing};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// Sampling stops early once the median's standard error is below this share of it.
const STABLE: f64 = 0.001;
const FEWEST_SAMPLES: usize = 5;
const MOST_SAMPLES: usize = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BenchOptions {
    /// For each thing that is timed.
    pub budget: Duration,
    pub flush_cache: bool,
}

impl Timing {
    fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let at = share * (samples.len() - 1) as f64;
            samples[at as usize] + at.fract() * (samples[at.ceil() as usize] - samples[at as usize])
        };
        let mean_ns = samples.iter().sum::<f64>() / samples.len() as f64;
        let (median_ns, spread_ns) = (quantile(0.5), quantile(0.75) - quantile(0.25));
        // How many samples fall below the true median is binomial, whatever their distribution. So ranks bound it.
        let (best_ns, count) = (samples[0], samples.len());
        let outside = ((count as f64 - 2.58 * (count as f64).sqrt() - 1.0) / 2.0) as usize;
        let median_interval_ns = Some((samples[outside], samples[count - 1 - outside]));
        Self { median_ns, best_ns, mean_ns, spread_ns, samples: count, median_interval_ns, ..Self::default() }
    }

    /// The standard error of the median, were the middle of the samples normal.
    pub fn error_ns(&self) -> f64 {
        0.93 * self.spread_ns / (self.samples as f64).sqrt()
    }
}

/// Times the launches of a case, unless it has none.
pub fn time(
    inputs: &Inputs,
    launches: &[Launch],
    buffers: &mut DeviceBuffers,
    device: &Device,
    options: &BenchOptions,
) -> Result<Option<Timing>, Stop> {
    if launches.is_empty() {
        return Ok(None);
    }
    let case = inputs.case;
    let mut sampler = Sampler::new(inputs, buffers, device, options)?;
    let mut timing = sampler.sample(options.budget, |backend| backend.run(&case.globals, launches, true))?;
    if let Some(entry) = &case.bench.subtract {
        let others: Vec<Launch> = launches.iter().map(|it| Launch { entry: entry.clone(), ..it.clone() }).collect();
        let others = program::checked_launches(case, &others, sampler.buffers.backend, device)?;
        let subtracted = sampler.sample(options.budget, |backend| backend.run(&case.globals, &others, true))?;
        timing.subtracted_ns = Some(subtracted.median_ns);
    }
    let net = Some(timing.median_ns - timing.subtracted_ns.unwrap_or(0.0)).filter(|&net| net > 0.0);
    let per_ns = |amount: Option<f64>| Some(amount? / net?);
    (timing.gb_per_s, timing.gflop_per_s) = (per_ns(case.bench.bytes), per_ns(case.bench.flops));
    timing.ns_per_item = per_ns(case.bench.items).filter(|&rate| rate > 0.0).map(f64::recip);
    timing.cache_flushed = options.flush_cache;

    // A copy reads and writes each byte, so half as many move as much.
    let room = device.memory.saturating_sub(2 * case.device_bytes()) / 4;
    let len = (case.bench.bytes.unwrap_or(0.0) as usize / 2).min(2 << 30).min(room).min(device.max_allocation);
    if let Some(rate) = timing.gb_per_s.filter(|_| len > 0) {
        let (from, to) = sampler.spare_pair(len)?;
        sampler.restore.clear();
        let copy = sampler.sample(options.budget / 4, |backend| backend.copy(from, to, len))?;
        timing.share_of_copy = Some(rate * copy.median_ns / (2 * len) as f64);
    }
    Ok(Some(timing))
}

/// Repeats some work on the device, from the same state each time.
struct Sampler<'a, 'b> {
    inputs: &'a Inputs<'a>,
    buffers: &'a mut DeviceBuffers<'b>,
    /// The number that the next spare memory gets. They follow the case's own.
    next_spare: usize,
    /// Each buffer that the launches change and also read, with the spare that restores it. An image has none.
    restore: Vec<(usize, Option<usize>)>,
    /// The copy that empties the device's cache: from where, to where, and how many bytes.
    flush: Option<(usize, usize, usize)>,
}

impl<'a, 'b> Sampler<'a, 'b> {
    fn new(
        inputs: &'a Inputs<'a>,
        buffers: &'a mut DeviceBuffers<'b>,
        device: &Device,
        options: &BenchOptions,
    ) -> Result<Self, Stop> {
        let case = inputs.case;
        let mut sampler = Self { inputs, buffers, next_spare: case.buffers.len(), restore: Vec::new(), flush: None };
        for (index, buffer) in case.buffers.iter().enumerate() {
            if buffer.fields.iter().any(|it| it.intent != Intent::In && inputs.values(it.array).is_some()) {
                let copy = if buffer.image.is_none() { Some(sampler.initial_copy(index)?) } else { None };
                sampler.restore.push((index, copy));
            }
        }
        if options.flush_cache {
            // NVIDIA's OpenCL states only its first-level caches.
            let least = if device.is_gpu { 128 << 20 } else { 32 << 20 };
            let len = (2 * device.cache_bytes).max(least).min(device.max_allocation);
            let (from, to) = sampler.spare_pair(len)?;
            sampler.flush = Some((from, to, len));
        }
        Ok(sampler)
    }

    fn spare(&mut self, len: usize) -> Result<usize, Stop> {
        self.buffers.backend.allocate(Allocation { front: 0, data: len, back: 0, buffer: None })?;
        self.next_spare += 1;
        Ok(self.next_spare - 1)
    }

    fn spare_pair(&mut self, len: usize) -> Result<(usize, usize), Stop> {
        let (a, b) = (self.spare(len)?, self.spare(len)?);
        // Until pages are written, reading them costs next to nothing.
        self.buffers.backend.copy(b, a, len)?;
        Ok((a, b))
    }

    /// A spare that holds what a buffer starts with.
    fn initial_copy(&mut self, buffer: usize) -> Result<usize, Stop> {
        let len = self.buffers.allocated_bytes(buffer);
        let copy = self.spare(len)?;
        self.buffers.upload(self.inputs, buffer, Part::All, Filling::First)?;
        self.buffers.backend.copy(buffer, copy, len)?;
        Ok(copy)
    }

    fn reset(&mut self) -> Result<(), Stop> {
        for &(buffer, copy) in &self.restore {
            let len = self.buffers.allocated_bytes(buffer);
            match copy {
                Some(copy) => drop(self.buffers.backend.copy(copy, buffer, len)?),
                None => self.buffers.upload(self.inputs, buffer, Part::All, Filling::First)?,
            }
        }
        if let Some((from, to, len)) = self.flush {
            self.buffers.backend.copy(from, to, len)?;
        }
        Ok(())
    }

    fn sample(
        &mut self,
        budget: Duration,
        work: impl Fn(&mut dyn Backend) -> Result<f64, Stop>,
    ) -> Result<Timing, Stop> {
        let mut once = || {
            self.reset()?;
            work(self.buffers.backend)
        };
        let started = Instant::now();
        once()?;
        while started.elapsed() < budget / 10 {
            once()?;
        }
        let mut samples = Vec::new();
        loop {
            samples.push(once()?);
            let (count, elapsed) = (samples.len(), started.elapsed());
            let is_stable = || {
                let timing = Timing::of(samples.clone());
                timing.error_ns() <= STABLE * timing.median_ns
            };
            if count >= FEWEST_SAMPLES
                && (elapsed >= budget
                    || count == MOST_SAMPLES
                    || (count % 32 == 0 && elapsed >= budget / 4 && is_stable()))
            {
                return Ok(Timing::of(samples));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_of_the_median_goes_by_ranks() {
        let interval = |count: u32| Timing::of((1..=count).map(f64::from).rev().collect()).median_interval_ns;
        // From a table of the sign test at 99%.
        assert_eq!([5, 20, 100].map(interval), [Some((1.0, 5.0)), Some((4.0, 17.0)), Some((37.0, 64.0))]);
    }
}
