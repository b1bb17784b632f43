//! A scratch host for one test: its own fake GPUs, config and state folder.

mod calls;
mod chaos;
mod clock;
mod crowd;
mod inherited;
mod lab;
mod queue;
mod run;

pub use chaos::{WHOLE, disturb};
pub use crowd::Crowd;
pub use fake_nvml::scene::{
    Costs, Fault, Gpu, HostKind, Linger, List, Listing, Process, Remapping, Scene,
};
pub use lab::Lab;
pub use nix::sys::signal::Signal;
pub use run::{Finished, Run, Running, eventually, is_running, is_stopped, signal};
pub use serde_json::{Value, json};

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use tempfile::TempDir;

/// Users that exist only as numbers.
pub const ALICE: u32 = 61701;
pub const BOB: u32 = 61702;
pub const CAROL: u32 = 61703;

pub const TOOLS: [&str; 6] =
    ["gpu-idle", "gpu-claim", "gpu-exec", "gpu-ls", "gpu-reap", "gpu-wait"];

/// A job that prints its devices, and ends with its stdin.
pub const HOLD: &str = "sh -c 'echo $CUDA_VISIBLE_DEVICES; exec cat'";

pub struct Rig {
    folder: TempDir,
    scene: Mutex<Scene>,
}

impl Drop for Rig {
    /// A detached job or a keeper would run on, and could keep the folder from being removed.
    fn drop(&mut self) {
        for (pid, _) in self.processes() {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
    }
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

impl Rig {
    pub fn new(gpus: usize) -> Self {
        inherited::give_children_the_default_signals();
        inherited::leave_the_session_of_init();
        // In /tmp, because other users must reach it whatever TMPDIR is.
        let folder = tempfile::Builder::new().prefix("gpuutils-test.").tempdir_in("/tmp").unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        let rig = Self { folder, scene: Mutex::new(Scene::with_gpus(gpus)) };
        for (name, mode) in [
            ("bin", 0o755),
            ("lib", 0o755),
            ("etc", 0o755),
            ("jobs", 0o777),
            ("work", 0o777),
            ("state", 0o1777),
            ("history", 0o1777),
        ] {
            fs::create_dir(rig.path(name)).unwrap();
            fs::set_permissions(rig.path(name), Permissions::from_mode(mode)).unwrap();
        }
        rig.install(&built_library("libfake_nvml.so"), "lib/libnvidia-ml.so.1");
        for tool in TOOLS {
            rig.install(&tools_under_test().join(tool), &format!("bin/{tool}"));
        }
        rig.install(&repository("tests/fake-nvml/use-gpu"), "bin/use-gpu");
        rig.scene(|_| {});
        rig.config("");
        rig
    }

    /// A link where that can be, since other users may not reach the checkout. Otherwise another
    /// process copies it: a file that we had open for writing could leak into a parallel test's
    /// fork, and could then not be executed.
    pub fn install(&self, from: &Path, to: &str) {
        let readable = fs::metadata(from).unwrap().permissions().mode() & 0o005 == 0o005;
        if !readable || fs::hard_link(from, self.path(to)).is_err() {
            assert!(
                Command::new("install").arg(from).arg(self.path(to)).status().unwrap().success()
            );
        }
    }

    /// Puts the last release's tools on PATH, as `old-gpu-exec` and so on.
    pub fn add_last_release(&self) {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("last-release/debug");
        let folder = std::env::var_os("LAST_RELEASE").map_or(target, PathBuf::from);
        for tool in TOOLS.into_iter().filter(|tool| *tool != "gpu-wait") {
            let binary = folder.join(tool);
            assert!(binary.exists(), "{} is missing; run tests/last-release.sh", binary.display());
            self.install(&binary, &format!("bin/old-{tool}"));
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let draft = self.path(&format!("draft.{}", fastrand::u64(..)));
        fs::write(&draft, content).unwrap();
        fs::set_permissions(&draft, Permissions::from_mode(0o644)).unwrap();
        fs::rename(draft, self.path(name)).unwrap();
    }

    /// A file's content, or nothing if it is not there.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Puts a shell script on PATH.
    pub fn script(&self, name: &str, body: &str) {
        self.write("script", format!("#!/bin/sh\n{body}\n"));
        self.install(&self.path("script"), &format!("bin/{name}"));
    }

    pub fn config(&self, settings: &str) {
        // The tools must not find this machine's own GPUs or driver.
        let rootfs = format!("rootfs = {:?}\n", self.path("root"));
        let settings =
            format!("{}{settings}", if settings.contains("rootfs") { "" } else { &rootfs });
        self.write(
            "etc/config.toml",
            format!("getgpu_dir = {:?}\n{settings}", self.path("getgpu")),
        );
    }

    /// Changes the GPUs, also under tools that are running.
    pub fn scene(&self, change: impl FnOnce(&mut Scene)) {
        let mut scene = self.scene.lock().unwrap();
        change(&mut scene);
        scene.save(self.folder.path());
    }

    /// A shell line that runs in `work/`, with the tools and `use-gpu` on PATH and `$RIG` set.
    pub fn sh(&self, line: &str) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", line]);
        command
    }

    /// One command of shell words, whose process is the tool itself.
    pub fn tool(&self, words: &str) -> Command {
        self.sh(&format!("exec {words}"))
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.path("work"));
        command
            .env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", self.path("bin").display()));
        let paths = [
            ("RIG", ""),
            ("FAKE_NVML", ""),
            ("LD_LIBRARY_PATH", "lib"),
            ("GPU_CONFIG", "etc/config.toml"),
            ("GPU_STATE_DIR", "state"),
            ("GPU_HISTORY_DIR", "history"),
        ];
        command.envs(paths.map(|(name, path)| (name, self.path(path))));
        if self.path(clock::LIBRARY).exists() {
            command.env("LD_PRELOAD", self.path(clock::LIBRARY));
        }
        command
    }

    /// Like [`Rig::tool`], as somebody whom holds and limits bind: they do not bind root.
    pub fn ordinary(&self, words: &str) -> Command {
        let mut command = self.tool(words);
        if is_root() {
            command.user(ALICE);
        }
        command
    }

    /// The output of a shell line that must succeed.
    pub fn ok(&self, line: &str) -> String {
        self.sh(line).run().ok()
    }

    /// Starts `gpu-exec FLAGS` on [`HOLD`].
    pub fn job(&self, flags: &str) -> Running {
        self.tool(&format!("gpu-exec {flags} -- {HOLD}")).start()
    }

    /// Like [`Rig::job`], as another user. It needs root.
    pub fn job_of(&self, user: u32, flags: &str) -> Running {
        self.tool(&format!("gpu-exec {flags} -- {HOLD}")).user(user).start()
    }

    /// A job that has got these devices.
    pub fn holder(&self, flags: &str, devices: &str) -> Running {
        let mut job = self.job(flags);
        assert_eq!(job.line(), devices);
        job
    }

    /// A job that has begun to wait.
    pub fn waiter(&self, flags: &str) -> Running {
        self.job(flags).waiting()
    }

    /// A process with no claim that uses `mib` on a device until its stdin ends.
    pub fn squatter(&self, device: &str, mib: u64) -> Running {
        self.tool(&format!("env CUDA_VISIBLE_DEVICES={device} use-gpu {mib} {HOLD}"))
            .start()
            .ready()
    }

    /// The rows of `gpu-ls TABLE --json`.
    pub fn ls(&self, table: &str) -> Vec<Value> {
        serde_json::from_str(&self.ok(&format!("gpu-ls {table} --json"))).unwrap()
    }

    /// One column of a table, split by spaces.
    pub fn column(&self, table: &str, column: &str) -> String {
        let text = |row: &Value| {
            row[column].as_str().map_or_else(|| row[column].to_string(), String::from)
        };
        self.ls(table).iter().map(text).collect::<Vec<_>>().join(" ")
    }

    /// The names of the files under the state folder that start with `prefix`.
    pub fn state_files(&self, prefix: &str) -> Vec<String> {
        let entries = ["state", "state/queue"]
            .into_iter()
            .flat_map(|folder| fs::read_dir(self.path(folder)).into_iter().flatten());
        entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| name.starts_with(prefix))
            .collect()
    }
}

/// The folder of the binaries that cargo has built. `TEST_TOOLS` names another, as to see a new
/// test fail on an earlier release.
fn tools_under_test() -> PathBuf {
    let built = || Path::new(env!("CARGO_BIN_EXE_gpu-exec")).with_file_name("");
    std::env::var_os("TEST_TOOLS").map_or_else(built, PathBuf::from)
}

/// One of the tests' own libraries, which cargo builds beside the test binary.
fn built_library(name: &str) -> PathBuf {
    let library = std::env::current_exe().unwrap().with_file_name(name);
    assert!(library.exists(), "cargo did not build {}", library.display());
    library
}

/// A file of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The UUID of a GPU of the default scene.
pub fn uuid(gpu: usize) -> String {
    Scene::with_gpus(gpu + 1).gpus[gpu].uuid.clone()
}
