//! How much work a process has done.

use super::running;
use crate::sys::Pid;
use procfs::FromRead;
use procfs::process::Io;
use std::time::Duration;

/// The totals include the children that the process has reaped.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub cpu: Duration,
    /// The bytes that it has read and written, or zero if we may not look.
    pub bytes: u64,
    /// At this moment it is running, or waiting for a core or a disk.
    pub is_active: bool,
}

impl Effort {
    pub fn of(pid: Pid) -> Option<Self> {
        let stat = running(pid)?;
        let ticks = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
        let io = Io::from_file(format!("/proc/{pid}/io"));
        Some(Self {
            cpu: Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()),
            bytes: io.map_or(0, |io| io.rchar + io.wchar),
            is_active: matches!(stat.state, 'R' | 'D'),
        })
    }
}
