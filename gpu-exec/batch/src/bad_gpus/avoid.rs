//! Keeping a line off the devices that may fail it, as far as its request allows.

use anyhow::Result;
use gpu_core::model::{Host, List, Selector, Uuid};
use gpu_core::policy::resolve;
use gpu_core::site::Site;
use gpu_core::wait::WaitSpec;

/// The devices that a line should not get, the worst first.
#[derive(Clone, Default, PartialEq)]
pub struct Avoid {
    pub dropped: Vec<Uuid>,
    pub in_doubt: Vec<Uuid>,
    /// This line itself has failed on these devices. The latest comes first.
    pub failed_on: Vec<Uuid>,
}

impl Avoid {
    /// Whether it keeps the line off devices that may well be good.
    pub fn is_choosy(&self) -> bool {
        !self.in_doubt.is_empty() || !self.failed_on.is_empty()
    }

    /// Excludes each device in turn, unless the host could then never meet the request. So a line
    /// with `-d 0` still gets GPU 0, and a line on a host with one GPU is still tried again.
    pub fn narrow(&self, ask: &mut WaitSpec, site: &mut Site) -> Result<()> {
        if *self == Self::default() {
            return Ok(());
        }
        let gpus = site.gpus_for(&ask.selection, ask.deadline)?;
        let host = site.survey(gpus)?;
        for device in &self.dropped {
            exclude(ask, device, &host, 1);
        }
        let Ok(request) = resolve(&ask.selection, &host) else { return Ok(()) };
        // Mere doubt must not shrink `-n all` or `-n 2-4`.
        let wanted = request.max.min(request.candidates.len());
        // When lines fail everywhere, no device is better than another.
        if request.candidates.iter().any(|device| !self.in_doubt.contains(device)) {
            self.in_doubt.iter().for_each(|device| exclude(ask, device, &host, wanted));
        }
        self.failed_on.iter().for_each(|device| exclude(ask, device, &host, wanted));
        Ok(())
    }
}

/// Excludes the device only if the request can then still be met, with `to_leave` devices to choose
/// from.
fn exclude(ask: &mut WaitSpec, device: &Uuid, host: &Host, to_leave: usize) {
    let Some(device) = host.gpus.device(device) else { return };
    let mut narrower = ask.selection.clone();
    narrower.exclude.get_or_insert_with(List::default).0.push(Selector::Index(device.index));
    if resolve(&narrower, host).is_ok_and(|request| request.candidates.len() >= to_leave) {
        ask.selection = narrower;
    }
}
