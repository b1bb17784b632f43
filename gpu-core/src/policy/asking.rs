//! Nobody yields twice for a waiter that does not start.
//!
//! A waiter asks only where its victims' use seems to be all that is in its way, but it cannot always
//! tell whose use is whose. So once its victims have gone, it spares whoever comes to those devices
//! next, until something else has changed.

use super::preempt::Yield;
use crate::model::{
    Device, Fingerprint, GpuProcess, Host, Mib, TicketBody, Uuid, WaiterReport, after,
};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::time::Duration;

/// Less than this may be freed by any program's ups and downs, and is no change.
const FREED: Mib = Mib(256);
/// A change that we cannot see must not keep an ordinary job behind pre-emptible ones for ever.
const LONGEST_SPARING: Duration = Duration::from_secs(600);

/// What a waiter remembers of having asked.
#[derive(Default)]
pub(crate) struct Asking {
    /// The devices for which it asked, each as it was first read once the victims had gone.
    devices: BTreeMap<Uuid, Option<Device>>,
    spares_since: Option<Timestamp>,
    /// Stands for the claims that would not yield, and the bookings.
    firm: Option<Fingerprint>,
}

impl Asking {
    pub(crate) fn note(&mut self, asked: &Yield, report: &mut WaiterReport, now: Timestamp) {
        report.note_asked(&asked.claims, now);
        for slot in &asked.grant.slots {
            self.devices.entry(slot.uuid.clone()).or_default();
        }
    }

    /// Brings `asked` and `spared` up to date. Only the devices that `is_read` accepts have been read.
    pub(crate) fn take_in(
        &mut self,
        host: &Host,
        body: &mut TicketBody,
        is_read: impl Fn(&Device) -> bool,
    ) {
        let report = &mut body.report;
        report.asked.retain(|(id, _)| host.claim(id).is_some());
        if self.devices.is_empty() {
            self.firm = None;
            return;
        }
        let firm = host.claims_and_bookings().filter(|claim| !claim.timing.preemptible);
        let firm: Vec<_> = firm.map(|claim| &claim.id).collect();
        let firm = Fingerprint::of(&serde_json::to_vec(&firm).unwrap_or_default());
        let mut has_changed = self.firm.replace(firm).is_some_and(|before| before != firm)
            || body.kept_out.is_some()
            || self.spares_since.is_some_and(|since| host.now > after(since, LONGEST_SPARING));
        for (uuid, before) in self.devices.iter_mut().filter(|_| report.asked.is_empty()) {
            if let Some(device) = host.gpus.device(uuid).filter(|it| is_read(it)) {
                has_changed |=
                    has_freed_memory(before.get_or_insert_with(|| device.clone()), device);
            }
        }
        if has_changed {
            *self = Self::default();
            report.spared.clear();
        } else if report.asked.is_empty() {
            self.spares_since.get_or_insert(host.now);
            report.spared = self.devices.keys().cloned().collect();
        }
    }
}

/// Whether what was on the device before takes less now, whatever has come since.
fn has_freed_memory(before: &Device, now: &Device) -> bool {
    let is_new = |it: &&GpuProcess| before.processes.iter().all(|old| old.pid != it.pid);
    let new: Mib = now.processes.iter().filter(is_new).filter_map(|it| it.memory).sum();
    before.memory.zip(now.memory).is_some_and(|(before, now)| now.used - new + FREED < before.used)
}
