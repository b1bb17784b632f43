//! A throw-away cluster whose first node has four GPUs and runs the shipped hooks.

use crate::rig::*;
use std::path::PathBuf;
use std::process::Command;

/// The mount namespace of the test run that started the cluster.
const OUTSIDE: &str = "GPUUTILS_TEST_OUTSIDE";
pub const LONG_NAME: &str = "averylongusername01";

#[derive(Clone, Copy, PartialEq)]
pub enum Scheduler {
    Slurm,
    Sge,
}

impl Scheduler {
    fn name(self) -> &'static str {
        self.pick("slurm", "sge")
    }

    pub fn pick<T>(self, slurm: T, sge: T) -> T {
        if self == Self::Slurm { slurm } else { sge }
    }

    /// Runs the calling test again, inside a cluster's namespaces, where it gets the cluster.
    /// Whatever it starts there ends with them.
    pub fn run(self, test: impl FnOnce(&Cluster)) {
        self.run_with(&[], test);
    }

    /// Like [`Scheduler::run`], with settings for the script that starts the cluster.
    pub fn run_with(self, settings: &[(&str, &str)], test: impl FnOnce(&Cluster)) {
        let namespace = std::fs::read_link("/proc/self/ns/mnt").unwrap();
        if let Some(outside) = std::env::var_os(OUTSIDE) {
            assert_ne!(namespace, outside, "this would mount over the machine's own folders");
            return test(&Cluster::new(self));
        }
        // Copies, since the jobs' users may not reach the checkout.
        let hooks = Rig::new(0);
        let mut up = Command::new(repository(&format!("tests/clusters/{}-up.sh", self.name())));
        up.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env(OUTSIDE, namespace);
        up.env("EXTRA_CONF", "PrologFlags=Alloc").envs(settings.iter().copied());
        for hook in self.pick(&["prolog", "epilog", "task-prolog"][..], &["prolog", "epilog"]) {
            hooks.install(&repository(&format!("contrib/{}/{hook}", self.name())), hook);
            let setting = format!("{}{}", self.pick("", "root@"), hooks.path(hook).display());
            up.env(hook.to_uppercase().replace('-', "_"), setting);
        }
        up.arg(std::env::current_exe().unwrap());
        up.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
        let output = up.output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
    }
}

pub struct Cluster {
    pub rig: Rig,
    pub scheduler: Scheduler,
    folder: PathBuf,
}

/// A process that a job has started with `work NAME`.
pub struct Worker {
    pub pid: u32,
    pub devices: String,
    pub claim: String,
    fifo: PathBuf,
}

impl Worker {
    pub fn end(&self) {
        assert!(is_running(self.pid), "{:?} has already ended", self.fifo);
        std::fs::write(&self.fifo, "").unwrap();
    }
}

impl Cluster {
    fn new(scheduler: Scheduler) -> Self {
        let folder = std::env::var_os("CLUSTER_DIR").unwrap().into();
        let cluster = Self { rig: Rig::new(4), scheduler, folder };
        let (rig, root) = (&cluster.rig, cluster.rig.path(""));
        let root = root.display();
        cluster.config("");
        rig.script("sendmail", &format!("cat >>{root}work/mail"));
        rig.script("logger", &format!("echo \"$*\" >>{root}work/logged"));
        rig.script(
            "work",
            &format!(
                r#"export FAKE_NVML={root} CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES
                mkfifo "$1.fifo"
                exec {root}bin/use-gpu 1000 sh -c '
                    echo "$$:$CUDA_VISIBLE_DEVICES:$GPU_CLAIM:" >"$0.up"; exec cat "$0.fifo"' "$1""#
            ),
        );
        // The hooks clear their environment, so these give back the way to the fake NVML.
        for tool in ["gpu-claim", "gpu-exec"] {
            rig.script(
                &format!("{tool}.wrapper"),
                &format!(
                    r#"[ "$(/usr/bin/id -u)" != 0 ] || /usr/bin/env >>{root}work/seen-by-root
                    case "$*" in *--release*) [ ! -e {root}work/no-epilog ] || exit 0 ;; esac
                    export FAKE_NVML={root} LD_LIBRARY_PATH={root}lib
                    exec {root}bin/{tool} --config {root}etc/config.toml "$@""#
                ),
            );
        }
        rig.ok("set -e
            mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
            for tool in gpu-claim gpu-exec; do cp ../bin/$tool.wrapper /usr/local/bin/$tool; done
            cp ../bin/logger ../bin/work /usr/local/bin
            mkdir ../terminals");
        cluster
    }

