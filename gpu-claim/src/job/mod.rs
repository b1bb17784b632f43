//! `--job`: the claim of a scheduler's job, taken in its prolog.

pub mod sge;
pub mod slurm;

use crate::args::ClaimFormat;
use crate::invocation::Invocation;
use anyhow::{Result, ensure};
use gpu_core::claim;
use gpu_core::cli;
use gpu_core::model::{Claim, Host, Origin, Tag};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::Uid;
use gpu_core::sys::process::ProcessId;
use gpu_core::wait::WaitSpec;
use std::time::Duration;

fn ask(run: &Invocation, owner: Uid) -> Result<WaitSpec> {
    ensure!(Uid::effective().is_root(), "only root may claim for a job; run the prolog as root");
    let mut ask = run.select.ask_without_environment(&run.site.config, owner)?;
    ask.wait = Some(Duration::ZERO);
    // max_gpus_per_user does not apply, since the scheduler has limits of its own.
    ask.selection.terms.caps.clear();
    Ok(ask)
}

/// The claims that prologs have taken for the job with this tag.
fn claims_of<'a>(tag: &'a Tag, host: &'a Host) -> impl Iterator<Item = &'a Claim> {
    host.claims.iter().filter(move |it| it.origin == Origin::Job && it.name() == Some(tag))
}

/// Releases the job's claims, except one that lasts as long as `spared` does.
fn release(site: &mut Site, tag: &Tag, spared: Option<ProcessId>) -> Result<()> {
    let host = site.survey(Gpus::Skip)?;
    let mut doomed = claims_of(tag, &host).filter(|it| spared.is_none() || it.process != spared);
    doomed.try_for_each(|claim| claim::release(site, claim))
}

/// A job that asked for no GPU is to see none.
fn print_no_devices(run: &Invocation) -> Result<bool> {
    let hiding = crate::show::hiding(run.site.probe.vendor());
    let text = match run.format {
        ClaimFormat::Env => format!("export {}\n", hiding.join(" ")),
        ClaimFormat::Vars => hiding.join("\n") + "\n",
        ClaimFormat::Json => "null\n".into(),
        ClaimFormat::List | ClaimFormat::Uuid | ClaimFormat::Id => String::new(),
    };
    cli::print(&text).map(|()| true)
}
