//! One look at the host: probe, ask the sources, judge.

use crate::judge::{Case, Verdict, judge};
use crate::settings::Settings;
use crate::source::{Source, Sources};
use crate::usage::{self, Use};
use anyhow::{Result, ensure};
use gpu_core::sys::wait::Deadline;
use gpu_core::{Claim, Inventory, Site};
use jiff::Timestamp;

pub struct Inquiry<'a> {
    pub site: Site,
    sources: Sources,
    settings: &'a Settings,
}

#[derive(Default)]
pub struct Findings {
    pub uses: Vec<(Use, Verdict)>,
    /// The claims that nothing uses, whether or not claims are a source.
    pub idle_claims: Vec<Claim>,
    /// Why nothing may be ended.
    pub doubt: Option<String>,
    /// Why some use may have gone unseen. What was seen is still judged.
    pub unseen: Option<String>,
}

impl<'a> Inquiry<'a> {
    pub fn new(site: Site, settings: &'a Settings) -> Self {
        Self { sources: Sources::new(&settings.sources, &site.config), site, settings }
    }

    /// With `afresh`, no earlier answer of a scheduler is reused.
    pub fn look(&mut self, afresh: bool) -> Result<Findings> {
        ensure!(
            self.site.probe.is_real(),
            "the use of declared devices cannot be seen; unset GPU_DECLARE"
        );
        let now = Timestamp::now();
        let gpus = self.site.probe.read(Deadline::Never)?;
        ensure!(
            !gpus.foreign_pids,
            "this driver's PIDs cannot be trusted inside a container; run on the host, or use driver 535.113 or later"
        );
        let mut uses = usage::list(&gpus);
        let mut answers = self.sources.answers(&uses, afresh).clone();
        // The claims last: a scheduler may take seconds, and somebody may claim meanwhile.
        let mut host = self.site.survey_with(gpus, now)?;
        let idle = host
            .claims
            .iter()
            .filter(|claim| !claim.tentative && gpu_core::in_use(&host, claim) == Some(false));
        let idle_claims = idle.cloned().collect();
        if self.settings.kill {
            self.site.sweep(&host);
        }
        if !self.settings.sources.contains(&Source::Claims) {
            (host.claims, host.ended) = (Vec::new(), Vec::new());
        } else if let (true, Err(error)) = (self.settings.kill, self.site.ledger.vouch()) {
            answers.failure.get_or_insert(format!("{error:#}"));
        }
        usage::look_closer(&mut uses, &host);
        let verdicts = judge(&Case {
            host: &host,
            uses: &uses,
            answers: &answers,
            exemptions: &self.settings.exemptions,
        });
        Ok(Findings {
            uses: uses.into_iter().zip(verdicts).collect(),
            idle_claims,
            doubt: answers.failure,
            unseen: unseen(&host.gpus),
        })
    }
}

fn unseen(gpus: &Inventory) -> Option<String> {
    let fault = gpus.faults.iter().find(|fault| !fault.disabled)?;
    Some(format!("GPU {}: {}", fault.index, fault.why))
}
