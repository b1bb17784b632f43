//! The job's variables.

use crate::args::Args;
use gpu_core::cli::job_variables;
use gpu_core::sys::wait::Deadline;
use gpu_core::{Claim, Host};
use std::ffi::OsString;

pub fn of_job(
    claim: &Claim,
    host: &Host,
    args: &Args,
    until: Deadline,
) -> Vec<(OsString, OsString)> {
    let mut ours = job_variables(claim, host, args.uuid).to_vec();
    if args.requeue {
        ours.push(("GPU_RESTARTS", args.restarts.to_string()));
    }
    // The time is rounded up, because 0 would mean no limit at all to timeout(1) and its kin.
    ours.extend(
        until.left().map(|left| ("GPU_TIME_LEFT", left.as_secs_f64().ceil().max(1.0).to_string())),
    );
    // An enclosing job's GPU_TIME_LEFT dates from its start, and would promise too much.
    let replaced =
        |name: &OsString| name == "GPU_TIME_LEFT" || ours.iter().any(|(our, _)| name == our);
    let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| !replaced(name)).collect();
    variables.extend(ours.into_iter().map(|(name, value)| (name.into(), value.into())));
    variables
}
