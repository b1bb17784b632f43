//! Taking each offender from a warning to TERM to KILL.
//!
//! An offender is warned when it is first seen. It gets TERM once the offence has been seen for the
//! grace without a break, and KILL if it is still there `kill_after` later. Before each signal a
//! fresh look must confirm the offence. Any look that does not find the offence, or that fails, is
//! a break: the process starts again from the warning.

use crate::confirm::confirm;
use crate::inquiry::Inquiry;
use crate::judge::Finding;
use crate::kill::{KillSignal, send_signal};
use crate::outlets::Outlets;
use crate::report;
use crate::settings::Settings;
use crate::source::Source;
use crate::streaks::Streaks;
use anyhow::Result;
use gpu_core::model::show_duration;
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How long a process that could not be confirmed is left before the sources are asked again.
const RETRY: Duration = Duration::from_secs(60);
/// Each suspect takes a descriptor while it is confirmed. The rest wait for the next pass.
const MOST_SUSPECTS: usize = 256;

pub enum Stage {
    Warned,
    Terminated { kill_at: Deadline },
    Killed,
    Doubted { why: String, retry: Deadline },
}

pub struct Enforcer<'a> {
    settings: &'a Settings,
    outlets: &'a Outlets,
    watching: bool,
    offences: Streaks<ProcessId>,
    stages: BTreeMap<ProcessId, Stage>,
}

impl<'a> Enforcer<'a> {
    pub fn new(settings: &'a Settings, outlets: &'a Outlets, watching: bool) -> Self {
        Self { settings, outlets, watching, offences: Streaks::default(), stages: BTreeMap::new() }
    }

    pub fn observe(&mut self, findings: &[Finding], now: Instant) {
        self.offences.observe(findings.iter().filter_map(Finding::offender), now);
        self.stages.retain(|id, _| self.offences.length(id, now).is_some());
    }

    /// Warns the owners of new offenders, and sends the signals that are due.
    pub fn act(&mut self, findings: &[Finding], inquiry: &mut Inquiry, now: Instant) -> Result<()> {
        self.warn_newcomers(findings);
        let is_due = |id: &ProcessId| {
            self.next_signal(*id, now).is_some_and(|(_, at)| at <= Deadline::At(now))
        };
        let suspects: Vec<ProcessId> =
            self.stages.keys().copied().filter(is_due).take(MOST_SUSPECTS).collect();
        if suspects.is_empty() {
            return Ok(());
        }
        self.confirm_and_signal(&suspects, inquiry, now)
    }

    /// How far an offender has got. It has no stage if a fresh look cleared it.
    pub fn stage(&self, id: ProcessId) -> Option<&Stage> {
        self.stages.get(&id)
    }

    /// Returns when the next signal is due.
    pub fn due(&self, now: Instant) -> Deadline {
        let signals = self.stages.keys().filter_map(|id| self.next_signal(*id, now));
        signals.map(|(_, at)| at).min().unwrap_or(Deadline::Never)
    }

    fn warn_newcomers(&mut self, findings: &[Finding]) {
        let way_out = if self.settings.sources.contains(&Source::Claims) {
            "you claim the GPU, as with `gpu-claim --adopt --for 8h`"
        } else {
            "it is reserved"
        };
        for finding in findings {
            if let Some(id) = finding.offender()
                && let Some(owner) = finding.used.process.owner()
                && !self.stages.contains_key(&id)
            {
                self.stages.insert(id, Stage::Warned);
                let (name, reason) = (report::name(&finding.used), finding.verdict.reason());
                let grace = show_duration(self.settings.grace);
                let warning =
                    format!("{name}: {reason}; it will be ended in {grace} unless {way_out}");
                self.outlets.tell_user(owner, &warning);
            }
        }
    }

    fn next_signal(&self, id: ProcessId, now: Instant) -> Option<(KillSignal, Deadline)> {
        match self.stages.get(&id)? {
            Stage::Warned => {
                let left = self.settings.grace.saturating_sub(self.offences.length(&id, now)?);
                Some((KillSignal::Term, Deadline::At(now + left)))
            }
            Stage::Doubted { retry, .. } if self.watching => Some((KillSignal::Term, *retry)),
            Stage::Terminated { kill_at } => Some((KillSignal::Kill, *kill_at)),
            Stage::Doubted { .. } | Stage::Killed => None,
        }
    }

    fn confirm_and_signal(
        &mut self,
        suspects: &[ProcessId],
        inquiry: &mut Inquiry,
        now: Instant,
    ) -> Result<()> {
        let mut cleared: BTreeSet<ProcessId> = suspects.iter().copied().collect();
        let mut notices = Vec::new();
        for (id, proof) in confirm(inquiry, suspects)? {
            let Some((signal, _)) = self.next_signal(id, now) else { continue };
            let sent = proof.and_then(|proof| Ok(send_signal(&proof, signal)?.then_some(proof)));
            let stage = match sent {
                Err(error) => {
                    Stage::Doubted { why: format!("{error:#}"), retry: Deadline::after(RETRY) }
                }
                Ok(None) => continue,
                Ok(Some(proof)) => {
                    notices.push((proof, signal, self.offences.length(&id, now)));
                    match signal {
                        KillSignal::Term => {
                            Stage::Terminated { kill_at: Deadline::after(self.settings.kill_after) }
                        }
                        KillSignal::Kill => Stage::Killed,
                    }
                }
            };
            cleared.remove(&id);
            self.stages.insert(id, stage);
        }
        // The fresh look did not find these offending, which is a break in their offence.
        for id in cleared {
            self.offences.forget(&id);
            self.stages.remove(&id);
        }
        // A notice looks up its user, which must not come between a confirmation and its signal.
        for (proof, signal, seen_for) in notices {
            self.outlets.notify(report::kill_notice(&proof, signal, seen_for.unwrap_or_default()));
        }
        Ok(())
    }
}
