//! The last check before a signal. Only this file can make a `Confirmed`.
//!
//! A suspect may exit, and its PID be reused, between a look and the signal. So each suspect's
//! handle is opened first, and only then does a fresh look ask the driver and every source again. A
//! process that still offends, and that has a device open, is confirmed. The signal goes through
//! the handle, so it reaches the process that was judged or none at all.

use crate::scan::Scan;
use crate::sources::usage::Use;
use anyhow::{Context, Result, bail};
use gpu_core::sys::Signal;
use gpu_core::sys::process::{Handle, ProcessId};
use nix::errno::Errno;
use std::collections::BTreeMap;

/// A process that was seen to offend after we had opened its handle.
pub struct Confirmed {
    handle: Handle,
    pub used: Use,
    pub reason: String,
}

impl Confirmed {
    /// Returns `None` if the process had already gone.
    pub fn signal(self, signal: Signal) -> Result<Option<Self>> {
        match self.handle.send(signal) {
            Err(Errno::ESRCH) => return Ok(None),
            sent => sent.map_err(std::io::Error::from).context("it cannot be signalled")?,
        }
        // A stopped process would not act on TERM.
        let _ = self.handle.send(Signal::CONT);
        Ok(Some(self))
    }
}

/// Returns each suspect that still offends, with the proof or with the doubt that spares it.
pub fn confirm(
    scan: &mut Scan,
    suspects: &[ProcessId],
) -> Result<BTreeMap<ProcessId, Result<Confirmed>>> {
    let handles: Vec<Handle> = suspects.iter().copied().filter_map(Handle::open).collect();
    let look = scan.look(true)?;
    if let Some(doubt) = look.doubt {
        bail!(doubt);
    }
    let mut proofs = BTreeMap::new();
    for handle in handles {
        let id = handle.id();
        let Some(finding) = look.findings.iter().find(|it| it.offender() == Some(id)) else {
            continue;
        };
        let confirmed =
            Confirmed { handle, used: finding.used.clone(), reason: finding.reason.clone() };
        let proof = scan.site.probe.vendor().confirm_use(id.pid).map(|()| confirmed);
        if proof.is_ok() || id.is_running() {
            proofs.insert(id, proof);
        }
    }
    Ok(proofs)
}
