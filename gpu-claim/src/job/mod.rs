//! `--job`: the claim of a scheduler's job, taken in its prolog.

pub mod sge;
pub mod slurm;

use crate::args::Format;
use crate::invocation::Invocation;
use crate::mode::Job;
use anyhow::{Result, ensure};
use gpu_core::claim::{self, OwnClaim};
use gpu_core::cli;
use gpu_core::model::{Claim, Label, Origin, Tag};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::Uid;
use gpu_core::sys::process::ProcessId;
use gpu_core::wait::{ClaimSpec, WaitSpec};
use std::time::Duration;

fn ask(run: &Invocation, mode: &Job, owner: Uid) -> Result<WaitSpec> {
    ensure!(Uid::effective().is_root(), "only root may claim for a job; run the prolog as root");
    let mut ask = mode.select.ask_without_environment(&run.site.config, owner)?;
    ask.wait = Some(Duration::ZERO);
    // max_gpus_per_user does not apply, since the scheduler has limits of its own.
    ask.selection.terms.caps.clear();
    Ok(ask)
}

fn take(
    run: &mut Invocation,
    mode: &Job,
    ask: &WaitSpec,
    tag: Tag,
    process: Option<ProcessId>,
    start_keeper: impl FnOnce(&mut Site, OwnClaim) -> Result<()>,
) -> Result<bool> {
    let label = Label { tag: Some(tag), note: mode.note.clone(), command: None };
    let purpose = ClaimSpec {
        origin: Origin::Job,
        lease: None,
        label,
        process,
        startup_time: run.site.config.startup_time,
    };
    crate::take::obtain(run, ask, &purpose, None, start_keeper)
}

fn release(run: &mut Invocation, wanted: impl Fn(&Claim) -> bool) -> Result<()> {
    let host = run.site.survey(Gpus::Skip)?;
    host.claims
        .iter()
        .filter(|claim| claim.origin == Origin::Job && wanted(claim))
        .try_for_each(|claim| claim::release(&run.site, claim))
}

/// A job that asked for no GPU is to see none.
fn print_no_devices(run: &Invocation) -> Result<bool> {
    let hiding = crate::show::hiding(run.site.probe.vendor());
    let text = match run.format {
        Format::Env => format!("export {}\n", hiding.join(" ")),
        Format::Vars => hiding.join("\n") + "\n",
        Format::Json => "null\n".into(),
        Format::List | Format::Uuid | Format::Id => String::new(),
    };
    cli::print(&text).map(|()| true)
}
