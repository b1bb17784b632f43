//! This host's config, probe and ledger together.

use crate::conditions;
use crate::config::Config;
use crate::evidence::is_evidence;
use crate::history::{History, Record};
use crate::ledger::entry::{Held, Upkeep};
use crate::ledger::{Ledger, Snapshot, getgpu, may_remove};
use crate::model::Host;
use crate::model::account::{Account, Fate};
use crate::model::claim::{Claim, Kind, Slot};
use crate::model::device::Inventory;
use crate::policy::verify::overlapping;
use crate::probe::Probe;
use crate::probe::declared::is_declared;
use crate::sys::wait::Deadline;
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

/// A reboot wipes the claims, so this is the most of a job that history can lose.
const CHECKPOINT: SignedDuration = SignedDuration::from_hours(1);

pub struct Site {
    pub config: Config,
    pub probe: Probe,
    pub ledger: Ledger,
    pub history: History,
    /// What the last survey found to sweep.
    litter: Vec<String>,
}

impl Site {
    pub fn new(config: Config) -> Self {
        Self {
            probe: Probe::new(&config),
            history: History::new(&config),
            ledger: Ledger::new(config.state.clone()),
            config,
            litter: Vec::new(),
        }
    }

    /// Probes the devices, then reads the claims.
    pub fn survey(&mut self, deadline: Deadline) -> Result<Host> {
        let now = Timestamp::now();
        let gpus = self.probe.read(deadline)?;
        self.survey_with(gpus, now)
    }

    /// The claims alone, which need no NVML.
    pub fn survey_claims(&mut self) -> Result<Host> {
        self.survey_with(Inventory::default(), Timestamp::now())
    }

    /// For a probe that began at `now`.
    pub fn survey_with(&mut self, gpus: Inventory, now: Timestamp) -> Result<Host> {
        let Snapshot { claims, ended, tickets, turns, litter } = self.ledger.snapshot(now)?;
        self.litter = litter;
        let claims = self.place_claims(claims, &gpus, now);
        let holds = conditions::holds(&self.config, &gpus);
        Ok(Host { now, gpus, links: None, claims, ended, tickets, turns, holds })
    }

    /// Names the claims' devices as this process sees them, and adds getgpu's.
    pub(crate) fn place_claims(
        &self,
        mut claims: Vec<Claim>,
        gpus: &Inventory,
        now: Timestamp,
    ) -> Vec<Claim> {
        for claim in &mut claims {
            if claim.devices.is_empty() {
                claim.devices = gpus.devices.iter().map(|device| Slot::on(device, None)).collect();
            }
            for slot in &mut claim.devices {
                // Where only some users declare devices, the index is all that they have in common.
                let twin = || {
                    gpus.devices.iter().find(|device| {
                        device.index.gpu == slot.index.gpu
                            && is_declared(&device.uuid) != is_declared(&slot.uuid)
                    })
                };
                if let Some(device) = gpus.device(&slot.uuid) {
                    slot.index = device.index;
                } else if let Some(device) = twin() {
                    slot.uuid = device.mig_parent.as_ref().unwrap_or(&device.uuid).clone();
                }
            }
        }
        claims.extend(getgpu::claims(&self.config.getgpu_dir, gpus, now));
        claims.sort_by(|a, b| (a.started, &a.id).cmp(&(b.started, &b.id)));
        claims
    }

    /// Removes the dead files that we may, of those that the survey of `host` found.
    pub fn sweep(&mut self, host: &Host) {
        self.ledger.sweep(&std::mem::take(&mut self.litter));
        self.ledger.sweep_turns(host);
        for claim in
            host.ended.iter().filter(|claim| may_remove(claim.owner) && !is_evidence(host, claim))
        {
            if self.ledger.discard(&claim.id) && claim.kind == Kind::Lock && !claim.tentative {
                self.record(claim, claim.stamp.max(claim.started), ended(Fate::Lost));
            }
        }
    }

    /// Writes history, whose failure must never fail a job, nor add to a job's output.
    pub(crate) fn record(&self, claim: &Claim, until: Timestamp, account: Account) {
        let _ = self.history.append(&Record::of(claim, until, account));
    }

    /// To be called every [`crate::holder::UPKEEP`] by whoever holds a lock claim.
    pub fn keep_up(&self, held: &mut Held) -> Result<Upkeep> {
        let now = Timestamp::now();
        if now.duration_since(held.recorded) >= CHECKPOINT {
            held.recorded = now;
            self.record(
                &held.claim,
                now,
                Account { peak: held.account.peak, ..Account::default() },
            );
        }
        let upkeep = held.keep_up()?;
        if let Upkeep::Republished = upkeep {
            // Like any claim that is published, it may have raced. But its job is already running.
            let claims = self.ledger.all_claims(now)?.unwrap_or_default();
            held.overlaps = overlapping(&Host { now, claims, ..Host::default() }, &held.claim);
        }
        Ok(upkeep)
    }

    /// Ends a claim that this process holds.
    pub fn finish(&self, held: Held) {
        // The devices first, since somebody may be waiting for them.
        if held.release() {
            let fate = held.account.fate.or(Some(Fate::Released));
            self.record(&held.claim, Timestamp::now(), Account { fate, ..held.account });
        }
    }

    /// Ends a claim from outside. Ending one that has already gone succeeds.
    pub fn release(&self, claim: &Claim) -> Result<()> {
        if self.ledger.release(claim)? {
            self.record(claim, Timestamp::now(), ended(Fate::Released));
        }
        Ok(())
    }

    /// Moves a lease's end. False if it had already ended.
    pub fn renew(&self, claim: &mut Claim, until: Timestamp) -> Result<bool> {
        let renewed = self.ledger.renew(claim, until)?;
        if renewed {
            claim.stamp = until;
            self.record(claim, until, Account::default());
        }
        Ok(renewed)
    }
}

fn ended(fate: Fate) -> Account {
    Account { fate: Some(fate), ..Account::default() }
}
