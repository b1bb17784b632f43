//! Races that chance would seldom bring about, staged on one device in the midst of the crowd.
//!
//! In each, an owner has a claim and a rival wants the device. Their jobs do not show in NVML, so
//! only the claims keep them apart. On a busy machine a duel can miss its moment, as when a lease
//! expires too soon. It is then not counted, and is fought again at a slower pace.

use super::host::{FIRST_SOUND_GPU, GPUS, Host, pause};
use crate::rig::*;
use fastrand::Rng;
use std::time::{Duration, Instant, SystemTime};

const OWNER: u32 = CAROL + 2;
const RIVAL: u32 = CAROL + 3;
/// In seconds. This is longer than any lease or time limit of the crowd.
const LONG_STEP: i64 = 2 * 3600;
const FASTEST_PACE: u64 = 250;
const SLOWEST_PACE: u64 = 2000;

pub struct Duels<'a> {
    host: &'a Host,
    /// A second driver for the same GPUs, which can stall one command and leave the rest alone.
    own_driver: Rig,
    gpu: usize,
    fought: usize,
    /// In milliseconds: how long a short lease lasts, and how long a moment is.
    pace: u64,
    random: Rng,
}

/// Gives something that may never happen a moment in which to happen.
fn within(millis: u64, mut happened: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !happened() {
        if began.elapsed() > Duration::from_millis(millis) {
            return false;
        }
        pause(5);
    }
    true
}

/// Waits until a request's job has started, or the request has given up.
fn starts(request: &mut Running) -> bool {
    let mut has_started = false;
    eventually("it starts or gives up", || {
        has_started = request.line_so_far().is_some();
        has_started || !is_running(request.pid())
    });
    has_started
}

#[track_caller]
fn assert_ran_or_gave_up(request: Running) {
    let end = request.finish();
    assert!([0, 75].contains(&end.code()), "{end:?}");
}

