//! The fuzzer's way in to the probe's private formats.

use super::cache::KnownGpus;
use super::protocol::{Answer, ProbeProgress, Question};
use crate::model::Inventory;

/// Reads each line as whichever of the probe's messages or its cache it is, and caches the readings as a
/// client does. Returns what the last readings say of the host.
pub fn replay_readings(text: &str) -> Option<Inventory> {
    let (mut known, mut inventory) = (KnownGpus::default(), None);
    for line in text.lines() {
        let _ = serde_json::from_str::<(Question, Vec<u32>)>(line);
        let _ = serde_json::from_str::<ProbeProgress>(line);
        known = serde_json::from_str(line).unwrap_or(known);
        let Ok(answer) = serde_json::from_str::<Answer>(line) else { continue };
        let Ok((driver, mut readings)) = answer.gpus() else { continue };
        // A probe reads each GPU once for an answer.
        readings.sort_by_key(|reading| reading.gpu);
        readings.dedup_by_key(|reading| reading.gpu);
        known.update(&driver, &readings);
        assert!(known.describes(&driver, &readings), "the cache would be thrown away each time");
        let stored = serde_json::to_vec(&known).expect("the cache can be written");
        assert!(serde_json::from_slice::<KnownGpus>(&stored).is_ok_and(|read| read == known));
        inventory = Some(crate::vendor::inventory(&driver, &readings));
    }
    inventory
}
