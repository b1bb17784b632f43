//! The CSV that a site's probe command prints.
#![no_main]

use gpu_core::vendor::fuzzing::parse_probe_table as parse;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(rows) = parse(bytes) else { return };
    assert!(!rows.is_empty());
    if !bytes.is_ascii() || bytes.contains(&0) || bytes.contains(&b'\r') {
        return;
    }
    // Neither a comment nor the way in which Windows saves a file changes any device.
    let text = std::str::from_utf8(bytes).unwrap();
    let saved = format!("\u{feff}# a, comment\n\n{text}").replace('\n', "\r\n");
    assert_eq!(parse(saved.as_bytes()).unwrap(), rows);
});
