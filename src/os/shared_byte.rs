//! One byte of memory that two processes share. Setting it costs no system call.

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};

pub struct SharedByte {
    file: File,
    map: MmapRaw,
}

impl SharedByte {
    /// It starts as 0.
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("kerncase-byte", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(1)?;
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self { map: MmapRaw::map_raw(&file)?, file })
    }

    /// What another process of this user gives to [`Self::open`], for as long as this one lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into()
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        // In another namespace of process ids, the path may lead to some other file.
        if !rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) || file.metadata()?.len() != 1 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self { map: MmapRaw::map_raw(&file)?, file })
    }

    fn atomic(&self) -> &AtomicU8 {
        // SAFETY: the map has one byte, which the seal keeps in being, and every access to it goes through here.
        unsafe { AtomicU8::from_ptr(self.map.as_mut_ptr()) }
    }

    pub fn get(&self) -> u8 {
        self.atomic().load(Ordering::Relaxed)
    }

    pub fn set(&self, value: u8) {
        self.atomic().store(value, Ordering::Relaxed);
    }
}
