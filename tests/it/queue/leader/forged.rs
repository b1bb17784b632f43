//! Rings and posts that no leader made. Anybody may write to a bell, and make a post.

use super::with_a_follower;
use crate::rig::*;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

struct Bell(File);

impl Bell {
    fn of(rig: &Rig, waiter: &Running) -> Self {
        let path = rig.path(&format!("state/queue/bell.{}", rig.ticket_of(waiter)));
        Self(File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap())
    }

    /// The pipe may be full, or its waiter gone.
    fn write(&self, bytes: &[u8]) {
        let _ = (&self.0).write(bytes);
    }

    fn ring(&self, ring: Value) {
        self.write(format!("{}\n", json!([jiff::Timestamp::now(), ring])).as_bytes());
    }

    #[track_caller]
    fn until_read(&self) {
        use std::os::fd::AsRawFd;
        eventually("the bell has been answered", || {
            let mut unread: libc::c_int = 0;
            #[allow(unsafe_code)]
            // SAFETY: FIONREAD writes one integer, and the descriptor is open.
            let status = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::FIONREAD, &mut unread) };
            status == 0 && unread == 0
        });
    }
}

/// Does `mischief` every `pause` for as long as `test` takes. The pauses are the experiment.
fn meanwhile(pause: Duration, mischief: impl Fn() + Sync, test: impl FnOnce()) {
    struct Ends<'a>(&'a AtomicBool);
    impl Drop for Ends<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                mischief();
                std::thread::sleep(pause);
            }
        });
        let _ends = Ends(&is_over);
        test();
    });
}

/// Rings both the leader and a follower without a break, while a job holds their GPU and while it
/// is handed to each in turn.
fn assert_survives_a_flood(mischief: impl Fn(&Bell) + Sync) {
    let (rig, running, mut leader, mut follower) = with_a_follower();
    let bells = [Bell::of(&rig, &leader), Bell::of(&rig, &follower)];
    for _ in 0..100 {
        bells.iter().for_each(&mischief);
        bells.iter().for_each(Bell::until_read);
    }
    assert_eq!(rig.ls("claims").len(), 1);
    let flood = || bells.iter().for_each(&mischief);
    meanwhile(Duration::from_millis(2), flood, || {
        running.finish().ok();
        let mut lines = [None, None];
        eventually("one of them starts", || {
            lines = [leader.line_so_far(), follower.line_so_far()];
            lines != [None, None]
        });
        let (first, second) =
            if lines[0].is_some() { (leader, follower) } else { (follower, leader) };
        assert_eq!(rig.column("claims", "devices").matches('0').count(), 1);
        first.finish().ok();
        assert_eq!(second.finish().ok(), "0");
    });
}

#[test]
fn a_flood_of_junk_stops_no_waiter() {
    assert_survives_a_flood(|bell| {
        bell.write(b"\xff\0junk\n[]\n[\"never\",\"Look\"]\n{\"Start\":");
        bell.write(&[b'['; 4000]);
    });
}

#[test]
fn a_flood_of_rings_to_look_stops_no_waiter() {
    assert_survives_a_flood(|bell| bell.ring(json!("Look")));
}

#[test]
fn a_flood_of_rings_to_start_on_a_claimed_device_causes_no_overlap_and_stops_no_waiter() {
    assert_survives_a_flood(|bell| bell.ring(json!({"Start": [uuid(0)]})));
}

#[test]
fn a_flood_of_rings_to_start_on_devices_that_do_not_exist_stops_no_waiter() {
    assert_survives_a_flood(|bell| {
        let invented = (0..60).map(|_| format!("GPU-{:032x}", fastrand::u128(..)));
        bell.ring(json!({"Start": invented.collect::<Vec<_>>()}));
    });
}

