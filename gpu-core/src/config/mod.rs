//! Settings: flags over the environment over the config file.

pub(crate) mod holds;
mod section;

pub use section::Section;

use crate::model::declared::Declared;
use crate::model::list::List;
use crate::model::location::Location;
use crate::model::units::{Mib, Size, parse_duration};
use crate::sys::file::read_text;
use anyhow::{Context, Result, anyhow, ensure};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_PATH: &str = "/etc/gpuutils/config.toml";
const LARGEST_FILE: usize = 256 << 10;

const DISPLAY_PROCESSES: [&str; 14] = [
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-desktop-daemon",
    "kwin_wayland",
    "kwin_x11",
    "plasmashell",
    "mutter",
    "cinnamon",
    "xfwm4",
    "sway",
    "Hyprland",
    "cosmic-comp",
];

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ConfigArgs {
    /// The config file; hold files lie beside it [env: GPU_CONFIG]
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub config: Option<PathBuf>,
    /// The folder of claims [env: GPU_STATE_DIR]
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    pub(crate) state: Location,
    pub(crate) history: Location,
    pub(crate) history_keep: Option<Duration>,
    pub(crate) getgpu_dir: PathBuf,
    pub(crate) probe_timeout: Duration,
    pub(crate) declare: Option<Declared>,
    pub(crate) display_processes: Vec<String>,
    pub max_used: Size,
    pub startup_time: Duration,
    shell: Option<PathBuf>,
    pub(crate) gates: Vec<String>,
    pub(crate) gate_timeout: Duration,
    pub(crate) max_gpus_per_user: Option<usize>,
    pub max_lease: Option<Duration>,
    pub scheduler_timeout: Duration,
    pub(crate) scheduler_environment: Vec<(String, String)>,
    pub sge_resource: String,
    /// The devices in the order in which Slurm numbers them, where that is not nvidia-smi's.
    pub slurm_devices: Option<List>,
    /// Left for gpu-reap to read.
    pub reap: Section,
}

/// An environment variable, read by `parse`. An empty one is unset.
pub(crate) fn variable<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    let read = |value: std::ffi::OsString| {
        let value = value.to_string_lossy();
        parse(&value).with_context(|| format!("{name}={value}"))
    };
    value.map(read).transpose()
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Absolute, because a holder leaves the working directory.
fn given(folder: PathBuf) -> Location {
    Location::Given(std::path::absolute(&folder).unwrap_or(folder))
}

pub fn positive_duration(text: &str) -> Result<Duration> {
    let span = parse_duration(text)?;
    ensure!(!span.is_zero(), "zero is too short; give a longer time");
    Ok(span)
}

pub fn absolute_path(text: &str) -> Result<PathBuf> {
    ensure!(text.starts_with('/'), "not an absolute path; start it with /");
    Ok(text.into())
}

fn program(text: &str) -> Result<PathBuf> {
    ensure!(
        text.starts_with('/') || !(text.is_empty() || text.contains(['/', ' '])),
        "not a program; give a name such as bash or an absolute path, without arguments"
    );
    Ok(text.into())
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("not an assignment; write NAME=value")?;
    Ok((name.into(), value.into()))
}

impl Config {
    pub fn load(args: &ConfigArgs) -> Result<Self> {
        let args = ConfigArgs {
            config: args.config.clone().or_else(|| path_variable("GPU_CONFIG")),
            state_dir: args.state_dir.clone().or_else(|| path_variable("GPU_STATE_DIR")),
        };
        let mut config = Self::without_environment(&args)?;
        config.probe_timeout =
            variable("GPU_PROBE_TIMEOUT", positive_duration)?.unwrap_or(config.probe_timeout);
        config.history = path_variable("GPU_HISTORY_DIR").map_or(config.history, given);
        config.declare = variable("GPU_DECLARE", str::parse)?.or(config.declare);
        Ok(config)
    }

    /// For root's hooks, whose environment a job's submitter may control.
    pub fn without_environment(args: &ConfigArgs) -> Result<Self> {
        let path = args.config.as_deref().unwrap_or(DEFAULT_PATH.as_ref());
        let text = match read_text(path, LARGEST_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound && args.config.is_none() => {
                String::new()
            }
            text => text.map_err(|error| {
                anyhow!("cannot read {}: {error}; mend it, or name another config", path.display())
            })?,
        };
        let mut config = Self::parse(path, &text).with_context(|| path.display().to_string())?;
        if let Some(folder) = &args.state_dir {
            config.state = given(folder.clone());
        }
        Ok(config)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut file = Section::parse(text)?;
        let mut folder = |key, system, public| {
            anyhow::Ok(
                file.one(key, absolute_path)?
                    .map_or(Location::Default { system, public }, Location::Given),
            )
        };
        let state = folder("state_dir", "/run/gpuutils", "/tmp/gpuutils")?;
        let history = folder("history_dir", "/var/lib/gpuutils", "/var/tmp/gpuutils")?;
        let count = |text: &str| {
            text.parse().ok().filter(|count| *count > 0).context("not a count; give 1 or more")
        };
        let config = Self {
            path: path.into(),
            state,
            history,
            history_keep: file.one("history_keep", positive_duration)?,
            getgpu_dir: file
                .one("getgpu_dir", absolute_path)?
                .unwrap_or_else(|| "/tmp/getgpu".into()),
            probe_timeout: file
                .one("probe_timeout", positive_duration)?
                .unwrap_or(Duration::from_secs(60)),
            declare: file.one("declare", str::parse)?,
            display_processes: file
                .many("display_processes", |name| Ok(name.into()))?
                .unwrap_or_else(|| DISPLAY_PROCESSES.map(String::from).into()),
            max_used: file.one("max_used", str::parse)?.unwrap_or(Size::Mib(Mib(1024))),
            startup_time: file
                .one("startup_time", positive_duration)?
                .unwrap_or(Duration::from_secs(30)),
            shell: file.one("shell", program)?,
            gates: file.many("gates", |gate| Ok(gate.into()))?.unwrap_or_default(),
            gate_timeout: file
                .one("gate_timeout", positive_duration)?
                .unwrap_or(Duration::from_secs(10)),
            max_gpus_per_user: file.one("max_gpus_per_user", count)?,
            max_lease: file.one("max_lease", positive_duration)?,
            scheduler_timeout: file
                .one("scheduler_timeout", positive_duration)?
                .unwrap_or(Duration::from_secs(30)),
            scheduler_environment: file
                .many("scheduler_environment", assignment)?
                .unwrap_or_default(),
            sge_resource: file
                .one("sge_resource", |name| Ok(name.into()))?
                .unwrap_or_else(|| "gpu".into()),
            slurm_devices: file.one("slurm_devices", str::parse)?,
            reap: file.section("reap")?,
        };
        file.finish()?;
        Ok(config)
    }

    /// The shell for gpu-exec's command lines, if one is set.
    pub fn shell(&self) -> Option<&Path> {
        self.shell.as_deref()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
    }
}
