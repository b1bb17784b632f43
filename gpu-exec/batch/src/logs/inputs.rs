//! Whether a job that has succeeded would be given the same again, so that `--resume` may skip it.

use crate::line::task::Task;
use gpu_core::batch_log::Inputs;
use gpu_core::model::Fingerprint;
use gpu_core::sys::file;
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::path::Path;

/// A journal's line has room for the paths of this many bytes.
const MOST_PATH_BYTES: usize = 8 << 10;
const LARGEST_SOURCED: usize = 16 << 20;

/// Describes what a job that began at this time was given.
pub fn of_run(task: &Task, sourced: BTreeSet<String>, began: Timestamp) -> Inputs {
    let mut inputs =
        Inputs { surroundings: task.surroundings, place: task.place, sourced: Default::default() };
    let mut room = MOST_PATH_BYTES;
    for path in sourced {
        let Some((content, written)) = read(&path) else { continue };
        let Some(left) = room.checked_sub(path.len() + 32) else { break };
        room = left;
        inputs.sourced.insert(path, (written <= began).then_some(content));
    }
    inputs
}

/// Names what differs from the run that was given these inputs.
pub fn change(task: &Task, earlier: &Inputs) -> Option<String> {
    if earlier.surroundings != task.surroundings {
        return Some("the folder or a variable".into());
    }
    if earlier.place.zip(task.place).is_some_and(|(then, now)| then != now) {
        return Some("a job above it".into());
    }
    for (path, content) in &earlier.sourced {
        if content.is_none() || *content != read(path).map(|(content, _)| content) {
            return Some(path.clone());
        }
    }
    None
}

fn read(path: &str) -> Option<(Fingerprint, Timestamp)> {
    let found = Path::new(path).metadata().ok().filter(|found| found.is_file())?;
    let content = file::read_capped(std::fs::File::open(path).ok()?, LARGEST_SOURCED).ok()?;
    Some((Fingerprint::of(&content), file::modified(&found)))
}
