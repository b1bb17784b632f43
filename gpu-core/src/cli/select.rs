//! The flags that choose devices, shared by gpu-idle, gpu-claim and gpu-exec.

use super::warn;
use crate::config::{Config, variable};
use crate::jobs::Renewals;
use crate::model::{
    Count, DeviceSpec, ExistingUse, Fraction, List, Mib, Size, Tag, Terms, Timing, parse_duration,
};
use crate::policy::limits;
use crate::site::Site;
use crate::sys::wait::Deadline;
use crate::sys::{Uid, file, text};
use crate::wait::WaitSpec;
use anyhow::{Context, Error, Result, ensure};
use std::str::FromStr;
use std::time::Duration;

const LARGEST_LIST: usize = 64 << 10;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Choosing devices")]
pub struct SelectArgs {
    /// How many, all or nothing: N, MIN-MAX or `all` [default: 1]
    #[arg(short = 'n', long, alias = "gpus", value_name = "N", value_parser = count, conflicts_with = "devices")]
    pub count: Option<Count>,
    /// Exactly these: indices, ranges or UUIDs; `-` reads stdin
    #[arg(short, long, value_name = "LIST", conflicts_with = "among")]
    pub devices: Option<ListArg>,
    /// Choose from these, earlier ones preferred
    #[arg(long, value_name = "LIST")]
    pub among: Option<ListArg>,
    /// Never these
    #[arg(long, value_name = "LIST")]
    pub exclude: Option<ListArg>,
    /// Share a GPU with others, and claim this much of it: 512M, 20G, 50%
    #[arg(short, long, value_name = "SIZE", value_parser = share_size)]
    pub mem: Option<Size>,
    /// Share a GPU with your own jobs alone, while it is under PCT (50) % full
    #[arg(long, value_name = "PCT", num_args = 0..=1, require_equals = true, default_missing_value = "50")]
    pub stack: Option<Fraction>,
    /// Only devices with this much memory left; this alone shares nothing
    #[arg(long, value_name = "SIZE")]
    pub min_free: Option<Size>,
    /// Only devices whose name contains TEXT
    #[arg(long, value_name = "TEXT")]
    pub model: Option<String>,
    /// Only devices at most this utilised
    #[arg(long, value_name = "PCT")]
    pub max_util: Option<Fraction>,
    /// An idle device has at most this in use [default: 1024M]
    #[arg(long, value_name = "SIZE")]
    pub max_used: Option<Size>,
    /// Only devices seen free of unclaimed use for this long
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    pub settle: Option<Duration>,
    /// Go on only when this shell command exits 0; repeatable
    #[arg(long, value_name = "CMD")]
    pub gate: Vec<String>,
    /// Wait at most this long: 90, 1.5h, 1h30m; 0 is one try
    #[arg(short, long, value_name = "DUR", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// Choose within this claim of yours, by ID or tag [env: GPU_CLAIM]
    #[arg(id = "claim", long = "claim", value_name = "ID")]
    pub claim_name: Option<Tag>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ListArg {
    Stdin,
    Given(List),
}

impl FromStr for ListArg {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        if text == "-" { Ok(Self::Stdin) } else { text.parse().map(Self::Given) }
    }
}

impl ListArg {
    pub fn read(&self) -> Result<List> {
        let from_stdin =
            || text::decode(&file::read_capped(std::io::stdin(), LARGEST_LIST)?).parse();
        match self {
            Self::Given(list) => Ok(list.clone()),
            Self::Stdin => from_stdin().context("the list on stdin"),
        }
    }
}

/// Other tools' `--gpus` also takes a list of devices, or a model before the count.
fn count(text: &str) -> Result<Count> {
    ensure!(!text.contains([',', '=']), "not a count; to name the devices, use -d LIST");
    ensure!(!text.contains(':'), "not a count; give -n N, and --model TEXT for the kind of GPU");
    text.parse()
}

fn share_size(text: &str) -> Result<Size> {
    let size: Size = text.parse()?;
    ensure!(
        size.on(Mib(1 << 20)) > Mib(0),
        "a share of nothing; give the memory that the job needs"
    );
    Ok(size)
}

impl SelectArgs {
    pub fn wants_no_gpu(&self) -> bool {
        self.count == Some(Count::NONE)
    }

    pub fn lists_on_stdin(&self) -> usize {
        [&self.devices, &self.among, &self.exclude]
            .into_iter()
            .filter(|list| **list == Some(ListArg::Stdin))
            .count()
    }

    /// Builds the request from the flags, the environment, stdin and the config.
    pub fn ask(&self, site: &Site, owner: Uid) -> Result<WaitSpec> {
        let mut ask = self.ask_without_environment(&site.config, owner)?;
        site.probe.vendor().inherit(&mut ask.selection);
        if self.claim_name.is_none() {
            ask.selection.parent = variable("GPU_CLAIM", str::parse).unwrap_or_else(|_| {
                warn("GPU_CLAIM is not a claim ID; this is an ordinary request");
                None
            });
        }
        Ok(ask)
    }

    pub fn ask_without_environment(&self, config: &Config, owner: Uid) -> Result<WaitSpec> {
        ensure!(
            self.lists_on_stdin() < 2,
            "only one list can come from stdin; give the other in its flag"
        );
        let read = |list: &Option<ListArg>| list.as_ref().map(ListArg::read).transpose();
        let mut selection = DeviceSpec {
            count: self.count,
            exactly: read(&self.devices)?,
            among: read(&self.among)?,
            exclude: read(&self.exclude)?,
            visible: None,
            inherited: Vec::new(),
            read_visible: |_, _| None,
            model: self.model.clone(),
            parent: self.claim_name.as_ref().and_then(|name| name.as_str().parse().ok()),
            parent_tag: self.claim_name.clone(),
            terms: Terms {
                owner,
                mem: self.mem,
                stack: self.stack,
                min_free: self.min_free,
                max_util: self.max_util,
                max_used: self.max_used.unwrap_or(config.max_used),
                existing_use: ExistingUse::Avoid,
                timing: Timing::default(),
                passes_holds: owner.is_root(),
                caps: Vec::new(),
            },
        };
        limits::bind_devices(&mut selection.terms, config);
        let settle = self.settle.filter(|settle| !settle.is_zero());
        Ok(WaitSpec {
            selection,
            gates: self.gate.clone(),
            settle,
            wait: self.wait,
            deadline: Deadline::Never,
            quiet: false,
            renewals: Renewals::default(),
        })
    }
}
