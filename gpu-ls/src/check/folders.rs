//! Whether the shared folders are safe, the same for everybody, and lasting.

use super::checkup::{Checkup, quoted};
use super::system;
use gpu_core::config::Config;
use gpu_core::model::{Location, Uid};
use gpu_core::sys::user;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub(super) fn check(checkup: &mut Checkup, config: &Config) {
    let state = config.state.path();
    let mend = command_to_mend(&config.state);
    if let Some(trouble) = describe(checkup, "state", &state) {
        checkup.problem(format!("the state folder {trouble}"), &mend);
    }
    if let Some(mount) = system::private_mount(&state, &config.rootfs) {
        checkup.problem(
            format!("{mount} is private to this session or job, so nobody else sees its claims; use a folder elsewhere"),
            "sudo install -d -m 1777 /run/gpuutils",
        );
    }

    let history = config.history.path();
    let mend = command_to_mend(&config.history);
    if let Some(trouble) = describe(checkup, "history", &history) {
        checkup.problem(format!("the history folder {trouble}"), &mend);
    }
    if let Some(age) = system::age_limit(&history, &config.rootfs) {
        checkup.problem(
            format!("the system removes the history of a user who stays away for {age}"),
            format!("echo x {} | sudo tee /etc/tmpfiles.d/gpuutils-history.conf", quoted(&history)),
        );
    }
}

/// Notes the folder and its owner, and returns what is wrong with it.
fn describe(checkup: &mut Checkup, heading: &'static str, path: &Path) -> Option<String> {
    let Ok(folder) = path.metadata() else {
        checkup.fact(heading, format!("{} (not there)", path.display()));
        let will_be_roots = Uid::effective().is_root() && path.parent().is_some_and(Path::exists);
        return (!will_be_roots).then(|| "is not there, and its first user would own it".into());
    };
    let owner = user::name(Uid(folder.uid()));
    let mode = folder.mode() & 0o7777;
    checkup.fact(heading, format!("{} ({owner}, mode {mode:o})", path.display()));
    if !folder.is_dir() {
        Some("is no folder".into())
    } else if !Uid(folder.uid()).is_root() {
        Some(format!("belongs to {owner}, who could delete anybody's files in it"))
    } else if mode & 0o022 == 0 {
        Some("cannot be written by users".into())
    } else {
        (mode & 0o1000 == 0).then(|| "lets any user delete another's files".into())
    }
}

/// Root's own folder takes over from the public one, whose files are still read.
fn command_to_mend(location: &Location) -> String {
    let path = match location {
        Location::Given(path) => path,
        Location::Default { system, .. } => Path::new(system),
    };
    format!("sudo install -d -o root -m 1777 {}", quoted(path))
}
