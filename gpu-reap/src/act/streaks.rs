//! How long each of some things has gone on without a break.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Remembers only what is still going on, so a watcher's memory stays flat.
pub struct Streaks<K>(BTreeMap<K, Instant>);

impl<K> Default for Streaks<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Streaks<K> {
    /// Takes note of all that is seen at `now`, and returns what it follows, each with its length.
    /// Whatever is missing starts from nothing next time, and only if that call `takes_new`.
    pub fn observe<T>(
        &mut self,
        seen: Vec<T>,
        key: fn(&T) -> &K,
        now: Instant,
        takes_new: bool,
    ) -> Vec<(T, Duration)> {
        let earlier = std::mem::take(&mut self.0);
        let mut followed = Vec::new();
        for thing in seen {
            if let Some(since) = earlier.get(key(&thing)).copied().or(takes_new.then_some(now)) {
                self.0.insert(key(&thing).clone(), since);
                followed.push((thing, now - since));
            }
        }
        followed
    }

    pub fn interrupt(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_break_starts_the_count_again() {
        let began = Instant::now();
        let mut streaks = Streaks::default();
        let mut observe = |seen: &[&'static str], second, takes_new| -> Vec<u64> {
            let now = began + Duration::from_secs(second);
            let followed = streaks.observe(seen.to_vec(), |name| name, now, takes_new);
            followed.iter().map(|(_, length)| length.as_secs()).collect()
        };
        observe(&["steady", "broken"], 0, true);
        observe(&["steady"], 1, true);
        observe(&["steady", "broken"], 2, true);
        assert_eq!(observe(&["steady", "broken", "new"], 3, false), [3, 1]);
    }
}
