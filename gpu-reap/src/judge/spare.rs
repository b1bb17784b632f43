//! Who is never judged, and which offences are only reported. Nothing here does I/O.
#![forbid(unsafe_code)]

use crate::sources::deleted::Traces;
use crate::sources::usage::Use;
use gpu_core::model::{Device, Host, Kind, Role, between, show_duration};
use gpu_core::sys::Uid;
use gpu_core::sys::process::Identity;
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

const NOBODY: Uid = Uid(65534);
/// The kernel rounds a process's start down to a clock tick, so it can seem this much too early.
const START_ROUNDING: SignedDuration = SignedDuration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Exemptions {
    pub first_ordinary_user: Uid,
    pub users: Vec<Uid>,
    pub commands: Vec<String>,
    pub kill_containers: bool,
    /// `None` tolerates an overstay for ever.
    pub overstay: Option<Duration>,
}

impl Exemptions {
    pub fn spares(&self, used: &Use) -> Option<&'static str> {
        let Some(who) = &used.process.identity else {
            return Some("its owner cannot be established");
        };
        let is_system =
            who.owner.is_root() || who.owner < self.first_ordinary_user || who.owner == NOBODY;
        match used.process.role {
            Role::Service | Role::BusyService => Some("a service"),
            Role::Display => Some("a display process"),
            Role::Graphics => Some("it only draws"),
            Role::MayCompute => Some("it draws, and its size is unknown"),
            Role::MpsServer => Some("an MPS server"),
            _ if self.users.contains(&who.owner) => Some("a spared user"),
            _ if self.commands.iter().any(|name| who.is_named(name)) => Some("a spared command"),
            // A container's root is whoever started the container.
            _ if is_system && !used.in_container => Some("a system user"),
            _ => None,
        }
    }

    /// Returns why an unreserved use is not to be ended. `reserved` says that the device may be
    /// somebody's.
    pub fn excuses(
        &self,
        used: &Use,
        device: &Device,
        host: &Host,
        traces: &Traces,
        reserved: bool,
    ) -> Option<String> {
        let mut roles = device.processes.iter().map(|process| process.role);
        if roles.any(|role| matches!(role, Role::MpsClient | Role::MpsServer)) {
            return Some("the device is under MPS, where a kill can hang other clients".into());
        }
        let live_leases = || {
            traces
                .leases
                .iter()
                .filter(|lease| lease.expiry(host) > host.now && lease.is_on(device))
        };
        if used.in_container && (reserved || live_leases().next().is_some()) {
            return Some("it is in a container, which a reservation may have started".into());
        }
        if used.in_container && !self.kill_containers {
            return Some("it is in a container".into());
        }
        let who = used.process.identity.as_ref()?;
        if let Some(lease) = live_leases().find(|lease| lease.uid == who.owner) {
            let left = show_duration(between(host.now, lease.expiry(host)));
            return Some(format!(
                "the file of its owner's lease {}, which has {left} left, was deleted",
                lease.id
            ));
        }
        if let Some((ended, what)) = overstayed_claim(used, who, device, host, traces) {
            match self.overstay {
                None => return Some(format!("it overstays {what}")),
                Some(most) if between(ended, host.now) < most => {
                    let most = show_duration(most);
                    return Some(format!("it overstays {what}, and may for {most}"));
                }
                Some(_) => {}
            }
        }
        if traces.folder_made.is_some_and(|made| made.duration_since(who.started) > START_ROUNDING)
        {
            return Some("it is older than the state folder, so its claim may be lost".into());
        }
        None
    }
}

/// Returns the end of the last claim that the process ran under, and what to call that claim.
fn overstayed_claim(
    used: &Use,
    who: &Identity,
    device: &Device,
    host: &Host,
    traces: &Traces,
) -> Option<(Timestamp, &'static str)> {
    const LEASE: &str = "an expired lease";
    let mut ends = Vec::new();
    for claim in &host.ended {
        if claim.tentative || claim.owner != who.owner || claim.slot(device).is_none() {
            continue;
        }
        let began_before = who.started <= claim.live_until();
        match claim.kind() {
            _ if began_before && claim.has_lapsed() => ends.push((claim.live_until(), LEASE)),
            Kind::Lease if began_before => ends.push((claim.live_until(), LEASE)),
            // A lock's stamp is when it was last seen held, so its job may have begun later.
            Kind::Lock if began_before || used.started_under.as_ref() == Some(&claim.id) => {
                ends.push((claim.live_until(), "a claim whose holder was killed"));
            }
            _ => {}
        }
    }
    for lease in &traces.leases {
        if lease.uid == who.owner && who.started <= lease.expiry(host) && lease.is_on(device) {
            ends.push((lease.expiry(host), LEASE));
        }
    }
    ends.into_iter().max()
}
