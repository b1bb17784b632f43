//! A claim in each output format.

use crate::args::ClaimFormat;
use crate::invocation::Invocation;
use anyhow::{Result, anyhow};
use gpu_core::cli;
use gpu_core::model::{Claim, Host};
use gpu_core::sys::user;
use gpu_core::sys::wait::Deadline;
use gpu_core::table::printable_json;
use gpu_core::vendor::{
    Spelling, Vendor, claim_variables, for_scripts, neutral_value, show_real_uuids,
};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// A claim that nobody has learnt of is released again.
pub fn print_new(run: &mut Invocation, claim: &Claim, host: &Host) -> Result<()> {
    let printed = print(run, claim, host);
    if printed.is_err() {
        gpu_core::claim::release(&run.site, claim)?;
    }
    printed
}

pub fn print(run: &mut Invocation, claim: &Claim, host: &Host) -> Result<()> {
    let Invocation { site, format, .. } = run;
    let vendor = &site.probe.vendor().clone();
    let mut host = Cow::Borrowed(host);
    let names_devices = !matches!(format, ClaimFormat::Id | ClaimFormat::Uuid);
    if names_devices && vendor.needs_reading_to_list() && host.gpus.devices.is_empty() {
        host.to_mut().gpus = site.probe.read(Deadline::Never)?;
    }
    let host = &*host;
    let list = vendor.list(&claim.devices, &host.gpus, vendor.spelling_alone(&host.gpus));
    let text = match format {
        ClaimFormat::List => list,
        ClaimFormat::Uuid => show_real_uuids(&claim.devices),
        ClaimFormat::Id => claim.id.to_string(),
        ClaimFormat::Env | ClaimFormat::Vars => variables(vendor, claim, host, *format),
        ClaimFormat::Json => printable_json(&serde_json::json!({
            "id": claim.id,
            "kind": claim.kind(),
            "user": user::name(claim.owner),
            "devices": claim.devices.iter().map(|slot| slot.index.gpu).collect::<Vec<_>>(),
            "uuids": claim.devices.iter().map(|slot| &slot.uuid).collect::<Vec<_>>(),
            "cuda_visible_devices": list,
            "mem_mib": claim.mem_mib(),
            "tag": claim.label.tag,
            "note": claim.label.note,
            "started": format!("{:.0}", claim.started),
            "expires": claim.end().map(|expires| format!("{expires:.0}")),
            "variables": as_map(&variables(vendor, claim, host, ClaimFormat::Vars)),
            "parent": claim.ancestors.last(),
            "from": claim.is_booking().then(|| format!("{:.0}", claim.started)),
        })),
    };
    // Here even a closed pipe is a failure: nobody has learnt which devices are theirs.
    cli::print(&(text + "\n")).map_err(|error| anyhow!("{error:#}; check where the output goes"))
}

/// A line for each variable to set, and one for each that another claim has left behind.
fn variables(vendor: &Vendor, claim: &Claim, host: &Host, format: ClaimFormat) -> String {
    let variables = for_scripts(claim_variables(vendor, claim, host, Spelling::Safest, None));
    let export = if format == ClaimFormat::Env { "export " } else { "" };
    let set = variables.set.iter();
    // IDs, UUIDs and sizes contain nothing that a shell would act on, so no value needs quoting.
    let mut lines: Vec<_> = set.map(|(name, value)| format!("{export}{name}={value}")).collect();
    for name in &variables.unset {
        if format == ClaimFormat::Env {
            lines.push(format!("unset {name}"));
        } else if let Some(neutral) = neutral_value(name) {
            lines.push(format!("{name}={neutral}"));
        } else if let Some(value) = vendor.instead_of_unsetting(name, &claim.devices, &host.gpus) {
            lines.push(format!("{name}={value}"));
        }
    }
    lines.join("\n")
}

fn as_map(assignments: &str) -> BTreeMap<&str, &str> {
    assignments.lines().filter_map(|line| line.split_once('=')).collect()
}

/// The assignments that let a program see no device.
pub fn hiding(vendor: &Vendor) -> Vec<String> {
    vendor.hiding_variables().into_iter().map(|name| format!("{name}=")).collect()
}

/// `eval` of nothing succeeds, and the script would go on with every GPU in sight.
pub fn failure_for_eval(vendor: &Vendor) -> String {
    format!("export {}; false\n", hiding(vendor).join(" "))
}
