//! Settings that are most likely mistakes. They get a warning, since an error would stop every job
//! on a host whose config an earlier release accepted.

use super::{Config, reader};
use crate::model::show_duration;
use std::time::Duration;
use toml::Table;

/// History goes a month at a time, so whoever asks for less than this has meant another unit.
const SHORTEST_KEEP: Duration = Duration::from_secs(24 * 3600);

impl Config {
    /// How long history is really kept. `None` is for ever.
    pub(crate) fn keeps_history_for(&self) -> Option<Duration> {
        self.history_keep.filter(|keep| *keep >= SHORTEST_KEEP)
    }

    pub(crate) fn doubts(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        // A line that is added to the end of the file lands in its last section.
        for (key, value) in self.reap.entries() {
            if reader::read::<Self>(Table::from_iter([(key.clone(), value.clone())])).is_ok() {
                doubts.push(format!("`{key}` has no effect under [reap]; move it above that line"));
            }
        }
        if let Some(keep) = self.history_keep
            && self.keeps_history_for().is_none()
        {
            doubts.push(format!(
                "history_keep is only {}, so all history is kept; give days, such as \"180d\"",
                show_duration(keep)
            ));
        }
        doubts
    }
}
