//! One look at the host: probe, ask the sources, judge.

use crate::judge::{Case, Finding, judge};
use crate::settings::ReapSettings;
use crate::sources::deleted::{TraceFinder, Traces};
use crate::sources::{AnswerCache, Source, usage};
use anyhow::{Result, ensure};
use gpu_core::claim;
use gpu_core::model::{Fault, Host, Inventory, PidTrust};
use gpu_core::site::{Gpus, Site};
use gpu_core::sys::wait::Deadline;
use std::time::Instant;

pub struct Scan<'a> {
    pub site: Site,
    settings: &'a ReapSettings,
    answers: AnswerCache,
    finder: TraceFinder,
}

pub struct HostLook {
    pub host: Host,
    /// The same host, with the claims that count as reservations. Those are none unless claims are
    /// a source, and may include some whose files were deleted.
    pub as_judged: Host,
    pub findings: Vec<Finding>,
    /// Why nothing may be ended.
    pub doubt: Option<String>,
}

impl<'a> Scan<'a> {
    pub fn new(site: Site, settings: &'a ReapSettings) -> Self {
        Self { site, settings, answers: AnswerCache::default(), finder: TraceFinder::default() }
    }

    /// With `afresh`, nothing that an earlier look learned is reused.
    pub fn look(&mut self, afresh: bool) -> Result<HostLook> {
        let ReapSettings { sources, kill, exemptions, .. } = self.settings;
        let began = Instant::now();
        let gpus = self.read_gpus()?;
        let on_gpus = usage::identities(&gpus);
        let mut answers = self.answers.get(sources, &self.site.config, &on_gpus, afresh);
        // The claims are read last: a scheduler may take seconds, and somebody may claim meanwhile.
        let host = self.site.survey(Gpus::AsOf(gpus, began))?;
        if *kill {
            claim::sweep(&mut self.site, &host);
        }
        if *kill && self.site.config.has_changed() {
            answers.failure.get_or_insert("the config has changed since it was read".into());
        }
        let mut as_judged = host.clone();
        let by_claims = sources.contains(&Source::Claims);
        if !by_claims {
            as_judged.claims.clear();
            as_judged.ended.clear();
        } else if *kill && let Err(error) = self.site.ledger.check_trusted() {
            answers.failure.get_or_insert(format!("{error:#}"));
        }

        // These come from the host, so that their start times are on the same clock as its claims.
        let mut uses = usage::list(&as_judged);
        let traces = &Traces::default();
        let mut findings =
            judge(&Case { host: &as_judged, uses: &uses, answers: &answers, traces, exemptions });
        let suspects = findings.iter().filter_map(Finding::offender).collect();
        if by_claims
            && let Some(traces) =
                &self.finder.search(&self.site, &mut as_judged, suspects, afresh, *kill)?
        {
            if as_judged.claims.len() > host.claims.len() {
                uses = usage::list(&as_judged);
            }
            findings = judge(&Case {
                host: &as_judged,
                uses: &uses,
                answers: &answers,
                traces,
                exemptions,
            });
        }
        Ok(HostLook { host, as_judged, findings, doubt: answers.failure })
    }

    fn read_gpus(&mut self) -> Result<Inventory> {
        ensure!(
            self.site.probe.is_real(),
            "the use of declared devices cannot be seen; do without GPU_DECLARE and `declare`"
        );
        let mut gpus = self.site.probe.read(Deadline::Never)?;
        ensure!(
            gpus.driver.pids != PidTrust::None,
            "this driver's PIDs cannot be trusted inside a container or WSL2; run on the host, or use NVIDIA's open kernel module from 535.113 on"
        );
        // A device whose processes are not listed is left out, as one that cannot be read is.
        let has_devices = !gpus.devices.is_empty();
        for device in gpus.devices.extract_if(.., |device| device.hides_processes) {
            let fault = Fault::new(device.index, "its processes are not listed");
            gpus.faults.push(Fault { disabled: true, ..fault });
        }
        ensure!(
            !has_devices || !gpus.devices.is_empty(),
            "the probe lists no processes, so nothing is reaped; a site's command needs a pids column"
        );
        Ok(gpus)
    }
}
