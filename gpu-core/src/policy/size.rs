//! Comparing requests by how much of the host they take.

use crate::model::{Fraction, Host, Request};

pub(super) fn is_larger(host: &Host, request: &Request, other: &Request) -> bool {
    millionths_of_a_gpu(host, request) > millionths_of_a_gpu(host, other)
}

/// A share is measured against the host's first device, so that all are measured alike.
fn millionths_of_a_gpu(host: &Host, request: &Request) -> u64 {
    let capacity = host.gpus.devices.first().and_then(|device| device.capacity());
    let each = match (request.terms.mem, capacity) {
        (Some(size), Some(capacity)) => Fraction::ratio(size.on(capacity), capacity),
        _ => Fraction::WHOLE,
    };
    u64::from(each.0).saturating_mul(request.min as u64)
}
