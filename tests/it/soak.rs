//! Everything at once: whole, shared, nested and leased jobs of three users, under kills, stops,
//! lost devices and `gpu-reap --kill`. `SOAK_JOBS` sets the size, and `SOAK_SEED` the choices.

use crate::reap::node::{KILL, Node, assert_ended_by};
use crate::rig::*;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const GPUS: usize = 6;
const WORKERS: usize = 12;
/// Never claims, so that no claim can cover their processes.
const SQUATTER: u32 = CAROL + 1;
/// Several for each worker, and an expired lease for each user and device, however many jobs run.
const MOST_STATE_FILES: usize = 8 * WORKERS + 3 * GPUS;

/// A witness that shows in NVML. While a device is lost, jobs get UUIDs, which hold the index.
const JOB: &str = r#"#!/bin/bash
for device in ${CUDA_VISIBLE_DEVICES//,/ }; do
    [[ $device == GPU-* ]] && device=${device:5:1}
    indices+=$device,
done
CUDA_VISIBLE_DEVICES=$indices
. use-gpu "$1" witness "$1" 0.005
"#;

struct Soak {
    node: Node,
    over: AtomicBool,
    counts: Mutex<BTreeMap<&'static str, usize>>,
    slowest: Mutex<Duration>,
}

/// Ends the soak when any of its threads ends, as by a failed assertion.
struct Ends<'a>(&'a Soak);

impl Drop for Ends<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, Relaxed);
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

impl Soak {
    fn count(&self, what: &'static str) {
        *self.counts.lock().unwrap().entry(what).or_default() += 1;
    }

    fn repeat(&self, mut step: impl FnMut()) {
        let _ends = Ends(self);
        while !self.over.load(Relaxed) {
            step();
        }
    }

    /// Returns the output, unless we killed it. The rig's patience catches a stuck waiter.
    fn disturbed(&self, user: u32, words: &str, random: &mut Rng) -> Option<String> {
        let began = Instant::now();
        let done = disturb(self.node.tool(words).user(user).start(), random);
        let mut slowest = self.slowest.lock().unwrap();
        *slowest = began.elapsed().max(*slowest);
        drop(slowest);
        match done.code() {
            0 => return Some(done.stdout),
            137 => self.count("killed"),
            75 if words.contains("-w 0") => self.count("refused"),
            _ => panic!("{words}: {done:?}"),
        }
        None
    }

    fn work(&self, worker: usize, random: &mut Rng) {
        let user = [ALICE, BOB, CAROL][worker % 3];
        let (kind, flags, mib) = match random.u8(..20) {
            0..5 => ("whole", "", WHOLE),
            5..7 => ("whole", "-n 2", WHOLE),
            7 => ("whole", "-w 0", WHOLE),
            8..12 => ("shared", "-m 30G", 30 << 10),
            12..14 => ("shared", "-m 15G", 15 << 10),
            14 => return self.nested(user, "-n 2", "", WHOLE, random),
            15 => return self.nested(user, "", "-m 30G", 30 << 10, random),
            16..19 => return self.leased(user, worker, random),
            _ => {
                self.count("leases left to expire");
                return drop(self.disturbed(user, "gpu-claim -q --for 0.02", random));
            }
        };
        self.count(kind);
        self.disturbed(user, &format!("gpu-exec -q {flags} job {mib}"), random);
    }

    fn nested(&self, user: u32, outer: &str, inner: &str, mib: u64, random: &mut Rng) {
        self.count("nested");
        let words = format!("gpu-exec -q {outer} thrice gpu-exec -q {inner} job {mib}");
        let said = self.disturbed(user, &words, random).unwrap_or_default();
        // A request inside a claim is refused at once if the claim's device is lost.
        let excused = |line: &str| {
            ["is unusable", "are unusable", "hides every GPU"].iter().any(|why| line.contains(why))
                || ["status 0", "status 75", "status 125"].contains(&line)
        };
        assert!(said.lines().all(excused), "{words}: {said}");
    }

    fn leased(&self, user: u32, worker: usize, random: &mut Rng) {
        self.count("leased");
        let claim = format!("gpu-claim -q --for 1h --tag {worker}");
        if let Some(devices) = self.disturbed(user, &claim, random) {
            let job = format!("env CUDA_VISIBLE_DEVICES={} job {WHOLE}", devices.trim());
            self.disturbed(user, &job, random);
        }
        let release = format!("gpu-claim --release --tag {worker}");
        while self.disturbed(user, &release, random).is_none() {}
    }

    /// The pauses here are the experiment, not a wait.
    fn lose_a_device(&self, random: &mut Rng) {
        let gpu = random.usize(..GPUS);
        self.count("devices lost");
        for (fault, longest) in [(Some(Fault::Lost), 300), (None, 2000)] {
            self.node.scene(|scene| scene.gpus[gpu].fault = fault);
            std::thread::sleep(Duration::from_millis(random.u64(..longest)));
        }
    }

