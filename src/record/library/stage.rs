//! Writing one launch to disk, within the caps.
//!
//! A launch and its new data lie in a folder of their own until the launch has ended. If the process dies, that folder
//! is a capture of the launch that was running; if the launch is given up, removing the folder frees all that it took.

use crate::os;
use crate::recorder::{Problem, Recorder, Result, skip};
use crate::shared::checksum::checksum;
use crate::shared::folder::{self, DATA, Totals};
use crate::shared::journal::Event;
use crate::shared::launch::{Blob, CHUNK_BYTES, Launch};
use crate::sync::{Set, lock, set, wait_until};
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, Once};
use std::{process, thread};

static OPEN_STAGES: AtomicUsize = AtomicUsize::new(0);
/// A forked child inherits the count, but not the threads that would bring it down.
static COUNTING_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Lets launches that other threads are saving end, so that an orderly exit does not look like a death.
extern "C" fn finish_before_exit() {
    if COUNTING_PROCESS.load(SeqCst) == process::id() {
        crate::recorder::guarded(|recorder| wait_until(recorder.settings.wait, || OPEN_STAGES.load(SeqCst) == 0));
    }
}

pub struct Stage {
    recorder: &'static Recorder,
    folder: PathBuf,
    file_name: String,
    /// Locked while this process lives, which tells a running launch from one that it died in.
    lock: Option<File>,
    new_chunks: Mutex<Set<(u64, usize)>>,
    charged_bytes: AtomicU64,
}

impl Stage {
    pub fn open(recorder: &'static Recorder, kernel: &str) -> Result<Self> {
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| _ = os::atexit(finish_before_exit));

        let kernel: String = kernel.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(80).collect();
        loop {
            let serial = Totals::update(&recorder.folder, |totals| {
                totals.serial += 1;
                room_for_sample(recorder, totals).map(|()| totals.serial)
            })??;
            let folder = recorder.folder.join(format!("{}{serial:06}", folder::STAGE_PREFIX));
            let file_name = format!("{serial:06}-{kernel}.{}", folder::LAUNCH_EXTENSION);
            // A number comes twice only if the totals were deleted.
            if folder.exists() || recorder.folder.join(&file_name).exists() {
                continue;
            }
            COUNTING_PROCESS.store(process::id(), SeqCst);
            OPEN_STAGES.fetch_add(1, SeqCst);
            let mut stage = Self {
                recorder,
                folder,
                file_name,
                lock: None,
                new_chunks: Mutex::new(set()),
                charged_bytes: 0.into(),
            };
            folder::private_folder().create(&stage.folder)?;
            folder::private_folder().create(stage.folder.join(DATA))?;
            // Some network file systems cannot lock a folder, which is no reason to stop.
            stage.lock = File::open(&stage.folder).ok().filter(|folder| folder.lock().is_ok());
            return Ok(stage);
        }
    }

    /// Stores `len` bytes that `read` gives by offset, on several threads. Memory use does not grow with the length.
    pub fn store(&self, len: u64, read: impl Fn(u64, &mut [u8]) -> Result<()> + Sync) -> Result<Blob> {
        chunk_by_chunk(len as usize, |range, buffer| {
            buffer.resize(range.len(), 0);
            read(range.start as u64, buffer)?;
            self.store_chunk(buffer)
        })
    }

    /// Stores bytes that the host can already see.
    pub fn store_in_place(&self, bytes: &[u8]) -> Result<Blob> {
        chunk_by_chunk(bytes.len(), |range, _| self.store_chunk(&bytes[range]))
    }

    fn store_chunk(&self, chunk: &[u8]) -> Result<u64> {
        let checksum = checksum(chunk);
        let name = folder::chunk_name(checksum, chunk.len());
        let earlier = self.recorder.folder.join(DATA).join(&name).metadata();
        if !earlier.is_ok_and(|file| file.len() == chunk.len() as u64)
            && lock(&self.new_chunks).insert((checksum, chunk.len()))
        {
            self.charge(chunk.len() as u64)?;
            write(&self.folder.join(DATA).join(name), chunk)?;
        }
        Ok(checksum)
    }

    fn charge(&self, bytes: u64) -> Result<()> {
        let cap = self.recorder.settings.max_bytes;
        Totals::update(&self.recorder.folder, |totals| {
            if totals.bytes.saturating_add(bytes) > cap {
                return skip(format!("it does not fit in what is left of {cap} bytes (--max-bytes)"));
            }
            totals.bytes += bytes;
            self.charged_bytes.fetch_add(bytes, SeqCst);
            Ok(())
        })?
    }

    /// Writes the launch as it would be found if the process died now.
    pub fn hold(&self, launch: &Launch) -> Result<()> {
        self.place(&launch.encode())
    }

    fn place(&self, encoded: &[u8]) -> Result<()> {
        let partial = self.folder.join("partial");
        write(&partial, encoded)?;
        Ok(fs::rename(partial, self.folder.join(&self.file_name))?)
    }

    /// Makes the launch part of the recording.
    pub fn commit(self, launch: &Launch) -> Result<()> {
        let recording = &self.recorder.folder;
        let encoded = launch.encode();
        self.charge(encoded.len() as u64)?;
        self.place(&encoded)?;
        Totals::update(recording, |totals| room_for_sample(self.recorder, totals).map(|()| totals.samples += 1))??;
        self.charged_bytes.store(0, SeqCst);
        for &(checksum, len) in lock(&self.new_chunks).iter() {
            let chunk = Path::new(DATA).join(folder::chunk_name(checksum, len));
            fs::rename(self.folder.join(&chunk), recording.join(&chunk))?;
        }
        fs::rename(self.folder.join(&self.file_name), recording.join(&self.file_name))?;
        self.recorder.tell(Event::Recorded { file: &self.file_name });
        Ok(())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // The launch file goes first: without it, whatever else is left is no capture.
        _ = fs::remove_file(self.folder.join(&self.file_name));
        _ = fs::remove_dir_all(&self.folder);
        let refund = *self.charged_bytes.get_mut();
        if refund > 0 {
            _ = Totals::update(&self.recorder.folder, |totals| totals.bytes = totals.bytes.saturating_sub(refund));
        }
        OPEN_STAGES.fetch_sub(1, SeqCst);
    }
}

