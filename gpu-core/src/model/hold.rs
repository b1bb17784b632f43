//! A stop on new claims, for maintenance.

use super::device::Device;
use super::ids::Uuid;
use serde::{Deserialize, Serialize};

/// An administrator's stop on new claims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hold {
    /// `None` puts every device on hold.
    pub device: Option<Uuid>,
    pub reason: String,
}

impl Hold {
    pub(crate) fn on<'a>(device: &Device, holds: &'a [Self]) -> Option<&'a Self> {
        holds.iter().find(|hold| hold.device.as_ref().is_none_or(|uuid| device.is(uuid)))
    }
}
