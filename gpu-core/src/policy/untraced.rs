//! Use that cannot be traced to a user, and how much of it belongs to the shares on its device.
//!
//! A job in Docker runs as root, `hidepid` hides whose a process is, and some drivers give no size
//! for a process or do not list it. Such a job would count twice, as a share and again as nobody's
//! use. So a share records what was on its device when it was granted. Untraced use that has
//! appeared since goes against the share, up to its size, and what was there before does not.
//!
//! Say that 10G are in use when alice gets a share of 30G, and that 35G are in use now, all of it
//! untraced. 25G go against her share, so 40G are taken: her 30G, and the 10G from before.

use super::scope::{Allocation, set_aside};
use crate::model::{Device, GpuProcess, Mib, PriorUse, Uid};
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub(super) struct Untraced<'a> {
    device: &'a Device,
    allocations: &'a [&'a Allocation],
}

impl<'a> Untraced<'a> {
    pub(super) fn on(device: &'a Device, allocations: &'a [&'a Allocation]) -> Self {
        Self { device, allocations }
    }

    fn has_claim(&self, user: Uid) -> bool {
        self.allocations.iter().any(|allocation| allocation.owner == user)
    }

    /// Root's work may be anybody's container, unless root has a claim of its own here.
    fn includes(&self, process: &GpuProcess) -> bool {
        process
            .owner()
            .is_none_or(|owner| owner.is_root() && process.is_worker() && !self.has_claim(owner))
    }

    fn memory_of(&self, is_counted: impl Fn(&GpuProcess) -> bool) -> Mib {
        let counted = self.device.processes.iter().filter(|process| is_counted(process));
        counted.filter_map(|process| process.memory).sum()
    }

    /// The untraced memory that was not there at the grant.
    fn since(&self, prior: &PriorUse) -> Mib {
        let used = self.device.memory.map_or(Mib(0), |memory| memory.used);
        let unlisted_then = prior.used_mib - prior.processes.iter().map(|(_, size)| *size).sum();
        used - self.memory_of(|process| !self.includes(process) || prior.includes(process))
            - unlisted_then
    }

    /// How much of it goes against the shares. With `sizeless`, a stack of no size takes any amount.
    fn against_shares(&self, sizeless: bool) -> Mib {
        // The memory may as well be that of a user without a claim whose process shows no size.
        let is_rival = |process: &GpuProcess| {
            !process.is_measured()
                && !self.includes(process)
                && process.owner().is_some_and(|owner| !self.has_claim(owner))
        };
        if self.device.workers().any(is_rival) {
            return Mib(0);
        }
        let mut shares: Vec<(Mib, &Allocation)> = Vec::new();
        for allocation in self.allocations {
            shares.extend(allocation.prior.as_ref().map(|prior| (self.since(prior), *allocation)));
        }
        // What is new to a later share is new to an earlier one too, so the latest is served first.
        shares.sort_by_key(|(new, allocation)| (*new, Reverse(allocation.started)));
        let mut given = Mib(0);
        // What each user has set aside and not yet filled.
        let mut unfilled = BTreeMap::<Uid, Mib>::new();
        for (new, share) in shares {
            let unfilled = unfilled.entry(share.owner).or_insert_with(|| {
                let own = self.allocations.iter().filter(|other| other.owner == share.owner);
                set_aside(own) - self.memory_of(|it| it.owner() == Some(share.owner))
            });
            let left = new - given;
            let part = match share.slot.mem_mib {
                Some(size) => left.min(size).min(*unfilled),
                None if sizeless => left,
                None => Mib(0),
            };
            (given, *unfilled) = (given + part, *unfilled - part);
        }
        given
    }

    /// The memory that the shares have already set aside, and that must not count again.
    pub(super) fn within_shares(&self) -> Mib {
        self.against_shares(false)
    }

    /// Whether the process may be the job of one of the shares.
    pub(super) fn is_of_a_share(&self, process: &GpuProcess) -> bool {
        let mut priors = self.allocations.iter().filter_map(|allocation| allocation.prior.as_ref());
        self.includes(process) && priors.any(|prior| !prior.includes(process))
    }

    /// The device without the untraced use that is `user`'s. It is `None` if there is none, or if
    /// others have shares here too, since there is then no telling whose it is.
    pub(super) fn without_that_of(&self, user: Uid) -> Option<Device> {
        if self.allocations.iter().any(|allocation| allocation.owner != user) {
            return None;
        }
        let mut device = self.device.clone();
        device.processes.retain(|process| !self.is_of_a_share(process));
        if let Some(memory) = &mut device.memory {
            memory.used = memory.used - self.against_shares(true);
        }
        (device != *self.device).then_some(device)
    }
}
