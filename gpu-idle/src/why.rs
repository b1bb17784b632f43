//! `--why`: a line for each device.

use anyhow::Result;
use gpu_core::sys::text::printable;
use gpu_core::sys::user;
use gpu_core::sys::wait::Deadline;
use gpu_core::{Ask, Available, Outcome, Site, cli, refusal, resolve};

/// Prints why each device is free or not. `outcome` is `None` for a request that can never be met.
pub fn explain(site: &mut Site, ask: &Ask, outcome: Option<&Outcome<Available>>) -> Result<()> {
    let host = site.survey_for(&ask.selection, Deadline::Never)?;
    // If the request can never be met in full, each device is judged as if one were asked for.
    let mut any_one = ask.selection.clone();
    (any_one.count, any_one.among) = (None, any_one.exactly.take().or(any_one.among));
    let request = resolve(&ask.selection, &host).or_else(|_| resolve(&any_one, &host)).ok();
    let verdicts = request.map(|request| gpu_core::explain(&host, &request)).unwrap_or_default();
    let mut lines = String::new();
    for index in host.gpus.indices() {
        let why = match (
            verdicts.iter().find(|(judged, _)| *judged == index),
            refusal(&ask.selection, &host, index),
        ) {
            (Some((_, None)), _) => {
                let device = host.gpus.devices.iter().find(|device| device.index == index);
                match device.and_then(|device| host.gpus.caution(&device.uuid)) {
                    Some(caution) => format!("free, but chosen last: {caution}"),
                    None => "free".into(),
                }
            }
            (Some((_, Some(obstacle))), _) => obstacle.describe(&host, user::name),
            (None, Some(refusal)) => refusal,
            (None, None) => "not considered".into(),
        };
        lines += &format!("{index}: {}\n", printable(&why));
    }
    if let Some(Outcome::Refused(reason)) = outcome {
        lines += &format!("not found: {}\n", printable(reason));
    }
    cli::print(&lines)
}
