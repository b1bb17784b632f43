//! Which devices the batch's lines should keep off, from what its jobs have done so far.

use crate::bad_gpus::avoid::Avoid;
use crate::bad_gpus::suspects::{FAILURES_IN_A_ROW, Suspects, Verdict};
use crate::line::child::{Child, Run};
use crate::line::task::Task;
use crate::run::tally::Tally;
use gpu_core::model::{Inventory, Uuid};
use std::time::{Duration, Instant};

pub struct Steering {
    suspects: Suspects,
    /// This is used only for the devices' names.
    gpus: Inventory,
    /// The devices of each job that is still within its start-up time.
    on_trial: Vec<Uuid>,
    /// Other people may keep the other devices for days. So once nothing has run for this long,
    /// lines make do with any device that has not been dropped.
    patience: Duration,
    last_busy: Instant,
    makes_do: bool,
}

impl Steering {
    pub fn new(gpus: Inventory, patience: Duration) -> Self {
        Self {
            suspects: Suspects::default(),
            gpus,
            on_trial: Vec::new(),
            patience,
            last_busy: Instant::now(),
            makes_do: false,
        }
    }

    pub fn avoid(&self, task: &Task) -> Avoid {
        let mut avoid = Avoid { dropped: self.suspects.dropped(), ..Avoid::default() };
        if !self.makes_do && !task.tries.takes_any_device {
            avoid.in_doubt = self.suspects.in_doubt(&self.on_trial);
            avoid.failed_on.clone_from(&task.tries.failed_on);
        }
        avoid
    }

    /// Takes note of a job that ended in a way for which its devices could be to blame or thank.
    pub fn note_end(&mut self, task: &Task, run: &Run, succeeded: bool) {
        if task.is_chore {
            return;
        }
        if succeeded || run.is_past_start_up() {
            self.ran_well(run);
        } else {
            self.suspects.failed_quickly(task.key, &run.devices, run.began);
        }
    }

    fn ran_well(&mut self, run: &Run) {
        self.suspects.ran_well(&run.devices);
        self.makes_do = false;
    }

    /// Looks at the jobs that are running, and says what has changed.
    pub fn review(&mut self, children: &[Child], tally: &mut Tally) {
        self.on_trial.clear();
        for child in children {
            let Some(run) = &child.run else { continue };
            self.last_busy = Instant::now();
            if child.task.is_chore {
                continue;
            }
            if run.is_past_start_up() {
                self.ran_well(run);
            } else {
                self.on_trial.extend(run.devices.iter().cloned());
            }
        }
        if !children.iter().any(|child| child.avoid.is_choosy()) {
            self.last_busy = Instant::now();
        }
        self.makes_do |= self.last_busy.elapsed() > self.patience;
        for verdict in self.suspects.judge(&self.on_trial) {
            tally.output.warn(match verdict {
                Verdict::Dropped(device) => format!(
                    "starting no more lines on GPU {}: {FAILURES_IN_A_ROW} in a row failed quickly \
                     there, while lines on other GPUs did not",
                    self.name(&device)
                ),
                Verdict::Restored(device) => {
                    format!("using GPU {} again: it was not to blame", self.name(&device))
                }
            });
        }
    }

    /// Returns what the summary says of the devices that have been dropped.
    pub fn findings(&self) -> Vec<String> {
        let describe = |group: &Vec<Uuid>| {
            let mut names: Vec<_> = group.iter().map(|device| self.name(device)).collect();
            names.sort_unstable();
            format!(
                "GPU {} may be broken: lines failed quickly there and not on other GPUs; \
                 have it checked, and pass `--exclude {}` until then",
                names.join(" or "),
                names.join(",")
            )
        };
        self.suspects.dropped_groups().iter().map(describe).collect()
    }

    pub fn name(&self, device: &Uuid) -> String {
        self.gpus.device(device).map_or_else(|| device.to_string(), |found| found.index.to_string())
    }
}
