//! A verdict on each use of a GPU. Nothing here does I/O, and every doubt spares.
//!
//! 1. A use that a claim covers, or that is exempt, is settled by itself.
//! 2. A scheduler's grant is a count, and covers that many of the devices that its job still uses,
//!    longest-used first. A job with one GPU that works on 2 and later opens 3 is covered on 2.
//! 3. What is left offends, unless there is a doubt or an excuse.
//! 4. A signal ends a process on all of its devices, so it must offend on every one of them.
#![forbid(unsafe_code)]

pub mod spare;
#[cfg(test)]
mod tests;

use crate::sources::deleted::Traces;
use crate::sources::usage::Use;
use crate::sources::{Allotment, Grantee, SourceAnswers};
use gpu_core::model::{Host, Index, Role};
use gpu_core::policy::covering;
use gpu_core::sys::process::ProcessId;
use spare::Exemptions;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const NO_RESERVATION: &str = "no reservation";

/// What becomes of something that was found, from the mildest up. `judge` gives the first five.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Treatment {
    Covered,
    Spared,
    Unjudged,
    /// It is unreserved, but is not to be signalled.
    Reported,
    /// It offends, so `--kill` would end it.
    Listed,
    Warned,
    Terminated,
    Killed,
    Released,
}

pub struct Finding {
    pub used: Use,
    pub treatment: Treatment,
    pub reason: String,
}

impl Finding {
    fn offends(&self) -> bool {
        self.treatment == Treatment::Listed
    }

    /// Returns the process, if it is one that `--kill` ends.
    pub fn offender(&self) -> Option<ProcessId> {
        self.used.id().filter(|_| self.offends())
    }

    fn settle(&mut self, treatment: Treatment, reason: String) {
        self.treatment = treatment;
        self.reason = reason;
    }

    pub fn excuse(&mut self, excuse: &str) {
        self.settle(Treatment::Reported, format!("{}, but {excuse}", self.reason));
    }
}

pub struct Case<'a> {
    /// The host has no claims in it, unless claims are one of the sources.
    pub host: &'a Host,
    pub uses: &'a [Use],
    pub answers: &'a SourceAnswers,
    pub traces: &'a Traces,
    pub exemptions: &'a Exemptions,
}

pub fn judge(case: &Case) -> Vec<Finding> {
    let mut findings: Vec<Finding> = case.uses.iter().map(|used| judge_alone(case, used)).collect();
    let has_spare_devices = allot(&case.answers.allotments, &mut findings);
    let covered = findings.iter().filter(|finding| finding.treatment == Treatment::Covered);
    let (covered_processes, covered_devices): (BTreeSet<_>, BTreeSet<_>) =
        covered.map(|finding| (finding.used.id(), finding.used.index)).unzip();
    for finding in findings.iter_mut().filter(|finding| finding.offends()) {
        let is_at_home_elsewhere = covered_processes.contains(&finding.used.id());
        let is_allotted = has_spare_devices || covered_devices.contains(&finding.used.index);
        seek_excuse(case, finding, is_at_home_elsewhere, is_allotted);
    }
    spread_excuses(&mut findings);
    findings
}

/// Settles what needs no counting. Anything else offends so far.
fn judge_alone(case: &Case, used: &Use) -> Finding {
    let (treatment, reason) = if let Some(owner) = used.process.owner()
        && let Some(device) = case.host.gpus.device(&used.uuid)
        && let Some(claim) = covering(case.host, device, owner, &used.lineage)
    {
        (Treatment::Covered, format!("claim {}", claim.id))
    } else if let Some(why) = case.exemptions.spares(used) {
        (Treatment::Spared, why.into())
    } else {
        (Treatment::Listed, NO_RESERVATION.into())
    };
    Finding { used: used.clone(), treatment, reason }
}

