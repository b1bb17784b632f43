//! The shipped hooks and gpu-reap, inside real Slurm and Grid Engine.

mod cluster;
mod resources;

use crate::hardware::amd::tree;
use crate::rig::*;
use cluster::{Cluster, LONG_NAME, Scheduler, Worker};
use std::collections::BTreeSet;

macro_rules! under {
    ($module:ident, $scheduler:ident: $($test:ident),* $(,)?) => {
        mod $module {$(
            #[test]
            #[ignore = "needs root"]
            fn $test() {
                super::Scheduler::$scheduler.run(super::$test);
            }
        )*}
    };
}

macro_rules! tests {
    (both: [$($both:ident),*], slurm: [$($slurm:ident),*], sge: [$($sge:ident),*]) => {
        under!(slurm, Slurm: $($both,)* $($slurm,)*);
        under!(sge, Sge: $($both,)* $($sge,)*);
    };
}

tests! {
    both: [
        only_processes_without_a_grant_are_ended,
        a_node_that_runs_no_job_is_judged,
        a_job_loses_only_its_newest_excess,
        nothing_is_killed_while_the_controller_is_hung_or_down,
        more_tasks_than_gpus_get_distinct_devices_and_leave_no_claim,
        claims_end_with_their_jobs_when_no_epilog_releases_them,
        gpu_exec_divides_a_jobs_claim_inside_it_and_keeps_off_outside,
        a_submitters_variables_never_reach_a_root_hook,
        no_failure_of_ours_takes_the_node_out_of_service
    ],
    slurm: [
        an_allocation_is_claimed_between_its_steps_and_can_be_released_twice,
        slurm_devices_translates_slurms_numbers
    ],
    sge: [
        requests_per_slot_per_job_and_by_default_are_counted,
        a_hook_that_runs_twice_leaves_no_claim,
        an_odd_request_affects_no_other_job,
        a_job_on_amd_gpus_gets_rocms_variables_whatever_its_submitter_had_set
    ]
}

const KILL: &str = "--kill --grace 0 -o pid,action,reason --no-header --csv";

fn pids(report: &Finished, action: &str) -> BTreeSet<u32> {
    let rows = report.stdout.lines().filter_map(|row| row.split_once(','));
    rows.filter(|(_, rest)| rest.starts_with(action)).map(|(pid, _)| pid.parse().unwrap()).collect()
}

fn devices<'a>(workers: impl IntoIterator<Item = &'a Worker>) -> String {
    let mut all: Vec<&str> = workers.into_iter().flat_map(|one| one.devices.split(',')).collect();
    all.sort_unstable();
    all.join(",")
}

fn only_processes_without_a_grant_are_ended(cluster: &Cluster) {
    let script = "work a & env -i PATH=$PATH CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES work b &
        (setsid work daemon &); wait";
    let job = cluster.submit(LONG_NAME, 2, "", script);
    cluster.submit("alice", 1, "", "work c");
    let granted = ["a", "b", "daemon", "c"].map(|name| cluster.worker(name));
    let on_alices = format!("CUDA_VISIBLE_DEVICES={}", granted[3].devices);
    assert_eq!(cluster.reap("").code(), 0);

    cluster.submit("alice", 0, "", &format!("{on_alices} work none"));
    let asked_for_none = cluster.worker("none");
    let mut outsiders = [
        cluster.outsider("alice", &on_alices),
        cluster.outsider("bob", &format!("CUDA_VISIBLE_DEVICES=3 SLURM_JOB_ID={job} JOB_ID={job}")),
    ];
    let report = cluster.reap(&format!("{KILL} --all"));
    assert_eq!(report.code(), 1, "{report:?}");
    let ended = [asked_for_none.pid, outsiders[0].pid(), outsiders[1].pid()];
    assert_eq!(pids(&report, "terminated"), ended.into(), "{report:?}");
    assert_eq!(pids(&report, "covered"), granted.iter().map(|worker| worker.pid).collect());
    assert!(outsiders.iter_mut().all(|outsider| !outsider.exit().success()));
    eventually("the job without GPUs ends", || !is_running(asked_for_none.pid));
    assert!(granted.iter().all(|worker| is_running(worker.pid)));
}

fn a_node_that_runs_no_job_is_judged(cluster: &Cluster) {
    assert_eq!(cluster.reap("").code(), 0);
    let outsider = cluster.outsider("bob", "CUDA_VISIBLE_DEVICES=0");
    let report = cluster.reap(KILL);
    assert_eq!(pids(&report, "terminated"), [outsider.pid()].into(), "{report:?}");
}

