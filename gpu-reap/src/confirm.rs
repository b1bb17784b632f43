//! The last check before a signal. Only this file can make a `Confirmed`.

use crate::inquiry::Inquiry;
use crate::judge::Verdict;
use crate::usage::Use;
use anyhow::{Result, anyhow, bail};
use gpu_core::sys::process::{self, Handle, ProcessId};

/// A process that was seen to offend after we had taken hold of it.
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

/// For each suspect that still offends: the proof, or the doubt that spares it.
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
        let (used, reason) = findings.uses.iter().find_map(|(used, verdict)| match verdict {
            Verdict::Offends(reason) if used.id() == Some(id) => {
                Some((used.clone(), reason.clone()))
            }
            _ => None,
        })?;
        // The driver's PID may be stale, or another namespace's, and name some bystander.
        let proof = match process::has_open(id.pid, "nvidia") {
            Ok(true) => Ok(Confirmed { handle, used, reason }),
            _ if !id.is_running() => return None,
            Ok(false) => {
                Err(anyhow!("it has no NVIDIA device open, so the driver may mean another process"))
            }
            Err(error) => Err(anyhow!("its open files cannot be read: {error}; run as root")),
        };
        Some((id, proof))
    };
    Ok(handles.into_iter().filter_map(confirm).collect())
}
