//! What a probe process is started with, and who may share it.

use super::protocol;
use crate::config::Config;
use crate::model::{Fingerprint, Location};
use crate::sys::{Uid, clock, process};
use crate::vendor::{self, ProcessRules, Reading, Vendor};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

pub(super) struct ProbeSettings {
    pub vendor: Vendor,
    pub rules: ProcessRules,
    /// The time limit for one step, such as the reading of one GPU.
    pub timeout: Duration,
    /// Where the cache is.
    pub state: Location,
    /// The GPUs as the cache describes them. A probe process inherits this, and so need not read it.
    pub cached: BTreeMap<u32, Reading>,
}

impl ProbeSettings {
    pub(super) fn of(config: &Config) -> Self {
        Self {
            vendor: vendor::detect(config),
            rules: ProcessRules::of(config),
            timeout: config.probe_timeout,
            state: config.state.clone(),
            cached: BTreeMap::new(),
        }
    }

    /// This process's view of the GPUs: all that could make the driver answer it differently. Two
    /// views are equal only if either process could take the other's readings for its own.
    pub(super) fn view(&self) -> Fingerprint {
        // A new driver comes with a new library, for which the loader's cache is rebuilt.
        let libraries = std::fs::metadata("/etc/ld.so.cache").ok().map(|cache| cache.mtime());
        let mut variables: Vec<_> = std::env::vars_os()
            .filter(|(name, _)| steers_the_driver(&name.to_string_lossy()))
            .collect();
        variables.sort();
        let view = (
            (protocol::VERSION, env!("CARGO_PKG_VERSION")),
            (&self.vendor, &self.rules, self.timeout),
            (clock::this_boot(), Uid::effective(), process::own_confinement()),
            (libraries, variables),
        );
        Fingerprint::of(format!("{view:?}").as_bytes())
    }
}

fn steers_the_driver(variable: &str) -> bool {
    variable.starts_with("LD_") || variable.starts_with("NVIDIA_") || variable.contains("NVML")
}
