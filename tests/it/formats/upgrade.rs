//! The last release's tools and today's on one host, as in the days after an upgrade.
//! `tests/last-release.sh` builds the former, and `LAST_RELEASE` can name another folder of them.

use crate::rig::*;
use fastrand::Rng;

/// What the names of a release's tools start with.
const OLD: &str = "old-";
const NEW: &str = "";
const BOTH_WAYS: [(&str, &str); 2] = [(OLD, NEW), (NEW, OLD)];

/// A host with the witness, on which the last release's tools are `old-gpu-exec` and so on.
fn mixed_host(gpus: usize) -> Rig {
    let rig = Rig::with_witness(gpus);
    rig.add_last_release();
    rig
}

fn job(rig: &Rig, release: &str, user: u32, flags: &str) -> Running {
    rig.tool(&format!("{release}gpu-exec {flags} -- {HOLD}")).user(user).start()
}

/// One request of a random kind and release, which may be stopped for a while or killed.
fn work(rig: &Rig, user: u32, tag: usize, random: &mut Rng) {
    let [release, other] = [(); 2].map(|()| random.choice([OLD, NEW]).unwrap());
    let (exec, whole) = (format!("{release}gpu-exec -q"), format!("witness {WHOLE} 0.01"));
    let share = format!("-m 30G witness {} 0.01", 30 << 10);
    let words = match random.u8(..12) {
        0..3 => format!("{exec} {whole}"),
        3 => format!("{exec} -n 3 {whole}"),
        4 => format!("{exec} -w 0 {whole}"),
        5..7 => format!("{exec} {share}"),
        7 => format!("{exec} --gate 'sleep 0.01' {whole}"),
        8 => format!("{exec} -n 2 thrice {other}gpu-exec -q {whole}"),
        9 => format!("{exec} thrice {other}gpu-exec -q {share}"),
        10 => format!("{release}gpu-claim -q --for 0.02s"),
        _ => {
            let run = |words: String| rig.tool(&words).user(user).run().ok();
            let devices = run(format!("{release}gpu-claim -q --for 1h --tag {tag}"));
            run(format!("env CUDA_VISIBLE_DEVICES={devices} {whole}"));
            run(format!("{other}gpu-claim --release --tag {tag}"));
            return;
        }
    };
    let done = disturb(rig.tool(&words).user(user).start(), random);
    let was_refused = done.code() == 75 && words.contains("-w 0");
    assert!([0, 137].contains(&done.code()) || was_refused, "{words}: {done:?}");
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn jobs_of_both_releases_never_overlap_or_hang_however_they_are_killed_and_stopped() {
    let rig = mixed_host(4);
    rig.script("thrice", r#""$@" & a=$!; "$@" & b=$!; "$@" && wait $a && wait $b"#);
    std::thread::scope(|scope| {
        for (worker, user) in [ALICE, BOB, CAROL].repeat(4).into_iter().enumerate() {
            let (rig, mut random) = (&rig, Rng::with_seed(worker as u64));
            scope.spawn(move || {
                while rig.witnessed() < 500 {
                    work(rig, user, worker, &mut random);
                }
            });
        }
    });
    assert_eq!(rig.read("work/overlaps"), "");
    eventually("every claim has ended", || rig.ls("claims").is_empty());
    for release in [OLD, NEW] {
        assert_eq!(rig.ok(&format!("{release}gpu-ls queue --csv --no-header")), "");
        assert_eq!(rig.ok(&format!("{release}gpu-exec -w 0 -n 4 printenv GPU_COUNT")), "4");
    }
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn waiters_of_both_releases_are_listed_by_both_and_served_in_order_of_arrival() {
    for (one, other) in BOTH_WAYS {
        let rig = mixed_host(1);
        let mut running = job(&rig, one, ALICE, "").ready();
        let waiters = [(other, BOB), (one, CAROL), (other, CAROL + 1), (one, CAROL + 2)]
            .map(|(release, user)| job(&rig, release, user, "").waiting());
        let pids = waiters.each_ref().map(|waiter| waiter.pid().to_string()).join("\n");
        for release in [OLD, NEW] {
            assert_eq!(rig.ok(&format!("{release}gpu-ls queue --csv --no-header -o pid")), pids);
        }
        for next in waiters {
            running.finish().ok();
            running = next.ready();
        }
    }
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn one_users_like_requests_of_both_releases_are_all_served() {
    let rig = mixed_host(1);
    let running = job(&rig, OLD, ALICE, "").ready();
    let waiter = |release| {
        let words = format!("{release}gpu-exec witness {WHOLE} 0.01");
        rig.tool(&words).user(ALICE).start().waiting()
    };
    let mut waiters = [OLD, NEW, OLD, OLD, NEW, NEW, OLD, NEW].map(waiter);
    running.finish().ok();
    assert!(waiters.iter_mut().all(|waiter| waiter.exit().success()));
    assert_eq!((rig.witnessed(), rig.read("work/overlaps").as_str()), (8, ""));
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn a_stopped_waiter_of_either_release_blocks_none_of_the_other() {
    for (one, other) in BOTH_WAYS {
        for flags in ["", "-n 2"] {
            let rig = mixed_host(2);
            let running = job(&rig, other, CAROL, "-n 2").ready();
            let stopped = job(&rig, one, ALICE, flags).waiting();
            let next = job(&rig, other, BOB, "-n 2").waiting();
            stopped.signal(Signal::SIGSTOP);
            running.finish().ok();
            let next = next.ready();
            stopped.signal(Signal::SIGCONT);
            next.finish().ok();
            stopped.finish().ok();
        }
    }
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn a_waiter_of_either_release_that_cannot_start_blocks_none_of_the_other() {
    for (one, other) in BOTH_WAYS {
        let (rig, view) = (mixed_host(1), Rig::new(1));
        view.scene(|scene| scene.gpus[0].hidden_mib = 30_000);
        let running = job(&rig, other, CAROL, "").ready();
        let _gated = job(&rig, one, ALICE, "--gate false").waiting();
        let mut deluded = rig.tool(&format!("{one}gpu-exec true"));
        let _deluded = deluded.env("FAKE_NVML", view.path("")).user(ALICE).start().waiting();
        let next = job(&rig, other, BOB, "").waiting();
        running.finish().ok();
        assert_eq!(next.finish().ok(), "0");
    }
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn a_stream_of_either_release_does_not_starve_a_large_request_of_the_other() {
    for (one, other) in BOTH_WAYS {
        let rig = mixed_host(4);
        rig.beside_streams(&[BOB, CAROL].repeat(4), &format!("{one}gpu-exec"), || {
            rig.tool(&format!("{other}gpu-exec -n 4 witness {WHOLE} 0")).user(ALICE).run().ok();
        });
    }
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn devices_are_kept_for_a_large_request_of_either_release_against_the_other() {
    for (one, other) in BOTH_WAYS {
        let rig = mixed_host(2);
        let older = job(&rig, other, BOB, "").ready();
        let mut large = job(&rig, one, ALICE, "-n 2").waiting();
        let passer = job(&rig, other, BOB, "").ready();
        older.finish().ok();
        let single_try = format!("{other}gpu-exec -w 0 true");
        rig.tool(&single_try).user(CAROL).run().fails(75, "ahead in the queue");
        passer.finish().ok();
        assert_eq!(large.line(), "0,1");
    }
}

#[test]
#[ignore = "needs root and tests/last-release.sh"]
fn jobs_and_waiters_of_the_last_release_can_be_cancelled() {
    let rig = mixed_host(1);
    let running = job(&rig, OLD, ALICE, "--tag old").ready();
    let waiting = [(); 2].map(|()| job(&rig, OLD, ALICE, "--tag old").waiting());
    rig.tool("gpu-claim --cancel old").user(ALICE).run().ok();
    for mut job in waiting.into_iter().chain([running]) {
        job.exit();
        assert_eq!(job.finish().code(), 143);
    }
}
