//! What a caller asks for, hears while it waits, and gets.

use crate::claim::OwnClaim;
use crate::config::Config;
use crate::jobs::Renewals;
use crate::model::{
    Claim, ClaimId, Count, DeviceSpec, Fingerprint, Host, Label, Origin, ProcessId, Slot, Terms,
    Timing,
};
use crate::policy::limits::{AskedLimits, Limits, longest_run};
use crate::site::Site;
use crate::sys::wait::Deadline;
use anyhow::Result;
use std::time::Duration;

/// Which devices, on what conditions, and how long to wait for them.
#[derive(Clone, Debug)]
pub struct WaitSpec {
    pub selection: DeviceSpec,
    pub gates: Vec<String>,
    pub settle: Option<Duration>,
    /// `None` waits without limit. A try that has begun is finished.
    pub wait: Option<Duration>,
    /// Unlike `wait`, this also cuts short a slow probe or gate.
    pub deadline: Deadline,
    pub quiet: bool,
    /// Where to find out that a job's limits have been moved while it waits.
    pub renewals: Renewals,
}

impl WaitSpec {
    /// Makes it the request of a job with these limits. Fails if the host allows no such job.
    pub fn set_limits(&mut self, site: &mut Site, asked: &AskedLimits) -> Result<Limits> {
        if self.selection.count == Some(Count::NONE) {
            // The host's limits are on the use of its GPUs.
            let limits = Limits::of(
                &AskedLimits { preemptible: false, ..*asked },
                &Config::default(),
                true,
            )?;
            let timing = &mut self.selection.terms.timing;
            (timing.limit, timing.grace) = (limits.limit, limits.grace.into());
            return Ok(limits);
        }
        // Only the default depends on nesting, so most launches are spared this look at the claims.
        let is_nested = site.config.default_timeout.is_some() && site.is_nested(&self.selection)?;
        let limits = Limits::of(asked, &site.config, is_nested)?;
        let DeviceSpec { parent, parent_tag, terms, .. } = &mut self.selection;
        let timing = &mut terms.timing;
        timing.limit = limits.limit;
        timing.grace = limits.grace.into();
        timing.preemptible = asked.preemptible;
        let names_no_end = asked.timeout.or(asked.deadline).is_none() && timing.deadline.is_none();
        // Only a job that can be killed is sure to leave in time.
        timing.is_open_ended = names_no_end && limits.grace.is_some() && !asked.preemptible;
        // With `--claim`, a job may join another from outside that one's processes.
        let is_outside = parent_tag.is_some() && std::env::var_os("GPU_CLAIM").is_none();
        timing.is_detached =
            is_outside || (asked.is_detached && (parent.is_some() || parent_tag.is_some()));
        Ok(limits)
    }

    /// Takes in the renewals that mean this run, and that it has not seen yet.
    pub fn take_in_renewals(&mut self, run: &ClaimId, config: &Config) {
        let Terms { owner, timing, .. } = &mut self.selection.terms;
        let most = longest_run(*owner, timing.preemptible, config);
        let most = most.filter(|_| self.selection.count != Some(Count::NONE));
        self.renewals.apply(run, timing, &mut self.deadline, most);
    }

    /// The same for like requests: those that the same devices would serve at the same moment.
    pub fn class(&self) -> Fingerprint {
        // A gate may give another answer in another folder.
        let folder = if self.gates.is_empty() { None } else { std::env::current_dir().ok() };
        let folder = folder.map(|folder| folder.into_os_string());
        // The same `--deadline 1h` is another time for each request.
        let mut selection = self.selection.clone();
        let timing = &mut selection.terms.timing;
        *timing = Timing { deadline: None, is_open_ended: false, is_detached: false, ..*timing };
        let essence = (&selection, &self.gates, folder, self.settle);
        Fingerprint::of(&serde_json::to_vec(&essence).unwrap_or_default())
    }
}

/// What to write into the claim.
#[derive(Clone, Debug)]
pub struct ClaimSpec {
    pub origin: Origin,
    /// `None` makes a lock claim.
    pub lease: Option<Duration>,
    pub label: Label,
    pub process: Option<ProcessId>,
    pub startup_time: Duration,
}

pub enum Outcome<T> {
    /// With the host as it was seen for the decision.
    Obtained(T, Box<Host>),
    /// Not within the time allowed, for this reason.
    Refused(String),
    /// Somebody cancelled the request while it waited.
    Cancelled,
}

pub struct Available {
    /// What a claim would get.
    pub chosen: Vec<Slot>,
    /// What it could choose from.
    pub all: Vec<Slot>,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each request")]
pub enum Granted {
    New(OwnClaim),
    /// The same tagged request had already been granted.
    Existing(Claim),
}

pub enum WaitEvent {
    /// The request waits for this, such as `2 GPUs, 1 free; behind bob`.
    Waiting(String),
    /// Its place in line and expected start, where those can be told. `Waiting` follows.
    Place(String),
    Warning(String),
}

pub trait Listener {
    fn hear(&mut self, event: WaitEvent);

    /// How soon it wants to hear the reason for the wait again, even if nothing happens.
    fn wants_news_in(&self) -> Option<Duration> {
        None
    }

    /// Whether it would show an [`WaitEvent::Place`] now, which takes some work to find out.
    fn wants_place(&self) -> bool {
        false
    }

    /// Whether a full disk is to fail the request. Otherwise it waits without a ticket, where
    /// `gpu-ls` and `--cancel` cannot find it.
    fn needs_ticket(&self) -> bool {
        false
    }
}
