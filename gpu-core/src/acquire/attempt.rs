//! One try: survey the host, resolve the request, pass the gates and decide.

use super::Ask;
use super::observed::Observed;
use crate::cli::warn;
use crate::conditions::shut_gate;
use crate::ledger::seen::SeenClaims;
use crate::model::Host;
use crate::model::device::{Inventory, Links};
use crate::model::request::{ExistingUse, Request};
use crate::model::ticket::Place;
use crate::model::visible::names_uuid;
use crate::policy::reason::{Shortfall, wanted};
use crate::policy::resolve::{is_held_out, names_nothing, resolve};
use crate::policy::{Decision, Grant, decide};
use crate::site::Site;
use crate::sys::user;
use crate::sys::wait::Deadline;
use anyhow::Result;
use jiff::Timestamp;
use std::time::Duration;

/// How often the gates are asked while no device is free anyway.
const GATE_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Attempt {
    pub host: Host,
    pub verdict: Result<(Request, Grant), Blocked>,
}

#[derive(Default)]
pub(super) struct Blocked {
    pub reason: String,
    /// `None` if the probe failed.
    pub request: Option<Request>,
    /// `None` if the obstacle is one that other waiters cannot see.
    pub shortfall: Option<Shortfall>,
    /// No wait would help.
    pub hopeless: bool,
}

impl Blocked {
    pub fn is_settling(&self) -> bool {
        self.shortfall
            .as_ref()
            .zip(self.request.as_ref())
            .is_some_and(|(shortfall, request)| shortfall.only_needs_to_settle(request))
    }
}

pub(super) struct Seeker<'a> {
    ask: &'a Ask,
    /// Only those who claim also sweep.
    claims: bool,
    observed: Observed,
    seen: SeenClaims,
    links: Option<Links>,
    /// The devices as last read, for as long as a hold on the whole host keeps us out.
    before_drain: Option<Inventory>,
    gates_due: Deadline,
    shut_gate: Option<String>,
    tried: bool,
    parent_gone: bool,
}

impl<'a> Seeker<'a> {
    pub fn new(ask: &'a Ask, claims: bool) -> Self {
        let (observed, gates_due) = (Observed::new(ask.settle), Deadline::after(Duration::ZERO));
        Self {
            ask,
            claims,
            observed,
            seen: SeenClaims::default(),
            links: None,
            before_drain: None,
            gates_due,
            shut_gate: None,
            tried: false,
            parent_gone: false,
        }
    }

    pub fn attempt(&mut self, site: &mut Site, place: Option<Place>) -> Result<Attempt> {
        let waiting = std::mem::replace(&mut self.tried, true) || place.is_some();
        match self.pass_gates(site, place, waiting) {
            // Once waiting, trouble only prolongs the wait: a driver may be in mid-upgrade.
            Err(error) if waiting || self.ask.deadline.passed() => {
                let reason = match self.ask.deadline.passed() {
                    true => "the deadline has passed".into(),
                    false => format!("the GPUs: {error:#}"),
                };
                let host = Host { now: Timestamp::now(), ..Host::default() };
                Ok(Attempt { host, verdict: Err(Blocked { reason, ..Blocked::default() }) })
            }
            attempt => attempt,
        }
    }

    fn pass_gates(
        &mut self,
        site: &mut Site,
        place: Option<Place>,
        waiting: bool,
    ) -> Result<Attempt> {
        let mut attempt = self.decide(site, place, waiting)?;
        let request = match &attempt.verdict {
            Ok((request, _)) | Err(Blocked { request: Some(request), .. }) => request.clone(),
            Err(_) => return Ok(attempt),
        };
        // The host's gates drain it of new work, and must not deadlock work that has begun.
        let is_new =
            request.ancestors.is_empty() && request.terms.existing_use != ExistingUse::Ignore;
        let hosts_gates = site.config.gates.iter().filter(|_| is_new);
        let gates: Vec<String> = hosts_gates.chain(&self.ask.gates).cloned().collect();
        if !gates.is_empty() && (attempt.verdict.is_ok() || self.gates_due.passed()) {
            self.shut_gate = shut_gate(&gates, &site.config, self.ask.deadline);
            self.gates_due = Deadline::after(GATE_INTERVAL);
            if self.shut_gate.is_none() && attempt.verdict.is_ok() {
                // The gates may have taken seconds.
                attempt = self.decide(site, place, true)?;
            }
        }
        if let Some(why) = &self.shut_gate {
            let reason = format!("{}; {why}", wanted(&request));
            attempt.verdict = Err(Blocked { reason, request: Some(request), ..Blocked::default() });
        }
        Ok(attempt)
    }