    pub fn config(&self, settings: &str) {
        let path = |name| self.rig.path(name);
        self.rig.config(&format!(
            "state_dir = {:?}\nhistory_dir = {:?}\n{settings}\n\
             [reap]\nsendmail = {:?}\nsyslog_socket = {:?}\nterminals = {:?}",
            path("state"),
            path("history"),
            path("bin/sendmail"),
            path("syslog"),
            path("terminals"),
        ));
    }

    /// Submits a shell script, which runs in `work/`, and returns the job's number.
    pub fn submit(&self, user: &str, gpus: usize, flags: &str, script: &str) -> String {
        let file = format!("work/job{}", fastrand::u32(..));
        self.rig.write(&file, format!("#!/bin/bash\nPATH=/usr/local/bin:/usr/bin\n{script}\n"));
        let submit = self.scheduler.pick("sbatch --parsable -o %j.out", "qsub -terse -cwd -j y");
        let request = match gpus {
            0 => String::new(),
            _ => format!("{}{gpus}", self.scheduler.pick("--gres=gpu:", "-l gpu=")),
        };
        let id = self.rig.ok(&format!(
            "env -i PATH=/usr/sbin:/usr/bin runuser -u {user} -- {submit} {request} {flags} ../{file}"
        ));
        id.split('.').next().unwrap().into()
    }

    pub fn cancel(&self, job: &str) {
        self.rig.ok(&format!("{} {job}", self.scheduler.pick("scancel", "qdel")));
    }

    pub fn has_started(&self, name: &str) -> bool {
        self.rig.read(&format!("work/{name}.up")).ends_with('\n')
    }

    #[track_caller]
    pub fn worker(&self, name: &str) -> Worker {
        eventually(&format!("{name} starts"), || self.has_started(name));
        let line = self.rig.read(&format!("work/{name}.up"));
        let fields: Vec<&str> = line.split(':').collect();
        Worker {
            pid: fields[0].parse().unwrap(),
            devices: fields[1].into(),
            claim: fields[2].into(),
            fifo: self.rig.path(&format!("work/{name}.fifo")),
        }
    }

    /// A process of `user` on a device, outside any job.
    pub fn outsider(&self, user: &str, variables: &str) -> Running {
        let become_user = format!("setpriv --reuid {user} --regid {user} --clear-groups");
        self.rig.tool(&format!("{become_user} env {variables} use-gpu 1000 {HOLD}")).start().ready()
    }

    pub fn reap(&self, flags: &str) -> Finished {
        self.rig.tool(&format!("gpu-reap --source {} {flags}", self.scheduler.name())).run()
    }

    pub fn controller(&self) -> u32 {
        let file = self.scheduler.pick("slurmctld.pid", "spool/qmaster/qmaster.pid");
        std::fs::read_to_string(self.folder.join(file)).unwrap().trim().parse().unwrap()
    }

    /// Waits for the last job, claim and holder to go, and checks that the node still takes jobs.
    #[track_caller]
    pub fn ends_clean(&self) {
        let queue = self.scheduler.pick("squeue -h", "qstat -u '*'");
        eventually("the queue empties", || self.rig.ok(queue).is_empty());
        eventually("the claims end", || self.rig.ls("claims").is_empty());
        let holders = || self.rig.sh("pgrep -r D,R,S,T -x gpu-holder").run().stdout;
        eventually("the holders end", || holders().is_empty());
        self.assert_healthy();
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        let trouble = self.scheduler.pick("sinfo -h -R", "qstat -f -qs E -u none");
        assert_eq!(self.rig.ok(trouble), "");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = format!(
                "gpu-ls claims; cd {}; tail $RIG/work/logged $RIG/work/*.o* slurmd.*.log spool/execd/*/messages",
                self.folder.display()
            );
            eprintln!("{}", self.rig.sh(&logs).run().stdout);
        }
    }
}