fn a_job_loses_only_its_newest_excess(cluster: &Cluster) {
    let script = "work own & until [ -s own.up ]; do sleep 0.05; done
        CUDA_VISIBLE_DEVICES=$((3 - CUDA_VISIBLE_DEVICES)) work excess; wait";
    cluster.submit("alice", 1, "", script);
    let (own, excess) = (cluster.worker("own"), cluster.worker("excess"));
    let report = cluster.reap(KILL);
    assert_eq!(pids(&report, "terminated"), [excess.pid].into(), "{report:?}");
    assert!(report.stdout.contains("allows 1 of the 2 GPUs") && is_running(own.pid));
}

fn nothing_is_killed_while_the_controller_is_hung_or_down(cluster: &Cluster) {
    cluster.submit("alice", 1, "", "work a");
    let (job, outsider) = (cluster.worker("a"), cluster.outsider("bob", "CUDA_VISIBLE_DEVICES=3"));
    assert_eq!(cluster.reap("").code(), 1);
    // The long limit lets the scheduler's own commands give up, as Slurm's do with status 0.
    for (fault, limit) in [(Signal::SIGSTOP, "1s"), (Signal::SIGKILL, "60s")] {
        signal(cluster.controller(), fault);
        cluster.config(&format!("scheduler_timeout = '{limit}'"));
        let report = cluster.reap(KILL);
        assert_eq!(report.code(), 2, "{report:?}");
        assert!(report.stderr.contains("could not judge"), "{report:?}");
        assert_eq!(pids(&report, "unjudged"), [job.pid, outsider.pid()].into());
        assert!(is_running(job.pid) && is_running(outsider.pid()));
        assert_eq!(cluster.rig.column("claims", "user"), "alice");
    }
}

fn more_tasks_than_gpus_get_distinct_devices_and_leave_no_claim(cluster: &Cluster) {
    let array = cluster.scheduler.pick("--array 1-6", "-t 1-6");
    let job = cluster.submit("alice", 1, array, "work t$SLURM_ARRAY_TASK_ID$SGE_TASK_ID");
    let mut running = Vec::from(["t1", "t2", "t3", "t4"].map(|name| cluster.worker(name)));
    assert_eq!(devices(&running), "0,1,2,3");
    for next in ["t5", "t6"] {
        running.remove(0).end();
        running.push(cluster.worker(next));
        assert_eq!(devices(&running), "0,1,2,3");
    }
    let claimed: BTreeSet<String> = running.iter().map(|worker| worker.claim.clone()).collect();
    assert_eq!(claimed, cluster.rig.column("claims", "id").split(' ').map(String::from).collect());
    assert_eq!(cluster.reap("").code(), 0);
    cluster.cancel(&job);
    cluster.ends_clean();
    assert_eq!(cluster.rig.column("history", "user"), ["alice"; 6].join(" "));
    assert_eq!(cluster.rig.read("work/logged"), "");
}

fn claims_end_with_their_jobs_when_no_epilog_releases_them(cluster: &Cluster) {
    cluster.rig.write("work/no-epilog", "");
    let cancelled = cluster.submit("alice", 2, "", "work a");
    cluster.submit("bob", 2, "", "work b");
    let first = ["a", "b"].map(|name| cluster.worker(name));
    assert_eq!(devices(&first), "0,1,2,3");
    cluster.submit(LONG_NAME, 4, "", "work c");
    cluster.cancel(&cancelled);
    first[1].end();
    let last = cluster.worker("c");
    assert_eq!(cluster.rig.column("claims", "user"), LONG_NAME);
    assert_eq!(cluster.rig.column("claims", "devices"), "0,1,2,3");
    last.end();
    cluster.ends_clean();
}

fn gpu_exec_divides_a_jobs_claim_inside_it_and_keeps_off_outside(cluster: &Cluster) {
    let script = "CUDA_VISIBLE_DEVICES= work idle
        gpu-exec -- work a & gpu-exec -- work b &
        until [ -s a.up ] && [ -s b.up ]; do sleep 0.05; done
        gpu-exec -- work c; wait";
    cluster.submit("alice", 2, "", script);
    let idle = cluster.worker("idle");
    let own = cluster.rig.column("claims", "devices");
    let mut outside = cluster.rig.job("-n 2");
    assert!(outside.line().split(',').all(|device| !own.contains(device)));
    assert_eq!(cluster.rig.tool("gpu-exec -w 0 -- true").run().code(), 75);
    outside.finish().ok();

    idle.end();
    let [a, b] = ["a", "b"].map(|name| cluster.worker(name));
    assert_eq!(devices([&a, &b]), own);
    eventually("the third waits", || cluster.rig.ls("queue").len() == 1);
    a.end();
    let c = cluster.worker("c");
    assert_eq!(c.devices, a.devices);
    assert_eq!(cluster.reap("").code(), 0);
    b.end();
    c.end();
    cluster.ends_clean();
}