/// Covers as many of the offences as the allotments allow. Returns whether one of them has devices
/// to spare, in which case any device may be one of those.
fn allot(allotments: &[Allotment], findings: &mut [Finding]) -> bool {
    let mut has_spare_devices = false;
    for Allotment { name, to, devices: allowed } in merged(allotments) {
        let members: Vec<&mut Finding> =
            findings.iter_mut().filter(|it| it.offends() && belongs(&it.used, &to)).collect();
        let devices = by_seniority(members.iter().map(|finding| &finding.used));
        let count = devices.len();
        has_spare_devices |= count < allowed;
        for finding in members {
            if devices[..allowed.min(count)].contains(&finding.used.index) {
                finding.settle(Treatment::Covered, name.clone());
            } else if finding.reason == NO_RESERVATION {
                finding.reason =
                    format!("{name} allows {allowed} of the {count} GPUs that it uses");
            }
        }
    }
    has_spare_devices
}

/// A process that may stay on one device is only reported on the others.
fn spread_excuses(findings: &mut [Finding]) {
    let may_stay = findings.iter().filter(|it| {
        !it.offends() && !matches!(it.used.process.role, Role::Graphics | Role::Service)
    });
    let excused: BTreeSet<_> = may_stay.map(|finding| finding.used.id()).collect();
    for finding in findings {
        if finding.offends() && excused.contains(&finding.used.id()) {
            finding.excuse("it is excused on another device");
        }
    }
}

/// Puts the jobs' allotments first, and adds up each user's into one.
fn merged(allotments: &[Allotment]) -> Vec<Allotment> {
    let (mut jobs, mut users) = (Vec::new(), BTreeMap::new());
    for allotment in allotments {
        match allotment.to {
            Grantee::Job(_) => jobs.push(allotment.clone()),
            Grantee::User(user) => {
                let sum = users
                    .entry(user)
                    .or_insert_with(|| Allotment { devices: 0, ..allotment.clone() });
                sum.devices = sum.devices.saturating_add(allotment.devices);
            }
        }
    }
    jobs.into_iter().chain(users.into_values()).collect()
}

fn belongs(used: &Use, grantee: &Grantee) -> bool {
    match grantee {
        Grantee::Job(processes) => used.id().is_some_and(|id| processes.contains(&id)),
        Grantee::User(user) => used.process.owner() == Some(*user),
    }
}

/// Returns the devices in use, longest-used first. One that only holds a stray context comes last,
/// or it would take the place of a device on which a newer process really works.
fn by_seniority<'a>(uses: impl Iterator<Item = &'a Use>) -> Vec<Index> {
    let mut uses: Vec<&Use> = uses.collect();
    uses.sort_by_key(|used| {
        (
            used.id().map(|id| (id.start_ticks, id.pid)),
            Reverse(used.process.memory),
            Reverse(used.index),
        )
    });
    let of_each_process = || uses.chunk_by(|a, b| a.id() == b.id());
    let main_then_other =
        of_each_process().map(|own| &own[0]).chain(of_each_process().flat_map(|own| &own[1..]));
    let mut seen = BTreeSet::new();
    main_then_other.map(|used| used.index).filter(|index| seen.insert(*index)).collect()
}

fn seek_excuse(case: &Case, finding: &mut Finding, is_at_home_elsewhere: bool, is_allotted: bool) {
    let (host, used) = (case.host, &finding.used);
    if let Some(failure) = &case.answers.failure {
        return finding.settle(Treatment::Unjudged, failure.clone());
    }
    if let Some((_, job)) = case.answers.doubtful.iter().find(|(id, _)| Some(*id) == used.id()) {
        let why = format!("it belongs to {job}, whose grant is not known");
        return finding.settle(Treatment::Unjudged, why);
    }
    if is_at_home_elsewhere {
        return finding.excuse("it is a stray context of a process on its own device");
    }
    let Some(device) = host.gpus.device(&used.uuid).filter(|_| !may_be_at_home_unseen(host, used))
    else {
        let why = "its owner has claimed a device that cannot be read";
        return finding.settle(Treatment::Unjudged, why.into());
    };
    let reserved = is_allotted || host.is_claimed(device);
    if let Some(excuse) = case.exemptions.excuses(used, device, host, case.traces, reserved) {
        finding.excuse(&excuse);
    }
}

fn may_be_at_home_unseen(host: &Host, used: &Use) -> bool {
    let own_claims = host.claims.iter().filter(|claim| Some(claim.owner) == used.process.owner());
    let mut slots = own_claims.flat_map(|claim| &claim.devices);
    !host.gpus.faults.is_empty() && slots.any(|slot| host.gpus.device(&slot.uuid).is_none())
}
