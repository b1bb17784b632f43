//! One pass: look, deal with whatever has gone on for long enough, and say what was found.

use crate::act::enforce::Enforcer;
use crate::act::idle::IdleWatch;
use crate::act::pass::ReapPass;
use crate::act::pinned::PinnedWatch;
use crate::act::streaks::Streaks;
use crate::act::unused;
use crate::notify::Notifiers;
use crate::report::{ReportRow, Subject};
use crate::scan::{HostLook, Scan};
use crate::settings::ReapSettings;
use anyhow::Result;
use gpu_core::model::ClaimId;
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use std::collections::BTreeSet;
use std::time::Instant;

pub struct Reaper<'a> {
    pub settings: &'a ReapSettings,
    pub notifiers: &'a Notifiers,
    scan: Scan<'a>,
    enforcer: Enforcer,
    pinned: PinnedWatch,
    unused: Streaks<ClaimId>,
    idle: IdleWatch,
    /// The uses that the first pass of a single run found.
    first_found: BTreeSet<Subject>,
    is_first: bool,
}

impl<'a> Reaper<'a> {
    pub fn new(site: Site, settings: &'a ReapSettings, notifiers: &'a Notifiers) -> Self {
        Self {
            settings,
            notifiers,
            scan: Scan::new(site, settings),
            enforcer: Enforcer::default(),
            pinned: PinnedWatch::default(),
            unused: Streaks::default(),
            idle: IdleWatch::default(),
            first_found: BTreeSet::new(),
            is_first: true,
        }
    }

    /// For a watcher that has already been running.
    pub fn anew(site: Site, settings: &'a ReapSettings, notifiers: &'a Notifiers) -> Self {
        Self { is_first: false, ..Self::new(site, settings, notifiers) }
    }

    pub fn has_config_changed(&self) -> bool {
        self.scan.site.config.has_changed()
    }

    /// Fails only if a watcher's first look does, which means a mistake in the set-up. Later, the
    /// driver may come back.
    pub fn pass(&mut self) -> Result<ReapPass<'a>> {
        let mut pass = ReapPass {
            settings: self.settings,
            notifiers: self.notifiers,
            is_first: std::mem::take(&mut self.is_first),
            now: Instant::now(),
            rows: Vec::new(),
            doubt: None,
            due: Deadline::Never,
        };
        if self.settings.watching
            && let Some(reason) = self.scan.site.host_wide_hold()
        {
            // An open driver would keep the administrator from resetting a GPU or unloading it.
            self.scan.site.probe.stop();
            let why = format!("the host is on hold, so the GPUs are not read: {reason}");
            self.interrupt(why, &mut pass);
            return Ok(pass);
        }
        match self.scan.look(false) {
            Ok(look) => self.act(look, &mut pass),
            Err(error) if self.settings.watching && pass.is_first => return Err(error),
            Err(error) => self.interrupt(format!("{error:#}"), &mut pass),
        }
        Ok(pass)
    }

    fn act(&mut self, mut look: HostLook, pass: &mut ReapPass) {
        pass.now = Instant::now();
        pass.doubt = look.doubt.take();
        self.pinned.report(&self.scan.site, &look, pass);
        let HostLook { host, mut findings, .. } = look;
        if !self.settings.watching {
            if pass.is_first {
                self.first_found.extend(findings.iter().map(|it| Subject::of_use(&it.used)));
            }
            findings.retain(|finding| self.first_found.contains(&Subject::of_use(&finding.used)));
        }
        if self.settings.kill {
            self.enforcer.observe(&findings, pass);
            if let Err(error) = self.enforcer.send_due_signals(&mut self.scan, pass) {
                self.interrupt(format!("{error:#}"), pass);
            }
            self.enforcer.report(&mut findings, pass);
        }
        pass.rows.splice(..0, findings.into_iter().map(ReportRow::of_use));
        unused::deal_with(&mut self.unused, &self.scan.site, &host, pass);
        self.idle.report(&host, pass);
        // Some use may have gone unseen. That comes last, since what was seen is still dealt with.
        if let Some(fault) = host.gpus.faults.iter().find(|fault| !fault.disabled) {
            pass.doubt.get_or_insert(format!("GPU {}: {}", fault.index, fault.why));
        }
    }

    /// A look that sees nothing is a break in everything that is being timed.
    fn interrupt(&mut self, why: String, pass: &mut ReapPass) {
        pass.doubt = Some(why);
        self.enforcer.interrupt();
        self.pinned.streaks.interrupt();
        self.unused.interrupt();
        self.idle.streaks.interrupt();
    }
}
