//! `--why`: a line for each device.

use anyhow::Result;
use gpu_core::cli;
use gpu_core::model::{Device, Host};
use gpu_core::policy::{State, refusal, resolve, status};
use gpu_core::reason;
use gpu_core::site::Site;
use gpu_core::sys::text::printable;
use gpu_core::sys::wait::Deadline;
use gpu_core::wait::{Available, Outcome, WaitSpec};

/// Prints why each device is free or not. `outcome` is `None` for a request that can never be met.
pub fn explain(
    site: &mut Site,
    ask: &WaitSpec,
    outcome: Option<&Outcome<Available>>,
) -> Result<()> {
    let gpus = site.gpus_for(&ask.selection, Deadline::Never)?;
    let host = site.survey(gpus)?;
    // If the request can never be met in full, each device is judged as if one were asked for.
    let mut any_one = ask.selection.clone();
    any_one.count = None;
    any_one.among = any_one.exactly.take().or(any_one.among);
    let request = resolve(&ask.selection, &host).or_else(|_| resolve(&any_one, &host)).ok();
    let verdicts =
        request.map(|request| gpu_core::policy::explain(&host, &request)).unwrap_or_default();
    let mut lines = String::new();
    for index in host.gpus.indices() {
        let device = host.gpus.devices.iter().find(|device| device.index == index);
        let verdict = verdicts.iter().find(|(judged, _)| *judged == index);
        let why = match verdict.zip(device) {
            Some(((_, Err(obstacle)), device)) => {
                let room = room_for_a_share(&host, device, ask).unwrap_or_default();
                reason::of_obstacle(obstacle, &host) + &room
            }
            Some((_, Device { caution: Some(why), .. })) => format!("free, but chosen last: {why}"),
            Some(_) => "free".into(),
            None => refusal(&ask.selection, &host, index).unwrap_or("not considered".into()),
        };
        lines += &format!("{index}: {}\n", printable(&why));
    }
    if let Some(Outcome::Refused(reason)) = outcome {
        lines += &format!("not found: {}\n", printable(reason));
    }
    cli::print(&lines)
}

/// Somebody whose share does not fit beside others will want to know what would.
fn room_for_a_share(host: &Host, device: &Device, ask: &WaitSpec) -> Option<String> {
    let terms = &ask.selection.terms;
    let status = status(host, device, terms.max_used);
    let available = status.available.filter(|_| status.state == State::Shared)?;
    (terms.mem?.on(device.capacity()?) > available)
        .then(|| format!("; only {available} is available"))
}
