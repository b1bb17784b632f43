//! One pass: look, warn, and deal with whatever has gone on for long enough.

use crate::confirm::confirm;
use crate::grace::Streaks;
use crate::inquiry::{Findings, Inquiry};
use crate::judge::Verdict;
use crate::kill::{Blow, strike};
use crate::notify::Notice;
use crate::report::{self, Action, Key, Row, Subject};
use crate::settings::Settings;
use crate::source::Source;
use crate::usage::Use;
use anyhow::Result;
use gpu_core::sys::process::ProcessId;
use gpu_core::sys::wait::Deadline;
use gpu_core::{Claim, ClaimId, Kind, Origin, Site, between, show_duration};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How long a process that could not be confirmed is left before the sources are asked again.
const RETRY: Duration = Duration::from_secs(60);
/// Each suspect takes a descriptor while it is confirmed. The rest wait for the next pass.
const MOST_SUSPECTS: usize = 256;

enum Stage {
    Warned,
    Terminated { kill_at: Deadline },
    Killed,
    Doubted { why: String, retry: Deadline },
}

pub struct Reaper<'a> {
    inquiry: Inquiry<'a>,
    settings: &'a Settings,
    offences: Streaks<ProcessId>,
    stages: BTreeMap<ProcessId, Stage>,
    idle: Streaks<ClaimId>,
    /// Set for a run that ends: it deals only with what its first pass found.
    only: Option<BTreeSet<Key>>,
    watching: bool,
}

#[derive(Default)]
pub struct Pass {
    pub rows: Vec<Row>,
    pub doubt: Option<String>,
    /// When the next signal or release is due, if any is.
    pub due: Option<Deadline>,
}

impl Pass {
    pub fn failed(error: anyhow::Error) -> Self {
        Self { doubt: Some(format!("{error:#}")), ..Self::default() }
    }
}

impl<'a> Reaper<'a> {
    pub fn new(site: Site, settings: &'a Settings, watching: bool) -> Self {
        let inquiry = Inquiry::new(site, settings);
        Self {
            inquiry,
            settings,
            offences: Streaks::new(),
            stages: BTreeMap::new(),
            idle: Streaks::new(),
            only: None,
            watching,
        }
    }

    pub fn pass(&mut self) -> Result<Pass> {
        let looked = self.inquiry.look(false);
        let now = Instant::now();
        // A look that fails is a break in every offence.
        let Findings { uses, idle_claims, doubt, unseen } =
            looked.inspect_err(|_| self.remember(&[], &[], now))?;
        let row = |(used, verdict): (Use, Verdict)| {
            let action = match verdict {
                Verdict::Covered(_) => Action::Covered,
                Verdict::Spared(_) => Action::Spared,
                Verdict::Unknown(_) => Action::Unjudged,
                Verdict::Reported(_) => Action::Reported,
                Verdict::Offends(_) => Action::Listed,
            };
            Row::new(Subject::Process(used), action, verdict.reason())
        };
        let mut pass = Pass { rows: uses.into_iter().map(row).collect(), doubt, due: None };
        if !self.watching {
            let old_enough = |claim: &&Claim| {
                self.settings
                    .unused
                    .is_some_and(|limit| between(claim.started, Timestamp::now()) >= limit)
            };
            let claims =
                idle_claims.iter().filter(old_enough).map(|claim| Key::Claim(claim.id.clone()));
            let first: BTreeSet<Key> = pass.rows.iter().map(Row::key).chain(claims).collect();
            let only = self.only.get_or_insert(first);
            pass.rows.retain(|row| only.contains(&row.key()));
        }
        self.remember(&pass.rows, &idle_claims, now);
        let mut notices = Vec::new();
        if self.settings.kill {
            self.enforce(&mut pass, &mut notices, now);
        }
        if let Some(limit) = self.settings.unused {
            self.end_unused(idle_claims, limit, &mut pass, &mut notices, now);
        }
        pass.doubt = pass.doubt.or(unseen);
        // After the signals, so that a slow mailer cannot come between a confirmation and its kill.
        notices.iter().for_each(|notice| self.settings.notifier.send(notice));
        Ok(pass)
    }

    fn remember(&mut self, rows: &[Row], idle_claims: &[Claim], now: Instant) {
        self.offences.observe(rows.iter().filter_map(|row| Some(offender(row)?.0)), now);
        self.stages.retain(|id, _| self.offences.length(id, now).is_some());
        self.idle.observe(idle_claims.iter().map(|claim| claim.id.clone()), now);
    }

    /// The next blow for a process, and when it is due.
    fn next_blow(&self, id: ProcessId, now: Instant) -> Option<(Blow, Deadline)> {
        match self.stages.get(&id)? {
            Stage::Warned => Some((
                Blow::Term,
                Deadline::At(
                    now + self.settings.grace.saturating_sub(self.offences.length(&id, now)?),
                ),
            )),
            Stage::Doubted { retry, .. } => self.watching.then_some((Blow::Term, *retry)),
            Stage::Terminated { kill_at } => {
                Some((Blow::Kill, *kill_at)).filter(|_| *kill_at != Deadline::Never)
            }
            Stage::Killed => None,
        }
    }

