//! What a reading shows a job to be doing wrong. Whatever is unknown counts in the job's favour.
//!
//! A job is entitled to its own claim, and to any that it has made since. One of those that is
//! nested only divides what the job had, and a separate one adds to it. So a job with a 10G share
//! that runs `gpu-exec --mem 4G` may use 10G if that is nested, and 14G if it is not.

use super::harm::{self, Arrivals, CONTEXT, Presence};
use gpu_core::claim::keeper;
use gpu_core::model::{Claim, ClaimId, Device, Ending, Host, Index, Inventory, Mib};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::process::{Identity, ProcessId};
use gpu_core::sys::text::join;
use gpu_core::sys::{Uid, user};
use std::collections::BTreeSet;
use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The job is over its share by no more than the frameworks' caps let through.
    Slight,
    Grave,
    /// It takes what another user has claimed.
    Harmful,
}

pub struct Violation {
    /// What history says of a job that is ended for it.
    pub ending: Ending,
    pub severity: Severity,
    pub devices: Vec<Index>,
    /// These words follow "the job".
    pub words: String,
}

fn names(users: &[Uid]) -> String {
    let names: BTreeSet<String> = users.iter().copied().map(user::name).collect();
    if names.is_empty() { "nobody".into() } else { join(names, ", ") }
}

/// A service counts too, since one that the job has started is a part of the job.
fn presences<'a>(device: &'a Device, job: &[ProcessId]) -> Vec<Presence<'a>> {
    let working = device.processes.iter().filter(|it| it.is_worker() || it.is_service());
    let working = working.filter(|it| !it.is_trace);
    let mut present = Vec::new();
    for listed in working {
        if let Some(process) = listed.identity.as_ref().filter(|it| job.contains(&it.id)) {
            present.push(Presence { listed, process, claim: keeper::started_under(listed.pid) });
        }
    }
    present
}

fn total(presences: &[Presence]) -> Mib {
    presences.iter().filter_map(|presence| presence.listed.memory).sum()
}

/// Returns at most one violation of each kind.
pub fn find(
    gpus: &Inventory,
    claim: &Claim,
    job: &[ProcessId],
    site: &mut Site,
    arrivals: &mut Arrivals,
) -> Vec<Violation> {
    let is_beyond_the_claim = |device: &&Device| {
        let present = presences(device, job);
        match claim.slot(device) {
            Some(slot) => slot.mem_mib.is_some_and(|share| total(&present) > share),
            None => !present.is_empty(),
        }
    };
    let suspect: Vec<&Device> = gpus.devices.iter().filter(is_beyond_the_claim).collect();
    if suspect.is_empty() {
        return Vec::new();
    }
    let Ok(host) = site.survey(Gpus::AsOf(gpus.clone(), Instant::now())) else { return Vec::new() };
    // If our claim's file has been deleted, those of the job's other claims may have been too.
    let Some(claim) = host.claim(&claim.id) else { return Vec::new() };

    let mut strays = Vec::new();
    let mut excesses = Vec::new();
    let mut has_harmful_stray = false;
    for device in suspect {
        let mut present = presences(device, job);
        let named = claims_named_by(&mut present, &host, claim);
        let own: Vec<&Claim> = host
            .claims_on(device)
            .filter(|other| !claim.ancestors.contains(&other.id))
            .filter(|other| {
                other.id == claim.id || named.contains(&other.id) || is_made_by(job, claim, other)
            })
            .collect();
        if !own.is_empty() {
            excesses.extend(over_share(device, &present, &own, claim, &host));
        } else if let Some(first) = present.first() {
            strays.push((device, first.process));
            has_harmful_stray |= harm::came_second(device, &present, claim, &host, arrivals);
        }
    }
    let mut violations = Vec::new();
    if let Some((_, Identity { name, id, .. })) = strays.first() {
        let places = join(strays.iter().map(|(device, _)| with_holders(device, &host)), " and ");
        let variable = site.probe.vendor().choosing_variables()[0];
        violations.push(Violation {
            ending: Ending::StrayDevice,
            severity: if has_harmful_stray { Severity::Harmful } else { Severity::Grave },
            devices: strays.iter().map(|(device, _)| device.index).collect(),
            words: format!(
                "is on {places}, which it did not claim; see that {name} (pid {}) keeps \
                 the {variable} that it is given",
                id.pid
            ),
        });
    }
    let worst = excesses.into_iter().max_by_key(|(excess, one)| (one.severity, *excess));
    violations.extend(worst.map(|(_, one)| one));
    violations
}

fn with_holders(device: &Device, host: &Host) -> String {
    let holders: Vec<Uid> = host.claims_on(device).map(|it| it.owner).collect();
    format!("GPU {} (held by {})", device.index, names(&holders))
}

/// Returns the claims that the processes were started under. It drops each process that cannot be
/// judged, because it has ended since the reading or names a claim that we cannot see.
fn claims_named_by(present: &mut Vec<Presence>, host: &Host, claim: &Claim) -> Vec<ClaimId> {
    let mut named = Vec::new();
    present.retain(|presence| {
        let id = presence.process.id;
        let under = presence.claim.clone().filter(|under| *under != claim.id);
        let is_known = under.as_ref().is_none_or(|under| host.claim(under).is_some());
        named.extend(under);
        is_known && id.is_running()
    });
    named
}

/// Whether the job, which runs under `claim`, may have made the other claim.
fn is_made_by(job: &[ProcessId], claim: &Claim, other: &Claim) -> bool {
    match other.process {
        Some(process) if job.contains(&process) => true,
        Some(process) if process.is_running() => false,
        // Nothing says who made a lease, or a claim that has outlived its wrapper.
        _ => other.owner == claim.owner && other.started >= claim.started,
    }
}

/// Returns by how much the job has outgrown its `own` claims on the device, if they have a size.
fn over_share(
    device: &Device,
    present: &[Presence],
    own: &[&Claim],
    claim: &Claim,
    host: &Host,
) -> Option<(Mib, Violation)> {
    let outermost =
        own.iter().filter(|it| !own.iter().any(|outer| it.ancestors.contains(&outer.id)));
    let share: Mib = outermost.map(|it| it.slot(device)?.mem_mib).sum::<Option<_>>()?;
    let used = total(present);
    if used <= share {
        return None;
    }
    // Each claim has a cap of its own, and so a context beyond it.
    let contexts: Mib = own.iter().map(|_| CONTEXT).sum();
    let deprived = harm::deprived_by(device, present, claim, host);
    let severity = if used < share + contexts {
        Severity::Slight
    } else if deprived.is_empty() {
        Severity::Grave
    } else {
        Severity::Harmful
    };
    // Whole mebibytes show even a small excess, and are a form that --mem takes.
    let mut words =
        format!("uses {}M on GPU {}, more than its share of {}M", used.0, device.index, share.0);
    if !deprived.is_empty() {
        words += &format!(", and takes memory that is held by {}", names(&deprived));
    }
    words += "; ask for more with --mem";
    let devices = vec![device.index];
    Some((used - share, Violation { ending: Ending::OverShare, severity, devices, words }))
}
