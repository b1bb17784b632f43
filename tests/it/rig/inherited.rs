//! Undoing what the tests inherit from whatever started them, such as nohup or a build machine's init.
#![allow(unsafe_code)]

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{Pid, getsid, setsid};
use std::sync::Once;

extern "C" fn do_nothing(_: libc::c_int) {}

/// Lets children start with no signal ignored or blocked.
///
/// A handler that does nothing takes the place of each ignored signal, since exec resets handlers.
/// Doing this in each child would make every spawn a fork, which the benchmark would then time.
pub(super) fn give_children_the_default_signals() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
        let ignored = u64::from_str_radix(ignored.trim(), 16).unwrap();
        let action =
            SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
        for signal in Signal::iterator().filter(|signal| ignored >> (*signal as u32 - 1) & 1 == 1) {
            // SAFETY: the handler touches nothing.
            unsafe { sigaction(signal, &action) }.unwrap();
        }
    });
    SigSet::empty().thread_set_mask().unwrap();
}

/// The kernel hangs up on a process group that has a stopped member when the group is orphaned. In
/// init's own session it does so again whenever one of init's children in the group ends, so a job
/// whose wrapper was killed could never have its script held while it saves. No login or service
/// is in that session, but a build machine's commands may be.
pub(super) fn leave_the_session_of_init() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // Init has session 0 until it makes one. Elsewhere we stay, so that Ctrl-C reaches us.
        if getsid(None) == Ok(Pid::from_raw(0)) {
            // The leader of a group cannot leave, but `cargo test` makes us none.
            let _ = setsid();
        }
    });
}
