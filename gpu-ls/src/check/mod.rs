//! `gpu-ls check`: what the tools find on this host, and then what is wrong with it.

mod checkup;
mod folders;
mod system;

use anyhow::Result;
use checkup::{Checkup, quoted};
use gpu_core::cli;
use gpu_core::config::Config;
use gpu_core::model::text::{count_gpus, join, name_gpus};
use gpu_core::model::{Inventory, PidTrust};
use gpu_core::site::Site;
use gpu_core::sys::wait::Deadline;

const VARIABLES: [&str; 2] = ["GPU_DECLARE", "GPU_PROBE_TIMEOUT"];

/// Finds the mistakes under `[reap]`, whose settings only gpu-reap knows.
pub type ReapCheck = fn(&Config) -> Vec<String>;

/// Prints the result, and returns the exit status. `config` is an error if it could not be read at all.
pub fn run(config: Result<Config>, reap_check: ReapCheck) -> Result<u8> {
    let mut checkup = Checkup::default();
    checkup.fact("gpuutils", format!("{} on {}", env!("CARGO_PKG_VERSION"), system::kernel()));
    match config {
        Ok(config) => {
            let mut site = Site::new(config);
            check_gpus(&mut checkup, &mut site);
            folders::check(&mut checkup, &site.config);
            check_settings(&mut checkup, &site.config, reap_check);
        }
        Err(error) => checkup.problem(format!("{error:#}"), ""),
    }
    cli::print(&checkup.text())?;
    Ok(u8::from(!checkup.problems.is_empty()))
}

fn check_gpus(checkup: &mut Checkup, site: &mut Site) {
    let (name, _) = site.probe.vendor().driver_name_and_advice();
    if site.probe.is_real()
        && let Some(reason) = site.host_wide_hold()
    {
        // Starting the driver could load the module that is being replaced.
        return checkup.fact("driver", format!("not started, since the host is on hold: {reason}"));
    }
    let gpus = match site.probe.read(Deadline::Never) {
        Ok(gpus) => gpus,
        Err(error) => return checkup.problem(format!("{error:#}"), ""),
    };
    let count = count_gpus(gpus.indices().len());
    if site.probe.is_real() {
        let mut models: Vec<_> = gpus.devices.iter().map(|device| &device.name).collect();
        models.dedup();
        checkup.fact("driver", format!("{name} {}", gpus.driver.version).trim_end());
        checkup.fact("devices", format!("{count}: {}", join(models, ", ")));
        checkup.fact("processes", trust_in_pids(&gpus));
        if let Some(mode) = persistence(&gpus) {
            checkup.fact("persistence", mode);
        }
    } else {
        checkup.fact("devices", format!("{count}, declared and never read"));
    }
    if gpus.indices().is_empty() {
        checkup.problem("the driver reports no GPU; check that its own tools list one", "");
    }
    for fault in gpus.faults.iter().filter(|fault| !fault.disabled) {
        checkup.problem(format!("GPU {} cannot be used: {}", fault.index, fault.why), "sudo dmesg");
    }
    for hold in site.holds(&gpus) {
        let device = hold.device.and_then(|uuid| gpus.device(&uuid));
        let held = device.map_or("the host".into(), |device| format!("GPU {}", device.index));
        checkup.fact("on hold", format!("{held}: {}", hold.reason));
    }
    for path in site.holds_in_vain(&gpus) {
        checkup.problem(
            format!(
                "{} names no device, so it holds none; call it hold.INDEX, or remove it",
                path.display()
            ),
            format!("sudo rm {}", quoted(&path)),
        );
    }
}

fn trust_in_pids(gpus: &Inventory) -> &'static str {
    match gpus.driver.pids {
        _ if gpus.devices.iter().all(|it| it.hides_processes) => "not listed, so only claims count",
        PidTrust::Full => "the driver's PIDs are trusted",
        PidTrust::OwnContainer => "the driver's PIDs are trusted, and are only this container's",
        PidTrust::None => "the driver's PIDs are not trusted, so no use is ever ended",
    }
}

fn persistence(gpus: &Inventory) -> Option<String> {
    gpus.devices.iter().find_map(|device| device.is_persistent)?;
    let cold = gpus.devices.iter().filter(|device| device.is_persistent == Some(false));
    let mut cold: Vec<u32> = cold.map(|device| device.index.gpu).collect();
    cold.dedup();
    Some(if cold.is_empty() {
        "on".into()
    } else {
        format!("off for {}; `sudo nvidia-smi -pm 1` makes launches quicker", name_gpus(&cold))
    })
}

fn check_settings(checkup: &mut Checkup, config: &Config, reap_check: ReapCheck) {
    let path = config.path.display();
    checkup.fact("config", if config.path.exists() { path.to_string() } else { "none".into() });
    let mut settings = config.review.changed.clone();
    for name in VARIABLES {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty());
        settings.extend(value.map(|value| (name.to_owned(), value)));
    }
    if settings.is_empty() {
        checkup.fact("settings", "the defaults");
    }
    for (position, (key, value)) in settings.iter().enumerate() {
        // This is pasted into bug reports, and an argument or a variable's value may be a secret.
        let (shown, rest) =
            value.split_once([' ', '=']).map_or((&value[..], ""), |(word, _)| (word, "…"));
        checkup.fact(if position == 0 { "settings" } else { "" }, format!("{key} = {shown}{rest}"));
    }
    let edit = format!("sudoedit {}", quoted(&config.path));
    for mistake in config.review.mistakes.iter().chain(&config.doubt()) {
        checkup.problem(mistake, &edit);
    }
    if let Some(shell) = config.shell.as_ref().filter(|it| it.is_absolute() && !it.exists()) {
        checkup.problem(format!("`shell` is {}, which is not there", shell.display()), &edit);
    }
    for mistake in reap_check(config) {
        checkup.problem(format!("under [reap], {mistake}"), &edit);
    }
    for key in &config.review.misplaced {
        checkup.problem(
            format!("`{key}` is in effect, but stands under [reap]; move it above that line"),
            &edit,
        );
    }
}
