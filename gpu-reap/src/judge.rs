//! A verdict on each use of a GPU. Nothing here does I/O, and every doubt spares.
//!
//! 1. A use that a claim covers, or that is exempt, is settled by itself.
//! 2. A scheduler's grant is a count, and covers that many of the devices that its job still uses,
//!    longest-used first. A job with one GPU that works on 2 and later opens 3 is covered on 2.
//! 3. What is left offends, unless there is a doubt or an excuse.
//! 4. A signal ends a process on all of its devices, so it must offend on every one of them.
#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use crate::deleted::Traces;
use crate::source::{Allotment, Answers, Grantee};
use crate::spare::Exemptions;
use crate::usage::Use;
use gpu_core::model::{Host, Index, Role};
use gpu_core::policy::covering;
use gpu_core::sys::process::ProcessId;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Covered(String),
    Spared(String),
    Unknown(String),
    /// The use is unreserved, but is not to be signalled.
    Reported(String),
    Offends(String),
}

impl Verdict {
    pub fn reason(&self) -> &str {
        let (Self::Covered(why)
        | Self::Spared(why)
        | Self::Unknown(why)
        | Self::Reported(why)
        | Self::Offends(why)) = self;
        why
    }
}

pub struct Finding {
    pub used: Use,
    pub verdict: Verdict,
}

impl Finding {
    /// Returns the process, if it is one that `--kill` ends.
    pub fn offender(&self) -> Option<ProcessId> {
        if matches!(self.verdict, Verdict::Offends(_)) { self.used.id() } else { None }
    }
}

pub struct Case<'a> {
    /// The host has no claims in it, unless claims are one of the sources.
    pub host: &'a Host,
    pub uses: &'a [Use],
    pub answers: &'a Answers,
    pub traces: &'a Traces,
    pub exemptions: &'a Exemptions,
}

/// Returns the verdicts, in the order of the uses.
pub fn judge(case: &Case) -> Vec<Verdict> {
    let mut verdicts: Vec<Option<Verdict>> =
        case.uses.iter().map(|used| settled_alone(case, used)).collect();
    let Allotted { excess, unspent } = allot(case, &mut verdicts);
    let (mut covered_processes, mut covered_devices) = (BTreeSet::new(), BTreeSet::new());
    for (used, verdict) in case.uses.iter().zip(&verdicts) {
        if matches!(verdict, Some(Verdict::Covered(_))) {
            covered_processes.insert(used.id());
            covered_devices.insert(used.index);
        }
    }
    let settle = |(position, verdict): (usize, Option<Verdict>)| {
        verdict.unwrap_or_else(|| {
            let used = &case.uses[position];
            let why = excess.get(&position).map_or("no reservation", String::as_str);
            let allotted = unspent || covered_devices.contains(&used.index);
            unreserved(case, used, why, covered_processes.contains(&used.id()), allotted)
        })
    };
    let mut verdicts: Vec<Verdict> = verdicts.into_iter().enumerate().map(settle).collect();
    spread_excuses(case.uses, &mut verdicts);
    verdicts
}

#[derive(Default)]
struct Allotted {
    /// Why a use went beyond its allotment, by its position.
    excess: BTreeMap<usize, String>,
    /// Some allotment has devices to spare, so any device may be one of them.
    unspent: bool,
}

/// Covers as many of the unsettled uses as the allotments allow.
fn allot(case: &Case, verdicts: &mut [Option<Verdict>]) -> Allotted {
    let mut allotted = Allotted::default();
    for Allotment { name, to, devices: allowed } in merged(&case.answers.allotments) {
        let members: Vec<usize> = (0..case.uses.len())
            .filter(|position| verdicts[*position].is_none() && belongs(&case.uses[*position], &to))
            .collect();
        let devices = by_seniority(members.iter().map(|position| &case.uses[*position]));
        let count = devices.len();
        allotted.unspent |= count < allowed;
        for position in members {
            if devices[..allowed.min(count)].contains(&case.uses[position].index) {
                verdicts[position] = Some(Verdict::Covered(name.clone()));
            } else {
                let why = format!("{name} allows {allowed} of the {count} GPUs that it uses");
                allotted.excess.entry(position).or_insert(why);
            }
        }
    }
    allotted
}

/// A process that may stay on one device is only reported on the others.
fn spread_excuses(uses: &[Use], verdicts: &mut [Verdict]) {
    let mut excused = BTreeSet::new();
    for (used, verdict) in uses.iter().zip(verdicts.iter()) {
        if !matches!(verdict, Verdict::Offends(_))
            && !matches!(used.process.role, Role::Graphics | Role::Service)
        {
            excused.insert(used.id());
        }
    }
    for (used, verdict) in uses.iter().zip(verdicts) {
        if let Verdict::Offends(why) = verdict
            && excused.contains(&used.id())
        {
            *verdict = Verdict::Reported(format!("{why}, but it is excused on another device"));
        }
    }
}

/// Returns the verdict that needs no counting, if there is one.
fn settled_alone(case: &Case, used: &Use) -> Option<Verdict> {
    if let Some(owner) = used.process.owner()
        && let Some(device) = case.host.gpus.device(&used.uuid)
        && let Some(claim) = covering(case.host, device, owner, &used.lineage)
    {
        return Some(Verdict::Covered(format!("claim {}", claim.id)));
    }
    case.exemptions.spares(used).map(|why| Verdict::Spared(why.into()))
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

fn unreserved(
    case: &Case,
    used: &Use,
    why: &str,
    at_home_elsewhere: bool,
    allotted: bool,
) -> Verdict {
    let host = case.host;
    if let Some(failure) = &case.answers.failure {
        return Verdict::Unknown(failure.clone());
    }
    if let Some((_, job)) = case.answers.doubtful.iter().find(|(id, _)| Some(*id) == used.id()) {
        return Verdict::Unknown(format!("it belongs to {job}, whose grant is not known"));
    }
    if at_home_elsewhere {
        return Verdict::Reported(format!(
            "{why}, but it is a stray context of a process on its own device"
        ));
    }
    let own_claims = host.claims.iter().filter(|claim| Some(claim.owner) == used.process.owner());
    let cannot_be_seen = |uuid| host.gpus.device(uuid).is_none() && !host.gpus.faults.is_empty();
    let may_be_at_home_unseen =
        own_claims.flat_map(|claim| &claim.devices).any(|slot| cannot_be_seen(&slot.uuid));
    let device = match host.gpus.device(&used.uuid) {
        Some(device) if !may_be_at_home_unseen => device,
        _ => return Verdict::Unknown("its owner has claimed a device that cannot be read".into()),
    };
    let reserved = allotted || host.is_claimed(device);
    match case.exemptions.excuses(used, device, host, case.traces, reserved) {
        Some(excuse) => Verdict::Reported(format!("{why}, but {excuse}")),
        None => Verdict::Offends(why.into()),
    }
}
