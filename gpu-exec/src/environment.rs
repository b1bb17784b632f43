//! The job's variables.

use crate::enforce::Strictness;
use crate::flags::JobFlags;
use gpu_core::cli;
use gpu_core::model::{Claim, Host};
use gpu_core::remote::{self, CallerLink};
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;
use gpu_core::vendor::{Spelling, Variables, claim_variables};
use std::ffi::OsString;

pub fn of_job(
    claim: &Claim,
    host: &Host,
    flags: &JobFlags,
    site: &Site,
    command: &[OsString],
    until: Deadline,
) -> Vec<(OsString, OsString)> {
    let spelling = if flags.uuid {
        Spelling::Uuids
    } else if flags.indices {
        Spelling::Indices
    } else {
        Spelling::Safest
    };
    let capped = (flags.strictness(&site.config) == Strictness::Strict).then_some(command);
    let vendor = site.probe.vendor();
    let Variables { set, unset, note } = if claim.is_deviceless() {
        vendor.hide_all()
    } else {
        claim_variables(vendor, claim, host, spelling, capped)
    };
    note.filter(|_| !flags.quiet).into_iter().for_each(cli::warn);
    let mut ours: Vec<_> = set.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
    let mut variables =
        remote::caller().map_or_else(|| std::env::vars_os().collect(), CallerLink::variables);
    // Python would keep its output back until it had 8 KiB, and lose that to a KILL.
    if flags.has_log() && variables.iter().all(|(name, _)| name != "PYTHONUNBUFFERED") {
        ours.push(("PYTHONUNBUFFERED", "1".into()));
    }
    if flags.requeue {
        ours.push(("GPU_RESTARTS", flags.restarts.to_string()));
    }
    // The time is rounded up, because 0 would mean no limit at all to timeout(1) and its kin.
    ours.extend(
        until.left().map(|left| ("GPU_TIME_LEFT", left.as_secs_f64().ceil().max(1.0).to_string())),
    );
    // An enclosing job's GPU_TIME_LEFT dates from its start, and would promise too much.
    let mut dropped = vec!["GPU_TIME_LEFT"];
    dropped.extend(unset.iter().map(String::as_str));
    dropped.extend(ours.iter().map(|(name, _)| name));
    let replaced = |name: &OsString| dropped.iter().any(|dropped| name == dropped);
    variables.retain(|(name, _)| !replaced(name));
    variables.extend(ours.into_iter().map(|(name, value)| (name.into(), value.into())));
    variables
}
