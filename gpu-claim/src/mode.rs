//! What the flags ask gpu-claim to do. Working that out has no side effects.

use crate::args::{Args, Scheduler};
use anyhow::{Result, bail, ensure};
use gpu_core::cli::select::ListArg;
use gpu_core::sys::Pid;
use gpu_core::{ClaimId, Tag};
use std::time::Duration;

pub enum Mode {
    Take(Lifetime),
    Release(Target),
    /// The lease is to end this long from now. Without a time it gets at least the start-up time.
    Renew(Target, Option<Duration>),
    Job(Scheduler, Hook),
}

/// How long a new claim lasts.
#[derive(Clone, Copy)]
pub enum Lifetime {
    /// Without a time, the lease lasts for the config's start-up time.
    Lease(Option<Duration>),
    UntilExit(Pid),
}

/// Which claims to release or renew.
pub enum Target {
    Id(ClaimId),
    Tag(Tag),
    Devices(ListArg),
}

/// The scheduler's hook that runs us. The prolog takes the job's claim, and the epilog ends it.
#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Prolog,
    Epilog,
}

impl Mode {
    pub fn of(args: &Args) -> Result<Self> {
        if let Some(scheduler) = args.job {
            ensure!(
                !matches!(args.release, Some(Some(_))),
                "--job names the claim itself; leave out the ID"
            );
            let hook = if args.release.is_some() { Hook::Epilog } else { Hook::Prolog };
            return Ok(Self::Job(scheduler, hook));
        }
        let span = args.lease.or(args.startup_time);
        Ok(if let Some(id) = &args.release {
            Self::Release(Target::of(id, args)?)
        } else if let Some(id) = &args.renew {
            Self::Renew(Target::of(id, args)?, span)
        } else if let Some(pid) = args.pid {
            Self::Take(Lifetime::UntilExit(pid))
        } else {
            Self::Take(Lifetime::Lease(span))
        })
    }
}

impl Target {
    fn of(id: &Option<ClaimId>, args: &Args) -> Result<Self> {
        match (id, &args.tag, &args.select.devices) {
            (Some(id), None, None) => Ok(Self::Id(id.clone())),
            (None, Some(tag), None) => Ok(Self::Tag(tag.clone())),
            (None, None, Some(devices)) => Ok(Self::Devices(devices.clone())),
            _ => bail!("say which claim; give one of an ID, --tag TAG or -d LIST"),
        }
    }
}
