//! gpu-idle: print the devices that a request could have now.

mod args;
mod why;

use anyhow::Result;
use args::{IdleArgs, IdleFormat};
use gpu_core::cli;
use gpu_core::cli::progress::WaitingLine;
use gpu_core::model::{Host, Slot};
use gpu_core::policy::limits::AskedLimits;
use gpu_core::policy::status;
use gpu_core::site::Site;
use gpu_core::sys::Uid;
use gpu_core::vendor::{Spelling, show_real_uuids};
use gpu_core::wait::{Outcome, look};
use std::time::Duration;

pub fn run() -> u8 {
    cli::main("gpu-idle", 2, report)
}

pub fn command() -> clap::Command {
    <IdleArgs as clap::CommandFactory>::command()
}

fn report(args: IdleArgs) -> Result<u8> {
    let mut site = Site::new(cli::load_config(&args.files)?);
    let mut ask = args.select.ask(&site, Uid::effective())?;
    let asked =
        AskedLimits { owner: Uid::effective(), timeout: args.timeout, ..Default::default() };
    ask.set_limits(&mut site, &asked)?;
    ask.wait.get_or_insert(Duration::ZERO);
    ask.quiet = args.quiet;
    let outcome = look(&mut site, &ask, &mut WaitingLine::new(ask.quiet));
    if args.why {
        why::explain(&mut site, &ask, outcome.as_ref().ok())?;
    }
    let wants_all = args.select.count.is_none() && args.select.devices.is_none();
    let (slots, host) = match outcome? {
        Outcome::Obtained(found, host) if wants_all => (found.all, host),
        Outcome::Obtained(found, host) => (found.chosen, host),
        Outcome::Refused(_) | Outcome::Cancelled => Default::default(),
    };
    if !args.quiet && !args.why {
        let format = if args.json { IdleFormat::Json } else { args.format };
        cli::print(&show(&slots, &host, format, &site))?;
    }
    Ok(slots.is_empty().into())
}

fn show(slots: &[Slot], host: &Host, format: IdleFormat, site: &Site) -> String {
    let vendor = site.probe.vendor();
    let spelling = vendor.spelling_alone(&host.gpus);
    let object = |slot: &Slot| {
        let device = host.gpus.device(&slot.uuid)?;
        Some(serde_json::json!({
            "index": device.index.gpu,
            "mig": device.index.mig,
            "uuid": device.uuid,
            "name": device.name,
            "mem_total_mib": device.memory.map(|memory| memory.total),
            "mem_available_mib": status(host, device, site.config.max_used).available,
        }))
    };
    match format {
        IdleFormat::Json => {
            format!("{}\n", serde_json::Value::from_iter(slots.iter().filter_map(object)))
        }
        _ if slots.is_empty() => String::new(),
        IdleFormat::Lines => slots.iter().map(|slot| name(slot, spelling) + "\n").collect(),
        IdleFormat::List => vendor.list(slots, &host.gpus, spelling) + "\n",
        IdleFormat::Uuid => show_real_uuids(slots) + "\n",
    }
}

/// A device's index, unless CUDA would take that for another card. It knows a MIG instance only by
/// its UUID.
fn name(slot: &Slot, spelling: Spelling) -> String {
    if spelling == Spelling::Uuids || slot.index.mig.is_some() {
        show_real_uuids(std::slice::from_ref(slot))
    } else {
        slot.index.to_string()
    }
}
