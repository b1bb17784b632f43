//! The settings. A flag overrides the environment, which overrides the config file.

pub(crate) mod holds;
pub(crate) mod probe;
mod section;
#[cfg(test)]
mod tests;
mod values;

pub use section::{Review, Section};
pub use values::{
    absolute_path, any_text, duration_with_unit, long_duration, positive_duration,
    positive_long_duration, truth,
};

use crate::model::{Declared, List, Location, Mib, Planning, Size, show_duration};
use crate::sys::file::read_text;
use anyhow::{Context, Result, anyhow};
use probe::{ProbeChoice, VariableName};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use values::{assignment, location, positive_count, program};

const DEFAULT_PATH: &str = "/etc/gpuutils/config.toml";
const LARGEST_FILE: usize = 256 << 10;
const STATE: Location = Location::Default { system: "/run/gpuutils", public: "/tmp/gpuutils" };
const HISTORY: Location =
    Location::Default { system: "/var/lib/gpuutils", public: "/var/tmp/gpuutils" };
const DAY: Duration = Duration::from_secs(24 * 3600);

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

/// To add a setting, give it a field here and a line in [`Config::read`].
#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    modified: Option<SystemTime>,
    pub review: Review,
    pub state: Location,
    pub history: Location,
    pub(crate) history_keep: Option<Duration>,
    pub(crate) getgpu_dir: PathBuf,
    pub(crate) probe: ProbeChoice,
    pub(crate) visible_variable: Option<VariableName>,
    /// Where sys/ and dev/ are.
    pub rootfs: PathBuf,
    pub(crate) nvml_library: Option<PathBuf>,
    pub(crate) probe_timeout: Duration,
    pub(crate) declare: Option<Declared>,
    pub(crate) display_processes: Vec<String>,
    pub(crate) services: Vec<String>,
    pub max_used: Size,
    pub startup_time: Duration,
    pub shell: Option<PathBuf>,
    pub(crate) gates: Vec<String>,
    pub(crate) gate_timeout: Duration,
    pub(crate) max_gpus_per_user: Option<usize>,
    pub max_lease: Option<Duration>,
    pub max_booking_ahead: Duration,
    pub default_timeout: Option<Duration>,
    pub max_timeout: Option<Duration>,
    pub max_grace: Duration,
    /// With true, every job runs as with gpu-exec's `--enforce`. With false, a job is only warned
    /// even if it takes what another user has claimed.
    pub enforce: Option<bool>,
    backfill: Duration,
    collect_for: Duration,
    pub scheduler_timeout: Duration,
    pub(crate) scheduler_environment: Vec<(String, String)>,
    pub sge_resource: String,
    /// The devices in the order in which Slurm numbers them, where that is not nvidia-smi's.
    pub slurm_devices: Option<List>,
    /// Only gpu-reap reads this section, so a bad value in it stops no other tool.
    pub reap: Section,
}

