//! How long each of some things has gone on without a break.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Remembers only what is still going on, so a watcher's memory stays flat.
pub struct Streaks<K>(BTreeMap<K, Instant>);

impl<K> Default for Streaks<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Streaks<K> {
    /// Takes note of all that is seen at `now`. Whatever is missing starts from nothing next time.
    pub fn observe(&mut self, seen: impl IntoIterator<Item = K>, now: Instant) {
        let since = |key: K| {
            let since = self.0.get(&key).copied().unwrap_or(now);
            (key, since)
        };
        self.0 = seen.into_iter().map(since).collect();
    }

    pub fn forget(&mut self, key: &K) {
        self.0.remove(key);
    }

    pub fn length(&self, key: &K, now: Instant) -> Option<Duration> {
        self.0.get(key).map(|since| now - *since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_break_starts_the_count_again() {
        let began = Instant::now();
        let at = |second| began + Duration::from_secs(second);
        let mut streaks = Streaks::default();
        streaks.observe(["steady", "broken"], at(0));
        streaks.observe(["steady"], at(1));
        streaks.observe(["steady", "broken"], at(2));
        let lengths = ["steady", "broken"].map(|key| streaks.length(&key, at(3)));
        assert_eq!(lengths, [3, 1].map(|seconds| Some(Duration::from_secs(seconds))));
    }
}
