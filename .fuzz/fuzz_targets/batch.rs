//! A batch file's lines, their flags and their grammar. Nothing is run.
#![no_main]

use clap::Parser as _;
use gpu_batch::{Args, Notes, Parser, Splitter};
use gpu_core::vendor::{self, Vendor};
use std::collections::BTreeSet;

thread_local! {
    static BATCH: Args = Args::parse_from(["gpu-exec", "--batch", "-"]);
    static VENDOR: Vendor = vendor::detect(&Default::default());
    static NOTES: Notes = Notes::new(&gpu_core::sys::file::in_memory("checksums").unwrap()).unwrap();
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let split = |size| {
        let mut splitter = Splitter::default();
        let mut lines: Vec<_> = bytes.chunks(size).flat_map(|chunk| splitter.feed(chunk)).collect();
        lines.extend(splitter.feed(b"\n\n"));
        lines
    };
    // A pipe gives the same lines as a file.
    let (lines, piecemeal) = (split(usize::MAX), split(3));
    assert_eq!(lines.len(), piecemeal.len());
    let vendor = VENDOR.with(Vendor::clone);
    let (mut parser, mut keys) = (Parser::new(BATCH.with(Args::clone), &vendor), BTreeSet::new());
    for (line, twin) in lines.into_iter().zip(piecemeal) {
        assert_eq!((line.number, line.text.as_ref().ok()), (twin.number, twin.text.as_ref().ok()));
        if let Some(task) = parser.parse(line).ok().flatten() {
            assert!(!task.command.is_empty() && keys.insert(task.key));
            NOTES.with(|notes| task.program.command("sh".as_ref(), &vendor, notes, "-".as_ref()));
        }
    }
});
