//! The everyday load: requests of every kind, many of which are killed or stopped on the way.

use super::host::{GPUS, Host};
use crate::rig::*;
use fastrand::Rng;
use std::time::Instant;

const SHARE: u64 = 30 << 10;
const BATCH_LINES: usize = 12;

pub struct Worker<'a> {
    host: &'a Host,
    number: usize,
    user: u32,
    random: Rng,
}

impl<'a> Worker<'a> {
    pub fn new(host: &'a Host, number: usize, random: Rng) -> Self {
        Self { host, number, user: [ALICE, BOB, CAROL][number % 3], random }
    }

    pub fn work(&mut self) {
        match self.random.u8(..100) {
            0..22 => self.exec("", "whole", WHOLE),
            22..28 => self.exec("-n 2", "whole", WHOLE),
            28..33 => self.exec("-w 0", "whole", WHOLE),
            33..45 => self.exec("-m 30G", "shared", SHARE),
            45..53 => self.exec("-m 15G", "shared", SHARE / 2),
            53..63 => self.distinct(),
            63..68 => self.exec("-t 1h", "limited", WHOLE),
            68..72 => self.exec("--gate true", "gated", WHOLE),
            72..76 => self.exec("background", "background", WHOLE),
            76..79 => self.exec("--preemptible -w 0.2", "preemptible", WHOLE),
            79..82 => self.nested("-n 2", "", WHOLE),
            82..86 => self.nested("", "-m 30G", SHARE),
            86..92 => self.batch(),
            92..95 => self.leased("gpu-claim", "leased"),
            95..99 => self.short_lease(),
            _ => self.last_release(),
        }
    }

    /// Returns the output of a command that succeeded. The rig's patience catches one that is stuck.
    fn disturbed(&mut self, words: &str) -> Option<String> {
        let began = Instant::now();
        let done = disturb(self.host.words(self.user, words).start(), &mut self.random);
        let mut slowest = self.host.slowest_request.lock().unwrap();
        *slowest = began.elapsed().max(*slowest);
        drop(slowest);
        match done.code() {
            0 => return Some(done.stdout),
            137 => self.host.count("commands killed"),
            75 if words.contains("-w 0 ") => self.host.count("single tries refused"),
            1 if words.contains("--renew") && done.stderr.contains("booking") => {}
            75 if words.contains("--preemptible") => {}
            76 if words.contains("--preemptible") => self.host.count("jobs pre-empted"),
            75 | 125 if words.contains("GPU_CLAIM") && is_about_a_lost_device(&done.stderr) => {}
            _ => panic!("{words}: {done:?}"),
        }
        None
    }

    fn job(&mut self, kind: &str, mib: u64) -> String {
        let unseen = if self.random.bool() { "unseen" } else { "" };
        format!("job {kind} {mib} {} {unseen}", self.random.u8(1..10))
    }

    fn exec(&mut self, flags: &str, kind: &str, mib: u64) {
        let job = self.job(kind, mib);
        self.disturbed(&format!("gpu-exec -q {flags} {job}"));
    }

    /// A request that is like no other, and so has a place of its own in the schedule.
    fn distinct(&mut self) {
        let (mib, gpu) = (self.random.u64(1000..60_000), self.random.usize(..GPUS));
        self.exec(&format!("-m {mib}M --exclude {gpu}"), "distinct", mib);
    }

    fn nested(&mut self, outer: &str, inner: &str, mib: u64) {
        let job = self.job("nested", mib);
        let words = format!("gpu-exec -q {outer} thrice gpu-exec -q {inner} {job}");
        let said = self.disturbed(&words).unwrap_or_default();
        let is_excused = |line: &str| {
            is_about_a_lost_device(line) || ["status 0", "status 75", "status 125"].contains(&line)
        };
        assert!(said.lines().all(is_excused), "{words}: {said}");
    }

    fn batch(&mut self) {
        let (flags, mib) = if self.random.bool() { ("", WHOLE) } else { ("-m 30G", SHARE) };
        let lines: Vec<_> = (0..BATCH_LINES).map(|_| self.job("batched", mib)).collect();
        let file = format!("batch.{}", self.number);
        self.host.write(&format!("work/{file}"), lines.join("\n"));
        self.disturbed(&format!("gpu-exec -q {flags} --batch {file}"));
    }

    /// Runs a job that nothing but a lease protects.
    fn leased(&mut self, gpu_claim: &str, kind: &str) {
        let tag = format!("--tag worker{}", self.number);
        if let Some(devices) = self.disturbed(&format!("{gpu_claim} -q --for 1h {tag}")) {
            if self.disturbed(&format!("gpu-claim --renew --for +1m {tag}")).is_some() {
                self.host.count("leases renewed");
            }
            let job = self.job(kind, WHOLE);
            self.disturbed(&format!("env CUDA_VISIBLE_DEVICES={} {job}", devices.trim()));
        }
        while self.disturbed(&format!("gpu-claim --release {tag}")).is_none() {}
    }

    /// Runs a job in a lease that expires at about the moment when the job starts.
    fn short_lease(&mut self) {
        let claim = format!("gpu-claim -q --for 0.0{}s --format id", self.random.u8(1..4));
        if let Some(lease) = self.disturbed(&claim) {
            self.host.count("leases left to expire");
            let job = self.job("in-a-lease", WHOLE);
            self.disturbed(&format!("env GPU_CLAIM={} gpu-exec -q {job}", lease.trim()));
        }
    }

    fn last_release(&mut self) {
        let (flags, mib) = match self.random.u8(..4) {
            0 => return self.leased("old-gpu-claim", "last-release"),
            1 => ("-m 30G", SHARE),
            _ => ("", WHOLE),
        };
        let job = self.job("last-release", mib);
        self.disturbed(&format!("old-gpu-exec -q {flags} {job}"));
    }
}

/// A request inside a claim is refused at once if the claim's device is lost.
fn is_about_a_lost_device(message: &str) -> bool {
    ["is unusable", "are unusable", "hides every GPU"].iter().any(|why| message.contains(why))
}
