//! `job KIND MIB MILLIS [unseen|LISTED]`, the program that the soak runs on the GPUs.
//!
//! It counts as using MIB of each of its devices for MILLIS, or with `hold` until its stdin ends.
//! It leaves a mark in `on/INDEX` and adds up the marks of the living there. If they come to more
//! than the device has, it adds a line to `overlaps`. Of two jobs that overlap, the later sees the
//! earlier, and gpuutils has no part in that.
//!
//! It also shows in the fake NVML, unless it is `unseen`, like a program that has yet to reach its
//! GPU. Then nothing but its claim keeps others away. With a number there, it shows with that many
//! MiB, like a program that has outgrown its share.
//!
//! This is `tests/it/witness` and `use-gpu` in one. As scripts they cost more than the tools under
//! test, so the soak compiles this file by itself, with no crates.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

const WHOLE: u64 = 81080;
const LOCK_EX: i32 = 2;

unsafe extern "C" {
    safe fn flock(file: i32, operation: i32) -> i32;
}

fn append(path: &Path, text: &str) {
    File::options().append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

/// The names of the marks whose jobs are alive, with their sizes. It removes the others.
fn living(folder: &Path) -> Vec<(String, u64)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        let [pid, kind, mib] = name.split('.').collect::<Vec<_>>()[..] else { panic!("{name}") };
        // A process that is exiting has an empty command line before it drops its locks.
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        if !words.starts_with(format!("job\0{kind}\0{mib}\0").as_bytes()) {
            let _ = fs::remove_file(entry.path());
        } else if entry.path().exists() {
            found.push((name.clone(), mib.parse().unwrap()));
        }
    }
    found
}

pub fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [kind, mib, millis, ..] = &words[..] else { panic!("{words:?}") };
    let listed = words.get(3).unwrap_or(mib);
    let (rig, pid) = (PathBuf::from(std::env::var("RIG").unwrap()), std::process::id());
    let (mut marks, mut locks) = (Vec::new(), Vec::new());
    for device in std::env::var("CUDA_VISIBLE_DEVICES").unwrap().split(',') {
        // While a device is lost, jobs get UUIDs, whose second digit is the index.
        let index = device.strip_prefix("GPU-").map_or(device, |uuid| &uuid[1..2]);
        let folder = rig.join("on").join(index);
        let mark = folder.join(format!("{pid}.{kind}.{mib}"));
        File::create(&mark).unwrap();
        marks.push(mark);
        let here = living(&folder);
        if here.iter().map(|(_, mib)| mib).sum::<u64>() > WHOLE {
            append(&rig.join("overlaps"), &format!("GPU {index}: {here:?}\n"));
        }
        if listed != "unseen" {
            let listing = rig.join(format!("jobs/nvidia{index}.{pid}.{listed}"));
            let file = File::create(&listing).unwrap();
            assert_eq!(flock(file.as_raw_fd(), LOCK_EX), 0);
            locks.push(file);
            marks.push(listing);
        }
    }
    append(&rig.join("counts").join(kind), ".");
    if millis == "hold" {
        println!("started");
        std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).unwrap();
    } else {
        std::thread::sleep(Duration::from_millis(millis.parse().unwrap()));
    }
    for mark in marks {
        fs::remove_file(mark).unwrap();
    }
}
