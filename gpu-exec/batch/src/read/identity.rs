//! What makes a job the same from one run of a batch to the next.

use anyhow::Result;
use gpu_core::cli::select::ListArg;
use gpu_core::model::Fingerprint;
use gpu_exec::JobFlags;
use gpu_exec::words::is_among;
use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;

/// These differ from one login or claim to the next, which is no reason to run a job again.
const OF_THE_LOGIN: &str = "CUDA_VISIBLE_DEVICES GPU_CLAIM GPU_UUIDS LD_LIBRARY_PATH OLDPWD PATH _";

#[derive(Default)]
pub struct Keys {
    /// How often each command has been seen: a line may be repeated on purpose.
    repeats: HashMap<Fingerprint, u64>,
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.repeats.is_empty()
    }

    /// Returns what identifies a job from run to run. Journals store this, so the way it is made
    /// must never change. It takes the command as it was written.
    pub fn next(
        &mut self,
        own: Option<&JobFlags>,
        written: &[u8],
        set_up: Option<Fingerprint>,
    ) -> Result<Fingerprint> {
        let mut identity = Vec::new();
        if let Some(own) = own {
            // These flags make another experiment of the same command. Memory and limits do not.
            let devices = own.select.devices.as_ref().map(ListArg::read).transpose()?;
            let experiment = (&own.tag, own.select.count, devices, &own.select.model);
            if experiment != (&None, None, None, &None) {
                identity = serde_json::to_vec(&experiment)?;
            }
        }
        identity.extend([&[0][..], written, &[0]].concat());
        if let Some(set_up) = set_up {
            identity.extend(format!("{set_up}\0").bytes());
        }
        let repeats = self.repeats.entry(Fingerprint::of(&identity)).or_default();
        *repeats += 1;
        identity.extend(repeats.to_string().bytes());
        Ok(Fingerprint::of(&identity))
    }
}

/// Sums up what else decides a job's result: the folder, the set-up and the variables it takes.
pub fn surroundings(set_up: Option<Fingerprint>, inherited: &BTreeSet<String>) -> Fingerprint {
    let mut all = std::env::current_dir().unwrap_or_default().into_os_string();
    all.push(format!("\0{}", set_up.unwrap_or(Fingerprint::of(&[]))));
    for name in inherited.iter().filter(|name| !is_among(name.as_bytes(), OF_THE_LOGIN)) {
        if let Some(value) = std::env::var_os(name) {
            all.push(format!("\0{name}="));
            all.push(value);
        }
    }
    Fingerprint::of(all.as_bytes())
}
