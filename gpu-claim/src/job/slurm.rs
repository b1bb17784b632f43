//! Slurm has chosen the devices, so the prolog only records its choice.
//!
//! The prolog's environment names the job's GPUs, but looks the same whether the job has them
//! whole or has two shards of one. So the prolog asks the controller, and claims whole devices or
//! a share. Shares that Slurm has allotted never keep each other out. If there is no telling, the
//! job takes a share of 100%, which leaves no room for users outside Slurm but admits other jobs.
//!
//! A job whose epilog did not run keeps its claim until its keeper notices, and Slurm may give
//! the GPU out again before that. So the prolog releases a claim that is in its way, but only
//! after checking that the claim's job is over.

use super::{ask, claims_of, print_no_devices, release};
use crate::invocation::Invocation;
use crate::named::is_on;
use crate::show;
use crate::take::obtain;
use anyhow::{Context, Result, bail};
use gpu_core::claim::{self, OwnClaim, keeper};
use gpu_core::cli;
use gpu_core::model::{
    Claim, Count, ExistingUse, Extent, Fraction, Grace, Host, Index, List, Origin, Selector, Size,
    Tag,
};
use gpu_core::scheduler::slurm::{self, JobTerms};
use gpu_core::scheduler::{Client, JobId};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::process::{Handle, ProcessId};
use gpu_core::sys::wait::Deadline;
use gpu_core::sys::{Uid, host_name, user};
use std::time::Duration;

/// The longest pause between two questions to Slurm about a job that runs no step here.
const SLOWEST_CHECK: Duration = Duration::from_secs(60);
/// The job waits for the hook, which may have three questions to ask and the GPUs to probe.
const LONGEST_QUESTION: Duration = Duration::from_secs(4);
/// By default, Slurm sends KILL this long after a job's limit.
const KILL_WAIT: Duration = Duration::from_secs(30);
const TAG_PREFIX: &str = "slurm-";

fn variable(name: &str) -> Result<String> {
    std::env::var(name)
        .ok()
        .with_context(|| format!("{name} is not set; run this from Slurm's Prolog or Epilog"))
}

/// The job whose hook this is, and the tag of its claim.
fn this_job() -> Result<(JobId, Tag)> {
    let number = variable("SLURM_JOB_ID")?.parse().context("SLURM_JOB_ID is not a number")?;
    Ok((JobId { number, task: None }, format!("{TAG_PREFIX}{number}").parse()?))
}

pub fn epilog(run: &mut Invocation) -> Result<()> {
    let (_, tag) = this_job()?;
    release(&mut run.site, &tag, None)
}

/// Returns false if the devices were not obtained.
pub fn prolog(run: &mut Invocation) -> Result<bool> {
    let (job, tag) = this_job()?;
    // A TaskProlog runs as the job's user, and only looks up what the Prolog has claimed.
    if variable("SLURM_SCRIPT_CONTEXT").is_ok_and(|context| context == "prolog_task") {
        let host = run.site.survey(Gpus::Skip)?;
        return match claims_of(&tag, &host).find(|claim| claim.owner == Uid::effective()) {
            Some(claim) => show::print(run, claim, &host).map(|()| true),
            None => print_no_devices(run),
        };
    }
    let allotted: List =
        variable("SLURM_JOB_GPUS").unwrap_or_default().parse().context("SLURM_JOB_GPUS")?;
    if allotted.0.is_empty() {
        return print_no_devices(run);
    }
    let devices =
        slurm_devices(&allotted, &run.site.survey(Gpus::Read(Deadline::Never))?, &run.site)?;
    let environment = || std::env::vars_os().filter(|(name, _)| name == "SLURM_CONF");
    let mut hurried = run.site.config.clone();
    hurried.scheduler_timeout = hurried.scheduler_timeout.min(LONGEST_QUESTION);
    let hurried = Client::new(&hurried, environment());
    let node = variable("SLURMD_NODENAME").unwrap_or_else(|_| host_name());
    let JobTerms { share, end } = slurm::terms_of_job(&hurried, job, &node).unwrap_or_else(|error| {
        cli::warn(format_args!(
            "cannot tell whether job {job} shares its GPUs, so it takes a share of 100%: {error:#}"
        ));
        JobTerms { share: Some(Fraction::WHOLE), end: None }
    });
    // A requeued job keeps its number, and must not inherit the claim of the run before.
    release(&mut run.site, &tag, None)?;
    release_ended_jobs(&mut run.site, &hurried, &devices, share.is_some())?;

    let mut ask = ask(run, user::parse(&variable("SLURM_JOB_UID")?)?)?;
    // The job will run whatever we say, so whatever nobody else has claimed is worth recording.
    ask.selection.count = Some(Count::Between(1, devices.len()));
    ask.selection.among = Some(List(devices.iter().copied().map(Selector::Index).collect()));
    ask.selection.terms.existing_use = ExistingUse::Ignore;
    ask.selection.terms.passes_holds = true;
    ask.selection.terms.mem = share.map(Size::Millionths);
    if end.is_some() {
        ask.selection.terms.timing.deadline = end;
        ask.selection.terms.timing.grace = Grace::Of(KILL_WAIT);
    }
    let client = Client::new(&run.site.config, environment());
    let start_keeper = |site: &mut Site, own: OwnClaim| {
        if own.claim.devices.len() < devices.len() {
            let gpus = own.claim.name_gpus();
            cli::warn(format_args!(
                "only {gpus} of job {job} could be claimed; see `gpu-ls claims`"
            ));
        }
        keeper::detach(site, own, end_of_slurm_job(client, job))
    };
    let mut purpose = run.claim_spec(Origin::Job);
    purpose.label.tag = Some(tag);
    obtain(run, &ask, &purpose, None, start_keeper)
}

/// Releases the claims that would keep a new job off `devices`, if their own jobs are over.
fn release_ended_jobs(
    site: &mut Site,
    client: &Client,
    devices: &[Index],
    wants_share: bool,
) -> Result<()> {
    let mut controller_answers = true;
    for claim in site.survey(Gpus::Skip)?.claims {
        let Some(job) = job_of(&claim) else { continue };
        let both_share = wants_share && claim.extent == Extent::Share;
        if !is_on(&claim, devices) || both_share {
            continue;
        }
        let mut ended = None;
        // After one failure, further questions would only use up the hook's time.
        if controller_answers {
            ended = slurm::has_ended(client, job).ok();
            controller_answers = ended.is_some();
        }
        if ended.unwrap_or_else(|| slurm::step_daemon(job).is_none()) {
            claim::release(site, &claim)?;
        }
    }
    Ok(())
}

/// The Slurm job whose prolog took the claim, if one did.
fn job_of(claim: &Claim) -> Option<JobId> {
    if claim.origin != Origin::Job {
        return None;
    }
    let number = claim.label.tag.as_ref()?.as_str().strip_prefix(TAG_PREFIX)?.parse().ok()?;
    Some(JobId { number, task: None })
}

/// Slurm numbers the devices of its gres.conf from 0.
fn slurm_devices(allotted: &List, host: &Host, site: &Site) -> Result<Vec<Index>> {
    let usual = site.probe.vendor().schedulers_order(&host.gpus);
    // With RunInJob and ConstrainDevices we see only the job's own, and under other numbers.
    if usual.len() == allotted.0.len() {
        return Ok(usual);
    }
    let numbered = site
        .config
        .slurm_devices
        .clone()
        .unwrap_or_else(|| List(usual.into_iter().map(Selector::Index).collect()));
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
