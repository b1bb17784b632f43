//! Finding the devices on which every line fails, though the driver calls them healthy.
//!
//! Such a device is always the first to come free, so left alone it would eat the whole batch.
//! A line *runs well* if it succeeds or outlasts its start-up time, and otherwise *fails quickly*.
//!
//! 1. After three different lines in a row have failed quickly on a device, it is a *suspect*.
//!    Lines go elsewhere if they can, but nothing is said, since the lines may be to blame.
//! 2. It is *dropped* once a line has run well on another device since those failures began.
//! 3. A line that runs well on a device clears it. If lines had failed there too, then lines fail
//!    on good devices, so the suspects are cleared as well.
//! 4. A line that fails again on a device that has worked is itself to blame, and does not count.
//!
//! Say that lines 1, 3 and 4 fail at once on GPU 0 while line 2 trains on GPU 1. GPU 0 gets no
//! fifth line, and is dropped when line 2 has run for 30 s. Had line 2 and the next two failed
//! too, both GPUs would be suspects, and both would go on getting lines.

use gpu_core::model::{Fingerprint, Uuid};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

pub const FAILURES_IN_A_ROW: usize = 3;

#[derive(Clone)]
struct QuickFailure {
    line: Fingerprint,
    began: Instant,
    devices: Vec<Uuid>,
}

#[derive(Default)]
struct TrackRecord {
    /// These are the failures since a line last ran well here. No line is among them twice.
    failures: Vec<QuickFailure>,
    last_ran_well: Option<Instant>,
    is_dropped: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Dropped(Uuid),
    Restored(Uuid),
}

#[derive(Default)]
pub struct Suspects {
    records: BTreeMap<Uuid, TrackRecord>,
    faulty_lines: BTreeSet<Fingerprint>,
}

impl Suspects {
    pub fn ran_well(&mut self, devices: &[Uuid]) {
        let mut harmless = Vec::new();
        for device in devices {
            let record = self.records.entry(device.clone()).or_default();
            record.last_ran_well = Some(Instant::now());
            harmless.append(&mut record.failures);
        }
        for (device, record) in &mut self.records {
            // A failure on several devices may still be the fault of this one among them.
            let failed_elsewhere = harmless.iter().any(|failure| !failure.devices.contains(device));
            if failed_elsewhere && !record.is_dropped {
                record.failures.clear();
            }
        }
    }

    pub fn failed_quickly(&mut self, line: Fingerprint, devices: &[Uuid], began: Instant) {
        if self.shows_a_faulty_line(line, devices) {
            self.faulty_lines.insert(line);
            for record in self.records.values_mut() {
                record.failures.retain(|failure| failure.line != line);
            }
            return;
        }
        for device in devices {
            let failures = &mut self.records.entry(device.clone()).or_default().failures;
            if failures.iter().all(|failure| failure.line != line) {
                failures.push(QuickFailure { line, began, devices: devices.into() });
            }
        }
    }

    /// Whether the line has now failed in two separate places, and the second is known to work.
    fn shows_a_faulty_line(&self, line: Fingerprint, devices: &[Uuid]) -> bool {
        let has_worked =
            |device| self.records.get(device).is_some_and(|record| record.last_ran_well.is_some());
        let mut earlier = self.records.values().flat_map(|record| &record.failures);
        let failed_elsewhere = earlier.any(|failure| {
            failure.line == line && !failure.devices.iter().any(|device| devices.contains(device))
        });
        self.faulty_lines.contains(&line) || (failed_elsewhere && devices.iter().all(has_worked))
    }

    /// Drops and restores devices. `on_trial` has the devices of each line that has only just
    /// started, and may yet clear them.
    pub fn judge(&mut self, on_trial: &[Uuid]) -> Vec<Verdict> {
        let clean = self.records.values().filter(|record| record.failures.is_empty());
        let last_ran_well = clean.filter_map(|record| record.last_ran_well).max();
        let mut verdicts = Vec::new();
        for (device, record) in &mut self.records {
            if record.failures.len() < FAILURES_IN_A_ROW {
                if std::mem::take(&mut record.is_dropped) {
                    verdicts.push(Verdict::Restored(device.clone()));
                }
            } else if !record.is_dropped
                && !on_trial.contains(device)
                && last_ran_well > Some(record.failures[0].began)
            {
                record.is_dropped = true;
                verdicts.push(Verdict::Dropped(device.clone()));
            }
        }
        verdicts
    }

