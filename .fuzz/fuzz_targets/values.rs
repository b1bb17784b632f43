//! What flags and variables take: SIZE, PCT, counts, LIST, `CUDA_VISIBLE_DEVICES`, GECOS.
#![no_main]

use gpu_core::model::*;
use gpu_core::sys::text::join;
use gpu_core::vendor::fuzzing::parse_visible;
use gpu_reap::MailAddress;
use std::sync::LazyLock;

static GPUS: LazyLock<Inventory> = LazyLock::new(gpuutils_fuzz::inventory);

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(size) = text.parse::<Size>() {
        // What is shown as available can be asked for.
        let shown: Size = size.to_string().parse().unwrap_or(size);
        assert!(shown.on(Mib(81559)) <= size.on(Mib(81559)) + Mib(1));
    }
    assert!(text.parse::<Fraction>().unwrap_or_default() <= Fraction::WHOLE);
    if let Ok(Count::Between(min, max)) = text.parse() {
        assert!((1..=max).contains(&min) || max == 0);
    }
    let _ = text.parse::<Declared>();
    if let Ok(list) = text.parse::<List>() {
        assert_eq!(join(&list.0, ",").parse::<List>().unwrap(), list);
        list.0.iter().take(8).for_each(|selector| drop(selector.find(&GPUS)));
    }
    let visible = parse_visible(text, &GPUS);
    assert!(visible.iter().enumerate().all(|(at, index)| !visible[..at].contains(index)));
    if let Some(address) = MailAddress::in_gecos(text) {
        let shown = format!("{address:?}");
        assert!(!shown.contains("\"-") && !shown.contains([' ', '\\', '|', '/', ',']));
    }
});
