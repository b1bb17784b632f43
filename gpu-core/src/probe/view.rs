//! A process's view of the GPUs: all that could make the driver answer it differently.

use super::{Settings, protocol};
use crate::model::Fingerprint;
use crate::sys::{Uid, clock, process};
use std::os::unix::fs::MetadataExt;

/// Equal for two processes only if either could take the other's readings for its own.
pub(super) fn of_this_process(settings: &Settings) -> Fingerprint {
    // A new driver comes with a new library, for which the loader's cache is rebuilt.
    let libraries = std::fs::metadata("/etc/ld.so.cache").ok().map(|cache| cache.mtime());
    let mut variables: Vec<_> = std::env::vars_os()
        .filter(|(name, _)| steers_the_driver(&name.to_string_lossy()))
        .collect();
    variables.sort();
    let view = (
        (protocol::VERSION, env!("CARGO_PKG_VERSION"), settings),
        (clock::this_boot(), Uid::effective(), process::own_confinement()),
        (libraries, variables),
    );
    Fingerprint::of(&serde_json::to_vec(&view).unwrap_or_default())
}

fn steers_the_driver(variable: &str) -> bool {
    variable.starts_with("LD_") || variable.starts_with("NVIDIA_") || variable.contains("NVML")
}