/// Shares the chunks of `len` bytes among threads, each with a buffer of its own. `store` gives a chunk's checksum.
fn chunk_by_chunk(len: usize, store: impl Fn(Range<usize>, &mut Vec<u8>) -> Result<u64> + Sync) -> Result<Blob> {
    /// More threads than this only contend for the file system.
    const MOST_THREADS: usize = 8;
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let mut chunks = vec![0; len.div_ceil(CHUNK_BYTES)];
    let threads = chunks.len().min(*CORES).min(MOST_THREADS);
    let unstored = Mutex::new(chunks.iter_mut().zip((0..).step_by(CHUNK_BYTES)));
    let next = || lock(&unstored).next();
    let work = || {
        let mut buffer = Vec::new();
        while let Some((checksum, start)) = next() {
            let stored = store(start..len.min(start + CHUNK_BYTES), &mut buffer);
            *checksum = stored.inspect_err(|_| lock(&unstored).by_ref().for_each(drop))?;
        }
        Ok::<_, Problem>(())
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
        work()?;
        others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(Blob { len: len as u64, chunks })
}

fn room_for_sample(recorder: &Recorder, totals: &Totals) -> Result<()> {
    let cap = recorder.settings.max_samples;
    if totals.samples < cap { Ok(()) } else { Err(Problem::Stop(format!("reached the cap of {cap} (--max-samples)"))) }
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    os::check_file_size(bytes.len() as u64)?;
    let mut file = folder::private_file().create_new(true).open(path)?;
    // Larger writes get large pages, which a virtual machine must often fetch from its host first.
    bytes.chunks(64 << 10).try_for_each(|piece| file.write_all(piece))
}
