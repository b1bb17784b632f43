//! What every mode works with.

use crate::args::ClaimFormat;
use gpu_core::cli;
use gpu_core::cli::select::SelectArgs;
use gpu_core::model::{Label, Origin, Uid};
use gpu_core::site::Site;
use gpu_core::wait::ClaimSpec;
use std::fmt::Display;

pub struct Invocation {
    pub site: Site,
    /// Whose claims are meant: the caller's, unless root has given `--user`.
    pub owner: Uid,
    /// What a new claim is to have, and to be called.
    pub select: SelectArgs,
    pub label: Label,
    pub format: ClaimFormat,
    pub quiet: bool,
}

impl Invocation {
    /// A lock claim with this label, which is not yet tied to a process.
    pub fn claim_spec(&self, origin: Origin) -> ClaimSpec {
        let startup_time = self.site.config.startup_time;
        ClaimSpec { origin, lease: None, label: self.label.clone(), process: None, startup_time }
    }

    /// Says something that `--quiet` silences.
    pub fn say(&self, message: impl Display) {
        if !self.quiet {
            cli::warn(message);
        }
    }
}
