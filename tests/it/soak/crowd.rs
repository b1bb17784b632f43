//! The everyday load: requests of every kind, many of which are killed or stopped on the way.

use super::host::{FIRST_SOUND_GPU, GPUS, Host};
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
            0..12 => self.exec("", "whole", WHOLE),
            12..15 => self.chain(),
            15..17 => self.detached_inside_a_job(),
            17..19 => self.book(),
            19..22 => _ = self.disturbed("gpu-exec -q -m 5G job outgrown 5120 9 15000"),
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

    /// The part of the load that needs neither a second device nor a driver that names processes.
    pub fn work_on_any_one_gpu(&mut self) {
        match self.random.u8(..20) {
            0..4 => self.exec("", "whole", WHOLE),
            4..8 => self.exec("-m 30G", "shared", SHARE),
            8..10 => self.exec("-m 15G", "shared", SHARE / 2),
            10 => self.exec("-w 0", "whole", WHOLE),
            11 => self.exec("-t 1h", "limited", WHOLE),
            12 => self.exec("background", "background", WHOLE),
            13 => self.exec("--preemptible -w 0.2", "preemptible", WHOLE),
            14 => self.nested("", "-m 30G", SHARE),
            15 => self.chain(),
            16 => self.detached_inside_a_job(),
            17 => self.batch(),
            18 => self.leased("gpu-claim", "leased"),
            _ => self.short_lease(),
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
            1 if words.contains("--renew") && is_about_anothers_turn(&done.stderr) => {}
            75 if words.contains("--preemptible") => {}
            76 if words.contains("--preemptible") => self.host.count("jobs pre-empted"),
            // A lease that has borrowed its device may have too little time left for a job.
            125 if words.contains("in-a-lease") && done.stderr.contains("only lent") => {}
            77 if words.contains("outgrown") => {}
            3 if words.starts_with("gpu-wait") && done.stderr.contains("(doomed)") => {
                self.host.count("chains cut short");
                return Some(done.stdout);
            }
            75 | 125 if is_tied_to_a_device(words) && is_about_a_lost_device(&done.stderr) => {}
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

    /// Submits a job that outlives its command, and returns its ID.
    fn submit(&mut self, before: &str, words: &str) -> Option<String> {
        let words = format!("{before} gpu-exec -q --detach --log-dir logs.{} {words}", self.number);
        let done = self.host.words(self.user, &words).run();
        let is_excused = !before.is_empty() && is_about_a_lost_device(&done.stderr);
        (done.code() == 0 || !is_excused).then(|| done.ok())
    }

    /// A gpu-wait that is killed leaves the jobs alone, so it is simply run again.
    fn wait_for(&mut self, ids: &str) {
        while self.disturbed(&format!("gpu-wait {ids}")).is_none() {}
        std::fs::remove_dir_all(self.host.path(&format!("work/logs.{}", self.number))).unwrap();
    }

    /// Runs one job after another. If the first fails, the second is one that would show as an overlap.
    fn chain(&mut self) {
        let result = format!("result.{}", self.number);
        let (first, second) = if self.random.u8(..5) == 0 {
            ("-n 0 --tag doomed fail".into(), self.job("chained", WHOLE + 1))
        } else {
            let jobs = [self.job("chained", WHOLE), self.job("chained", SHARE)];
            let first = format!("then-make {result} {}", jobs[0]);
            (first, format!("-m 30G first-remove {result} {}", jobs[1]))
        };
        let first = self.submit("", &first).unwrap();
        let second = self.submit("", &format!("--after {first} {second}")).unwrap();
        self.wait_for(&format!("{first} {second}"));
        assert!(!self.host.path("work").join(result).exists(), "gpu-wait did not wait");
        self.host.count("chains waited for");
    }

    /// The outer job ends at once, and the inner one must keep the device and run to its end.
    fn detached_inside_a_job(&mut self) {
        if let Some(id) = self.submit("gpu-exec -q", &format!("job detached {WHOLE} 30 unseen")) {
            self.wait_for(&id);
        }
    }

    /// Books a device that no duel counts on, and runs a job in the booking or before it.
    fn book(&mut self) {
        let gpu = self.random.usize(..FIRST_SOUND_GPU);
        let soon = format!("+0.{:02}s", self.random.u32(5..30));
        let notice = self.random.choice([&soon, &soon, "+90m", "+3d"]).unwrap();
        // It outlasts a step of the clock.
        let words = format!("gpu-claim -d {gpu} --from {notice} --for 3h --format id");
        let booked = self.host.words(self.user, &words).run();
        if booked.code() != 0 {
            let has_cause =
                booked.stderr.contains("book") || is_about_a_lost_device(&booked.stderr);
            return assert!(has_cause, "{words}: {booked:?}");
        }
        let booking = booked.ok();
        if notice == soon {
            self.exec(&format!("--claim {booking}"), "in-a-booking", WHOLE);
        } else {
            self.exec(&format!("-w 0 -d {gpu}"), "before-a-booking", WHOLE);
        }
        while self.disturbed(&format!("gpu-claim --release {booking}")).is_none() {}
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

fn is_tied_to_a_device(words: &str) -> bool {
    ["GPU_CLAIM", "--claim", " -d "].iter().any(|way| words.contains(way))
}

/// A lease cannot be renewed into a booking, nor beyond the time for which it borrows its device.
fn is_about_anothers_turn(message: &str) -> bool {
    ["book", "only borrows"].iter().any(|why| message.contains(why))
}

/// A request is refused at once if the only device that it could have is lost.
fn is_about_a_lost_device(message: &str) -> bool {
    ["is unusable", "are unusable", "hides every GPU"].iter().any(|why| message.contains(why))
}
