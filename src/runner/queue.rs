//! Hands out a lane's cases by program, so that no two workers build the same one at once,
//! and by memory, so that cases that together exceed a device's wait their turn.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A case, by its place in the lane.
#[derive(Clone, Copy)]
pub struct Item {
    pub case: usize,
    pub program: u64,
    /// Only cases of one file go to a worker together.
    pub file: usize,
    pub bytes: usize,
}

#[derive(Default)]
struct Group {
    items: VecDeque<Item>,
    is_built: bool,
}

struct State {
    groups: Vec<Group>,
    /// Every group before this has been taken by a worker.
    unclaimed: usize,
    /// The claimed groups that may still have items.
    open: Vec<usize>,
    /// By device: the bytes of the batches under way.
    in_use: Vec<usize>,
    /// By device: how many have joined and not left.
    takers: Vec<usize>,
    is_closed: bool,
}

pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    memory: usize,
    batch: usize,
    cases: usize,
}

/// Cases for one request. It must be handed to [`Queue::finish`].
pub struct Batch {
    pub items: Vec<Item>,
    pub group: usize,
    device: usize,
    bytes: usize,
}

fn cases_in(groups: &[Group]) -> usize {
    groups.iter().map(|group| group.items.len()).sum()
}

impl Queue {
    pub fn new(items: impl Iterator<Item = Item>, devices: usize, memory: usize, batch: usize) -> Self {
        let mut groups = indexmap::IndexMap::<u64, Group>::new();
        items.for_each(|item| groups.entry(item.program).or_default().items.push_back(item));
        let groups: Vec<Group> = groups.into_values().collect();
        let cases = cases_in(&groups);
        let (in_use, takers) = (vec![0; devices], vec![0; devices]);
        let state = State { groups, unclaimed: 0, open: Vec::new(), in_use, takers, is_closed: false };
        Self { state: Mutex::new(state), changed: Condvar::new(), memory, batch, cases }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first case of each program.
    pub fn firsts(&self) -> Vec<usize> {
        self.lock().groups.iter().filter_map(|group| Some(group.items.front()?.case)).collect()
    }

    /// Has the `nth` program go before the others. No batch may have been taken yet.
    pub fn put_first(&self, nth: usize) {
        self.lock().groups[..=nth].rotate_right(1);
    }

    pub fn join(&self, device: usize) {
        self.lock().takers[device] += 1;
    }

    /// Returns false to the last that has joined for a device, which must stay to report why its cases cannot run.
    pub fn leave(&self, device: usize) -> bool {
        let takers = &mut self.lock().takers[device];
        let has_others = *takers > 1;
        *takers -= usize::from(has_others);
        has_others
    }

    /// Whether more than half of the cases still wait after this long. A no may come sooner.
    pub fn is_behind_after(&self, time: Duration) -> bool {
        let is_behind = |state: &mut State| !state.is_closed && 2 * cases_in(&state.groups) > self.cases;
        let waited = self.changed.wait_timeout_while(self.lock(), time, is_behind);
        is_behind(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    /// More of the worker's `last` group, or else a new group, or else a share of one that is built.
    pub fn take(&self, device: usize, last: Option<usize>) -> Option<Batch> {
        let mut state = self.lock();
        let mut own = last;
        while !state.is_closed {
            let State { groups, unclaimed, open, in_use, .. } = &mut *state;
            open.retain(|&group| !groups[group].items.is_empty());
            own = own.filter(|group| open.contains(group));
            if own.is_none() && *unclaimed < groups.len() {
                own = Some(*unclaimed);
                open.push(*unclaimed);
                *unclaimed += 1;
            }
            let shared =
                || open.iter().copied().filter(|&it| groups[it].is_built).max_by_key(|&it| groups[it].items.len());
            if let Some(group) = own.or_else(shared) {
                let items = &mut groups[group].items;
                let room = if in_use[device] == 0 {
                    items[0].bytes.max(self.memory)
                } else {
                    self.memory.saturating_sub(in_use[device])
                };
                let count =
                    items.iter().take(self.batch).take_while(|it| it.file == items[0].file && it.bytes <= room).count();
                if count > 0 {
                    let items: Vec<Item> = items.drain(..count).collect();
                    let bytes = items.iter().map(|item| item.bytes).max().unwrap_or(0);
                    in_use[device] += bytes;
                    return Some(Batch { items, group, device, bytes });
                }
            } else if open.is_empty() {
                break;
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// Ends a batch, of which the first `done` items have run. The rest go back.
    pub fn finish(&self, batch: Batch, done: usize) {
        let mut state = self.lock();
        state.in_use[batch.device] -= batch.bytes;
        state.groups[batch.group].is_built = true;
        batch.items[done..].iter().rev().for_each(|&item| state.groups[batch.group].items.push_front(item));
        if !state.open.contains(&batch.group) {
            state.open.push(batch.group);
        }
        self.changed.notify_all();
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    #[test]
    fn the_last_taker_of_a_device_cannot_leave() {
        let queue = Queue::new([].into_iter(), 2, 100, 3);
        [0, 0, 1].into_iter().for_each(|device| queue.join(device));
        assert_eq!([1, 0, 0].map(|device| queue.leave(device)), [false, true, false]);
    }

    #[test]
    fn a_queue_is_behind_until_half_is_taken_and_any_program_can_go_first() {
        let items = (0..3).map(|case| Item { case, program: case as u64, file: 0, bytes: 1 });
        let queue = Queue::new(items, 1, 100, 3);
        queue.put_first(2);
        assert_eq!(queue.firsts(), [2, 0, 1]);
        for is_behind in [true, false] {
            queue.finish(queue.take(0, None).unwrap(), 1);
            assert_eq!(queue.is_behind_after(Duration::ZERO), is_behind);
        }
    }

    #[test]
    fn batches_keep_to_one_program_one_file_and_their_size() {
        // Each case as its program and file; then the batches that one worker gets, with three to a batch.
        type Row<'a> = (&'a str, &'a [(u64, usize)], &'a [&'a [usize]]);
        let rows: [Row; 3] = [
            ("a program is finished first", &[(1, 0), (2, 0), (1, 0)], &[&[0, 2], &[1]]),
            ("a request has one file", &[(1, 0), (1, 0), (1, 1)], &[&[0, 1], &[2]]),
            ("a long run is cut", &[(1, 0); 4], &[&[0, 1, 2], &[3]]),
        ];
        for (behaviour, cases, want) in rows {
            let items = (0..).zip(cases).map(|(case, &(program, file))| Item { case, program, file, bytes: 1 });
            let (queue, mut last, mut got) = (Queue::new(items, 1, 100, 3), None, Vec::new());
            while let Some(batch) = queue.take(0, last) {
                got.push(batch.items.iter().map(|item| item.case).collect::<Vec<_>>());
                last = Some(batch.group);
                let done = batch.items.len();
                queue.finish(batch, done);
            }
            assert_eq!(got, want, "{behaviour}");
        }
    }

    #[test]
    fn a_second_worker_takes_another_program_and_a_closed_queue_gives_nothing() {
        let items = [1, 1, 2, 3].into_iter().zip(0..).map(|(program, case)| Item { case, program, file: 0, bytes: 1 });
        let queue = Queue::new(items, 1, 100, 1);
        assert_eq!([queue.take(0, None), queue.take(0, None)].map(|batch| batch.unwrap().items[0].case), [0, 2]);
        queue.close();
        assert!(queue.take(0, None).is_none());
    }

    #[test]
    fn every_case_runs_once_and_never_past_the_memory() {
        let mut random = fastrand::Rng::with_seed(6);
        let item = |case| Item { case, program: random.u64(..7), file: case / 40, bytes: random.usize(..70) };
        let queue = Queue::new((0..2000).map(item), 1, 100, 8);
        let (in_use, seen) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let (queue, in_use, seen) = (&queue, &in_use, &seen);
                scope.spawn(move || {
                    let (mut random, mut last) = (fastrand::Rng::with_seed(seed), None);
                    while let Some(batch) = queue.take(0, last) {
                        let done = random.usize(1..=batch.items.len());
                        for item in &batch.items[..done] {
                            assert!(in_use.fetch_add(item.bytes, SeqCst) + item.bytes <= 100);
                            seen.lock().unwrap().push(item.case);
                            in_use.fetch_sub(item.bytes, SeqCst);
                        }
                        last = Some(batch.group);
                        queue.finish(batch, done);
                    }
                });
            }
        });
        let mut seen = seen.into_inner().unwrap();
        seen.sort_unstable();
        assert_eq!(seen, (0..2000).collect::<Vec<_>>());
    }
}
