//! Taking each offender from a warning to TERM to KILL.
//!
//! An offender is warned when it is first seen. It gets TERM once the offence has been seen for the
//! grace without a break, and KILL if it is still there `kill_after` later. Before each signal a
//! fresh look must confirm the offence. Any look that does not find the offence, or that fails, is
//! a break: the process starts again from the warning.

use super::confirm::{Confirmed, confirm};
use super::pass::ReapPass;
use crate::judge::{Finding, Treatment};
use crate::scan::Scan;
use crate::sources::Source;
use anyhow::Result;
use gpu_core::cli::Notice;
use gpu_core::model::show_duration;
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Signal, user};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long a process that could not be confirmed is left before the sources are asked again.
const RETRY: Duration = Duration::from_secs(60);
/// Each suspect takes a descriptor while it is confirmed. The rest wait for the next pass.
const MOST_SUSPECTS: usize = 256;

#[derive(PartialEq)]
enum Stage {
    Warned,
    Terminated,
    Killed,
    Doubted(String),
}

struct Offender {
    since: Instant,
    stage: Stage,
    next_signal: Deadline,
}

#[derive(Default)]
pub struct Enforcer {
    offenders: BTreeMap<ProcessId, Offender>,
}

impl Enforcer {
    pub fn interrupt(&mut self) {
        self.offenders.clear();
    }

    /// Forgets the processes that no longer offend, and warns the owners of new ones.
    pub fn observe(&mut self, findings: &[Finding], pass: &ReapPass) {
        let mut earlier = std::mem::take(&mut self.offenders);
        for finding in findings {
            let Some(id) = finding.offender() else { continue };
            self.offenders
                .entry(id)
                .or_insert_with(|| earlier.remove(&id).unwrap_or_else(|| warn(finding, pass)));
        }
    }

    pub fn send_due_signals(&mut self, scan: &mut Scan, pass: &ReapPass) -> Result<()> {
        let due = self.offenders.iter().filter(|(_, it)| it.next_signal <= Deadline::At(pass.now));
        let suspects: Vec<ProcessId> = due.map(|(id, _)| *id).take(MOST_SUSPECTS).collect();
        if suspects.is_empty() {
            return Ok(());
        }
        let mut proofs = confirm(scan, &suspects)?;
        let mut signalled = Vec::new();
        for id in suspects {
            // One that the fresh look has cleared, or that has gone, is not put back.
            let Some(Offender { since, stage, .. }) = self.offenders.remove(&id) else { continue };
            let Some(proof) = proofs.remove(&id) else { continue };
            let signal = if stage == Stage::Terminated { Signal::KILL } else { Signal::TERM };
            let (stage, pause) = match proof.and_then(|proof| proof.signal(signal)) {
                Ok(None) => continue,
                Ok(Some(proof)) => {
                    signalled.push((proof, signal, pass.now - since));
                    match signal {
                        Signal::TERM => (Stage::Terminated, Some(pass.settings.kill_after)),
                        _ => (Stage::Killed, None),
                    }
                }
                Err(why) => {
                    (Stage::Doubted(format!("{why:#}")), pass.settings.watching.then_some(RETRY))
                }
            };
            self.offenders
                .insert(id, Offender { since, stage, next_signal: Deadline::after(pause) });
        }
        // A notice looks up its user, which must not come between a confirmation and its signal.
        for (proof, signal, seen_for) in signalled {
            notify(&proof, signal, seen_for, pass);
        }
        Ok(())
    }

    /// Writes into each offence how far it has got, and into the pass when the next signal is due.
    pub fn report(&self, findings: &mut [Finding], pass: &mut ReapPass) {
        for finding in findings {
            let Some(id) = finding.offender() else { continue };
            let Some(offender) = self.offenders.get(&id) else {
                finding.excuse("a fresh look did not confirm that");
                continue;
            };
            pass.due = pass.due.min(offender.next_signal);
            finding.treatment = match &offender.stage {
                Stage::Warned => Treatment::Warned,
                Stage::Terminated => Treatment::Terminated,
                Stage::Killed => Treatment::Killed,
                Stage::Doubted(why) => {
                    finding.excuse(why);
                    Treatment::Unjudged
                }
            };
        }
    }
}

fn warn(Finding { used, reason, .. }: &Finding, pass: &ReapPass) -> Offender {
    let way_out = if pass.settings.sources.contains(&Source::Claims) {
        "you claim the GPU, as with `gpu-claim --adopt --for 8h`"
    } else {
        "it is reserved"
    };
    if let Some(owner) = used.process.owner() {
        let name = used.describe();
        let grace = show_duration(pass.settings.grace);
        let warning = format!("{name}: {reason}; it will be ended in {grace} unless {way_out}");
        pass.notifiers.tell_user(owner, &warning);
    }
    let next_signal = Deadline::At(pass.now + pass.settings.grace);
    Offender { since: pass.now, stage: Stage::Warned, next_signal }
}

fn notify(
    Confirmed { used, reason, .. }: &Confirmed,
    signal: Signal,
    seen_for: Duration,
    pass: &ReapPass,
) {
    let process = &used.process;
    let name = if signal == Signal::TERM { "TERM" } else { "KILL" };
    let memory = process.memory.map(|size| format!(", using {size}")).unwrap_or_default();
    let span = show_duration(seen_for);
    let message = format!("sent {name} to {}{memory}: {reason}, seen for {span}", used.describe());
    let details = serde_json::json!({
        "signal": name,
        "pid": process.pid,
        "uid": process.owner(),
        "user": process.owner().map(user::name),
        "command": process.identity.as_ref().map(|who| &who.name),
        "index": used.index.gpu,
        "uuid": used.uuid,
        "mem_mib": process.memory,
        "reason": reason,
        "seen_s": seen_for.as_secs(),
    });
    // The KILL that may follow is the same kill, and gets no mail.
    let subject = format!("ended pid {} on GPU {}", process.pid, used.index);
    let subject = (signal == Signal::TERM).then_some(subject);
    pass.notifiers.notify(Notice::new("kill", message, details), subject, process.owner());
}