impl<'a> Duels<'a> {
    pub fn new(host: &'a Host, random: Rng) -> Self {
        for folder in ["work/shut", "work/open"] {
            std::fs::create_dir(host.path(folder)).unwrap();
        }
        host.write("work/open/ready", "");
        host.script("gate", r#"echo >>"$RIG/work/asked"; test -e ready"#);
        Self { host, own_driver: Rig::new(GPUS), gpu: 0, fought: 0, pace: FASTEST_PACE, random }
    }

    /// Each duel returns whether it caught its moment.
    pub fn fight_the_next(&mut self) {
        let all = [
            Self::parent_expires_in_a_probe,
            Self::renewal_is_paused_past_the_expiry,
            Self::clock_steps_back,
            Self::clock_steps_forward,
            Self::leader_is_killed,
            Self::gate_is_shut,
            Self::job_is_preempted,
            Self::job_and_waiter_are_cancelled,
            Self::booking_begins,
            Self::share_is_outgrown,
        ];
        self.gpu = self.random.usize(FIRST_SOUND_GPU..GPUS);
        let has_happened = all[self.fought % all.len()](self);
        if has_happened || self.pace >= SLOWEST_PACE {
            self.fought += 1;
            self.pace = FASTEST_PACE;
        } else {
            self.pace *= 2;
        }
        pause(self.random.u64(..400));
    }

    /// A request for the device, whose job prints a line and ends with its stdin.
    fn request(&self, user: u32, flags: &str) -> std::process::Command {
        let job = format!("job duelling {WHOLE} hold unseen");
        self.host.words(user, &format!("gpu-exec -d {} {flags} {job}", self.gpu))
    }

    fn claim(&self, flags: &str) -> Finished {
        self.host.words(OWNER, &format!("gpu-claim {flags}")).run()
    }

    fn lease(&self, millis: u64) -> String {
        let length = Duration::from_millis(millis).as_secs_f64();
        self.claim(&format!("-q -d {} --for {length}s --format id", self.gpu)).ok()
    }

    /// Goes by the lease's file, and so holds only while the clock is not stepped.
    fn is_live(&self, lease: &str) -> bool {
        let file = std::fs::metadata(self.host.path(&format!("state/claim.{lease}")));
        file.is_ok_and(|file| file.modified().unwrap() > SystemTime::now())
    }

    /// Sets the clock this far from the true time, and sees that the host's processes agree.
    fn step_clock(&self, seconds: i64) {
        self.host.step_clock(seconds);
        let before = jiff::Timestamp::now().as_second();
        let shown: i64 = self.host.ok("date +%s").parse().unwrap();
        assert!((before..=jiff::Timestamp::now().as_second()).contains(&(shown - seconds)));
    }

    /// The owner's job finds its lease live, and by the time that the driver answers, the lease
    /// has expired and the rival has the device.
    fn parent_expires_in_a_probe(&self) -> bool {
        self.own_driver.scene(|scene| scene.init_hangs = true);
        self.own_driver.record_calls();
        let lease = self.lease(self.pace);
        let mut nested = self.request(OWNER, "-w 0");
        let nested =
            nested.env("GPU_CLAIM", &lease).env("FAKE_NVML", self.own_driver.path("")).start();
        let is_stalled = within(self.pace, || !self.own_driver.calls("nvmlInit").is_empty());
        let was_in_time = is_stalled && self.is_live(&lease);
        let (rival, has_lost_it) = self.rival_after(&lease);
        self.own_driver.scene(|scene| scene.init_hangs = false);
        assert_ran_or_gave_up(nested);
        assert_ran_or_gave_up(rival);
        if was_in_time && has_lost_it {
            self.host.count("parents expired in a probe");
        }
        was_in_time && has_lost_it
    }

    /// Gives the rival its chance once the lease has expired, and tells whether its job runs.
    fn rival_after(&self, lease: &str) -> (Running, bool) {
        eventually("the lease expires", || !self.is_live(lease));
        let mut rival = self.request(RIVAL, "-q -w 0.5").start();
        let has_started = starts(&mut rival);
        (rival, has_started)
    }

    /// A renewal finds its lease live, stops until the rival has had its chance, stamps the lease
    /// and is killed. The owner then runs a job in the lease.
    fn renewal_is_paused_past_the_expiry(&self) -> bool {
        let lease = self.lease(self.pace);
        let mut renewal = self.host.words(OWNER, &format!("gpu-claim --renew {lease} --for 1h"));
        let mut renewal = renewal.env("DIE_AT_STAMP", "1").start();
        eventually("it is about to stamp, or was too late", || {
            is_stopped(renewal.pid()) || !is_running(renewal.pid())
        });
        let was_in_time = is_stopped(renewal.pid());
        let (rival, _) = self.rival_after(&lease);
        renewal.signal(Signal::SIGCONT);
        assert_eq!(renewal.exit().code(), (!was_in_time).then_some(1));
        if was_in_time {
            self.request(OWNER, "-q").env("GPU_CLAIM", &lease).run().ok();
            self.claim(&format!("--release {lease}")).ok();
            self.host.count("renewals paused past the expiry");
        }
        assert_ran_or_gave_up(rival);
        was_in_time
    }

    /// The clock goes back to a time at which the owner's lease was live, while the rival runs.
    fn clock_steps_back(&self) -> bool {
        let lease = self.lease(20);
        let rival = self.request(RIVAL, "-q").start().ready();
        self.step_clock(-30);
        let nested = self.request(OWNER, "-w 0").env("GPU_CLAIM", &lease).run();
        self.host.step_clock(30);
        self.host.assert_no_overlap();
        assert_eq!(nested.code(), 75, "{nested:?}");
        rival.finish().ok();
        self.host.count("steps back");
        true
    }

    /// The clock passes the end of a lease under which a job runs.
    fn clock_steps_forward(&self) -> bool {
        let lease = self.lease(3_600_000);
        let mut job = self.host.words(OWNER, &format!("job duelling {WHOLE} hold unseen"));
        let job = job.env("CUDA_VISIBLE_DEVICES", self.gpu.to_string()).start().ready();
        self.step_clock(LONG_STEP);
        let rival = self.request(RIVAL, "-w 0.1").run();
        self.host.step_clock(-LONG_STEP);
        self.host.assert_no_overlap();
        assert_eq!(rival.code(), 75, "{rival:?}");
        job.finish().ok();
        self.claim(&format!("--release {lease}")).ok();
        self.host.count("steps forward");
        true
    }

    /// The rival waits for longer than the crowd does, and so comes to be its leader.
    fn leader_is_killed(&self) -> bool {
        let job = self.request(OWNER, "-q").start().ready();
        let rival = self.request(RIVAL, "").start().waiting();
        let follower = self.request(OWNER, "-q").start();
        let was_the_leader = within(2 * self.pace, || self.host.is_leader(&rival));
        if was_the_leader {
            self.host.count("leaders killed");
        }
        drop(rival);
        job.finish().ok();
        follower.finish().ok();
        was_the_leader
    }

    /// Two requests differ only in their folder, and the first one's gate is shut.
    fn gate_is_shut(&self) -> bool {
        let gated = |folder| {
            self.request(OWNER, "-q --gate gate").current_dir(self.host.path(folder)).start()
        };
        let mut first = gated("work/shut");
        eventually("its gate is asked", || self.host.path("work/asked").exists());
        gated("work/open").finish().ok();
        assert_eq!(first.line_so_far(), None, "it passed a shut gate");
        self.host.write("work/shut/ready", "");
        first.finish().ok();
        for file in ["work/shut/ready", "work/asked"] {
            std::fs::remove_file(self.host.path(file)).unwrap();
        }
        self.host.count("shut gates passed");
        true
    }

    /// The owner's job would run for ever. It goes last, so the crowd may keep it from starting.
    fn job_is_preempted(&self) -> bool {
        let mut job = self.request(OWNER, "-q --preemptible -w 1").start();
        let has_started = starts(&mut job);
        self.request(RIVAL, "-q").run().ok();
        let end = job.finish();
        assert!(end.code() == 76 || (end.code() == 75 && !has_started), "{end:?}");
        if end.code() == 76 {
            self.host.count("jobs pre-empted");
        }
        end.code() == 76
    }

    /// The rival has the same tag, which is its own, and must be served.
    fn job_and_waiter_are_cancelled(&self) -> bool {
        let job = self.request(OWNER, "-q --tag doomed").start().ready();
        let waiter = self.request(OWNER, "--tag doomed").start().waiting();
        let rival = self.request(RIVAL, "--tag doomed").start().waiting();
        self.claim("--cancel doomed").ok();
        for (mut doomed, what) in [(job, "jobs cancelled"), (waiter, "waiters cancelled")] {
            assert_eq!(doomed.exit().code(), Some(143), "{:?}", doomed.finish());
            self.host.count(what);
        }
        rival.finish().ok();
        true
    }

    /// The owner's job takes most of the device on a small share, until its wrapper ends it.
    fn share_is_outgrown(&self) -> bool {
        let words =
            format!("gpu-exec -d {} -m 5G --enforce job outgrown 5120 hold 70000", self.gpu);
        let mut job = self.host.words(OWNER, &words).start().ready();
        let rival = format!("gpu-exec -d {} -m 30G -w 0 sh -c exit", self.gpu);
        let rival = self.host.words(RIVAL, &rival).run();
        let mut listed = self.host.path("jobs").read_dir().unwrap().flatten();
        let pid = listed.find_map(|it| {
            it.file_name().to_str()?.strip_suffix(".70000")?.split_once('.')?.1.parse().ok()
        });
        assert!(rival.code() == 75 || !pid.is_some_and(is_running), "{rival:?}");
        assert_eq!(job.exit().code(), Some(77), "{:?}", job.finish());
        self.host.count("shares ended");
        true
    }

    /// The owner books the device from under the crowd, and has it to itself once its job has run.
    fn booking_begins(&self) -> bool {
        let booking = self.claim(&format!("-d {} --from +1s --for 1h --format id", self.gpu)).ok();
        pause(1000);
        let job = format!("job in-a-booking {WHOLE} 5 unseen");
        self.host.words(OWNER, &format!("gpu-exec -q --claim {booking} {job}")).run().ok();
        let rival = self.request(RIVAL, "-w 0").run();
        assert_eq!(rival.code(), 75, "{rival:?}");
        self.host.count("single tries refused");
        self.claim(&format!("--release {booking}")).ok();
        true
    }
}
