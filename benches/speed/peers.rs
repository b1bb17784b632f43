//! Launch and hand-over for the other tools that are on PATH.

use crate::contender::{Contender, GPUS, Style};
use crate::report::{Figure, Row};
use crate::rig::Scene;
use crate::{handover, launch};
use std::collections::BTreeSet;
use std::process::Command;

type Prepare = fn(&Contender) -> Result<(), String>;

const PEERS: [(&str, Style, Prepare); 4] = [
    ("with-gpu", Style::Wrapper(&["--wait", "--"]), stub_libcuda),
    // More than half of a card, so that each job has one to itself.
    ("reslock", Style::Wrapper(&["run", "--vram", "60G", "--"]), register_gpus),
    ("simple_gpu_scheduler", Style::Runner(&["--gpus", "0,1,2,3"]), |_| Ok(())),
    (
        "parallel",
        Style::Runner(&["-j4", "CUDA_VISIBLE_DEVICES={%}; export CUDA_VISIBLE_DEVICES; eval {}"]),
        |_| Ok(()),
    ),
];

pub fn measure() -> Vec<Row> {
    let mut rows = Vec::new();
    for (name, style, prepare) in PEERS {
        let peer = Contender::installed(name, style).ok_or_else(|| "not on PATH".to_string());
        let peer = match peer.and_then(|peer| prepare(&peer).map(|()| peer)) {
            Ok(peer) => peer,
            Err(why) => {
                rows.push(Row::not_run(name, &why));
                continue;
            }
        };
        let mut add = |what: &str, measure: &dyn Fn(&str) -> Result<Figure, String>| {
            let name = format!("{name}: {what}");
            rows.push(measure(&name).map_or_else(|why| Row::not_run(&name, &why), Figure::row));
        };
        add("launch", &|name| launch::beside_flock(name, &peer, 11));
        add("hand-over, 24 waiters", &|name| handover::beside_flock(name, &peer, 24, 1));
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
    let gpus = Scene::with_gpus(GPUS).gpus;
    let rows: Vec<_> =
        gpus.iter().map(|gpu| format!("{}, {}", gpu.uuid, gpu.total_mib.unwrap())).collect();
    let script =
        format!("case $1 in --query-gpu=uuid,memory.total) echo '{}'; esac", rows.join("\n"));
    peer.rig.script("nvidia-smi", &script);
    succeed("reslock init", peer.command().arg("init"))
}
