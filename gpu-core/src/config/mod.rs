//! The settings. A flag overrides the environment, which overrides the config file.

mod doubts;
pub(crate) mod holds;
pub(crate) mod probe;
mod reader;
mod section;
#[cfg(test)]
mod tests;
mod values;

pub use section::Section;
pub use values::{
    absolute_path, duration_with_unit, long_duration, positive_duration, positive_long_duration,
    truth,
};

use crate::model::{Declared, List, Location, Mib, Planning, Size};
use crate::sys::file::read_text;
use anyhow::{Context, Result, anyhow};
use probe::{ProbeChoice, VariableName};
use serde::Deserialize;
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

/// To add a setting, give it a field here, with a reader from `values`, and a default below.
/// Text, and a list of text, needs no reader.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(skip)]
    pub path: PathBuf,
    #[serde(rename = "state_dir", deserialize_with = "values::location")]
    pub(crate) state: Location,
    #[serde(rename = "history_dir", deserialize_with = "values::location")]
    pub(crate) history: Location,
    #[serde(deserialize_with = "values::time")]
    pub(crate) history_keep: Option<Duration>,
    #[serde(deserialize_with = "values::path")]
    pub(crate) getgpu_dir: PathBuf,
    #[serde(deserialize_with = "values::parsed")]
    pub(crate) probe: ProbeChoice,
    #[serde(deserialize_with = "values::optional")]
    pub(crate) visible_variable: Option<VariableName>,
    /// Where sys/ and dev/ are.
    #[serde(deserialize_with = "values::path")]
    pub(crate) rootfs: PathBuf,
    #[serde(deserialize_with = "values::path")]
    pub(crate) nvml_library: Option<PathBuf>,
    #[serde(deserialize_with = "values::time")]
    pub(crate) probe_timeout: Duration,
    #[serde(deserialize_with = "values::optional")]
    pub(crate) declare: Option<Declared>,
    pub(crate) display_processes: Vec<String>,
    pub(crate) services: Vec<String>,
    #[serde(deserialize_with = "values::parsed")]
    pub max_used: Size,
    #[serde(deserialize_with = "values::time")]
    pub startup_time: Duration,
    #[serde(deserialize_with = "values::program")]
    pub shell: Option<PathBuf>,
    pub(crate) gates: Vec<String>,
    #[serde(deserialize_with = "values::time")]
    pub(crate) gate_timeout: Duration,
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_gpus_per_user: Option<usize>,
    #[serde(deserialize_with = "values::long_time")]
    pub max_lease: Option<Duration>,
    #[serde(deserialize_with = "values::long_time")]
    pub max_booking_ahead: Duration,
    #[serde(deserialize_with = "values::long_time")]
    pub default_timeout: Option<Duration>,
    #[serde(deserialize_with = "values::long_time")]
    pub max_timeout: Option<Duration>,
    #[serde(deserialize_with = "values::long_time")]
    pub max_grace: Duration,
    /// With true, every job runs as with gpu-exec's `--enforce`. With false, a job is only warned
    /// even if it takes what another user has claimed.
    #[serde(deserialize_with = "values::switch")]
    pub enforce: Option<bool>,
    #[serde(deserialize_with = "values::long_time")]
    backfill: Duration,
    #[serde(deserialize_with = "values::long_time")]
    collect_for: Duration,
    #[serde(deserialize_with = "values::time")]
    pub scheduler_timeout: Duration,
    #[serde(deserialize_with = "values::assignments")]
    pub(crate) scheduler_environment: Vec<(String, String)>,
    pub sge_resource: String,
    /// The devices in the order in which Slurm numbers them, where that is not nvidia-smi's.
    #[serde(deserialize_with = "values::optional")]
    pub slurm_devices: Option<List>,
    /// Only gpu-reap reads this section, so a mistake in it stops no other tool.
    pub reap: Section,
}

/// The settings of a host that has no config file.
impl Default for Config {
    fn default() -> Self {
        let Planning { backfill, collect_for, max_grace } = Planning::default();
        Self {
            path: DEFAULT_PATH.into(),
            state: Location::Default { system: "/run/gpuutils", public: "/tmp/gpuutils" },
            history: Location::Default { system: "/var/lib/gpuutils", public: "/var/tmp/gpuutils" },
            history_keep: None,
            getgpu_dir: "/tmp/getgpu".into(),
            probe: ProbeChoice::Auto,
            visible_variable: None,
            rootfs: "/".into(),
            nvml_library: None,
            probe_timeout: Duration::from_secs(60),
            declare: None,
            display_processes: DISPLAY_PROCESSES.map(String::from).into(),
            services: Vec::new(),
            max_used: Size::Mib(Mib(1024)),
            startup_time: Duration::from_secs(30),
            shell: None,
            gates: Vec::new(),
            gate_timeout: Duration::from_secs(10),
            max_gpus_per_user: None,
            max_lease: None,
            max_booking_ahead: Duration::from_secs(7 * 24 * 3600),
            default_timeout: None,
            max_timeout: None,
            max_grace,
            enforce: None,
            backfill,
            collect_for,
            scheduler_timeout: Duration::from_secs(30),
            scheduler_environment: Vec::new(),
            sge_resource: "gpu".into(),
            slurm_devices: None,
            reap: Section::default(),
        }
    }
}

/// Reads an environment variable with `parse`. An empty one counts as unset.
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

/// The path is made absolute, because a keeper leaves the working directory.
fn given(folder: PathBuf) -> Location {
    Location::Given(std::path::absolute(&folder).unwrap_or(folder))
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

    /// Reads no variable. This is for root's hooks, whose environment a job's submitter may control.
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
        Ok(Self { path: path.into(), ..reader::read(section::parse_file(text)?)? })
    }

    pub(crate) fn planning(&self) -> Planning {
        Planning {
            backfill: self.backfill,
            collect_for: self.collect_for,
            max_grace: self.max_grace,
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
    }
}
