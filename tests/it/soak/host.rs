//! The host that the soak's threads share, and the count of what has happened on it.

use crate::reap::node::Node;
use crate::rig::*;
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub const GPUS: usize = 8;
/// Only the devices below this one are ever lost, so that a duel can count on the others.
pub const FIRST_SOUND_GPU: usize = 4;

/// The kinds of job. Each job counts itself once it is on its devices.
const JOBS: &[&str] = &[
    "whole",
    "shared",
    "distinct",
    "limited",
    "gated",
    "nested",
    "batched",
    "background",
    "preemptible",
    "leased",
    "in-a-lease",
    "in-a-booking",
    "before-a-booking",
    "chained",
    "detached",
    "outgrown",
    "last-release",
    "duelling",
];

/// Everything else that must happen. Each is counted once its effect has been seen.
const EVENTS: &[&str] = &[
    "commands killed",
    "single tries refused",
    "leases renewed",
    "leases left to expire",
    "parents expired in a probe",
    "renewals paused past the expiry",
    "shut gates passed",
    "jobs pre-empted",
    "jobs cancelled",
    "waiters cancelled",
    "leaders killed",
    "chains waited for",
    "chains cut short",
    "shares ended",
    "steps back",
    "steps forward",
    "slow spells",
    "other drivers",
    "devices lost",
    "squatters ended",
];

pub struct Host {
    node: Node,
    pub is_over: AtomicBool,
    pub slowest_request: Mutex<Duration>,
}

impl std::ops::Deref for Host {
    type Target = Node;
    fn deref(&self) -> &Node {
        &self.node
    }
}

/// Ends the soak when any of its threads ends, as by a failed assertion.
struct Ends<'a>(&'a Host);

impl Drop for Ends<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

impl Host {
    pub fn new() -> Self {
        let node = Node::new(GPUS);
        fs::remove_file(node.path("calls")).unwrap();
        node.use_fake_clock();
        node.add_last_release();
        let open_to_all = |name: &str| {
            fs::set_permissions(node.path(name), Permissions::from_mode(0o777)).unwrap();
        };
        for folder in (0..GPUS).map(|gpu| format!("on/{gpu}")).chain(["counts".into()]) {
            fs::create_dir_all(node.path(&folder)).unwrap();
            open_to_all(&folder);
        }
        let counts = JOBS.iter().chain(EVENTS).map(|what| format!("counts/{what}"));
        for file in counts.chain(["overlaps".into()]) {
            node.write(&file, "");
            open_to_all(&file);
        }
        Command::new(Path::new(env!("CARGO")).with_file_name("rustc"))
            .args(["--edition=2024", "-O", "-Ctarget-feature=+crt-static", "-o"])
            .args([node.path("bin/job"), repository("tests/it/soak/job.rs")])
            .run()
            .ok();
        // The second fails unless the first has succeeded.
        node.script("then-make", r#"file=$1; shift; "$@" && : >"$file""#);
        node.script("first-remove", r#"rm "$1" && shift && exec "$@""#);
        node.script("fail", "exit 3");
        node.script("background", r#""$@" &"#);
        node.script(
            "thrice",
            r#"for _ in 1 2 3; do { "$@" 2>&1; echo "status $?"; } & done; wait"#,
        );
        Self { node, is_over: false.into(), slowest_request: Mutex::default() }
    }

    /// A command of plain words. No shell reads them, since that would cost as much as a job.
    pub fn words(&self, user: u32, words: &str) -> Command {
        let mut words = words.split_whitespace();
        let mut command = self.command(words.next().unwrap());
        command.args(words).user(user);
        command
    }

    pub fn repeat(&self, mut step: impl FnMut()) {
        let _ends = Ends(self);
        while !self.is_over.load(Relaxed) {
            step();
        }
    }

    /// A count is the length of a file, so that jobs and threads can add to it alike.
    pub fn count(&self, what: &str) {
        let file = File::options().append(true).open(self.path("counts").join(what));
        file.unwrap().write_all(b".").unwrap();
    }

    fn counted(&self, what: &str) -> u64 {
        fs::metadata(self.path("counts").join(what)).unwrap().len()
    }

    pub fn jobs_run(&self) -> u64 {
        JOBS.iter().map(|kind| self.counted(kind)).sum()
    }

    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        JOBS.iter().chain(EVENTS).map(|what| (*what, self.counted(what))).collect()
    }

    #[track_caller]
    pub fn assert_no_overlap(&self) {
        assert_eq!(self.read("overlaps"), "", "an overlap after {} jobs", self.jobs_run());
    }
}

/// The soak's pauses are the experiment, and no check depends on their length.
pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}
