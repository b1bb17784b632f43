//! Grid Engine only counts GPUs, so the prolog chooses the devices.

use super::{ask, print_no_devices, release};
use crate::invocation::Invocation;
use crate::take::{keep_for_its_process, obtain};
use anyhow::{Context, Result, anyhow};
use gpu_core::model::{Count, Origin, Tag};
use gpu_core::scheduler::Client;
use gpu_core::scheduler::sge::{self, Shepherd};
use gpu_core::sys::{process, user};

pub fn epilog(run: &mut Invocation) -> Result<()> {
    release(&mut run.site, &tag_of(&Shepherd::above_us()?)?, None)
}

/// Returns false if the devices were not obtained.
pub fn prolog(run: &mut Invocation) -> Result<bool> {
    let shepherd = Shepherd::above_us()?;
    let tag = tag_of(&shepherd)?;
    // A rerun keeps its job's number, and must not inherit the claim of the run before.
    release(&mut run.site, &tag, Some(shepherd.process))?;
    let client = Client::new(&run.site.config, process::environment(shepherd.process.pid));
    let jobs = sge::jobs(&client, &run.site.config.sge_resource, shepherd.local_slots())?;
    let job = jobs.into_iter().find(|job| job.id == shepherd.job).with_context(|| {
        format!("qstat does not list job {} on this host; check the host's name", shepherd.job)
    })?;
    let count = job.gpus.map_err(|why| {
        anyhow!("job {}: {why}; submit it again with a plain number of GPUs", job.id)
    })?;
    if count == 0 {
        return print_no_devices(run);
    }
    let mut ask = ask(run, job.owner.or_else(|name| user::parse(&name))?)?;
    ask.selection.count = Some(Count::Between(count, count));
    ask.selection.terms.passes_holds = false;
    ask.selection.terms.timing.is_open_ended = true;
    let mut purpose = run.claim_spec(Origin::Job);
    purpose.label.tag = Some(tag);
    purpose.process = Some(shepherd.process);
    obtain(run, &ask, &purpose, None, keep_for_its_process)
}

fn tag_of(shepherd: &Shepherd) -> Result<Tag> {
    format!("sge-{}", shepherd.job).parse()
}
