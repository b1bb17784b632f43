//! The last check before a signal. Only this file can make a `Confirmed`.
//!
//! A suspect may exit, and its PID be reused, between a look and the signal. So each suspect's
//! handle is opened first, and only then does a fresh look ask the driver and every source again. A
//! process that still offends, and that has a device open, is confirmed. The signal goes through
//! the handle, so it reaches the process that was judged or none at all.

use crate::inquiry::Inquiry;
use crate::usage::Use;
use anyhow::{Result, bail};
use gpu_core::sys::process::{Handle, ProcessId};

/// A process that was seen to offend after we had opened its handle.
pub struct Confirmed {
    handle: Handle,
    pub used: Use,
    pub reason: String,
}

impl Confirmed {
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

/// Returns each suspect that still offends, with the proof or with the doubt that spares it.
pub fn confirm(
    inquiry: &mut Inquiry,
    suspects: &[ProcessId],
) -> Result<Vec<(ProcessId, Result<Confirmed>)>> {
    let handles: Vec<Handle> = suspects.iter().copied().filter_map(Handle::open).collect();
    let findings = inquiry.look(true)?;
    if let Some(doubt) = findings.doubt {
        bail!(doubt);
    }
    let confirm = |handle: Handle| {
        let id = handle.id();
        let finding = findings.uses.iter().find(|finding| finding.offender() == Some(id))?;
        let (used, reason) = (finding.used.clone(), finding.verdict.reason().to_owned());
        let proof = match inquiry.site.probe.vendor().confirm_use(id.pid) {
            Ok(()) => Ok(Confirmed { handle, used, reason }),
            Err(_) if !id.is_running() => return None,
            Err(doubt) => Err(doubt),
        };
        Some((id, proof))
    };
    Ok(handles.into_iter().filter_map(confirm).collect())
}
