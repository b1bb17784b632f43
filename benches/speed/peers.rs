//! The other tools that are on PATH, and their launch and hand-over with a driver that is free.
//!
//! with-gpu and reslock call the same fake NVML, beside free stand-ins for libcuda and nvidia-smi.
//! The other two never ask the driver. with-gpu's launches leave out `--wait`, with which it reads
//! the GPUs twice.

use crate::contender::Contender;
use crate::contender::Style;
use crate::handover;
use crate::host::Host;
use crate::launch;
use crate::report::Figure;
use crate::report::Row;
use crate::rig::Scene;
use std::collections::BTreeSet;
use std::process::Command;

pub struct Peer {
    pub name: &'static str,
    /// The others deal one user's jobs out to four GPUs, and never ask the driver.
    pub looks_at_gpus: bool,
    style: Style,
    /// A quicker way to launch on an idle host, if it has one.
    launch_style: Option<Style>,
    prepare: fn(&Contender) -> Result<(), String>,
}

pub const PEERS: [Peer; 4] = [
    Peer {
        name: "with-gpu",
        looks_at_gpus: true,
        style: Style::Wrapper(&["--wait", "--"]),
        // With `--wait` it reads the GPUs twice.
        launch_style: Some(Style::Wrapper(&["--"])),
        prepare: stub_libcuda,
    },
    Peer {
        name: "reslock",
        looks_at_gpus: true,
        // More than half of a card, so that each job has one to itself.
        style: Style::Wrapper(&["run", "--vram", "60G", "--"]),
        launch_style: None,
        prepare: register_gpus,
    },
    Peer {
        name: "simple_gpu_scheduler",
        looks_at_gpus: false,
        style: Style::Runner(&["--gpus", "0,1,2,3"]),
        launch_style: None,
        prepare: |_| Ok(()),
    },
    Peer {
        name: "parallel",
        looks_at_gpus: false,
        style: Style::Runner(&[
            "-j4",
            "CUDA_VISIBLE_DEVICES={%}; export CUDA_VISIBLE_DEVICES; eval {}",
        ]),
        launch_style: None,
        prepare: |_| Ok(()),
    },
];

impl Peer {
    /// `None` if it is not installed.
    pub fn on(&self, host: Host) -> Option<Result<Contender, String>> {
        let contender = Contender::installed(self.name, self.style, host)?;
        Some((self.prepare)(&contender).map(|()| contender))
    }

    pub fn for_launches(&self, contender: Contender) -> Contender {
        Contender { style: self.launch_style.unwrap_or(self.style), ..contender }
    }
}

pub fn measure() -> Vec<Row> {
    let mut rows = Vec::new();
    for peer in PEERS {
        let mut add = |what: &str, measure: &dyn Fn(&str, Contender) -> Result<Figure, String>| {
            let name = format!("{}: {what}", peer.name);
            let theirs = peer.on(Host::free(4));
            rows.push(match theirs.map(|theirs| measure(&name, theirs?)) {
                None => Row::not_installed(&name),
                Some(Err(why)) => Row::no_figure(&name, &why),
                Some(Ok(figure)) => figure.row(),
            });
        };
        add("launch", &|name, theirs| launch::beside_flock(name, &peer.for_launches(theirs), 11));
        add("hand-over, 24 waiters", &|name, theirs| handover::beside_flock(name, &theirs, 24, 1));
    }
    rows
}

fn succeed(what: &str, command: &mut Command) -> Result<(), String> {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{what}: {status}")),
        Err(error) => Err(format!("{what}: {error}")),
    }
}

/// with-gpu falls back on NVML when CUDA has no device, but only after it has looked up every
/// CUDA function that it knows. Their names are taken from its binary.
fn stub_libcuda(peer: &Contender) -> Result<(), String> {
    const CUDA_ERROR_NO_DEVICE: u32 = 100;
    let binary = std::fs::read(&peer.program).map_err(|error| error.to_string())?;
    let binary = String::from_utf8_lossy(&binary);
    let words = binary.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // A name may follow other text with nothing between them.
    let tails = words.flat_map(|word| word.match_indices("cu").map(|(at, _)| &word[at..]));
    let names: BTreeSet<_> =
        tails.filter(|name| name[2..].starts_with(char::is_uppercase)).collect();
    let define = |name| format!("int {name}(void) {{ return {CUDA_ERROR_NO_DEVICE}; }}\n");
    peer.rig.write("work/cuda.c", names.into_iter().map(define).collect::<String>());
    succeed("cc", &mut peer.rig.sh("cc -shared -fPIC -o $RIG/lib/libcuda.so cuda.c"))
}

/// `reslock init` learns of the GPUs from nvidia-smi.
fn register_gpus(peer: &Contender) -> Result<(), String> {
    let gpus = Scene::with_gpus(peer.host.gpus).gpus;
    let rows: Vec<_> =
        gpus.iter().map(|gpu| format!("{}, {}", gpu.uuid, gpu.total_mib.unwrap())).collect();
    let script =
        format!("case $1 in --query-gpu=uuid,memory.total) echo '{}'; esac", rows.join("\n"));
    peer.rig.script("nvidia-smi", &script);
    succeed("reslock init", peer.command().arg("init"))
}