fn a_submitters_variables_never_reach_a_root_hook(cluster: &Cluster) {
    let (rig, planted) = (&cluster.rig, cluster.rig.path("work/planted"));
    let planted = planted.display();
    rig.ok(&format!(
        "mkdir -m 777 planted && for name in gpu-claim env timeout logger printf; do
            printf '#!/bin/sh\\n: >{planted}/ran\\n' | install /dev/stdin planted/$name; done"
    ));
    let variables = format!(
        "PATH={planted},GPU_STATE_DIR={planted},GPU_CONFIG={planted}/none,GPU_CLAIM=planted,\
         GPU_DECLARE=planted,CUDA_VISIBLE_DEVICES=planted,CUDA_DEVICE_ORDER=planted"
    );
    let flags = format!("{}{variables}", cluster.scheduler.pick("--export=", "-v "));
    cluster.submit("alice", 1, &flags, "work a");
    let job = cluster.worker("a");
    assert_eq!(job.devices, rig.column("claims", "devices"));
    assert_eq!(job.claim, rig.column("claims", "id"));
    job.end();
    cluster.ends_clean();
    let seen = rig.read("work/seen-by-root");
    assert!(seen.contains("PATH=") && !seen.contains("planted"), "{seen}");
    assert!(!rig.path("work/planted/ran").exists());
}

/// Slurm runs the job without its claim. Grid Engine tries it again until it has devices.
fn no_failure_of_ours_takes_the_node_out_of_service(cluster: &Cluster) {
    let rig = &cluster.rig;
    let survives = |name: &str, complaint: &str, mend: &dyn Fn()| {
        let job = cluster.submit("alice", 4, "", &format!("work {name}"));
        let complaints = cluster.scheduler.pick("cat logged", &format!("cat *.o{job}")).to_owned();
        eventually(complaint, || rig.sh(&complaints).run().stdout.contains(complaint));
        match cluster.scheduler {
            Scheduler::Slurm => drop(cluster.worker(name)),
            Scheduler::Sge => assert!(!cluster.has_started(name)),
        }
        cluster.assert_healthy();
        mend();
        let worker = cluster.worker(name);
        assert_eq!(devices([&worker]), "0,1,2,3");
        worker.end();
        cluster.ends_clean();
    };

    const DRIVER_NOT_LOADED: u32 = 9;
    rig.scene(|scene| scene.init = DRIVER_NOT_LOADED);
    cluster.submit("bob", 0, "", "work cpu");
    let without_gpus = cluster.worker("cpu");
    assert_eq!(without_gpus.devices, "");
    without_gpus.end();
    survives("broken", "driver", &|| rig.scene(|scene| scene.init = 0));

    cluster.config("probe_timeout = '2s'");
    rig.scene(|scene| scene.init_hangs = true);
    survives("hung", "no answer", &|| rig.scene(|scene| scene.init_hangs = false));
    cluster.config("");

    rig.ok("mv /usr/local/bin/gpu-claim /usr/local/bin/away");
    let restore = || drop(rig.ok("mv /usr/local/bin/away /usr/local/bin/gpu-claim"));
    survives("missing", "No such file", &restore);

    rig.ok("gpu-claim -d 2 --for 1h --tag taken");
    let complaint = cluster.scheduler.pick("only GPUs 0,1,3 of job", "not obtained");
    survives("taken", complaint, &|| drop(rig.ok("gpu-claim --release --tag taken")));
}

fn an_allocation_is_claimed_between_its_steps_and_can_be_released_twice(cluster: &Cluster) {
    let rig = &cluster.rig;
    let script = "echo $SLURM_JOB_ID; read go; srun printenv GPU_CLAIM; exec cat";
    let mut job =
        rig.tool(&format!("runuser -u alice -- salloc --gres=gpu:2 sh -c '{script}'")).start();
    let id = job.line();
    eventually("the prolog claims", || rig.column("claims", "tag") == format!("slurm-{id}"));
    job.send("\n");
    assert_eq!(job.line(), rig.column("claims", "id"));
    for _ in 0..2 {
        rig.ok(&format!(
            "SLURM_JOB_ID={id} gpu-claim --job slurm --release --config ../etc/config.toml"
        ));
        assert_eq!(rig.column("claims", "id"), "");
    }
    job.finish().ok();
    cluster.ends_clean();
}

fn slurm_devices_translates_slurms_numbers(cluster: &Cluster) {
    cluster.config("slurm_devices = '3,2,1,0'");
    cluster.submit("alice", 1, "", "work a");
    assert_eq!(cluster.worker("a").devices, "0");
    assert_eq!(cluster.rig.column("claims", "devices"), "3");
}

