//! The probe's messages and notes, one a line, and the policy on the devices that they describe.
#![no_main]

use gpu_core::model::*;
use gpu_core::policy::*;
use gpu_core::probe::*;
use gpu_core::vendor::fuzzing::parse_visible;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(gpus) = replay_readings(text) else { return };
    let mut host = Host::default();
    host.gpus = gpus;
    for device in &host.gpus.devices {
        let is_idle = status(&host, device, Size::Mib(Mib(1024))).state == State::Idle;
        assert!(!is_idle || device.processes.iter().all(|process| process.role != Role::Compute));
    }
    forecast(&host, Size::Mib(Mib(1024)));
    parse_visible("0,MIG-b0,GPU-a", &host.gpus);
});
