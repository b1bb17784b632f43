//! What `--hosts` sends either way, and the table that comes from another host.
#![no_main]

use clap::{Args, FromArgMatches};
use gpu_core::table::{OutputArgs, SentTable, Table};

thread_local! {
    static OUTPUT: OutputArgs = {
        let command = OutputArgs::augment_args(clap::Command::new("gpu-ls"));
        OutputArgs::from_arg_matches(&command.get_matches_from(["gpu-ls"])).unwrap()
    };
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    gpu_core::remote::replay_messages(bytes);
    let Ok(sent) = serde_json::from_slice::<SentTable>(bytes) else { return };
    let (columns, rows) = SentTable::join(&[("a", &sent), ("b", &sent)]);
    for short in [false, true] {
        let output = OutputArgs { short, ..OUTPUT.with(Clone::clone) };
        // Whatever another host says stays text.
        for line in Table::new(&output, &columns, &rows).unwrap().into_lines(60).unwrap() {
            assert!(!line.contains(char::is_control), "{line:?}");
        }
    }
});
