//! One line of a batch that is to run: its command, its flags and its identity.

use super::failure::Failure;
use crate::flags::Defaults;
use crate::line::program::Program;
use anyhow::Result;
use gpu_core::config::Config;
use gpu_core::model::{Fingerprint, Size, Tag, Uuid};
use gpu_core::sys::Uid;
use gpu_exec::JobFlags;
use std::ffi::OsString;
use std::rc::Rc;

/// How a task stands to the lines around it.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// It is in a list, where a line that fits may pass one that must wait.
    Any,
    /// It is in a script and ends in `&`, so the next line follows once it has started.
    Background,
    /// It is in a script, and the next line follows once it has ended.
    Foreground,
}

#[derive(Clone)]
pub struct Task {
    pub line: usize,
    /// This ends its ID. It is the line, unless a followed file has had another job there.
    pub number: usize,
    /// This is the same in every run, wherever the line has moved to.
    pub key: Fingerprint,
    /// With the same key, a job in other surroundings would give other results.
    pub surroundings: Fingerprint,
    /// For a script's line without `&`, this sums up the jobs above it, on whose results it builds.
    pub place: Option<Fingerprint>,
    /// This is the line's own tag, since the batch's would give every job the same name.
    pub tag: Option<Tag>,
    /// This is the command as it was written.
    pub command: OsString,
    pub program: Rc<Program>,
    pub order: Order,
    /// It cannot be using a GPU, as `mkdir logs` cannot, so its result says nothing of one.
    pub is_chore: bool,
    /// It is a job in its own right, and not a script's chore.
    pub needs_claim: bool,
    /// It is such a chore, or has `-n 0`.
    pub takes_no_gpu: bool,
    /// How many `wait` lines come before it. It starts once every earlier stage has ended.
    pub stage: usize,
    pub defaults: Rc<Defaults>,
    /// These are parsed again when needed, so that a line that waits stays small.
    pub own_flags: Vec<OsString>,
    pub class: Class,
    pub tries: Tries,
}

/// What has come of a task's earlier runs.
#[derive(Clone, Default)]
pub struct Tries {
    pub runs: usize,
    pub retries_left: u32,
    /// How often it has been pre-empted, which spends no retry.
    pub restarts: u32,
    /// What it will have failed with, if the next try never comes.
    pub last_failure: Option<Rc<Failure>>,
    /// The devices on which it has failed, the latest first.
    pub failed_on: Vec<Uuid>,
    /// Its share proved too small, so it now asks for whole devices.
    pub needs_whole: bool,
    /// It ran out of time while it waited for a better device.
    pub takes_any_device: bool,
}

/// What a task asks for. Of the tasks of one class, only the first need wait in the queue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class(Fingerprint);

impl Class {
    pub fn of(args: &JobFlags, failed_on: &[Uuid]) -> Result<Self> {
        // The config and the environment are the same for every line, and so tell none apart.
        let config = Config::parse("".as_ref(), "")?;
        let ask = args.select.ask_without_environment(&config, Uid::effective())?;
        // A short or pre-emptible line may borrow a device that the lines above it may not.
        let timing = (args.timeout, args.deadline, args.kill_after, args.preemptible, args.first);
        let essence = (ask.class(), ask.wait, timing, failed_on);
        Ok(Self(Fingerprint::of(&serde_json::to_vec(&essence)?)))
    }
}

impl Task {
    /// Returns the task's tag, or else a name made from its line number.
    pub fn name(&self) -> String {
        self.tag.as_ref().map_or_else(|| format!("line-{}", self.line), ToString::to_string)
    }

    pub fn title(&self) -> String {
        self.tag.as_ref().map_or_else(
            || format!("line {}", self.line),
            |tag| format!("{tag} (line {})", self.line),
        )
    }

    pub fn flags(&self) -> Result<JobFlags> {
        let mut args = self.defaults.flags_of_job(&self.own_flags)?;
        if self.tries.needs_whole {
            // A device that is smaller than the share would be no help. A percentage rules out no
            // idle device, so a size in MiB goes before it.
            args.select.min_free = match (args.select.min_free, args.select.mem.take()) {
                (Some(Size::Mib(free)), Some(Size::Mib(share))) => Some(Size::Mib(free.max(share))),
                (_, share @ Some(Size::Mib(_))) => share,
                (free, share) => free.or(share),
            };
            args.select.stack = None;
        }
        Ok(args)
    }

    /// Returns the try that follows a failure on `devices`. One that `needs_whole` devices takes no
    /// share.
    pub fn next_try(&self, devices: &[Uuid], needs_whole: bool) -> Result<Self> {
        let mut next = self.clone();
        next.tries.runs += 1;
        next.tries.retries_left -= 1;
        next.tries.needs_whole |= needs_whole;
        next.tries.takes_any_device = false;
        // A share that was too small is not the device's fault.
        if !needs_whole {
            next.tries.failed_on.retain(|device| !devices.contains(device));
            next.tries.failed_on.splice(..0, devices.iter().cloned());
        }
        next.class = Class::of(&next.flags()?, &next.tries.failed_on)?;
        Ok(next)
    }

    pub fn restarted(mut self) -> Self {
        self.tries.runs += 1;
        self.tries.restarts += 1;
        self.tries.last_failure = None;
        self
    }
}
