//! What the flags ask gpu-claim to do. Working that out has no side effects.

use crate::args::{Args, Format, Scheduler};
use crate::lease::Length;
use crate::when::When;
use anyhow::{Context, Result, bail, ensure};
use gpu_core::Tag;
use gpu_core::cli::select::ListArg;
use gpu_core::sys::Pid;
use std::time::Duration;

pub enum Mode {
    Take(Lifetime),
    Book(When, Duration),
    Release(Target),
    Cancel(Target),
    /// Without a length, a lease gets at least the start-up time.
    Renew(Target, Option<Length>),
    Job(Scheduler, Hook),
}

/// How long a new claim lasts.
#[derive(Clone, Copy)]
pub enum Lifetime {
    Lease(Duration),
    /// A lease that only lets a job start up, and so says nothing of when the job will end.
    /// Without a time, it lasts for the config's start-up time.
    StartUp(Option<Duration>),
    UntilExit(Pid),
}

/// Which claims to release, renew or cancel.
pub enum Target {
    /// An ID, the start of one, or a tag.
    Name(Tag),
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
        if let Some(words) = &args.from {
            let text = words.join(" ");
            let from = text.parse().with_context(|| format!("--from '{text}'"))?;
            let length = args.lease.context("a booking needs an end; add --for DUR")?;
            ensure!(
                args.format != Format::Env,
                "--format env would use the devices before they are yours; run the job with `gpu-exec --claim TAG`"
            );
            return Ok(Self::Book(from, length.span()));
        }
        Ok(if let Some(id) = &args.release {
            Self::Release(Target::of(id, args)?)
        } else if let Some(id) = &args.cancel {
            Self::Cancel(Target::of(id, args)?)
        } else if let Some(id) = &args.renew {
            Self::Renew(
                Target::of(id, args)?,
                args.lease.or(args.startup_time.map(Length::Exactly)),
            )
        } else if let Some(pid) = args.pid {
            Self::Take(Lifetime::UntilExit(pid))
        } else if let Some(length) = args.lease {
            Self::Take(Lifetime::Lease(length.span()))
        } else {
            Self::Take(Lifetime::StartUp(args.startup_time))
        })
    }
}

impl Target {
    fn of(id: &Option<Tag>, args: &Args) -> Result<Self> {
        match (id, &args.tag, &args.select.devices) {
            (Some(id), None, None) => Ok(Self::Name(id.clone())),
            (None, Some(tag), None) => Ok(Self::Tag(tag.clone())),
            (None, None, Some(devices)) => Ok(Self::Devices(devices.clone())),
            _ => bail!("say which claim; give one of an ID, --tag TAG or -d LIST"),
        }
    }
}
