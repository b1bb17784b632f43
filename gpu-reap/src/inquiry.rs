//! One look at the host: probe, ask the sources, judge.

use crate::deleted::{TraceFinder, Traces};
use crate::idle::{self, Idleness};
use crate::judge::{Case, Finding, Verdict, judge};
use crate::pinned::{self, PinnedMemory};
use crate::settings::Settings;
use crate::source::{Answers, Source, Sources};
use crate::usage::{self, Use};
use anyhow::{Result, ensure};
use gpu_core::claim;
use gpu_core::model::{Claim, Fault, Host, Inventory};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use std::collections::BTreeSet;
use std::time::Instant;

pub struct Inquiry<'a> {
    pub site: Site,
    sources: Sources,
    finder: TraceFinder,
    settings: &'a Settings,
}

#[derive(Default)]
pub struct Findings {
    pub uses: Vec<Finding>,
    pub pinned: Vec<PinnedMemory>,
    /// The claims that nothing uses, whether or not claims are a source.
    pub unused_claims: Vec<Claim>,
    /// Only `--idle` looks for these.
    pub idle: Idleness,
    /// Why nothing may be ended.
    pub doubt: Option<String>,
    /// Why some use may have gone unseen. What was seen is still judged.
    pub unseen: Option<String>,
}

impl<'a> Inquiry<'a> {
    pub fn new(site: Site, settings: &'a Settings) -> Self {
        let sources = Sources::new(&settings.sources, &site.config);
        Self { site, sources, finder: TraceFinder::default(), settings }
    }

    /// Looks at the host and judges each use. With `afresh`, nothing that an earlier look learned
    /// is reused.
    pub fn look(&mut self, afresh: bool) -> Result<Findings> {
        ensure!(
            self.site.probe.is_real(),
            "the use of declared devices cannot be seen; unset GPU_DECLARE"
        );
        let began = Instant::now();
        let mut gpus = self.site.probe.read(Deadline::Never)?;
        ensure!(
            !gpus.foreign_pids,
            "this driver's PIDs cannot be trusted inside a container; run on the host, or use driver 535.113 or later"
        );
        // A device whose processes are not listed is left out, as one that cannot be read is.
        let (hiding, listing): (Vec<_>, Vec<_>) = std::mem::take(&mut gpus.devices)
            .into_iter()
            .partition(|device| device.hides_processes);
        ensure!(
            hiding.is_empty() || !listing.is_empty(),
            "the probe lists no processes, so nothing is reaped; a site's command needs a pids column"
        );
        gpus.devices = listing;
        for device in hiding {
            let fault = Fault::new(device.index, "its processes are not listed");
            gpus.faults.push(Fault { disabled: true, ..fault });
        }
        let mut answers = self.sources.answers(&usage::list(&gpus), afresh).clone();
        // The claims are read last: a scheduler may take seconds, and somebody may claim meanwhile.
        let mut host = self.site.survey(Gpus::AsOf(gpus, began))?;
        // These come from the host, so that their start times are on the same clock as its claims.
        let mut uses = usage::list(&host.gpus);
        let is_unused = |claim: &&Claim| {
            !claim.tentative && gpu_core::policy::in_use(&host, claim) == Some(false)
        };
        let unused_claims = host.claims.iter().filter(is_unused).cloned().collect();
        let idle = self.settings.idle.map(|_| idle::find(&host)).unwrap_or_default();
        if self.settings.kill {
            claim::sweep(&mut self.site, &host);
        }
        let by_claims = self.settings.sources.contains(&Source::Claims);
        if !by_claims {
            (host.claims, host.ended) = (Vec::new(), Vec::new());
        } else if self.settings.kill
            && let Err(error) = self.site.ledger.check_trusted()
        {
            answers.failure.get_or_insert(format!("{error:#}"));
        }
        usage::look_closer(&mut uses, &host);
        let mut verdicts = self.judge(&host, &uses, &answers, &Traces::default());

        let judged = uses.iter().zip(&verdicts);
        let offending = judged.filter(|(_, verdict)| matches!(verdict, Verdict::Offends(_)));
        let suspects: BTreeSet<ProcessId> = offending.filter_map(|(used, _)| used.id()).collect();
        if by_claims && !suspects.is_empty() {
            if self.settings.kill && self.add_deleted_locks(&mut host, &suspects, afresh)? {
                usage::look_closer(&mut uses, &host);
            }
            let traces = self.finder.traces(&self.site, &host, suspects, afresh);
            verdicts = self.judge(&host, &uses, &answers, &traces);
        } else {
            self.finder.forget_suspects();
        }
        let finding = |(used, verdict)| Finding { used, verdict };
        let uses: Vec<Finding> = uses.into_iter().zip(verdicts).map(finding).collect();
        Ok(Findings {
            pinned: pinned::find(&host, &uses, self.site.config.max_used),
            uses,
            unused_claims,
            idle,
            doubt: answers.failure,
            unseen: unseen(&host.gpus),
        })
    }

    /// Adds the lock claims whose files were deleted, and says whether any claim was added.
    fn add_deleted_locks(
        &mut self,
        host: &mut Host,
        suspects: &BTreeSet<ProcessId>,
        afresh: bool,
    ) -> Result<bool> {
        let mut found = self.finder.locks(&self.site, suspects, afresh);
        // A keeper may have put its file back since the survey, and closed the deleted one.
        found.extend(self.site.ledger.snapshot_of_claims(host.now)?.claims);
        let before = host.claims.len();
        for claim in found {
            if !host.claims.iter().any(|known| known.id == claim.id && known.owner == claim.owner) {
                host.claims.push(claim);
            }
        }
        Ok(host.claims.len() > before)
    }

    fn judge(&self, host: &Host, uses: &[Use], answers: &Answers, traces: &Traces) -> Vec<Verdict> {
        judge(&Case { host, uses, answers, traces, exemptions: &self.settings.exemptions })
    }
}

fn unseen(gpus: &Inventory) -> Option<String> {
    let fault = gpus.faults.iter().find(|fault| !fault.disabled)?;
    Some(format!("GPU {}: {}", fault.index, fault.why))
}