    pub fn dropped(&self) -> Vec<Uuid> {
        let dropped = self.records.iter().filter(|(_, record)| record.is_dropped);
        dropped.map(|(device, _)| device.clone()).collect()
    }

    /// Returns the dropped devices, in groups that only ever failed together, so that any one of a
    /// group may be to blame for the rest.
    pub fn dropped_groups(&self) -> Vec<Vec<Uuid>> {
        let mut groups = BTreeMap::<Vec<Instant>, Vec<Uuid>>::new();
        for (device, record) in self.records.iter().filter(|(_, record)| record.is_dropped) {
            let failures = record.failures.iter().map(|failure| failure.began).collect();
            groups.entry(failures).or_default().push(device.clone());
        }
        groups.into_values().collect()
    }

    /// Returns the suspects, and the devices that become suspects if their lines on trial fail. A
    /// waiting line would take such a device as it came free, before the runner had heard of the
    /// failure.
    pub fn in_doubt(&self, on_trial: &[Uuid]) -> Vec<Uuid> {
        let in_doubt = self.records.iter().filter(|(device, record)| {
            let trials = on_trial.iter().filter(|tried| tried == device).count();
            let failures = record.failures.len();
            !record.is_dropped && failures > 0 && failures + trials >= FAILURES_IN_A_ROW
        });
        in_doubt.map(|(device, _)| device.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn gpus(names: &str) -> Vec<Uuid> {
        names.split_whitespace().map(|name| name.parse().unwrap()).collect()
    }

    fn fail(suspects: &mut Suspects, lines: &[u8], devices: &str) {
        let began = Instant::now() - Duration::from_millis(1);
        for line in lines {
            suspects.failed_quickly(Fingerprint::of(&[*line]), &gpus(devices), began);
        }
    }

    #[test]
    fn one_line_that_fails_three_times_makes_no_suspect() {
        let mut suspects = Suspects::default();
        fail(&mut suspects, &[1, 1, 1], "a");
        assert_eq!(suspects.in_doubt(&[]), []);
    }

    #[test]
    fn a_run_of_bad_lines_on_every_device_costs_no_device() {
        let mut suspects = Suspects::default();
        fail(&mut suspects, &[1, 2, 3], "a");
        fail(&mut suspects, &[4], "b");
        suspects.ran_well(&gpus("b"));
        assert_eq!((suspects.judge(&[]), suspects.in_doubt(&[])), (vec![], vec![]));
    }

    #[test]
    fn of_the_devices_of_a_failing_pair_only_the_one_that_never_works_is_dropped() {
        let mut suspects = Suspects::default();
        fail(&mut suspects, &[1, 2, 3], "a b");
        suspects.ran_well(&gpus("b c"));
        suspects.judge(&[]);
        assert_eq!(suspects.dropped(), gpus("a"));
    }

    #[test]
    fn two_broken_devices_do_not_excuse_each_other() {
        let mut suspects = Suspects::default();
        fail(&mut suspects, &[1, 2, 3], "a");
        fail(&mut suspects, &[1, 2, 3], "b");
        suspects.ran_well(&gpus("c"));
        suspects.judge(&[]);
        assert_eq!(suspects.dropped(), gpus("a b"));
    }

    #[test]
    fn a_device_is_restored_when_its_lines_fail_on_a_good_one_too() {
        let mut suspects = Suspects::default();
        fail(&mut suspects, &[1, 2, 3], "a");
        suspects.ran_well(&gpus("b"));
        assert_eq!(suspects.judge(&gpus("a")), []);
        assert_eq!(suspects.judge(&[]), [Verdict::Dropped("a".parse().unwrap())]);
        fail(&mut suspects, &[1, 2, 3], "b");
        assert_eq!(suspects.judge(&[]), [Verdict::Restored("a".parse().unwrap())]);
        assert_eq!(suspects.in_doubt(&[]), []);
    }
}
