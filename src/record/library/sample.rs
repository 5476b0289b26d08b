//! The steps of recording one launch, which both APIs share: describe it, save its inputs, run it, save its outputs.

use crate::recorder::{Recorder, Result, skip};
use crate::shared::launch::{Blob, Code, Ending, Geometry, Launch, Layout, Memory};
use crate::stage::Stage;
use std::sync::Arc;

/// Puts the memory of an index, which has the given length, on a stage.
pub trait Save: FnMut(usize, u64, &Stage) -> Result<Blob> {}

impl<F: FnMut(usize, u64, &Stage) -> Result<Blob>> Save for F {}

/// A launch whose memory has not been read yet.
pub struct Draft {
    pub launch: Launch,
    /// The kernel's name for people.
    label: String,
    /// The contents of the blobs in the launch's `code`.
    files: Vec<Arc<[u8]>>,
}

impl Draft {
    pub fn new(label: &str, entry: &str, frame: u64, geometry: Geometry, code: Code, files: Vec<Arc<[u8]>>) -> Self {
        let executable = std::env::current_exe().unwrap_or_default();
        let launch = Launch {
            program: executable.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            device: String::new(),
            driver: String::new(),
            entry: entry.to_owned(),
            frame,
            code,
            geometry,
            arguments: Vec::new(),
            memories: Vec::new(),
            variables: Vec::new(),
            ending: Ending::Unfinished,
        };
        Self { launch, label: label.to_owned(), files }
    }

    /// Gives the memory's index.
    pub fn add_memory(&mut self, address: u64, layout: Layout, len: u64) -> u32 {
        self.launch.memories.push(Memory { address, layout, before: Blob { len, chunks: Vec::new() }, after: None });
        self.launch.memories.len() as u32 - 1
    }

    /// Refuses a launch that is past the cap by itself, before anything is copied.
    pub fn check_size(&self, recorder: &Recorder) -> Result<()> {
        let (bytes, cap) =
            (self.launch.memories.iter().map(|m| m.before.len).sum::<u64>(), recorder.settings.max_bytes);
        if bytes > cap {
            skip(format!("its {bytes} bytes are more than the cap of {cap} (--max-bytes)"))
        } else {
            Ok(())
        }
    }

    pub fn save_inputs(mut self, recorder: &'static Recorder, mut save: impl Save) -> Result<Sample> {
        let stage = Stage::open(recorder, &self.label)?;
        for file in &self.files {
            stage.store_in_place(file)?;
        }
        for (index, memory) in self.launch.memories.iter_mut().enumerate() {
            memory.before = save(index, memory.before.len, &stage)?;
        }
        stage.hold(&self.launch)?;
        Ok(Sample { launch: self.launch, stage, only_failures: recorder.settings.on_failure })
    }
}

/// A launch whose inputs are on disk. Dropping it removes them.
pub struct Sample {
    launch: Launch,
    stage: Stage,
    only_failures: bool,
}

impl Sample {
    pub fn completed(mut self, mut save: impl Save) -> Result<()> {
        if self.only_failures {
            return Ok(());
        }
        for (index, memory) in self.launch.memories.iter_mut().enumerate() {
            let after = save(index, memory.before.len, &self.stage)?;
            memory.after = Some(after).filter(|after| *after != memory.before);
        }
        self.launch.ending = Ending::Completed;
        self.stage.commit(&self.launch)
    }

    pub fn faulted(mut self, cause: String) -> Result<()> {
        self.launch.ending = Ending::Faulted { cause };
        self.stage.commit(&self.launch)
    }
}
