//! Times a case that has passed, with the device's own timer.

use super::{Execution, program};
use crate::backend::Allocation;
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

/// Spare memories, numbered after the case's own.
struct Spares {
    next: usize,
    /// Each buffer that the launches change and also read, with the copy that restores it. An image has none.
    restore: Vec<(usize, Option<usize>)>,
    flush: Option<(usize, usize, usize)>,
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
        Self { median_ns, best_ns: samples[0], mean_ns, spread_ns, samples: samples.len(), ..Self::default() }
    }

    /// The standard error of the median, were the middle of the samples normal.
    pub fn error_ns(&self) -> f64 {
        0.93 * self.spread_ns / (self.samples as f64).sqrt()
    }
}

impl Execution<'_> {
    pub(super) fn bench(&mut self, options: &BenchOptions) -> Result<Option<Timing>, Stop> {
        if self.launches.is_empty() {
            return Ok(None);
        }
        let (case, launches) = (self.case, self.launches.clone());
        let mut spares = self.prepare_spares(options)?;
        let time_launches = |this: &mut Self, launches: &[Launch]| {
            this.sample(options.budget, &spares, |this| this.backend.run(&case.globals, launches, true))
        };
        let mut timing = time_launches(self, &launches)?;
        if let Some(entry) = &case.bench.subtract {
            let others: Vec<Launch> = launches.iter().map(|it| Launch { entry: entry.clone(), ..it.clone() }).collect();
            let others = program::checked_launches(case, &others, self.backend, self.device)?;
            timing.subtracted_ns = Some(time_launches(self, &others)?.median_ns);
        }
        let net = Some(timing.median_ns - timing.subtracted_ns.unwrap_or(0.0)).filter(|&net| net > 0.0);
        let per_ns = |amount: Option<f64>| Some(amount? / net?);
        (timing.gb_per_s, timing.gflop_per_s) = (per_ns(case.bench.bytes), per_ns(case.bench.flops));
        timing.ns_per_item = per_ns(case.bench.items).filter(|&rate| rate > 0.0).map(f64::recip);
        timing.cache_flushed = options.flush_cache;

        // A copy reads and writes each byte, so half as many move as much.
        let room = self.device.memory.saturating_sub(2 * case.device_bytes()) / 4;
        let len = (case.bench.bytes.unwrap_or(0.0) as usize / 2).min(2 << 30).min(room).min(self.device.max_allocation);
        if let Some(rate) = timing.gb_per_s.filter(|_| len > 0) {
            let (from, to) = self.spare_pair(&mut spares, len)?;
            spares.restore.clear();
            let copy = self.sample(options.budget / 4, &spares, |this| this.backend.copy(from, to, len))?;
            timing.share_of_copy = Some(rate * copy.median_ns / (2 * len) as f64);
        }
        Ok(Some(timing))
    }

    fn spare(&mut self, spares: &mut Spares, len: usize) -> Result<usize, Stop> {
        self.backend.allocate(Allocation { front: 0, data: len, back: 0, buffer: None })?;
        spares.next += 1;
        Ok(spares.next - 1)
    }

    fn spare_pair(&mut self, spares: &mut Spares, len: usize) -> Result<(usize, usize), Stop> {
        let (a, b) = (self.spare(spares, len)?, self.spare(spares, len)?);
        // Until pages are written, reading them costs next to nothing.
        self.backend.copy(b, a, len)?;
        Ok((a, b))
    }

    fn prepare_spares(&mut self, options: &BenchOptions) -> Result<Spares, Stop> {
        let mut spares = Spares { next: self.case.buffers.len(), restore: Vec::new(), flush: None };
        for (index, buffer) in self.case.buffers.iter().enumerate() {
            if buffer.fields.iter().any(|it| it.intent != Intent::In && self.store.initial[it.array].is_some()) {
                let len = self.zones[index].len;
                let copy = buffer.image.is_none().then(|| self.spare(&mut spares, len)).transpose()?;
                self.upload(index)?;
                copy.map(|copy| self.backend.copy(index, copy, len)).transpose()?;
                spares.restore.push((index, copy));
            }
        }
        if options.flush_cache {
            // NVIDIA's OpenCL states only its first-level caches.
            let least = if self.device.is_gpu { 128 << 20 } else { 32 << 20 };
            let len = (2 * self.device.cache_bytes).max(least).min(self.device.max_allocation);
            spares.flush = Some(self.spare_pair(&mut spares, len).map(|(from, to)| (from, to, len))?);
        }
        Ok(spares)
    }

    fn sample(
        &mut self,
        budget: Duration,
        spares: &Spares,
        work: impl Fn(&mut Self) -> Result<f64, Stop>,
    ) -> Result<Timing, Stop> {
        let mut once = || {
            for &(buffer, copy) in &spares.restore {
                match copy {
                    Some(copy) => drop(self.backend.copy(copy, buffer, self.zones[buffer].len)?),
                    None => self.upload(buffer)?,
                }
            }
            spares.flush.map(|(from, to, len)| self.backend.copy(from, to, len)).transpose()?;
            work(self)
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
