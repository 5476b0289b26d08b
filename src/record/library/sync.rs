//! Locks and tables that are cheap enough for the path of every launch.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A panic stops the recording, so what it left half done under a lock no longer matters.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Polls until `done`, for no longer than `limit`.
pub fn wait_until(limit: Duration, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < limit {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// For keys made of handles and sizes, which nobody chooses to collide.
#[derive(Default)]
pub struct WordHasher(u64);

impl Hasher for WordHasher {
    fn write(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(8) {
            self.write_u64(piece.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9E37_79B9_7F4A_7C15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub type Map<K, V> = HashMap<K, V, BuildHasherDefault<WordHasher>>;
pub type Set<K> = HashSet<K, BuildHasherDefault<WordHasher>>;

pub const fn map<K, V>() -> Map<K, V> {
    HashMap::with_hasher(BuildHasherDefault::new())
}

pub const fn set<K>() -> Set<K> {
    HashSet::with_hasher(BuildHasherDefault::new())
}

static CLOSED: AtomicBool = AtomicBool::new(false);
static PASSING: AtomicUsize = AtomicUsize::new(0);
static HOLDER: Mutex<()> = Mutex::new(());

thread_local!(static HOLDS: Cell<bool> = const { Cell::new(false) });

/// Held during every call that can change device memory. It cannot be had while another thread has a [`Turn`].
pub struct Pass(());

impl Pass {
    pub fn take() -> Self {
        loop {
            PASSING.fetch_add(1, SeqCst);
            if !CLOSED.load(SeqCst) || HOLDS.get() {
                return Self(());
            }
            PASSING.fetch_sub(1, SeqCst);
            drop(lock(&HOLDER));
        }
    }

    /// Takes back a pass that was given to `mem::forget`, to carry it from one callback to the next.
    pub fn resume() -> Self {
        Self(())
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        PASSING.fetch_sub(1, SeqCst);
    }
}

/// Keeps other threads' commands from coming between a launch and the reading of its memory.
pub struct Turn {
    _holder: MutexGuard<'static, ()>,
}

impl Turn {
    /// `None` if this thread already has the turn, as it may when a driver calls back into the program.
    pub fn take() -> Option<Self> {
        if HOLDS.replace(true) {
            return None;
        }
        let turn = Self { _holder: lock(&HOLDER) };
        CLOSED.store(true, SeqCst);
        // A call that takes longer has queued its command and is waiting for it, perhaps on this very thread's work.
        wait_until(Duration::from_millis(200), || PASSING.load(SeqCst) == 0);
        Some(turn)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        CLOSED.store(false, SeqCst);
        HOLDS.set(false);
    }
}
