//! Under Slurm, which has chosen the devices: the prolog records its choice.

use super::{ask, print_no_devices, release, take};
use crate::args::Args;
use crate::show;
use anyhow::{Context, Result, bail};
use gpu_core::config::Config;
use gpu_core::scheduler::{Client, JobId, slurm};
use gpu_core::sys::process::{Handle, ProcessId};
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, user};
use gpu_core::{
    Claim, Count, ExistingUse, Held, Host, Index, List, Origin, Selector, Site, Tag, cli, holder,
};
use std::time::Duration;

/// The longest pause between two questions to Slurm about a job that runs no step here.
const SLOWEST_CHECK: Duration = Duration::from_secs(60);

pub fn act(site: &mut Site, args: &Args) -> Result<bool> {
    let variable = |name| {
        std::env::var(name)
            .with_context(|| format!("{name} is not set; run this from Slurm's Prolog or Epilog"))
    };
    let job = JobId {
        number: variable("SLURM_JOB_ID")?.parse().context("SLURM_JOB_ID is not a number")?,
        task: None,
    };
    let tag: Tag = format!("slurm-{job}").parse()?;
    let is_ours = |claim: &Claim| claim.label.tag.as_ref() == Some(&tag);
    if args.release.is_some() {
        return release(site, is_ours).map(|()| true);
    }
    // A TaskProlog runs as the job's user, and only looks up what the Prolog has claimed.
    if variable("SLURM_SCRIPT_CONTEXT").is_ok_and(|context| context == "prolog_task") {
        let host = site.survey_claims()?;
        let claim = host.claims.iter().find(|claim| {
            claim.origin == Origin::Job && claim.owner == Uid::effective() && is_ours(claim)
        });
        return claim.map_or_else(
            || print_no_devices(args.format),
            |claim| show::print(claim, &host, args.format).map(|()| true),
        );
    }
    let allotted: List =
        variable("SLURM_JOB_GPUS").unwrap_or_default().parse().context("SLURM_JOB_GPUS")?;
    if allotted.0.is_empty() {
        return print_no_devices(args.format);
    }
    let devices = slurm_devices(&allotted, &site.survey(Deadline::Never)?, &site.config)?;
    // Slurm has given these devices out again, so whichever of its jobs had them is over.
    let from_slurm = |claim: &Claim| {
        claim.label.tag.as_ref().is_some_and(|tag| tag.as_str().starts_with("slurm-"))
    };
    release(site, |claim| {
        is_ours(claim)
            || (from_slurm(claim) && claim.devices.iter().any(|slot| devices.contains(&slot.index)))
    })?;

    let mut ask = ask(site, args, user::parse(&variable("SLURM_JOB_UID")?)?)?;
    // The job will run whatever we say, so whatever nobody else has claimed is worth recording.
    ask.selection.count = Some(Count::Between(1, devices.len()));
    ask.selection.among = Some(List(devices.iter().copied().map(Selector::Index).collect()));
    ask.selection.terms.existing_use = ExistingUse::Ignore;
    ask.selection.terms.passes_holds = true;
    let client =
        Client::new(&site.config, std::env::vars_os().filter(|(name, _)| name == "SLURM_CONF"));
    let hold = |site: &mut Site, held: Held| {
        if held.claim.devices.len() < devices.len() {
            cli::warn(format_args!(
                "only GPU {} of job {job} could be claimed; see `gpu-ls claims`",
                held.claim.indices()
            ));
        }
        holder::detach(site, held, end_of_slurm_job(client, job))
    };
    take(site, args, &ask, tag, None, hold)
}

/// Slurm numbers the devices of its gres.conf from 0.
fn slurm_devices(allotted: &List, host: &Host, config: &Config) -> Result<Vec<Index>> {
    let numbered = config
        .slurm_devices
        .clone()
        .unwrap_or_else(|| List(host.gpus.indices().into_iter().map(Selector::Index).collect()));
    let mut devices = Vec::new();
    for selector in &allotted.0 {
        let named = match selector {
            Selector::Index(number) => numbered.0.get(number.gpu as usize),
            uuid => Some(uuid),
        };
        match named.map(|named| named.find(&host.gpus)).transpose()?.as_deref() {
            Some([device]) => devices.push(*device),
            _ => bail!(
                "Slurm's GPU {selector} is no device here; list them in Slurm's order as slurm_devices"
            ),
        }
    }
    Ok(devices)
}

/// Sleeps on the job's step daemons, and asks the controller only while there is none.
fn end_of_slurm_job(client: Client, job: JobId) -> impl FnMut(Deadline) -> bool {
    const FIRST_CHECK: Duration = Duration::from_millis(250);
    let (mut daemon, mut pause, mut check) =
        (None::<ProcessId>, FIRST_CHECK, Deadline::after(FIRST_CHECK * 8));
    move |deadline| {
        daemon = daemon.filter(|daemon| daemon.is_running()).or_else(|| slurm::step_daemon(job));
        if let Some(handle) = daemon.and_then(Handle::open) {
            handle.ends_by(deadline);
            (pause, check) = (FIRST_CHECK, Deadline::after(FIRST_CHECK));
            return false;
        }
        std::thread::sleep(check.min(deadline).left().unwrap_or_default());
        if !check.passed() {
            return false;
        }
        pause = (pause * 2).min(SLOWEST_CHECK);
        check = Deadline::after(pause);
        slurm::has_ended(&client, job).unwrap_or(false)
    }
}
