//! The amdgpu driver's `properties`, libdrm's table of names, and lists of CPUs.
#![no_main]

use gpu_core::model::Cpus;
use gpu_core::vendor::fuzzing::parse_amd_files;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (node, listed_name) = parse_amd_files(text);
    if let Some((address, name)) = &node {
        // The address becomes a part of a path, and of a UUID.
        assert!(address.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c)));
        assert!(name.starts_with("AMD ") && text.contains("location_id"));
    }
    assert!(listed_name.as_ref().is_none_or(|name| text.contains(name) && !name.contains('\n')));
    // A later kernel may add keys.
    assert_eq!(parse_amd_files(&format!("new_key 1\n{text}")), (node, listed_name));

    if let Ok(cpus) = text.parse::<Cpus>() {
        let shown = cpus.to_string();
        assert!(shown.len() <= text.len() && shown.parse::<Cpus>().unwrap() == cpus);
    }
});
