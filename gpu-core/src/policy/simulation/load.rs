//! What the simulated jobs and squatters really have on the devices, whatever they have claimed.

use super::Simulation;
use crate::model::{GpuProcess, Host, Identity, Mib, Pid, ProcessId, Role, Uid};

/// Each job is one process.
pub(super) fn pid_of(number: usize) -> Pid {
    Pid(number as u32 + 1)
}

impl Simulation<'_> {
    /// Does what a reading of the GPUs and of /proc would.
    pub(super) fn read_devices(&mut self) {
        let Host { gpus, claims, bystanders, now, .. } = &mut self.host;
        bystanders.clear();
        for (gpu, device) in gpus.devices.iter_mut().enumerate() {
            let claimed = self.claims.iter().filter(|(_, claim)| claim.has_device(&device.uuid));
            let squatting = self.squatters.iter().filter(|it| self.jobs[**it].squats == Some(gpu));
            device.processes.clear();
            for &number in claimed.map(|(number, _)| number).chain(squatting) {
                let (job, pid) = (self.jobs[number], pid_of(number));
                let Some(gib) = job.uses_gib else { continue };
                let (id, owner) = (ProcessId { pid, start_ticks: 0 }, Uid(job.owner));
                let identity = Some(Identity { id, owner, name: String::new(), started: *now });
                let (memory, role) = (Some(Mib(gib << 10)), Role::Compute);
                device.processes.push(GpuProcess { pid, memory, role, identity, is_trace: false });
                let own = self.claims.get(&number).map(|claim| &claim.id);
                let others =
                    claims.iter().filter(|it| it.timing.preemptible && Some(&it.id) != own);
                for other in others.filter(|_| !job.is_in_a_container) {
                    bystanders.entry(other.id.clone()).or_default().push(pid);
                }
            }
            if let Some(memory) = &mut device.memory {
                memory.used = device.processes.iter().filter_map(|process| process.memory).sum();
            }
        }
    }
}
