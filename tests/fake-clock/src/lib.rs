//! Preloaded into a process, this adds to what `clock_gettime` answers.
//!
//! The file `$RIG/clock` holds two numbers of seconds: what to add to the wall clock, and what to
//! add to the boot clock. It is read at every call, so a test can step the clock under running
//! tools. Times that the kernel sets itself, such as a new file's mtime, do not move.
#![allow(unsafe_code)]

use libc::{CLOCK_BOOTTIME, CLOCK_REALTIME, CLOCK_REALTIME_COARSE, clockid_t, mode_t, timespec};
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The seconds to add to the wall clock and to the boot clock.
fn offsets() -> Option<(i64, i64)> {
    let path = std::path::Path::new(&std::env::var_os("RIG")?).join("clock");
    let text = std::fs::read_to_string(path).ok()?;
    let (wall, boot) = text.split_once(' ')?;
    Some((wall.parse().ok()?, boot.parse().ok()?))
}

/// # Safety
///
/// As for the C library's function: `time` points to a `timespec`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    let offset = match clock {
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE => offsets().unwrap_or_default().0,
        CLOCK_BOOTTIME => offsets().unwrap_or_default().1,
        _ => 0,
    };
    // SAFETY: the caller promises that `time` is valid, and the kernel has just filled it in.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int;
        if status == 0 {
            (*time).tv_sec += offset;
        }
        status
    }
}

/// If the variable `DIE_AT_STAMP` is set, the process stops just before it sets a file's times,
/// and once it is continued it sets them and is killed.
///
/// # Safety
///
/// As for the C library's function: `times` points to two `timespec`s, or is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn futimens(file: c_int, times: *const timespec) -> c_int {
    let dies = std::env::var_os("DIE_AT_STAMP").is_some();
    // SAFETY: the caller promises that `times` is valid, and raising a signal touches no memory.
    unsafe {
        if dies {
            libc::raise(libc::SIGSTOP);
        }
        let status = libc::syscall(libc::SYS_utimensat, file, 0, times, 0) as c_int;
        if dies {
            libc::raise(libc::SIGKILL);
        }
        status
    }
}

/// If the variable `STOP_AT_DRAFT` is set, the process stops as soon as it has made its first
/// draft of a state file, which is before it has locked it.
///
/// # Safety
///
/// As for the C library's function: `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn openat(
    folder: c_int,
    name: *const c_char,
    flags: c_int,
    mode: mode_t,
) -> c_int {
    static HAS_STOPPED: AtomicBool = AtomicBool::new(false);
    // SAFETY: the caller promises that `name` is valid, and raising a signal touches no memory.
    unsafe {
        let file = libc::syscall(libc::SYS_openat, folder, name, flags, mode) as c_int;
        if file >= 0
            && CStr::from_ptr(name).to_bytes().starts_with(b"new.")
            && std::env::var_os("STOP_AT_DRAFT").is_some()
            && !HAS_STOPPED.swap(true, Relaxed)
        {
            libc::raise(libc::SIGSTOP);
        }
        file
    }
}