    /// Leaves NVML closed while the host is drained, or the driver could not be unloaded.
    fn survey(&mut self, site: &mut Site) -> Result<Host> {
        let selection = &self.ask.selection;
        if let Some(gpus) = &self.before_drain {
            let host = site.survey_with(gpus.clone(), Timestamp::now())?;
            if is_held_out(selection, &host) {
                return Ok(host);
            }
            (self.before_drain, self.links) = (None, None);
            self.observed.restart_settling();
        }
        let mut host = site.survey(self.ask.deadline)?;
        let deleted = self.seen.missing_from(&host.claims, &site.ledger, host.now)?;
        host.claims.extend(deleted);
        if self.claims {
            site.sweep(&host);
        }
        if is_held_out(selection, &host) {
            site.probe.stop();
            self.before_drain = Some(host.gpus.clone());
        }
        Ok(host)
    }

    fn decide(&mut self, site: &mut Site, place: Option<Place>, waiting: bool) -> Result<Attempt> {
        let selection = &self.ask.selection;
        let mut host = self.survey(site)?;
        if let Some(reason) = names_nothing(selection, &host.gpus) {
            return Ok(Attempt {
                host,
                verdict: Err(Blocked { reason, hopeless: !waiting, ..Blocked::default() }),
            });
        }
        let mut request = resolve(selection, &host)?;
        if let Some(parent) =
            selection.parent.as_ref().filter(|parent| request.ancestors.last() != Some(parent))
            && !std::mem::replace(&mut self.parent_gone, true)
        {
            warn(format_args!(
                "claim {parent} is not a live claim of yours; this is an ordinary request"
            ));
        }
        if !waiting && request.ancestors.is_empty() {
            warn_of_mixed_cards(selection.visible.as_deref(), &host);
        }
        self.observed.apply(&mut host, &mut request);
        host.links.clone_from(&self.links);
        let mut decision = decide(&host, &request, place);
        if self.links.is_none() && matches!(&decision, Decision::Grant(grant) if grant.had_choice) {
            self.links = Some(site.probe.links(&host.gpus, self.ask.deadline));
            host.links.clone_from(&self.links);
            decision = decide(&host, &request, place);
        }
        let verdict = match decision {
            Decision::Grant(grant) => Ok((request, grant)),
            Decision::Wait(shortfall) => {
                self.observed.note_deferrals(&shortfall);
                let reason = shortfall.describe(&host, &request, user::name);
                Err(Blocked {
                    reason,
                    request: Some(request),
                    shortfall: Some(shortfall),
                    hopeless: false,
                })
            }
        };
        Ok(Attempt { host, verdict })
    }

    pub fn may_still_settle(&self) -> bool {
        self.observed.may_still_settle()
    }

    pub fn next_look(&mut self, host: &Host, blocked: &Blocked) -> Deadline {
        Deadline::after(self.observed.nap(host, blocked))
    }
}

/// CUDA's own order puts the fastest card first, so the caller may have meant other cards.
fn warn_of_mixed_cards(visible: Option<&str>, host: &Host) {
    let mixed = host.gpus.devices.windows(2).any(|pair| pair[0].name != pair[1].name);
    let by_bus =
        || std::env::var_os("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    if mixed && visible.is_some_and(|value| !names_uuid(value)) && !by_bus() {
        warn(
            "the cards here are mixed, and CUDA_VISIBLE_DEVICES is read as nvidia-smi's indices; set CUDA_DEVICE_ORDER=PCI_BUS_ID to say so",
        );
    }
}