fn requests_per_slot_per_job_and_by_default_are_counted(cluster: &Cluster) {
    let cases = [("YES 0", 1, "-pe smp 3", 3), ("JOB 0", 2, "-pe smp 3", 2), ("YES 1", 0, "", 1)];
    for (number, (complex, asked, flags, granted)) in cases.into_iter().enumerate() {
        cluster.rig.ok(&format!(
            "qconf -sc | sed 's/^gpu .*/gpu gpu INT <= YES {complex} 0/' >complexes
             qconf -Mc complexes"
        ));
        let script = format!(
            "for device in ${{CUDA_VISIBLE_DEVICES//,/ }}; do
                CUDA_VISIBLE_DEVICES=$device work w{number}.$((n)) & n=$((n + 1)); done; wait"
        );
        cluster.submit("alice", asked, flags, &script);
        let workers: Vec<Worker> =
            (0..granted).map(|n| cluster.worker(&format!("w{number}.{n}"))).collect();
        assert_eq!(cluster.rig.column("claims", "devices"), devices(&workers), "{complex}");
        assert_eq!(cluster.reap("").code(), 0, "{complex}");
        workers.iter().for_each(Worker::end);
        cluster.ends_clean();
    }
    cluster.submit("alice", 0, "-l gpu=0", "work declined");
    assert_eq!(cluster.worker("declined").devices, "");
}

fn a_hook_that_runs_twice_leaves_no_claim(cluster: &Cluster) {
    let rig = &cluster.rig;
    rig.ok(r#"cd /usr/local/bin && mv gpu-claim once && install /dev/stdin gpu-claim <<'END'
#!/bin/sh
once "$@" >/dev/null && once "$@" || { echo "$*: failed"; exit 1; } >&2
END"#);
    let job = cluster.submit("alice", 2, "", "work a");
    let worker = cluster.worker("a");
    assert_eq!(rig.column("claims", "id"), worker.claim);
    worker.end();
    cluster.ends_clean();
    assert_eq!(rig.ok(&format!("cat *.o{job}")), "");
}

/// Debian's Grid Engine refuses such requests, so they are put into the real qstat's answer.
fn an_odd_request_affects_no_other_job(cluster: &Cluster) {
    let rig = &cluster.rig;
    cluster.submit("bob", 1, "", "work odd");
    let odd = cluster.worker("odd");
    let edits = "s|>1</hard_request|>one</hard_request|; s|>2</hard_request|>2[affinity=true]</hard_request|";
    rig.script("qstat.odd", &format!("/usr/bin/qstat \"$@\" | sed '{edits}'"));
    rig.ok("cp ../bin/qstat.odd /usr/local/bin/qstat");
    cluster.config("scheduler_environment = 'PATH=/usr/local/bin:/usr/bin'");

    cluster.submit("alice", 2, "", "work altair");
    let altair = cluster.worker("altair");
    assert_eq!(altair.devices.split(',').count(), 2);
    let outsider = cluster.outsider("bob", "CUDA_VISIBLE_DEVICES=3");
    let report = cluster.reap(&format!("{KILL} --all"));
    assert_eq!(pids(&report, "covered"), [altair.pid].into(), "{report:?}");
    assert_eq!(pids(&report, "unjudged"), [odd.pid].into(), "{report:?}");
    assert_eq!(pids(&report, "terminated"), [outsider.pid()].into(), "{report:?}");

    let refused = cluster.submit("bob", 1, "", "work refused");
    let said = || rig.sh(&format!("cat *.o{refused}")).run().stdout;
    eventually("the prolog says why", || said().contains("`one` is not understood"));
    cluster.assert_healthy();
}

fn a_job_on_amd_gpus_gets_rocms_variables_whatever_its_submitter_had_set(cluster: &Cluster) {
    let rig = &cluster.rig;
    tree::put(rig, "dev/kfd", "");
    tree::card(rig, 1, 0xc8, 0);
    tree::card(rig, 2, 0x0a, 0);
    rig.write("etc/hold.1", "repairs");
    let rootfs = format!("rootfs = {:?}", rig.path("root"));
    let hip_alone = "visible_variable = 'HIP_VISIBLE_DEVICES'";
    for (name, setting, gpus, expected) in
        [("one", "", 1, "1/0"), ("none", "", 0, "/"), ("hip", hip_alone, 1, "0,1/1")]
    {
        cluster.config(&format!("{rootfs}\n{setting}"));
        let script = format!("echo $ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES >{name}.up");
        cluster.submit("alice", gpus, "-v ROCR_VISIBLE_DEVICES=0,HIP_VISIBLE_DEVICES=3", &script);
        eventually("the job starts", || cluster.has_started(name));
        assert_eq!(rig.read(&format!("work/{name}.up")).trim(), expected, "{name}");
        cluster.ends_clean();
    }
}
