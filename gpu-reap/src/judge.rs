//! A verdict on each use of a GPU. Pure, and every doubt spares.
#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use crate::source::{Allotment, Answers, Grantee};
use crate::spare::Exemptions;
use crate::usage::Use;
use gpu_core::sys::process::ProcessId;
use gpu_core::{Host, Index, covering};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Covered(String),
    Spared(String),
    Unknown(String),
    /// Unreserved, but not to be signalled.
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

pub struct Case<'a> {
    /// With no claims in it, unless they are a source.
    pub host: &'a Host,
    pub uses: &'a [Use],
    pub answers: &'a Answers,
    pub exemptions: &'a Exemptions,
}

/// The verdicts, in the order of the uses.
pub fn judge(case: &Case) -> Vec<Verdict> {
    let mut verdicts: Vec<Option<Verdict>> =
        case.uses.iter().map(|used| settled_alone(case, used)).collect();
    let (mut excess, mut unspent) = (BTreeMap::new(), false);
    for allotment in merged(&case.answers.allotments) {
        let open = |position: &usize| {
            verdicts[*position].is_none() && belongs(&case.uses[*position], &allotment.to)
        };
        let members: Vec<usize> = (0..case.uses.len()).filter(open).collect();
        let devices = by_seniority(members.iter().map(|position| &case.uses[*position]));
        unspent |= devices.len() < allotment.devices;
        for position in members {
            if devices
                .iter()
                .take(allotment.devices)
                .any(|index| *index == case.uses[position].index)
            {
                verdicts[position] = Some(Verdict::Covered(allotment.name.clone()));
            } else {
                let why = format!(
                    "{} allows {} of the {} GPUs that it uses",
                    allotment.name,
                    allotment.devices,
                    devices.len()
                );
                excess.entry(position).or_insert(why);
            }
        }
    }
    let covered = case
        .uses
        .iter()
        .zip(&verdicts)
        .filter(|(_, verdict)| matches!(verdict, Some(Verdict::Covered(_))));
    let (at_home, reserved): (BTreeSet<Option<ProcessId>>, BTreeSet<Index>) =
        covered.map(|(used, _)| (used.id(), used.index)).unzip();
    let unreserved = |position: usize, used: &Use| {
        let why = excess.get(&position).map_or("no reservation", String::as_str);
        unreserved(
            case,
            used,
            why,
            at_home.contains(&used.id()),
            unspent || reserved.contains(&used.index),
        )
    };
    let verdicts = verdicts.into_iter().zip(case.uses).enumerate();
    let verdicts: Vec<Verdict> = verdicts
        .map(|(position, (verdict, used))| verdict.unwrap_or_else(|| unreserved(position, used)))
        .collect();

    // A signal ends the process on all of its devices.
    let protected = case.uses.iter().zip(&verdicts).filter(|(used, verdict)| {
        !matches!(verdict, Verdict::Offends(_)) && used.process.role != gpu_core::Role::Graphics
    });
    let protected: BTreeSet<_> = protected.map(|(used, _)| used.id()).collect();
    let soften = |(verdict, used): (Verdict, &Use)| match verdict {
        Verdict::Offends(why) if protected.contains(&used.id()) => {
            Verdict::Reported(format!("{why}, but it is excused on another device"))
        }
        verdict => verdict,
    };
    verdicts.into_iter().zip(case.uses).map(soften).collect()
}

/// The verdict that needs no counting, if there is one.
fn settled_alone(case: &Case, used: &Use) -> Option<Verdict> {
    let claim = used
        .process
        .owner()
        .zip(case.host.gpus.device(&used.uuid))
        .and_then(|(owner, device)| covering(case.host, device, owner, &used.lineage));
    let covered = claim.map(|claim| Verdict::Covered(format!("claim {}", claim.id)));
    covered.or_else(|| case.exemptions.spares(used).map(|why| Verdict::Spared(why.into())))
}

/// Jobs first, and then each user's allotments as one.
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

/// The devices in use, longest-used first. One that only holds a stray context comes last, or it
/// would take the place of a device on which a newer process really works.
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
        return Verdict::Unknown(format!("it belongs to {job}, which is not listed as running"));
    }
    if at_home_elsewhere {
        return Verdict::Reported(format!(
            "{why}, but it is a stray context of a process on its own device"
        ));
    }
    let own_claims = host.claims.iter().filter(|claim| Some(claim.owner) == used.process.owner());
    let unseen = own_claims
        .flat_map(|claim| &claim.devices)
        .any(|slot| host.gpus.device(&slot.uuid).is_none());
    let Some(device) =
        host.gpus.device(&used.uuid).filter(|_| !unseen || host.gpus.faults.is_empty())
    else {
        return Verdict::Unknown("its owner has claimed a device that cannot be read".into());
    };
    let reserved = allotted || host.is_claimed(device);
    match case.exemptions.excuses(used, device, host, reserved) {
        Some(excuse) => Verdict::Reported(format!("{why}, but {excuse}")),
        None => Verdict::Offends(why.into()),
    }
}
