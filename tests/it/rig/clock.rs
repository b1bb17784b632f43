//! Stepping the clock of one rig's processes.

use super::{Rig, built_library};

pub(super) const LIBRARY: &str = "lib/libfake_clock.so";

impl Rig {
    /// Lets the clock be moved for every process that is started from now on.
    pub fn use_fake_clock(&self) {
        self.install(&built_library("libfake_clock.so"), LIBRARY);
        self.write("clock", "0 0");
    }

    /// Sets the wall clock forward or back, as an administrator or NTP does.
    pub fn step_clock(&self, seconds: i64) {
        self.move_clocks(seconds, 0);
    }

    /// Lets time pass in an instant, as a suspend does. The kernel still dates processes by the
    /// real boot clock, so every process seems to have started before this.
    pub fn pass_time(&self, seconds: i64) {
        self.move_clocks(seconds, seconds);
    }

    fn move_clocks(&self, wall: i64, boot: i64) {
        let before = self.read("clock");
        let before: Vec<i64> = before.split(' ').map(|offset| offset.parse().unwrap()).collect();
        self.write("clock", format!("{} {}", before[0] + wall, before[1] + boot));
    }
}