    /// Returns the PID of a process that had no claim, once the reaper has ended it.
    fn squat(&self, random: &mut Rng) -> u32 {
        let words = format!("env CUDA_VISIBLE_DEVICES={} use-gpu 100 cat", random.usize(..GPUS));
        let mut squatter = self.node.tool(&words).user(SQUATTER).start();
        assert_ended_by(&mut squatter, Signal::SIGTERM);
        self.count("squatters ended");
        std::thread::sleep(Duration::from_millis(random.u64(..2000)));
        squatter.pid()
    }

    /// The fake opens each of these files at every probe.
    fn forget_ended_jobs(&self) {
        for entry in self.node.path("jobs").read_dir().unwrap().flatten() {
            let name = entry.file_name().into_string().unwrap();
            if !is_running(name.split('.').nth(1).unwrap().parse().unwrap()) {
                std::fs::remove_file(entry.path()).unwrap();
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn mixed_jobs_never_overlap_hang_litter_or_die_wrongly_under_every_kind_of_trouble() {
    let (jobs, seed) = (setting("SOAK_JOBS", 300), setting("SOAK_SEED", 1));
    let (began, limit) = (Instant::now(), Duration::from_secs(120 + jobs / 10));
    let node = Node::new(GPUS);
    std::fs::remove_file(node.path("calls")).unwrap();
    node.add_witness();
    node.write("job", JOB);
    node.install(&node.path("job"), "bin/job");
    node.script("thrice", r#"for _ in 1 2 3; do { "$@" 2>&1; echo "status $?"; } & done; wait"#);
    let reaper = node.watcher(&format!("{KILL} --all --query-interval 0.1"));
    let soak =
        &Soak { node, over: false.into(), counts: Mutex::default(), slowest: Mutex::default() };
    let (node, mut seeds) = (&soak.node, Rng::with_seed(seed));
    let (mut squatters, mut logged, mut most_files) = (Vec::new(), Vec::new(), 0);

    std::thread::scope(|scope| {
        for worker in 0..WORKERS {
            let mut random = seeds.fork();
            scope.spawn(move || soak.repeat(|| soak.work(worker, &mut random)));
        }
        let (mut losses, mut squats, squatters) = (seeds.fork(), seeds.fork(), &mut squatters);
        scope.spawn(move || soak.repeat(|| soak.lose_a_device(&mut losses)));
        scope.spawn(move || soak.repeat(|| squatters.push(soak.squat(&mut squats))));
        let _ends = Ends(soak);
        while !soak.over.load(Relaxed) && (node.witnessed() as u64) < jobs {
            assert_eq!(node.read("work/overlaps"), "", "after {} jobs", node.witnessed());
            assert!(began.elapsed() < limit, "only {} jobs ran in {limit:?}", node.witnessed());
            most_files = most_files.max(node.state_files("").len());
            assert!(most_files <= MOST_STATE_FILES, "{:?}", node.state_files(""));
            logged.extend(node.logged());
            soak.forget_ended_jobs();
            std::thread::sleep(Duration::from_millis(100));
        }
    });

    assert_eq!(node.read("work/overlaps"), "");
    assert!(is_running(reaper.pid()), "{:?}", reaper.finish());
    eventually("every kill is logged", || {
        logged.extend(node.logged());
        logged.len() >= squatters.len()
    });
    reaper.signal(Signal::SIGKILL);
    let covered = reaper.finish().stdout.matches(",covered").count();
    logged.extend(node.logged());
    let of_squatter =
        |line: &str| squatters.iter().any(|pid| line.contains(&format!("(pid {pid})")));
    logged.retain(|line| !of_squatter(line));
    assert_eq!(logged, [""; 0], "wrong kills");
    assert!(covered > 0 && !squatters.is_empty(), "the reaper saw no job, or ended no squatter");

    eventually("every claim has ended", || node.ls("claims").is_empty());
    assert_eq!(node.ls("queue").len(), 0);
    assert_eq!(node.ok("gpu-exec -w 0 -n all printenv GPU_COUNT"), GPUS.to_string());
    let left = node.state_files("");
    assert!(node.state_files("claim.").len() <= 3 * GPUS, "{left:?}");
    println!(
        "seed {seed}: {} jobs ran in {:.0?}; {:?}; the reaper saw {covered} covered uses; \
         slowest request {:.1?}; state files: at most {most_files}, {} at the end",
        node.witnessed(),
        began.elapsed(),
        soak.counts.lock().unwrap(),
        soak.slowest.lock().unwrap(),
        left.len(),
    );
}
