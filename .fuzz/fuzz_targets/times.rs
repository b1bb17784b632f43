//! Durations, `gpu-claim --from`, and `gpu-ls --since` and `--until`.
#![no_main]

#[path = "../../gpu-ls/src/when.rs"]
mod since;

use gpu_core::cli::When;
use gpu_core::model::{parse_duration, show_duration};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::sync::LazyLock;

static BERLIN: LazyLock<TimeZone> =
    LazyLock::new(|| TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
/// The nights before the clocks go forward and back.
const NOWS: [&str; 2] = ["2027-03-27T22:00:00Z", "2027-10-30T22:30:00Z"];

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(span) = parse_duration(text) {
        // What is shown is rounded down, and can be typed.
        let shown = parse_duration(&show_duration(span)).unwrap();
        assert!(shown <= span && (span.as_secs() == 0 || shown >= span / 2));
        Timestamp::UNIX_EPOCH.checked_add(span).unwrap();
    }
    if let Ok(when) = text.parse::<When>() {
        for now in NOWS.map(|now| now.parse::<Timestamp>().unwrap()) {
            let Ok(moment) = when.resolve(&now.to_zoned_datetime(BERLIN.clone())) else { continue };
            if let When::Local(_, time) = when {
                assert_eq!(BERLIN.to_datetime(moment).time(), time);
            }
            if let When::In(_) = when {
                assert!(moment > now);
            }
        }
    }
    let _ = since::moment_to_come(text);
    if let Ok(moment) = since::moment(text) {
        // A time that gpu-ls prints can be given back to it.
        assert_eq!(since::moment(&moment.to_string()).unwrap(), moment);
        assert!(!text.ends_with("ago") || moment <= Timestamp::now());
    }
});
