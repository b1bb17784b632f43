//! What befalls the whole host: lost devices, a slow or odd driver, and processes with no claim.

use super::host::{FIRST_SOUND_GPU, GPUS, Host, pause};
use crate::reap::node::assert_ended_by;
use crate::rig::*;
use fastrand::Rng;
use std::time::{Duration, Instant};

/// This user never claims, so no claim can cover their processes.
const SQUATTER: u32 = CAROL + 1;

pub const ALL: [fn(&Host, &mut Rng); 4] =
    [lose_a_device, slow_the_driver, change_the_driver, squat];

fn lose_a_device(host: &Host, random: &mut Rng) {
    let gpu = random.usize(..FIRST_SOUND_GPU);
    host.scene(|scene| scene.gpus[gpu].fault = Some(Fault::Lost));
    assert_eq!(host.ls("devices")[gpu]["state"], "error");
    pause(random.u64(..200));
    host.scene(|scene| scene.gpus[gpu].fault = None);
    host.count("devices lost");
    pause(random.u64(..3000));
}

fn slow_the_driver(host: &Host, random: &mut Rng) {
    let costs = Costs { init: Duration::from_millis(100), ..Costs::typical() };
    host.scene(|scene| scene.costs = costs);
    let began = Instant::now();
    host.ls("devices");
    assert!(began.elapsed() >= costs.init, "the driver was not slow");
    host.scene(|scene| scene.costs = Costs::default());
    host.count("slow spells");
    pause(random.u64(..6000));
}

/// For a while, the driver lists processes as that of another kind of host does.
fn change_the_driver(host: &Host, random: &mut Rng) {
    let mut usual = None;
    host.scene(|scene| {
        usual = Some((scene.driver.clone(), scene.listing));
        match random.u8(..3) {
            0 => HostKind::ListsThreads.apply(scene),
            1 => HostKind::OpenModuleInContainer.apply(scene),
            _ => scene.listing = Listing::WithoutSize,
        }
    });
    pause(random.u64(..2000));
    host.scene(|scene| (scene.driver, scene.listing) = usual.take().unwrap());
    host.count("other drivers");
    pause(random.u64(..4000));
}

/// Starts a process with no claim, which the reaper must end and log.
fn squat(host: &Host, random: &mut Rng) {
    let words = format!("env CUDA_VISIBLE_DEVICES={} use-gpu 100 cat", random.usize(..GPUS));
    let mut squatter = host.words(SQUATTER, &words).start();
    assert_ended_by(&mut squatter, Signal::SIGTERM);
    let pid = format!("(pid {})", squatter.pid());
    eventually("the kill is logged", || only_squatters_logged(host).contains(&pid));
    host.count("squatters ended");
    pause(random.u64(..3000));
}

/// Returns what the reaper has logged since the last call, and asserts that it names nobody else.
/// This goes by the user, because PIDs come round again in a long run.
pub fn only_squatters_logged(host: &Host) -> String {
    let lines = host.logged();
    let of_squatter = |line: &String| line.contains(&SQUATTER.to_string());
    assert!(lines.iter().all(of_squatter), "a wrong kill: {lines:?}");
    lines.concat()
}
