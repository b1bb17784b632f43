//! The time that a running job has left, and the warning before it is up.
//!
//! The limit is in the claim's file, where `gpu-claim --renew` can move it at any time. So the
//! supervisor reads it at each upkeep, and once more before it ends the job.

use gpu_core::claim::OwnClaim;
use gpu_core::model::{between, show_duration};
use gpu_core::sys::clock::show_time;
use gpu_core::sys::wait::Deadline;
use gpu_core::{cli, reason};
use jiff::Timestamp;
use std::io::{self, IsTerminal};
use std::time::Duration;

/// The wall clock and the monotonic one cannot be read at the same instant, so a limit that seems
/// to have moved by less than this has not.
const NOISE: Duration = Duration::from_millis(50);
/// The warning comes when a fifth of the time is left, but no earlier than this before the limit.
const LONGEST_NOTICE: Duration = Duration::from_secs(5 * 60);
const SUGGESTED_RENEWAL: Duration = Duration::from_secs(60 * 60);

pub struct Countdown {
    pub until: Deadline,
    pub warning_due: Deadline,
    limit: Option<Timestamp>,
    /// How long before the limit the warning comes.
    notice: Duration,
    /// The host's settings gave the limit.
    pub is_imposed: bool,
}

/// Returns the moment on the monotonic clock at which the wall clock will show `limit`.
pub fn deadline_at(limit: Option<Timestamp>) -> Deadline {
    Deadline::after(limit.map(|limit| between(Timestamp::now(), limit)))
}

impl Countdown {
    pub fn to(limit: Option<Timestamp>, is_imposed: bool) -> Self {
        let never = Deadline::Never;
        let mut countdown = Self {
            until: never,
            warning_due: never,
            limit: None,
            notice: Duration::ZERO,
            is_imposed,
        };
        countdown.follow(limit);
        countdown
    }

    /// Takes in the limit as the claim now has it, and returns whether `until` has changed. It also
    /// does when the host has been suspended, since the monotonic clock then stands still.
    pub fn follow(&mut self, limit: Option<Timestamp>) -> bool {
        let is_renewed = std::mem::replace(&mut self.limit, limit) != limit;
        let until = deadline_at(limit);
        let (before, left) = (self.until.left(), until.left());
        let has_changed = match (before, left) {
            (Some(before), Some(left)) => before.abs_diff(left) > NOISE,
            _ => before != left,
        };
        if !has_changed {
            return false;
        }
        // A limit that only comes sooner keeps its notice, which may then be due at once.
        if self.until == Deadline::Never || (is_renewed && until > self.until) {
            self.notice = (left.unwrap_or_default() / 5).min(LONGEST_NOTICE);
        }
        if is_renewed || self.warning_due != Deadline::Never {
            self.warning_due = Deadline::after(left.map(|left| left.saturating_sub(self.notice)));
        }
        self.until = until;
        true
    }

    /// Gives the warning if stderr is a terminal, or if the job did not ask for the limit.
    /// `longest_run` is the job's `max_timeout`.
    pub fn warn_if_due(&mut self, own: &OwnClaim, longest_run: Option<Duration>) {
        if !self.warning_due.passed() {
            return;
        }
        self.warning_due = Deadline::Never;
        let (Some(limit), Some(left)) = (self.limit, self.until.left()) else { return };
        if left.is_zero() || !(io::stderr().is_terminal() || self.is_imposed || own.cut.is_some()) {
            return;
        }
        let claim = &own.claim;
        let unused = longest_run.map(|most| most.saturating_sub(between(claim.started, limit)));
        let more = unused.unwrap_or(Duration::MAX).min(SUGGESTED_RENEWAL);
        let way_out = if let Some(cut) = &own.cut {
            reason::of_due(cut.due)
        } else if more.as_secs() == 0 {
            "this host's max_timeout allows no more".into()
        } else {
            let (id, more) = (&claim.id, show_duration(more));
            format!("for more time, run `gpu-claim --renew {id} --for +{more}`")
        };
        let left = show_duration(Duration::from_secs(left.as_secs_f64().ceil() as u64));
        cli::warn(format_args!("the time limit is in {left}, at {}; {way_out}", show_time(limit)));
    }
}
