//! The config file, in any encoding.
#![no_main]

use gpu_core::config::Config;
use gpu_core::model::parse_duration;
use gpu_core::sys::text::decode;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(mut config) = Config::parse("config.toml".as_ref(), &decode(bytes)) {
        assert!(!config.startup_time.is_zero() && !config.scheduler_timeout.is_zero());
        let _ = config.reap.one("grace", parse_duration);
        let _ = config.reap.many("spare_commands", |name| Ok(name.len()));
        let _ = config.reap.finish();
    }
});
