//! A claim in each output format.

use crate::args::Format;
use anyhow::{Result, anyhow};
use gpu_core::cli::table::printable_json;
use gpu_core::cli::{self, MemoryVariables, job_variables};
use gpu_core::sys::user;
use gpu_core::{Claim, Host, show_uuids, show_visible};

pub fn print(claim: &Claim, host: &Host, format: Format) -> Result<()> {
    let text = match format {
        Format::List => show_visible(&claim.devices, &host.gpus),
        Format::Uuid => show_uuids(&claim.devices),
        Format::Id => claim.id.to_string(),
        Format::Env => variables(claim, host, "export ", |name| format!("unset {name}")),
        Format::Vars => variables(claim, host, "", |name| {
            format!("{name}={}", MemoryVariables::neutral_value(name))
        }),
        Format::Json => printable_json(&serde_json::json!({
            "id": claim.id,
            "kind": claim.kind,
            "user": user::name(claim.owner),
            "devices": claim.devices.iter().map(|slot| slot.index.gpu).collect::<Vec<_>>(),
            "uuids": claim.devices.iter().map(|slot| &slot.uuid).collect::<Vec<_>>(),
            "cuda_visible_devices": show_visible(&claim.devices, &host.gpus),
            "mem_mib": claim.mem_mib(),
            "tag": claim.label.tag,
            "note": claim.label.note,
            "started": format!("{:.0}", claim.started),
            "expires": claim.end().map(|expires| format!("{expires:.0}")),
            "parent": claim.ancestors.last(),
            "from": claim.timing.is_booking.then(|| format!("{:.0}", claim.started)),
        })),
    };
    // Here even a closed pipe is a failure: nobody has learnt which devices are theirs.
    cli::print(&(text + "\n")).map_err(|error| anyhow!("{error:#}; check where the output goes"))
}

/// A line for each variable to set, and one by `clear` for each that another claim has left behind.
fn variables(claim: &Claim, host: &Host, prefix: &str, clear: fn(&str) -> String) -> String {
    let memory = MemoryVariables::of(claim);
    let set = job_variables(claim, host, false).into_iter().chain(memory.set);
    // IDs, UUIDs and sizes contain nothing that a shell would act on, so no value needs quoting.
    let mut lines: Vec<_> = set.map(|(name, value)| format!("{prefix}{name}={value}")).collect();
    lines.extend(memory.stale.into_iter().map(clear));
    lines.join("\n")
}
