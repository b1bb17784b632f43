//! One waiter's picture of the GPUs, kept up with as few readings as will do.
//!
//! A GPU that has not been read is taken to be as the cache describes it, and idle. That is the most
//! hopeful guess, so a request that cannot start on this picture cannot start at all, and needs no
//! reading. One that could start has the chosen GPUs read first. On a host with eight idle GPUs,
//! a job for one of them therefore touches one.
//!
//! A reading goes out of date after a second, and at once when a claim on its GPU ends. A driver
//! takes a moment to free an ended job's memory, so a GPU that still shows it is read again soon,
//! and then ever less often.

use super::client::Probe;
use super::protocol::Wanted;
use crate::model::{BootTime, ClaimId, Device, Host, Inventory, Mib};
use crate::sys::clock;
use crate::sys::wait::Deadline;
use crate::vendor::Reading;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Nothing tells us when unclaimed use begins or ends, so this is how often we look.
pub(crate) const POLL: Duration = Duration::from_secs(1);
/// A broken GPU is left alone for longer, since it cannot be reset while a probe has it open.
const FAULT_POLL: Duration = Duration::from_secs(5);
const FIRST_REREAD: Duration = Duration::from_millis(2);
/// Less memory than this without an owner is the driver's own.
const LINGERING: Mib = Mib(256);

struct OwnReading {
    reading: Reading,
    /// It began no earlier than this.
    since: BootTime,
    good_until: BootTime,
}

#[derive(Default)]
pub(crate) struct Readings {
    taken: BTreeMap<u32, OwnReading>,
    /// The GPUs of each claim that was live at the last look.
    claims: BTreeMap<ClaimId, Vec<u32>>,
    /// When a claim on each GPU was last seen to have ended.
    released: BTreeMap<u32, BootTime>,
}

impl Readings {
    /// The GPUs by the readings that were still good at `time`, and by the cache otherwise. It is
    /// empty until every GPU has been read once, by us or by another process with our view.
    /// With `takes_old`, any reading will do of a GPU that worked then and still does.
    pub(crate) fn inventory(
        &self,
        probe: &mut Probe,
        time: BootTime,
        takes_old: bool,
    ) -> Inventory {
        probe.remembered_but(|gpu, cached| {
            let taken = self.taken.get(&gpu)?;
            let still_works = taken.reading.works() && cached.is_some_and(Reading::works);
            (taken.good_until > time || (takes_old && still_works)).then_some(&taken.reading)
        })
    }

    /// Drops the readings of the GPUs on which a claim has ended since the last call, and says
    /// whether there were any. Their next readings must begin after `seen`.
    pub(crate) fn forget_released(&mut self, host: &Host, seen: BootTime) -> bool {
        let mut live = BTreeMap::new();
        for claim in &host.claims {
            self.claims.remove(&claim.id);
            live.insert(claim.id.clone(), claim.devices.iter().map(|it| it.index.gpu).collect());
        }
        let mut forgot = false;
        for gpu in std::mem::replace(&mut self.claims, live).into_values().flatten() {
            self.released.insert(gpu, seen);
            forgot |= self.taken.remove(&gpu).is_some();
        }
        forgot
    }

    /// Whether the GPU has been read since `since`, and since its last claim ended.
    pub(crate) fn was_read_since(&self, gpu: u32, since: BootTime) -> bool {
        self.taken.get(&gpu).is_some_and(|taken| taken.since >= since)
    }

    /// Whether the GPU's reading was still good at `time`.
    pub(crate) fn is_current(&self, gpu: u32, time: BootTime) -> bool {
        self.taken.get(&gpu).is_some_and(|taken| taken.good_until > time)
    }

    /// Whether what [`Readings::inventory`] gives for the device at `time` is no guess.
    pub(crate) fn is_read(&self, probe: &Probe, device: &Device, time: BootTime) -> bool {
        !probe.is_real() || self.is_current(device.index.gpu, time)
    }

    /// When the first of these GPUs will need reading again.
    pub(crate) fn next_due(&self, gpus: &BTreeSet<u32>) -> Deadline {
        let due = gpus.iter().filter_map(|gpu| self.taken.get(gpu)).map(|taken| taken.good_until);
        Deadline::after(due.min().map(|time| time.since(clock::since_boot())))
    }

    pub(crate) fn has_any_within(&self, span: Duration) -> bool {
        self.taken.values().any(|taken| taken.since >= clock::since_boot() - span)
    }

    /// Reads the GPUs that are `wanted`, or all of them. `if_slow` is called if that takes a while.
    pub(crate) fn refresh(
        &mut self,
        probe: &mut Probe,
        wanted: Option<&[Wanted]>,
        deadline: Deadline,
        if_slow: &mut dyn FnMut(),
    ) -> Result<()> {
        let asked = clock::since_boot();
        // Another client's reading is of no use if it began before the GPU was released.
        let after_release = |&(gpu, since): &Wanted| {
            (gpu, self.released.get(&gpu).map_or(since, |released| since.max(*released)))
        };
        let wanted: Option<Vec<Wanted>> =
            wanted.map(|wanted| wanted.iter().map(after_release).collect());
        let (_, readings) = probe.read_gpus(wanted.as_deref(), deadline, if_slow)?;
        let now = clock::since_boot();
        for reading in readings {
            let least = wanted.iter().flatten().find(|(gpu, _)| *gpu == reading.gpu);
            let since = least.map_or(asked, |(_, since)| *since);
            let good_until = now + self.lifetime(&reading, now);
            self.taken.insert(reading.gpu, OwnReading { reading, since, good_until });
        }
        Ok(())
    }

    fn lifetime(&self, reading: &Reading, now: BootTime) -> Duration {
        if !reading.works() {
            return FAULT_POLL;
        }
        let is_claimed = self.claims.values().flatten().any(|gpu| *gpu == reading.gpu);
        let lingers = |device: &Device| {
            let is_used = device.workers().next().is_some()
                || device.utilization.is_some_and(|load| load.0 > 0);
            (is_used && !is_claimed)
                || device.ownerless_memory().is_some_and(|size| size > LINGERING)
        };
        match self.released.get(&reading.gpu) {
            Some(released) if reading.devices.iter().any(lingers) => {
                (now.since(*released) / 5).clamp(FIRST_REREAD, POLL)
            }
            _ => POLL,
        }
    }
}