    fn enforce(&mut self, pass: &mut Pass, notices: &mut Vec<Notice>, now: Instant) {
        let way_out = match self.settings.sources.contains(&Source::Claims) {
            true => "you claim the GPU, as with `gpu-claim --adopt --for 8h`",
            false => "it is reserved",
        };
        for (row, (id, used)) in pass.rows.iter().filter_map(|row| Some((row, offender(row)?))) {
            if let (false, Some(owner)) = (self.stages.contains_key(&id), used.process.owner()) {
                self.stages.insert(id, Stage::Warned);
                let grace = show_duration(self.settings.grace);
                self.settings.notifier.warn_user(
                    owner,
                    &format!(
                        "{}: {}; it will be ended in {grace} unless {way_out}",
                        report::name(used),
                        row.reason
                    ),
                );
            }
        }
        let is_due = |id: &ProcessId| {
            self.next_blow(*id, now).is_some_and(|(_, at)| at <= Deadline::At(now))
        };
        let suspects: Vec<ProcessId> =
            self.stages.keys().copied().filter(is_due).take(MOST_SUSPECTS).collect();
        if !suspects.is_empty()
            && let Err(error) = self.strike(&suspects, notices, now)
        {
            pass.doubt = Some(format!("{error:#}"));
            self.remember(&[], &[], now);
        }
        for row in &mut pass.rows {
            let Some((id, _)) = offender(row) else { continue };
            (row.action, row.reason) = match (self.stages.get(&id), std::mem::take(&mut row.reason))
            {
                (Some(Stage::Warned), reason) => (Action::Warned, reason),
                (Some(Stage::Terminated { .. }), reason) => (Action::Terminated, reason),
                (Some(Stage::Killed), reason) => (Action::Killed, reason),
                (Some(Stage::Doubted { why, .. }), reason) => {
                    (Action::Unjudged, format!("{reason}, but {why}"))
                }
                (None, reason) => {
                    (Action::Reported, format!("{reason}, but a fresh look did not confirm that"))
                }
            };
        }
        pass.due =
            self.stages.keys().filter_map(|id| self.next_blow(*id, now)).map(|(_, at)| at).min();
    }

    fn strike(
        &mut self,
        suspects: &[ProcessId],
        notices: &mut Vec<Notice>,
        now: Instant,
    ) -> Result<()> {
        let mut cleared: BTreeSet<ProcessId> = suspects.iter().copied().collect();
        for (id, proof) in confirm(&mut self.inquiry, suspects)? {
            let Some((blow, _)) = self.next_blow(id, now) else { continue };
            let stage = match proof.and_then(|confirmed| Ok((strike(&confirmed, blow)?, confirmed)))
            {
                Err(error) => {
                    Stage::Doubted { why: format!("{error:#}"), retry: Deadline::after(RETRY) }
                }
                Ok((false, _)) => continue,
                Ok((true, confirmed)) => {
                    notices.push(report::kill_notice(
                        &confirmed,
                        blow,
                        self.offences.length(&id, now).unwrap_or_default(),
                    ));
                    match blow {
                        Blow::Term => {
                            Stage::Terminated { kill_at: Deadline::after(self.settings.kill_after) }
                        }
                        Blow::Kill => Stage::Killed,
                    }
                }
            };
            cleared.remove(&id);
            self.stages.insert(id, stage);
        }
        // For these the fresh look was a break in the offence.
        for id in cleared {
            self.offences.forget(&id);
            self.stages.remove(&id);
        }
        Ok(())
    }

    fn end_unused(
        &mut self,
        claims: Vec<Claim>,
        limit: Duration,
        pass: &mut Pass,
        notices: &mut Vec<Notice>,
        now: Instant,
    ) {
        for claim in claims.into_iter().filter(|claim| {
            self.only.as_ref().is_none_or(|only| only.contains(&Key::Claim(claim.id.clone())))
        }) {
            let left = limit.saturating_sub(self.idle.length(&claim.id, now).unwrap_or_default());
            let ends = self.settings.kill
                && pass.doubt.is_none()
                && claim.kind == Kind::Lease
                && claim.origin == Origin::Claim;
            // A single look cannot tell for how long, so it goes by the claim's age, and only reports.
            let span = if left.is_zero() {
                "has had no process for"
            } else {
                "has no process, and is older than"
            };
            let reason = format!(
                "claim {} on GPU {} {span} {}",
                claim.id,
                claim.indices(),
                show_duration(limit)
            );
            let mut row = Row::new(Subject::Claim(claim.clone()), Action::Reported, reason);
            if ends && left.is_zero() {
                match self.inquiry.site.release(&claim) {
                    Ok(()) => {
                        row.action = Action::Released;
                        notices.push(report::release_notice(&claim, &row.reason));
                    }
                    Err(error) => row.reason += &format!(", but {error:#}"),
                }
            } else if ends {
                pass.due = pass.due.into_iter().chain([Deadline::At(now + left)]).min();
            }
            pass.rows.extend((left.is_zero() || !self.watching).then_some(row));
        }
    }
}

fn offender(row: &Row) -> Option<(ProcessId, &Use)> {
    match &row.subject {
        Subject::Process(used) if row.action == Action::Listed => Some((used.id()?, used)),
        _ => None,
    }
}
