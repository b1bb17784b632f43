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
use std::fmt;
use std::time::Instant;

pub enum Offence {
    /// The variable is the one that should have kept the job off these devices.
    Stray {
        strays: Vec<Stray>,
        variable: String,
    },
    OverShare(Excess),
}

pub struct Stray {
    device: Index,
    process: Identity,
    holders: Vec<Uid>,
    /// Another user had claimed the device before the job got there.
    is_harmful: bool,
}

pub struct Excess {
    device: Index,
    used: Mib,
    share: Mib,
    /// How much of the excess the frameworks' caps could not have prevented.
    allowance: Mib,
    /// The other users whose shares no longer fit.
    deprived: Vec<Uid>,
}

impl Excess {
    fn is_grave(&self) -> bool {
        self.used >= self.share + self.allowance
    }

    fn is_harmful(&self) -> bool {
        self.is_grave() && !self.deprived.is_empty()
    }
}

impl Offence {
    pub fn ending(&self) -> Ending {
        match self {
            Self::Stray { .. } => Ending::StrayDevice,
            Self::OverShare(_) => Ending::OverShare,
        }
    }

    /// Whether `--enforce` ends a job for it.
    pub fn is_grave(&self) -> bool {
        match self {
            Self::Stray { .. } => true,
            Self::OverShare(excess) => excess.is_grave(),
        }
    }

    /// Whether it takes what another user has claimed.
    pub fn is_harmful(&self) -> bool {
        match self {
            Self::Stray { strays, .. } => strays.iter().any(|stray| stray.is_harmful),
            Self::OverShare(excess) => excess.is_harmful(),
        }
    }

    pub fn devices(&self) -> Vec<Index> {
        match self {
            Self::Stray { strays, .. } => strays.iter().map(|stray| stray.device).collect(),
            Self::OverShare(excess) => vec![excess.device],
        }
    }
}

/// The text follows "the job".
impl fmt::Display for Offence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stray { strays, variable } => {
                let Identity { name: program, id, .. } = &strays[0].process;
                write!(
                    f,
                    "is on {}, which it did not claim; see that {program} (pid {}) keeps \
                     the {variable} that it is given",
                    join(strays, " and "),
                    id.pid
                )
            }
            // Whole mebibytes show even a small excess, and are a form that --mem takes.
            Self::OverShare(Excess { device, used, share, deprived, .. }) => {
                write!(f, "uses {}M on GPU {device}, more than its share of {}M", used.0, share.0)?;
                if !deprived.is_empty() {
                    write!(f, ", and takes memory that is held by {}", names(deprived))?;
                }
                write!(f, "; ask for more with --mem")
            }
        }
    }
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} (held by {})", self.device, names(&self.holders))
    }
}

fn names(users: &[Uid]) -> String {
    let names: BTreeSet<String> = users.iter().copied().map(user::name).collect();
    if names.is_empty() { "nobody".into() } else { join(names, ", ") }
}

/// A service counts too, since one that the job has started is a part of the job.
fn presences<'a>(gpus: &Inventory, device: &'a Device, job: &[ProcessId]) -> Vec<Presence<'a>> {
    let working =
        device.processes.iter().filter(|it| it.is_worker() || gpus.is_service(device, it));
    let working = working.filter(|it| !gpus.is_trace(&device.uuid, it.pid));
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

/// Returns at most one offence of each kind.
pub fn find(
    gpus: &Inventory,
    claim: &Claim,
    job: &[ProcessId],
    site: &mut Site,
    arrivals: &mut Arrivals,
) -> Vec<Offence> {
    let is_beyond_the_claim = |device: &&Device| {
        let present = presences(gpus, device, job);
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

    let (mut strays, mut excesses) = (Vec::new(), Vec::new());
    for device in suspect {
        let mut present = presences(gpus, device, job);
        let named = claims_named_by(&mut present, &host, claim);
        let own: Vec<&Claim> = host
            .claims_on(device)
            .filter(|other| !claim.ancestors.contains(&other.id))
            .filter(|other| {
                other.id == claim.id || named.contains(&other.id) || is_made_by(job, claim, other)
            })
            .collect();
        if own.is_empty() {
            let Some(first) = present.first() else { continue };
            strays.push(Stray {
                device: device.index,
                process: first.process.clone(),
                holders: host.claims_on(device).map(|it| it.owner).collect(),
                is_harmful: arrivals.came_second(device, &present, claim, &host),
            });
        } else if let Some(mut excess) = excess(device, total(&present), &own) {
            excess.deprived = harm::deprived_by(device, &present, claim, &host);
            excesses.push(excess);
        }
    }
    let mut offences = Vec::new();
    if !strays.is_empty() {
        let variable = site.probe.vendor().choosing_variables()[0].into();
        offences.push(Offence::Stray { strays, variable });
    }
    let worst = excesses
        .into_iter()
        .max_by_key(|one| (one.is_harmful(), one.is_grave(), one.used - one.share));
    offences.extend(worst.map(Offence::OverShare));
    offences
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

/// Returns `None` if the job's `own` claims on the device have room for `used`, or have no size.
fn excess(device: &Device, used: Mib, own: &[&Claim]) -> Option<Excess> {
    let is_nested = |claim: &Claim| own.iter().any(|outer| claim.ancestors.contains(&outer.id));
    let outermost = own.iter().filter(|claim| !is_nested(claim));
    let share: Mib = outermost.map(|claim| claim.slot(device)?.mem_mib).sum::<Option<_>>()?;
    // Each claim has a cap of its own, and so a context beyond it.
    let allowance = own.iter().map(|_| CONTEXT).sum();
    let deprived = Vec::new();
    (used > share).then_some(Excess { device: device.index, used, share, allowance, deprived })
}
