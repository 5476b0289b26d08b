//! Standard output and error, which may be closed or full. Printing never panics, and a loss is remembered.

use crate::os;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, fcntl_getfd, write};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

static WAS_CLOSED_AT_START: AtomicBool = AtomicBool::new(false);
static FIRST_LOSS: OnceLock<Errno> = OnceLock::new();

os::before_main!(note_closed_output);

/// By the time of `main`, Rust has put /dev/null in the place of a closed stream.
extern "C" fn note_closed_output() {
    WAS_CLOSED_AT_START.store(fcntl_getfd(io::stdout()).is_err(), Ordering::Relaxed);
}

/// Unlike `Stdout`, it does not take a bad descriptor for success.
fn write_all(mut bytes: &[u8]) -> Result<(), Errno> {
    if WAS_CLOSED_AT_START.load(Ordering::Relaxed) {
        return Err(Errno::BADF);
    }
    let stdout = io::stdout().lock();
    while !bytes.is_empty() {
        match write(&stdout, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Prints to standard output. After a failure it prints no more, so that the output has an end but no hole.
pub fn print_bytes(bytes: &[u8]) {
    if FIRST_LOSS.get().is_none()
        && let Err(error) = write_all(bytes)
    {
        FIRST_LOSS.get_or_init(|| error);
    }
}

pub fn print_line(line: impl Display) {
    print_bytes(format!("{line}\n").as_bytes());
}

/// Prints a line to standard error. If that fails, there is nowhere left to say so.
pub fn print_error(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Why some of what was printed to standard output did not arrive, if so.
pub fn lost_output() -> Option<io::Error> {
    FIRST_LOSS.get().map(|&errno| errno.into())
}
