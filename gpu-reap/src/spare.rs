//! Who is never judged, and which offences are only reported. Pure.
#![forbid(unsafe_code)]

use crate::usage::Use;
use gpu_core::sys::Uid;
use gpu_core::{Device, Host, Kind, Role, between, show_duration};
use std::time::Duration;

const NOBODY: Uid = Uid(65534);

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
            Role::Display => Some("a display process"),
            Role::Graphics => Some("it only draws"),
            Role::MpsServer => Some("an MPS server"),
            _ if self.users.contains(&who.owner) => Some("a spared user"),
            _ if self.commands.iter().any(|name| who.is_named(name)) => Some("a spared command"),
            // A container's root is whoever started the container.
            _ if is_system && !used.in_container => Some("a system user"),
            _ => None,
        }
    }

    /// Why an unreserved use is not to be ended. `reserved` says that the device may be somebody's.
    pub fn excuses(
        &self,
        used: &Use,
        device: &Device,
        host: &Host,
        reserved: bool,
    ) -> Option<String> {
        if device
            .processes
            .iter()
            .any(|process| matches!(process.role, Role::MpsClient | Role::MpsServer))
        {
            return Some("the device is under MPS, where a kill can hang other clients".into());
        }
        if used.in_container && (reserved || !self.kill_containers) {
            return Some(
                if reserved {
                    "it is in a container, which a reservation may have started"
                } else {
                    "it is in a container"
                }
                .into(),
            );
        }
        let who = used.process.identity.as_ref()?;
        let leases = host.ended.iter().filter(|claim| {
            claim.kind == Kind::Lease && !claim.tentative && claim.owner == who.owner
        });
        let expired =
            leases.filter(|lease| lease.slot(device).is_some()).map(|lease| lease.stamp).max();
        let overstayed = between(expired.filter(|expired| who.started <= *expired)?, host.now);
        let tolerated = self.overstay.map_or(Some(String::new()), |most| {
            (overstayed < most).then(|| format!(", and may for {}", show_duration(most)))
        });
        tolerated.map(|limit| format!("it overstays an expired lease{limit}"))
    }
}