#[test]
fn a_flood_of_rings_that_say_devices_are_kept_stops_no_waiter() {
    assert_survives_a_flood(|bell| {
        bell.ring(json!({"Keep": jiff::Timestamp::MIN}));
        bell.ring(json!({"Keep": jiff::Timestamp::MAX}));
    });
}

#[test]
fn a_ring_starts_no_job_on_a_device_that_is_busy_held_or_not_asked_for() {
    let rig = Rig::new(4);
    let (running, _squatter) = (rig.holder("-d 0", "0"), rig.squatter("1", 1000));
    rig.write("etc/hold.2", "");
    let _leader = rig.waiter("-d 1");
    let mut follower = rig.ordinary(&format!("gpu-exec --among 0,1,2 {HOLD}")).start().waiting();
    let bell = Bell::of(&rig, &follower);
    for gpus in [&[0][..], &[1], &[2], &[3], &[], &[0, 1, 2, 3]] {
        bell.ring(json!({"Start": gpus.iter().copied().map(uuid).collect::<Vec<_>>()}));
        bell.until_read();
    }
    running.finish().ok();
    assert_eq!(follower.line(), "0");
}

#[test]
fn a_ring_opens_no_gate() {
    let rig = Rig::new(1);
    let _leader = rig.waiter("--gate false");
    let mut follower = rig.waiter("--gate 'echo >>asked; test -e ready'");
    let bell = Bell::of(&rig, &follower);
    let ring = || bell.ring(json!({"Start": [uuid(0)]}));
    meanwhile(Duration::from_millis(20), ring, || {
        eventually("the gate is asked again", || rig.read("work/asked").lines().count() > 2);
    });
    assert_eq!(rig.ls("claims").len(), 0);
    rig.ok("touch ready");
    assert_eq!(follower.line(), "0");
}

#[test]
fn a_post_that_is_kept_up_but_never_rings_holds_up_no_waiter() {
    let rig = Rig::with_witness(1);
    let running = rig.holder("", "0");
    let job = format!("gpu-exec witness {WHOLE} 0");
    let first = rig.tool(&job).start().waiting();
    eventually("the first leads", || rig.is_leader(&first));
    // It is named like the real post, but for a later arrival, to which the leader gives way.
    let real = rig.state_files("lookout.").remove(0);
    let mut fields: Vec<&str> = real.split('.').collect();
    fields[2] = "9000000000000000";
    // It gets that name only once it is open, or it might be swept away as dead.
    let draft = rig.path("post");
    nix::unistd::mkfifo(&draft, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let post = File::options().read(true).write(true).open(&draft).unwrap();
    std::fs::rename(draft, rig.path(&format!("state/{}", fields.join(".")))).unwrap();
    let stamp = || post.set_modified(SystemTime::now()).unwrap();
    meanwhile(Duration::from_millis(100), stamp, || {
        let others = [(); 2].map(|()| rig.tool(&job).start().waiting());
        running.finish().ok();
        others.into_iter().chain([first]).for_each(|job| drop(job.finish().ok()));
    });
    assert_eq!((rig.witnessed(), rig.read("work/overlaps").as_str()), (3, ""));
}

#[test]
fn a_waiter_whose_posts_name_is_taken_sleeps_and_is_still_served() {
    let rig = Rig::new(1);
    let job = rig.holder("", "0");
    let first = rig.waiter("");
    eventually("the first looks out", || rig.is_leader(&first));
    let mut second = rig.waiter("");
    let post =
        rig.state_files("lookout.")[0].replace(&rig.ticket_of(&first), &rig.ticket_of(&second));
    std::fs::create_dir(rig.path(&format!("state/{post}"))).unwrap();
    drop(first);
    eventually("it watches the host for itself, asleep", || {
        let line = format!("ls -l /proc/{0}/fd; cat /proc/{0}/stat", second.pid());
        let seen = rig.sh(&line).run().stdout;
        seen.contains("inotify") && seen.contains(") S ")
    });
    job.finish().ok();
    assert_eq!(second.line(), "0");
}