/// The settings of a host that has no config file.
impl Default for Config {
    fn default() -> Self {
        Self::read(DEFAULT_PATH.as_ref(), Section::default())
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

fn time_of_change(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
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
        let modified = time_of_change(path);
        let text = match read_text(path, LARGEST_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound && args.config.is_none() => {
                String::new()
            }
            text => text.map_err(|error| {
                anyhow!("cannot read {}: {error}; mend it, or name another config", path.display())
            })?,
        };
        let file = Section::parse(&text).with_context(|| path.display().to_string())?;
        let mut config = Self { modified, ..Self::read(path, file) };
        if let Some(folder) = &args.state_dir {
            config.state = given(folder.clone());
        }
        Ok(config)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let config = Self::read(path, Section::parse(text)?);
        config.review.fail_on_a_mistake().map(|()| config)
    }

    fn read(path: &Path, mut file: Section) -> Self {
        let seconds = Duration::from_secs;
        let usual = Planning::default();
        Self {
            path: path.into(),
            modified: None,
            state: file.one_or("state_dir", location, STATE),
            history: file.one_or("history_dir", location, HISTORY),
            history_keep: file.one("history_keep", positive_duration),
            getgpu_dir: file.one_or("getgpu_dir", absolute_path, "/tmp/getgpu".into()),
            probe: file.one_or("probe", str::parse, ProbeChoice::Auto),
            visible_variable: file.one("visible_variable", str::parse),
            rootfs: file.one_or("rootfs", absolute_path, "/".into()),
            nvml_library: file.one("nvml_library", absolute_path),
            probe_timeout: file.one_or("probe_timeout", positive_duration, seconds(60)),
            declare: file.one("declare", str::parse),
            display_processes: file
                .many("display_processes", any_text)
                .unwrap_or_else(|| DISPLAY_PROCESSES.map(String::from).into()),
            services: file.many("services", any_text).unwrap_or_default(),
            max_used: file.one_or("max_used", str::parse, Size::Mib(Mib(1024))),
            startup_time: file.one_or("startup_time", positive_duration, seconds(30)),
            shell: file.one("shell", program),
            gates: file.many("gates", any_text).unwrap_or_default(),
            gate_timeout: file.one_or("gate_timeout", positive_duration, seconds(10)),
            max_gpus_per_user: file.one("max_gpus_per_user", positive_count),
            max_lease: file.one("max_lease", positive_long_duration),
            max_booking_ahead: file.one_or("max_booking_ahead", positive_long_duration, 7 * DAY),
            default_timeout: file.one("default_timeout", positive_long_duration),
            max_timeout: file.one("max_timeout", positive_long_duration),
            max_grace: file.one_or("max_grace", positive_long_duration, usual.max_grace),
            enforce: file.one("enforce", truth),
            backfill: file.one_or("backfill", positive_long_duration, usual.backfill),
            collect_for: file.one_or("collect_for", positive_long_duration, usual.collect_for),
            scheduler_timeout: file.one_or("scheduler_timeout", positive_duration, seconds(30)),
            scheduler_environment: file
                .many("scheduler_environment", assignment)
                .unwrap_or_default(),
            sge_resource: file.one_or("sge_resource", any_text, "gpu".into()),
            slurm_devices: file.one("slurm_devices", str::parse),
            reap: file.take_reap(),
            review: file.finish(),
        }
    }

    pub fn has_changed(&self) -> bool {
        time_of_change(&self.path) != self.modified
    }

    /// Takes in the limits and gates of a file that has changed since it was read. One that cannot
    /// be read changes nothing.
    pub(crate) fn take_in_new_limits(&mut self) {
        let modified = time_of_change(&self.path);
        if std::mem::replace(&mut self.modified, modified) != modified
            && let Ok(text) = read_text(&self.path, LARGEST_FILE)
            && let Ok(new) = Self::parse(&self.path, &text)
        {
            self.max_gpus_per_user = new.max_gpus_per_user;
            self.max_lease = new.max_lease;
            self.max_timeout = new.max_timeout;
            self.gates = new.gates;
        }
    }

    /// Only what lists or ends claims may go on despite a mistake.
    pub fn without_mistakes(self) -> Result<Self> {
        self.review.fail_on_a_mistake().with_context(|| self.path.display().to_string())?;
        Ok(self)
    }

    /// How long history is really kept. `None` is for ever. History goes a month at a time, so
    /// whoever asks for less than a day has meant another unit.
    pub(crate) fn keeps_history_for(&self) -> Option<Duration> {
        self.history_keep.filter(|keep| *keep >= DAY)
    }

    /// A setting that is most likely a mistake. It gets a warning, since an error would stop every
    /// job on a host whose config an earlier release accepted.
    pub fn doubt(&self) -> Option<String> {
        let keep = show_duration(self.history_keep.filter(|keep| *keep < DAY)?);
        Some(format!(
            "history_keep is only {keep}, so all history is kept; give days, such as \"180d\""
        ))
    }

    pub(crate) fn planning(&self) -> Planning {
        Planning {
            backfill: self.backfill,
            collect_for: self.collect_for,
            max_grace: self.max_grace,
            default_timeout: self.default_timeout,
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
    }
}
