//! Services: programs that never leave a GPU, such as a model server between requests.
//!
//! A service gets the role of a process that only draws. Its presence then does not make the device
//! busy, but its memory is use like any other, so the device is idle only up to `max_used`.

use super::Settings;
use super::protocol::Reading;
use crate::model::{GpuProcess, Mib, Role};

/// Marks the services in a reading, whichever back end took it.
pub(super) fn mark(reading: &mut Reading, settings: &Settings) {
    let is_service = |process: &&mut GpuProcess| {
        let who = process.identity.as_ref();
        who.is_some_and(|who| settings.services.iter().any(|name| who.is_named(name)))
    };
    for device in &mut reading.devices {
        let services: Vec<_> = device.processes.iter_mut().filter(is_service).collect();
        // Where the device reports no memory in use, no rule would see a service grow.
        let shows_use = device.memory.is_some_and(|memory| memory.used > Mib(0));
        let size: Option<Mib> = services.iter().map(|service| service.memory).sum();
        let is_small = size.is_some_and(|size| size <= settings.max_used.on(Mib(0)));
        // On an exclusive card, a service has the only context that there can be.
        let is_excused = !device.exclusive && (shows_use || is_small);
        for service in services {
            reading.details.services.push(service.pid);
            if is_excused {
                service.role = Role::Graphics;
            } else if service.role == Role::Display {
                service.role = Role::Compute;
            }
        }
    }
}
