//! The fuzzer's way in to the probe's private formats.

use super::cache::Notes;
use super::protocol::{Answer, Progress, Question};
use crate::model::Inventory;

/// Reads each line as whichever of the probe's messages or notes it is, and notes the readings as a
/// client does. Returns what the last readings say of the host.
pub fn replay_readings(text: &str) -> Option<Inventory> {
    let (mut notes, mut inventory) = (Notes::default(), None);
    for line in text.lines() {
        let _ = serde_json::from_str::<Question>(line);
        let _ = serde_json::from_str::<Progress>(line);
        notes = serde_json::from_str(line).unwrap_or(notes);
        let Ok(answer) = serde_json::from_str::<Answer>(line) else { continue };
        let Ok((driver, mut readings)) = answer.gpus() else { continue };
        // A probe reads each GPU once for an answer.
        readings.sort_by_key(|reading| reading.gpu);
        readings.dedup_by_key(|reading| reading.gpu);
        notes.update(&driver, &readings);
        assert!(notes.describe(&driver, &readings), "the notes would be thrown away each time");
        let stored = serde_json::to_vec(&notes).expect("notes can be written");
        assert!(serde_json::from_slice::<Notes>(&stored).is_ok_and(|read| read == notes));
        inventory = Some(crate::vendor::inventory(&driver, &readings));
    }
    inventory
}
