//! One pass: look, deal with whatever has gone on for long enough, and say what was found.

use crate::enforce::{Enforcer, Stage};
use crate::idle_watch::IdleWatch;
use crate::inquiry::{Findings, Inquiry};
use crate::judge::{Finding, Verdict};
use crate::outlets::Outlets;
use crate::pinned::PinnedWatch;
use crate::report::{self, Action, Key, Pass, Row, RowSubject};
use crate::settings::Settings;
use crate::streaks::Streaks;
use anyhow::{Result, anyhow};
use gpu_core::claim;
use gpu_core::model::{Claim, ClaimId, Kind, Origin, between, show_duration};
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub struct Reaper<'a> {
    inquiry: Inquiry<'a>,
    settings: &'a Settings,
    outlets: &'a Outlets,
    enforcer: Enforcer<'a>,
    pinned: PinnedWatch,
    unused: Streaks<ClaimId>,
    idle: Option<IdleWatch>,
    /// What the first pass found. A run that is not watching deals with nothing else.
    first_found: Option<BTreeSet<Key>>,
    watching: bool,
}

impl<'a> Reaper<'a> {
    pub fn new(site: Site, settings: &'a Settings, outlets: &'a Outlets, watching: bool) -> Self {
        Self {
            inquiry: Inquiry::new(site, settings),
            settings,
            outlets,
            enforcer: Enforcer::new(settings, outlets, watching),
            pinned: PinnedWatch::default(),
            unused: Streaks::default(),
            idle: settings.idle.map(|limit| IdleWatch::new(limit, watching)),
            first_found: None,
            watching,
        }
    }

    pub fn pass(&mut self) -> Result<Pass> {
        if self.watching
            && let Some(reason) = self.inquiry.site.host_wide_hold()
        {
            // An open driver would keep the administrator from resetting a GPU or unloading it.
            self.inquiry.site.probe.stop();
            self.interrupt(Instant::now());
            let why = anyhow!("the host is on hold, so the GPUs are not read: {reason}");
            return Ok(Pass::failed(why));
        }
        let looked = self.inquiry.look(false);
        let now = Instant::now();
        let mut findings = looked.inspect_err(|_| self.interrupt(now))?;
        let listed = findings.uses.iter().filter_map(|finding| finding.used.id()).collect();
        if !self.watching {
            self.keep_first_found(&mut findings);
        }
        self.observe(&findings, now);
        let Findings { uses, pinned, unused_claims, idle, mut doubt, unseen } = findings;
        if self.settings.kill
            && let Err(error) = self.enforcer.act(&uses, &mut self.inquiry, now)
        {
            doubt = Some(format!("{error:#}"));
            self.observe(&Findings::default(), now);
        }
        let (lasting, memory_due) =
            self.pinned.lasting(pinned, &listed, self.inquiry.site.probe.vendor(), now);
        let memory_rows = lasting
            .into_iter()
            .map(|(memory, reason)| Row::new(RowSubject::Memory(memory), Action::Reported, reason));
        let rows = uses.into_iter().map(|finding| self.row(finding)).chain(memory_rows).collect();
        let mut pass = Pass { rows, doubt, due: self.enforcer.due(now).min(memory_due) };
        if let Some(limit) = self.settings.unused {
            for claim in unused_claims {
                self.end_if_unused(claim, limit, &mut pass, now);
            }
        }
        if let Some(watch) = &mut self.idle {
            watch.report(idle, &mut pass, self.outlets, now);
        }
        pass.doubt = pass.doubt.or(unseen);
        Ok(pass)
    }

    /// A pass that sees nothing is a break in every offence.
    fn interrupt(&mut self, now: Instant) {
        self.observe(&Findings::default(), now);
        self.idle.iter_mut().for_each(IdleWatch::interrupt);
    }

    fn keep_first_found(&mut self, findings: &mut Findings) {
        let is_old_enough = |claim: &&Claim| {
            let age = between(claim.started, Timestamp::now());
            self.settings.unused.is_some_and(|limit| age >= limit)
        };
        let first_found = self.first_found.get_or_insert_with(|| {
            let uses = findings.uses.iter().map(|finding| Key::of_use(&finding.used));
            let pinned = findings.pinned.iter().map(|memory| Key::Memory(memory.index));
            let claims = findings.unused_claims.iter().filter(is_old_enough);
            uses.chain(pinned).chain(claims.map(|claim| Key::Claim(claim.id.clone()))).collect()
        });
        findings.uses.retain(|finding| first_found.contains(&Key::of_use(&finding.used)));
        findings.pinned.retain(|memory| first_found.contains(&Key::Memory(memory.index)));
        findings.unused_claims.retain(|claim| first_found.contains(&Key::Claim(claim.id.clone())));
    }

    fn observe(&mut self, findings: &Findings, now: Instant) {
        self.enforcer.observe(&findings.uses, now);
        self.pinned.observe(&findings.pinned, now);
        self.unused.observe(findings.unused_claims.iter().map(|claim| claim.id.clone()), now);
    }

    fn row(&self, finding: Finding) -> Row {
        let stage = finding.offender().and_then(|id| self.enforcer.stage(id));
        let mut reason = finding.verdict.reason().to_owned();
        let action = match (finding.verdict, stage) {
            (Verdict::Covered(_), _) => Action::Covered,
            (Verdict::Spared(_), _) => Action::Spared,
            (Verdict::Unknown(_), _) => Action::Unjudged,
            (Verdict::Reported(_), _) => Action::Reported,
            (Verdict::Offends(_), _) if !self.settings.kill => Action::Listed,
            (Verdict::Offends(_), Some(Stage::Warned)) => Action::Warned,
            (Verdict::Offends(_), Some(Stage::Terminated { .. })) => Action::Terminated,
            (Verdict::Offends(_), Some(Stage::Killed)) => Action::Killed,
            (Verdict::Offends(_), Some(Stage::Doubted { why, .. })) => {
                reason += &format!(", but {why}");
                Action::Unjudged
            }
            (Verdict::Offends(_), None) => {
                reason += ", but a fresh look did not confirm that";
                Action::Reported
            }
        };
        Row::new(RowSubject::Process(finding.used), action, reason)
    }

    fn end_if_unused(&self, claim: Claim, limit: Duration, pass: &mut Pass, now: Instant) {
        let left = limit.saturating_sub(self.unused.length(&claim.id, now).unwrap_or_default());
        let may_end = self.settings.kill
            && pass.doubt.is_none()
            && claim.kind() == Kind::Lease
            && claim.origin == Origin::Claim;
        // One look cannot tell for how long a claim was unused, so it goes by the claim's age.
        let span = if left.is_zero() {
            "has had no process for"
        } else {
            "has no process, and is older than"
        };
        let mut reason =
            format!("claim {} on {} {span} {}", claim.id, claim.name_gpus(), show_duration(limit));
        let mut action = Action::Reported;
        if may_end && left.is_zero() {
            match claim::release(&self.inquiry.site, &claim) {
                Ok(()) => {
                    action = Action::Released;
                    self.outlets.notify(report::release_notice(&claim, &reason));
                }
                Err(error) => reason += &format!(", but {error:#}"),
            }
        } else if may_end {
            pass.due = pass.due.min(Deadline::At(now + left));
        }
        if left.is_zero() || !self.watching {
            pass.rows.push(Row::new(RowSubject::Claim(claim), action, reason));
        }
    }
}
