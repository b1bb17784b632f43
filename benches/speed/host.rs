//! The scratch hosts on which the measures are taken.

use crate::rig::Costs;
use crate::rig::Rig;

#[derive(Clone, Copy)]
pub struct Host {
    pub gpus: usize,
    pub costs: Costs,
}

impl Host {
    /// With a driver that costs nothing, which shows what a tool itself adds.
    pub fn free(gpus: usize) -> Self {
        Self { gpus, costs: Costs::default() }
    }

    pub fn typical() -> Self {
        Self { gpus: 8, costs: Costs::typical() }
    }

    pub fn slow() -> Self {
        Self { gpus: 8, costs: Costs::slow() }
    }

    /// For one of several runs on fresh hosts, which would otherwise all stall at the same calls.
    pub fn for_run(mut self, run: usize) -> Self {
        if let Some(stalls) = &mut self.costs.stalls {
            stalls.seed += run as u64;
        }
        self
    }

    pub fn build(self) -> Rig {
        let rig = Rig::new(self.gpus);
        rig.scene(|scene| scene.costs = self.costs);
        rig.install(&std::env::current_exe().unwrap(), SELF);
        rig
    }
}

/// Where a host has this program, since other users may not reach the checkout.
pub const SELF: &str = "bin/speed";
