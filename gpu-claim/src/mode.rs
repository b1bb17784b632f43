//! What the flags ask gpu-claim to do. Working that out has no side effects.
//!
//! Each mode lists the flags that have an effect in it, and any other is refused. So a new flag is
//! never ignored: it is an error until a mode takes it.

use crate::args::{ClaimArgs, ClaimFormat, Scheduler};
use crate::lease::Length;
use anyhow::{Context, Result, bail, ensure};
use gpu_core::cli::When;
use gpu_core::cli::select::ListArg;
use gpu_core::model::Tag;
use gpu_core::sys::Pid;
use std::time::Duration;

/// Groups of flags, by their long names.
type Flags = &'static [&'static str];

const ANY_MODE: Flags = &["config", "state-dir", "quiet"];
const PRINTING: Flags = &["format", "json", "conflict-exit-code"];
const NAMING: Flags = &["tag", "devices", "user"];
const LENGTH: Flags = &["for", "time"];
const CHOOSING: Flags = &["count", "among"];
const SHARING: Flags = &["mem", "stack", "claim"];
const KIND_OF_DEVICE: Flags = &["exclude", "min-free", "model"];
const PRESENT_USE: Flags = &["max-util", "settle", "gate"];

pub enum Mode {
    Take(Take),
    Book(Book),
    Release(Vec<Target>),
    Cancel(Vec<Target>),
    Renew(Renew),
    /// A scheduler's hook takes its job's claim. The scheduler says whose, and how many devices.
    Prolog(Scheduler),
    Epilog(Scheduler),
}

impl Mode {
    /// `given` has the long names of the flags on the command line.
    pub fn of(args: &ClaimArgs, given: &[String]) -> Result<Self> {
        Ok(if let Some(words) = &args.from {
            Self::Book(Book::of(words, args, given)?)
        } else if let Some(scheduler) = args.job {
            Self::of_hook(scheduler, args, given)?
        } else if let Some(id) = &args.cancel {
            allow_only("--cancel", &[&["cancel", "hosts", "conflict-exit-code"], NAMING], given)?;
            Self::Cancel(Target::of(id, args)?)
        } else if let Some(id) = &args.release {
            allow_only("--release", &[&["release"], NAMING], given)?;
            Self::Release(Target::of(id, args)?)
        } else if let Some(id) = &args.renew {
            Self::Renew(Renew::of(id, args, given)?)
        } else {
            Self::Take(Take::of(args, given)?)
        })
    }

    fn of_hook(scheduler: Scheduler, args: &ClaimArgs, given: &[String]) -> Result<Self> {
        if let Some(id) = &args.release {
            ensure!(id.is_empty(), "--job names the claim itself; leave out the ID");
            allow_only("--job and --release", &[&["job", "release"]], given)?;
            return Ok(Self::Epilog(scheduler));
        }
        let choosing: Flags = match scheduler {
            Scheduler::Sge => &["among", "max-used"],
            // Slurm has chosen the devices, whatever is on them.
            Scheduler::Slurm => &[],
        };
        let allowed = [&["job", "note"], choosing, PRINTING, KIND_OF_DEVICE, PRESENT_USE];
        allow_only("--job", &allowed, given)?;
        Ok(Self::Prolog(scheduler))
    }
}

fn allow_only(mode: &str, allowed: &[Flags], given: &[String]) -> Result<()> {
    let allowed = [&allowed.concat(), ANY_MODE].concat();
    for flag in given {
        ensure!(
            allowed.contains(&flag.as_str()),
            "--{flag} cannot be used with {mode}; leave it out"
        );
    }
    Ok(())
}

pub struct Take {
    pub held_for: HeldFor,
    pub startup_time: Option<Duration>,
    pub adopts: bool,
    /// Root has named the owner, and is then bound by holds as that user would be.
    pub names_user: bool,
}

/// How long a new claim lasts.
#[derive(Clone, Copy)]
pub enum HeldFor {
    Lease(Duration),
    /// A lease that only lets a job start up, and so says nothing of when the job will end.
    StartUp,
    Process(Pid),
}

impl Take {
    fn of(args: &ClaimArgs, given: &[String]) -> Result<Self> {
        let own = &["startup-time", "pid", "note", "adopt", "max-used", "wait"];
        let allowed =
            [own, CHOOSING, SHARING, PRINTING, NAMING, LENGTH, KIND_OF_DEVICE, PRESENT_USE];
        allow_only("a new claim", &allowed, given)?;
        let held_for = match (args.pid, args.length()) {
            (Some(_), Some(_)) => bail!("--for cannot be used with --pid; give one of them"),
            (Some(pid), None) => HeldFor::Process(pid),
            (None, Some(length)) => HeldFor::Lease(length.span()),
            (None, None) => HeldFor::StartUp,
        };
        // A stack of no stated size counts as filling its devices while it starts up.
        let fills = args.select.stack.is_some() && args.select.mem.is_none();
        ensure!(
            args.startup_time.is_none() || fills || matches!(held_for, HeldFor::StartUp),
            "--startup-time cannot be used with --for or --pid, which say how long the claim lasts; leave it out"
        );
        let names_user = args.user.is_some();
        Ok(Self { held_for, startup_time: args.startup_time, adopts: args.adopt, names_user })
    }
}

/// A booking takes whole devices, does not wait, and cannot know how they will be used by then.
pub struct Book {
    pub from: When,
    pub length: Duration,
}

impl Book {
    fn of(when: &[String], args: &ClaimArgs, given: &[String]) -> Result<Self> {
        let own = &["from", "note"];
        allow_only("--from", &[own, CHOOSING, PRINTING, NAMING, LENGTH, KIND_OF_DEVICE], given)?;
        let when = when.join(" ");
        let from = when.parse().with_context(|| format!("--from '{when}'"))?;
        let length = args.length().context("a booking needs an end; add --for DUR")?.span();
        ensure!(
            args.format != ClaimFormat::Env,
            "--format env would use the devices before they are yours; run the job with `gpu-exec --claim TAG`"
        );
        Ok(Self { from, length })
    }
}

pub struct Renew {
    pub targets: Vec<Target>,
    /// Without this or `startup_time`, a lease gets at least the config's start-up time.
    pub length: Option<Length>,
    /// This is for leases only. It would cut a running job down to seconds.
    pub startup_time: Option<Duration>,
}

impl Renew {
    fn of(id: &[Tag], args: &ClaimArgs, given: &[String]) -> Result<Self> {
        allow_only("--renew", &[&["renew", "startup-time"], PRINTING, NAMING, LENGTH], given)?;
        ensure!(
            args.length().is_none() || args.startup_time.is_none(),
            "--startup-time cannot be used with --for, which says how long the claim lasts; leave it out"
        );
        Ok(Self {
            targets: Target::of(id, args)?,
            length: args.length(),
            startup_time: args.startup_time,
        })
    }
}

/// Which claims to release, renew or cancel.
#[derive(Clone)]
pub enum Target {
    /// An ID, the start of one, or a tag.
    Name(Tag),
    Tag(Tag),
    Devices(ListArg),
}

impl Target {
    fn of(names: &[Tag], args: &ClaimArgs) -> Result<Vec<Self>> {
        match (names, &args.tag, &args.select.devices) {
            ([_, ..], None, None) => Ok(names.iter().cloned().map(Self::Name).collect()),
            ([], Some(tag), None) => Ok(vec![Self::Tag(tag.clone())]),
            ([], None, Some(devices)) => Ok(vec![Self::Devices(devices.clone())]),
            _ => bail!("say which claim; give one of an ID, --tag TAG or -d LIST"),
        }
    }
}
